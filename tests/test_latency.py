import numpy as np
import pytest
from helpers import QUICK_PROFILE, SHORT, TINY, TINY_DATA, TINY_TREE, read, run, tiny_space
from hypothesis import given
from hypothesis import strategies as st

from proxyless_cli.architecture.published import published_network
from proxyless_cli.config import HardwareConfig
from proxyless_cli.latency import profiler
from proxyless_cli.latency.profile import Entry, Profile, load_profile
from proxyless_cli.latency.regression import Regression
from proxyless_cli.latency.tables import profile_from_tables
from proxyless_cli.latency.target import BUILT_IN, Target
from proxyless_cli.runtimes.runtime import Device, Local
from proxyless_cli.spaces.space import SearchSpace

QUICK = HardwareConfig("cpu", rounds=1, networks=10)


def true_ms(block):
    """Larger kernels cost more than their MACs say."""
    parts = block.op.parts(block.shape)
    return sum(part.macs * (5e-6 if part.kind == "depthwise5" else 1e-6) for part in parts)


@pytest.fixture
def simulated(monkeypatch):
    """A device on which a block alone pays for a call and for copying its ends."""
    timed = []

    def alone(block):
        return (
            true_ms(block)
            + 0.004
            + 1e-6 * (block.shape.size + block.op.output_shape(block.shape).size)
        )

    def time(runtime, blocks, networks):
        timed.append(len(blocks))
        whole = [0.01 + sum(map(true_ms, network.blocks)) for network in networks]
        return np.array([[alone(block)] for block in blocks]), np.array(whole)[:, None], 0.0

    monkeypatch.setattr(profiler, "_time", time)
    return timed


def test_calibration_recovers_what_blocks_cost_inside_a_network(simulated, tmp_path):
    space = tiny_space(16, depths=[3, 3])
    profile = profiler.measure_profile(space, Local(HardwareConfig("cpu")))
    assert profile.errors["heldout_rmse_pct"] < 0.1 < 2 < profile.errors["macs_rmse_pct"]
    assert len(profile.checks) == 20
    for slot in space.slots:
        assert [profile.price(b) for b in slot] == pytest.approx(
            [true_ms(b) for b in slot], abs=2e-3
        )
    profile.save(tmp_path / "profile.json")
    assert load_profile(tmp_path / "profile.json") == profile


@pytest.mark.parametrize(("noise", "passes"), [(0, 1), (0.15, 2)])
def test_a_noisy_device_is_timed_again(noise, passes, monkeypatch):
    noises = [0, 0, noise]
    monkeypatch.setattr(profiler, "_network_seconds", lambda *_: 0.01)

    def time(timing, rounds, journal):
        shape = len(timing._files), rounds
        return 1 + noises.pop() * np.random.default_rng(0).uniform(size=shape)

    monkeypatch.setattr(profiler.Timing, "run", time)
    device = Local(HardwareConfig("cpu", rounds=2, networks=10))
    assert profiler.measure_profile(tiny_space(), device).errors["repeat_rmse_pct"] < 2
    assert len(noises) == 3 - passes


COSTS = st.floats(0, 1e9)


@given(
    resolution=st.integers(4, 37),
    device=st.builds(Device, st.text(), threads=st.integers(1, 64), cores=st.tuples(st.integers())),
    costs=st.lists(st.tuples(COSTS, st.none() | COSTS), min_size=1),
    regression=st.dictionaries(st.text(), COSTS),
)
def test_a_profile_survives_its_file(resolution, device, costs, regression, tmp_path_factory):
    blocks = zip(tiny_space(resolution).blocks, costs, strict=False)
    entries = tuple(Entry(*block, *figures) for block, figures in blocks)
    profile = Profile(device, regression, costs[0][0], entries)
    profile.save(path := tmp_path_factory.mktemp("profile") / "profile.json")
    assert load_profile(path) == profile


def test_the_cache_is_reused_extended_and_kept_apart_by_settings(simulated, empty_cache):
    space = tiny_space()
    other_classes = SearchSpace(space.template.adapted(3, 8).layers, 8)
    for wanted in (space, space, other_classes, other_classes):
        assert not Target(QUICK).profile_for(wanted).lacking(wanted.blocks)
    assert simulated == [len(space.blocks), 1]
    Target(HardwareConfig("cpu", threads=2, networks=10)).profile_for(space)
    assert simulated[2:] == [len(space.blocks)]


def test_the_regression_prices_unseen_shapes_and_is_never_negative():
    seen, unseen = tiny_space(16).blocks, tiny_space(23, widths=[12, 20]).blocks
    fit = Regression.fit({block: true_ms(block) for block in seen})
    assert [fit.predict(b) for b in unseen] == pytest.approx([true_ms(b) for b in unseen], rel=0.01)
    perverse = Regression.fit({block: 1 / block.macs for block in seen})
    assert min(perverse.coefficients.values()) >= 0


def test_a_kind_of_layer_that_the_profile_never_saw_is_refused(refusal):
    assert "never seen" in refusal("search", *TINY_TREE, *TINY_DATA, *SHORT, "hardware=mobile")


def test_a_profile_from_another_machine_prices_but_measures_nothing(trained, tmp_path):
    text = (trained / "s" / "profile.json").read_text()
    machine = read(trained / "s" / "profile.json")["device"]["machine"]
    (tmp_path / "other.json").write_text(text.replace(machine, "another"))
    arguments = [*TINY, "algorithm=random"]
    assert run("search", "a", *arguments, "hardware.profile=other.json")["measured_ms"] is None
    assert run("search", "b", *arguments, f"hardware.profile={trained / 's'}")["measured_ms"] > 0


def test_the_tree_space_is_profiled_searched_retrained_and_exported():
    search = run("search", "s", *TINY_TREE, *TINY_DATA, *SHORT, *QUICK_PROFILE)
    assert search["space_ms"][0] <= search["predicted_ms"] <= search["space_ms"][2]
    assert run("retrain", "r", "arch=s", "epochs=6", "data.cutout=0.25")["top1"] > 30
    assert run("export", "e", "model=r")["max_abs_error"] < 1e-4


@pytest.mark.parametrize(
    ("name", "pattern"), [("pixel1", "mobile_trim.yaml"), ("note10", "note10_*.yaml")]
)
def test_built_in_profiles_are_what_the_refit_gives(name, pattern, shared, tmp_path):
    result = run("profile", "p", f"table={shared / 'latency' / pattern}")
    assert result["heldout_block_error_pct"] <= 8
    refitted, shipped = load_profile(tmp_path / "p" / "profile.json"), load_profile(BUILT_IN[name])
    assert refitted.regression == pytest.approx(shipped.regression, rel=1e-4, abs=1e-15)
    assert shipped.credit
    assert not shipped.entries


def test_a_table_gives_its_own_entries_and_estimates_the_rest(shared):
    profile = profile_from_tables([shared / "latency" / "mobile_trim.yaml"])
    blocks = published_network("proxyless_mobile").blocks
    assert profile.price(blocks[0]) == pytest.approx(4.0837556)
    assert len(profile.lacking(blocks)) == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Conv-input:8x8x3-output:4x4x8: {mean: -1}", "above zero"),
        ("Conv-input:8x8x3-output:4x4x8: {count: 3}", "expected a mean"),
        ("LSTM-input:8x8x3-output:4x4x8: {mean: 1}", "LSTM is not supported"),
        ("- a list", "not a latency table"),
    ],
)
def test_a_faulty_table_is_refused(text, message, refusal, tmp_path):
    (tmp_path / "table.yaml").write_text(text)
    assert message in refusal("search", "hardware.profile=table.yaml")
