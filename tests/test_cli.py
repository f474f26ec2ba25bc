import subprocess
import sys

import pytest
import torch
from filelock import FileLock
from helpers import TINY, read, run, write_images

from proxyless_cli.cli import main
from proxyless_cli.commands.catalog import COMMANDS

INSTANT = [*TINY, "algorithm=random", "hardware=none"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("serach", "Did you mean 'search'?"),
        ("search lamda2=1", "Did you mean 'lambda2'?"),
        ("search +lamda2=1", "Did you mean 'lambda2'?"),
        ("search lr=1", "optimizer.lr"),
        ("search hardware=moble", "Did you mean 'mobile'?"),
        ("search algorithm=darts +algorithm.paths=all", "algorithm.paths"),
        ("search epochs=many", "epochs takes a whole number, not 'many'."),
        ("search budget_ms=0.2ms", "budget_ms takes a number, not '0.2ms'."),
        ("search space.kernels=3", "takes a list in brackets"),
        ("search space.kernels=[3,5", "space.kernels=[3,5 cannot be read"),
        ("search hardware=null", "There is no hardware=null."),
        ("search space.stages=3", "belongs to another space="),
        ("search epochs=0", "epochs must be at least 1"),
        ("search lambda2=nan", "finite"),
        ("search lambda2=1,2", "add -m"),
        ("search --epochs 3", "KEY=VALUE"),
        ("search --budget-ms 3", "Did you mean budget_ms=VALUE?"),
        ("search --multrun", "Did you mean --multirun?"),
        ("search hardware.host=pi", "for board"),
        ("completion bsh", "Did you mean 'bash'?"),
        ("search photos", "KEY=VALUE"),
        ("search data=folder", "data.root"),
        ("search data.root=photos", "data=folder"),
        ("search data=folder data.root=nowhere", "no folder"),
        ("search data.resolution=5000", "at most 2048"),
        ("search space.kernels=[4]", "odd"),
        ("search space.widths=[8]", "one entry a stage"),
        ("search hardware=flops budget_ms=1", "max_macs"),
        ("search hardware.profile=note1", "Did you mean 'note10'?"),
        ("search hardware=mobile algorithm=reinforce algorithm.latency=measure", "within reach"),
        ("search plugin=missing.py", "no file"),
        ("profile hardware=cpu", "Use 'device'"),
        ("retrain", "needs arch="),
        ("retrain lambda2=1", "belongs to: search"),
        ("retrain arch=mobilenetv2", "Did you mean 'mobilenet_v2'?"),
        ("export arch=mobilenet_v2", "weights="),
        ("report run=.", "no finished run"),
    ],
)
def test_a_mistake_is_named(arguments, message, refusal):
    assert message in refusal(*arguments.split())


def test_a_missing_gpu_points_to_a_profile_made_elsewhere(refusal, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    assert "made elsewhere" in refusal("profile", "device=gpu")


def test_a_folder_does_not_shadow_a_built_in_name():
    assert run("evaluate", "mobilenet_v2", "arch=mobilenet_v2", "hardware=none")["params"] > 3e6
    assert run("evaluate", "pixel1", "arch=mobilenet_v2", "hardware=mobile")["predicted_ms"] > 50


def test_running_out_of_memory_suggests_a_batch_size(refusal, monkeypatch):
    def step(*_):
        torch.empty(2**60, dtype=torch.uint8)

    monkeypatch.setattr("proxyless_cli.training.learner.Learner.step", step)
    assert "data.batch_size=16" in refusal("search", *TINY, "hardware=none")


def test_a_search_is_not_a_model(trained, refusal):
    assert "proxyless retrain arch=" in refusal("export", f"model={trained / 's'}")


@pytest.mark.parametrize("command", COMMANDS)
def test_help_shows_an_example_and_only_the_commands_keys(command, capsys):
    assert main([command, "--help"]) == 0
    text = capsys.readouterr().out
    assert f"Example: proxyless {command} " in text
    assert ("  lambda2 " in text) == (command == "search")


def test_help_does_not_import_torch():
    script = "import sys, proxyless_cli.cli as cli; cli.main(['search', '-h']); "
    script += "sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0


@pytest.mark.parametrize(
    "name", ["a=b, [c] (d)", "~é 花", 'it\'s "q" ${x} \\${y}\\', "007", "???x"]
)
def test_paths_need_no_quoting(name, tmp_path):
    write_images(tmp_path / name)
    run("search", f"{name} run", *INSTANT, "data=folder", f"data.root={name}")
    assert run("retrain", f"{name} again", f"arch={name} run", "epochs=1")["classes"][0] == "blue"


def test_runs_in_the_same_second_get_their_own_folders(tmp_path):
    for _ in range(2):
        assert main(["evaluate", "arch=mobilenet_v2", "hardware=none"]) == 0
    assert len(list(tmp_path.glob("outputs/*/result.json"))) == 2


def test_nothing_is_overwritten(tmp_path, refusal):
    run("search", "s", *INSTANT)
    before = {path: path.read_bytes() for path in (tmp_path / "s").iterdir()}
    assert "finished run" in refusal("search", *INSTANT, "seed=1", "out=s")
    assert "finished run" in refusal("search", *INSTANT, "-m", "seed=1,2", "out=s")
    assert before == {path: path.read_bytes() for path in (tmp_path / "s").iterdir()}
    (tmp_path / "config.yaml").write_text("mine")
    assert "already has a config.yaml" in refusal("search", *INSTANT, "out=.")
    assert (tmp_path / "config.yaml").read_text() == "mine"


def test_a_refused_run_can_be_retried_in_the_same_folder(refusal):
    refusal("search", *INSTANT, "max_params=1", "out=s")
    assert run("search", "s", *INSTANT)["params"] > 1


def test_a_refused_run_leaves_no_folder(refusal, tmp_path):
    refusal("search", "data=folder", "data.root=nowhere")
    assert not list(tmp_path.glob("outputs/*"))


@pytest.mark.parametrize("group", [[], ["data=folder"]])
def test_naming_a_models_own_folder_again_scores_no_training_image(group, trained, tmp_path):
    (tmp_path / "link").symlink_to(trained / "photos")
    typed = run("evaluate", "e", f"model={trained / 'r'}", *group, "data.root=link")
    assert typed["confusion"] == read(trained / "r" / "result.json")["confusion"]


def test_a_moved_folder_is_split_as_in_training_and_another_is_scored_whole(tmp_path):
    data = ["data=folder", f"data.root={write_images(tmp_path / 'photos')}", "data.split_seed=7"]
    run("search", "s", *INSTANT, *data)
    own = run("retrain", "r", "arch=s", "epochs=1")["confusion"]
    (tmp_path / "photos").rename("moved")
    assert run("evaluate", "e", "model=r", "data=folder", "data.root=moved")["confusion"] == own
    write_images(tmp_path / "other", 5, seed=1)
    assert run("evaluate", "whole", "model=r", "data.root=other")["images"] == 15


def test_a_class_can_be_added_after_the_search(tmp_path):
    data = ["data=folder", f"data.root={write_images(tmp_path / 'photos')}"]
    run("search", "s", *INSTANT, *data, "data.split_seed=7")
    write_images(tmp_path / "photos", colours={"grey": (99, 99, 99)})
    assert len(run("retrain", "r", "arch=s", *data, "epochs=1")["classes"]) == 4
    assert "split_seed: 7" in (tmp_path / "r" / "config.yaml").read_text()


def test_two_runs_never_share_a_folder(tmp_path, refusal):
    with FileLock(tmp_path / "s" / ".proxyless.lock"):
        assert "Another run" in refusal("search", *INSTANT, "out=s")


def test_an_experiment_of_ones_own_overrides_what_is_inherited(trained, tmp_path):
    (tmp_path / "conf" / "experiment").mkdir(parents=True)
    (tmp_path / "conf/experiment/mine.yaml").write_text(
        "# @package _global_\nepochs: 1\ndata:\n  crop_pct: 0.5\n"
    )
    run(
        "retrain",
        "r",
        f"arch={trained / 's'}",
        "--config-dir",
        "conf",
        "experiment=mine",
        "hardware=none",
    )
    run("export", "e", "model=r")
    card = read(tmp_path / "e" / "model.json")
    assert (card["crop_pct"], card["resolution"], card["classes"][0]) == (0.5, 8, "blue")


def test_output_off_a_terminal_is_plain_and_ends_with_the_next_command(capsys):
    run("search", "[bold] s", *TINY, "hardware=mobile")
    text = capsys.readouterr().out
    assert "\x1b" not in text
    assert " classifier\n" in text
    assert "estimate for Google Pixel 1" in text
    assert text.endswith("Next: proxyless retrain 'arch=[bold] s'\n")
