"""The pretrained space, on randomly initialised backbones, so that no download is needed."""

from copy import deepcopy
from pathlib import Path
from statistics import median

import pytest
import safetensors.torch
import timm
import torch
import yaml
from helpers import (
    QUICK_PROFILE,
    cpu,
    randomized,
    read,
    read_metrics,
    run,
    signalling_plugin,
    write_images,
)

from benchmarks.harness import settings_for
from proxyless_cli.architecture.backbones import (
    describe_backbone,
    equalize_filters,
    load_layers,
    trained_backbone,
)
from proxyless_cli.cli import main
from proxyless_cli.commands.models import read_blueprint, read_model
from proxyless_cli.commands.stored_settings import load_settings
from proxyless_cli.config import BACKBONES, HardwareConfig, PretrainedSpaceConfig
from proxyless_cli.data.dataset import open_dataset
from proxyless_cli.latency.target import Target
from proxyless_cli.ops.base import Shape
from proxyless_cli.ops.initialization import fill
from proxyless_cli.ops.mobile import ConvBlock, MBConv, Residual
from proxyless_cli.ops.refit import refit
from proxyless_cli.run_files import TEACHER, WEIGHTS
from proxyless_cli.search.audition import audition
from proxyless_cli.search.entrants import Lineup
from proxyless_cli.search.supernet import Supernet
from proxyless_cli.search.trial import Trials
from proxyless_cli.spaces.pretrained import PretrainedSpace, possible_cuts
from proxyless_cli.spaces.trunk import narrowed_layers, principal_axes
from proxyless_cli.training.learner import Learner
from proxyless_cli.training.retraining import sample_images
from proxyless_cli.training.scoring import Score

SMALL, LARGE = "mobilenetv3_small_100", "mobilenetv3_large_100"
CPU = torch.device("cpu")
QUICK = ["warmup_epochs=1", "epochs=1", "data.batch_size=8", "space.audition_steps=1"]


@pytest.fixture(scope="module")
def backbones(tmp_path_factory):
    """Each name's timm model, and a file of its weights."""
    folder, made = tmp_path_factory.mktemp("backbones"), {}
    torch.manual_seed(0)
    for name in BACKBONES:
        model = randomized(timm.create_model(name)).eval()
        safetensors.torch.save_file(model.state_dict(), folder / f"{name}.safetensors")
        made[name] = model, str(folder / f"{name}.safetensors")
    return made


@pytest.fixture
def photos(backbones, tmp_path, monkeypatch):
    """Also stands in for the hub."""
    trained_backbone.cache_clear()
    monkeypatch.setattr(
        "proxyless_cli.architecture.backbones._timm_model", lambda name, _: backbones[name][0]
    )
    yield ["data=folder", f"data.root={write_images(tmp_path / 'photos')}"]
    trained_backbone.cache_clear()


@pytest.mark.parametrize("name", BACKBONES)
def test_a_backbone_computes_what_timm_does(name, backbones):
    model, weights = backbones[name]
    images = torch.randn(2, 3, 45, 45)
    torch.testing.assert_close(
        trained_backbone(name, weights)(images), model(images), atol=1e-4, rtol=1e-3
    )
    assert describe_backbone(name).architecture.params == sum(p.numel() for p in model.parameters())


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("name", BACKBONES)
@torch.no_grad()
def test_the_supernet_starts_as_the_backbone_and_paths_come_out_whole(name, shared, backbones):
    stages = possible_cuts(describe_backbone(name))[0]
    config = PretrainedSpaceConfig(
        32, backbone=name, weights=backbones[name][1], stages=stages, kernels=[3, 5], shares=[0.5]
    )
    space, images = PretrainedSpace(config, 4, 32), torch.randn(64, 3, 32, 32)
    supernet, features = (
        Supernet(space, cpu(), shared, lambda: images),
        space.teacher_layers(lambda: images)(images),
    )
    whole = supernet.extract(space.pruned(0)).train()
    assert (whole[:-1](images) - features).std() < 0.2 * features.std()
    for choices in (space.pruned(4), space.pruned(7)):
        path = supernet.extract(choices)
        expected = supernet.network[:-1](images)
        torch.testing.assert_close(path[:-1](images), expected, atol=1e-3, rtol=1e-3)


@torch.no_grad()
def test_a_block_whose_channels_come_in_twins_loses_nothing_at_half_width():
    shape, images = Shape(8, 6, 6), torch.randn(32, 8, 6, 6)
    source = randomized(MBConv(8, 32).build(shape))
    for tensor in source[:-2].state_dict().values():
        if tensor.dim():
            tensor[1::2] = tensor[::2]
    outputs, sliced, fitted = source(images), *(MBConv(8, 16).build(shape) for _ in range(2))
    fill(sliced, source)
    refit([fitted], source, images, outputs)
    errors = [(block(images) - outputs).std() / outputs.std() for block in (fitted, sliced)]
    assert errors[0] < 0.03 < 0.5 < errors[1]


@pytest.mark.parametrize("stages", [2, 3])
@torch.no_grad()
def test_a_trunk_of_twin_channels_loses_nothing_when_narrowed(stages, backbones, tmp_path):
    name, weights = "mobilenetv2_100", str(tmp_path / "twins.safetensors")
    model, images = deepcopy(backbones[name][0]), torch.randn(64, 3, 32, 32)
    for block in model.blocks[1]:
        for tensor in (block.conv_pwl.weight, block.bn3.weight, block.bn3.bias):
            tensor[1::2] = tensor[::2]
    torch.optim.swa_utils.update_bn([images], model)
    safetensors.torch.save_file(model.state_dict(), weights)
    heads = []
    for width, channels in ((1, 24), (0.95, 16)):
        config = PretrainedSpaceConfig(
            32, backbone=name, weights=weights, stages=stages, width=width
        )
        space = PretrainedSpace(config, 4, 32)
        network = space.architecture(space.pruned(0)).build()
        space.initialize(network, lambda: images, kernels=False)
        assert network[:3](images).shape[1] == channels
        features, taught = network[:-1](images), space.teacher_layers(lambda: images)(images)
        assert (features - taught).std() < 0.1 * taught.std()
        heads.append(network[-1][:2](features))
    assert (heads[1] - heads[0]).std() < 0.1 * heads[0].std()


@pytest.mark.parametrize(
    ("name", "stages", "widths"),
    [
        ("mobilenetv2_100", 5, [32, 16, 16, 16, 32, 64]),
        # Its stages end in an activation, or are read by a depthwise layer.
        ("mobilenetv4_conv_small", 3, [32, 32, 32, 96, 64, 96]),
    ],
)
def test_only_a_trunk_that_can_be_turned_is_narrowed(name, stages, widths):
    backbone = describe_backbone(name)
    layers = narrowed_layers(backbone.architecture.layers[: backbone.stage_ends[stages - 1]], 0.6)
    assert [op.channels for op in layers if not isinstance(op, Residual)] == widths


def test_axes_that_the_images_leave_open_do_not_depend_on_rounding():
    layers, images = [ConvBlock(16)], torch.randn(4, 32, 1, 1)
    axes = [
        principal_axes(torch.nn.Sequential(torch.nn.Identity()), layers, sample)[0]
        for sample in (images, images + 1e-7 * torch.randn_like(images))
    ]
    torch.testing.assert_close(*axes, atol=1e-3, rtol=0)


def test_a_narrowed_search_resumes_bit_for_bit(photos):
    one = [f"space.backbone={SMALL}", "space.stages=3", "space.width=0.6", "data.resolution=32"]
    arguments = [*photos, *QUICK, *one, "hardware=none"]
    run("search", "whole", *arguments)
    with pytest.MonkeyPatch.context() as patch:
        # Puts back the method that the plugin replaces.
        patch.setattr(Learner, "step", Learner.step)
        assert main(["search", *arguments, signalling_plugin("SIGINT", 4), "out=stopped"]) == 130
    assert main(["search", "resume=stopped"]) == 0
    states = (torch.load(f"{name}/checkpoint.pt")["task"] for name in ("whole", "stopped"))
    torch.testing.assert_close(*states, rtol=0, atol=0)


def test_filters_are_scaled_to_one_length_and_compute_the_same(backbones):
    original, images = trained_backbone(SMALL, backbones[SMALL][1]), torch.randn(2, 3, 32, 32)
    equalize_filters(network := deepcopy(original))
    for conv in (network[0][0], network[2][3]):
        assert conv.weight.square().sum().item() == pytest.approx(len(conv.weight), rel=1e-3)
    torch.testing.assert_close(network[:5](images), original[:5](images), atol=1e-4, rtol=1e-3)


def test_a_folder_and_a_budget_choose_among_backbones_that_can_be_priced(photos, tmp_path, capsys):
    result = run(
        "search",
        "s",
        *photos,
        *QUICK,
        "hardware=mobile",
        "budget_ms=0.8",
        "space.resolutions=[16,32]",
    )
    printed = capsys.readouterr().out
    assert f"Leaving out {SMALL}" in printed
    assert result["predicted_ms"] <= 0.8
    chosen = yaml.safe_load((tmp_path / "s" / "config.yaml").read_bytes())
    assert chosen["space"]["backbone"] in ("mobilenetv2_100", "mobilenetv4_conv_small")
    assert chosen["data"]["resolution"] == read(tmp_path / "s" / "architecture.json")["resolution"]
    assert run("retrain", "r", "arch=s", "epochs=1")["predicted_ms"] == result["predicted_ms"]
    assert run("export", "e", "model=r")["max_abs_error"] < 1e-3


def test_backbones_that_cannot_take_part_do_not_stop_the_search(photos, refusal, capsys):
    drawn = [*photos, "algorithm=random", "data.resolution=16"]
    assert run("search", "unlimited", *drawn, "hardware=mobile")["predicted_ms"] > 0
    run("search", "deep", *drawn, "hardware=none", "space.stages=5", "max_macs=900000")
    assert "Leaving out mobilenetv4_conv_small" in capsys.readouterr().out
    assert "they range from" in refusal("search", *drawn, "hardware=mobile", "budget_ms=0.001")


def test_the_audition_finds_a_planted_winner_and_fills_the_limit(photos, monkeypatch):
    tried, limit = [], 500_000

    def score(trials, space, choices, length):
        network = space.architecture(choices)
        tried.append(network.macs)
        is_best_cut = (space._config.backbone, space._config.stages) == (LARGE, 5)
        return Score((not is_best_cut) + abs(network.resolution - 16) / 100, None, None)

    monkeypatch.setattr(Trials, "score", score)
    settings = settings_for([*photos, f"max_macs={limit}", "space.resolutions=[12,16,20,24]"])
    dataset, target = open_dataset(settings.data, 32), Target(HardwareConfig("none"))
    trials = Trials(settings, dataset, cpu(), 1)
    winner = audition(Lineup(settings.space, settings, dataset, target), trials, settings)
    assert (*winner.cut, winner.resolution) == (LARGE, 5, 16)
    assert 0.9 * limit < median(tried) <= max(tried) <= limit


def test_trials_hold_out_training_images_but_never_test_images(photos):
    dataset = open_dataset(settings_for([*photos, "data.batch_size=8"]).data, 16)
    train, val, _ = (set(images.items) for images in dataset.splits)
    taught, held_out, _ = (set(images.items) for images in dataset.for_trials(999, 999).splits)
    assert val < held_out
    assert taught == train - held_out
    assert held_out - val <= train
    assert len(taught) == pytest.approx(len(train) * 2 / 3, abs=2)


@pytest.mark.parametrize(("start", "inherits"), [("auto", True), ("scratch", False)])
def test_retraining_continues_from_the_search(start, inherits, photos):
    one = [f"space.backbone={SMALL}", "space.stages=2", "data.resolution=16"]
    run("search", "s", *photos, *QUICK, *one, *QUICK_PROFILE)
    run(
        "retrain", "r", "arch=s", "epochs=1", "optimizer.lr=1e-9", f"start={start}", "hardware=none"
    )
    searched, final = map(
        safetensors.torch.load_file, ("s/inherited.safetensors", "r/model.safetensors")
    )
    assert torch.allclose(searched["0.0.weight"], final["0.0.weight"], atol=1e-5) == inherits


@pytest.mark.parametrize(("width", "channels"), [(1, 40), (0.6, 32)])
def test_the_backbone_teaches_its_features_unless_told_not_to(width, channels, photos, monkeypatch):
    one = [f"space.backbone={SMALL}", "space.stages=3", "data.resolution=32", "max_macs=400000"]
    one.append(f"space.width={width}")
    run("search", "s", *photos, *QUICK, *one, "algorithm=random", "hardware=none")
    errors, teacher_layers = [], load_layers(Path("s", TEACHER)).eval()
    if width == 1:
        stored, teacher_layers = teacher_layers, trained_backbone(SMALL, None)[:7]
        noise = torch.randn(2, 3, 32, 32)
        torch.testing.assert_close(stored(noise), teacher_layers(noise), atol=1e-4, rtol=1e-3)
    # The search's folder holds all that its retraining needs.
    trained_backbone.cache_clear()
    monkeypatch.delattr("proxyless_cli.architecture.backbones._timm_model")
    for name, teacher in (("taught", "auto"), ("alone", "null")):
        run("retrain", name, "arch=s", "epochs=8", f"teacher={teacher}")
        model = read_model(read_blueprint(Path(name, "architecture.json")), Path(name, WEIGHTS))
        images = sample_images(open_dataset(load_settings(Path(name))[1].data, 32).load(CPU, False))
        features = model.network.train()[:-1](images)
        errors.append((features - teacher_layers(images)).std())
    assert features.shape[1] == channels
    assert errors[0] < errors[1]


def test_a_whole_backbone_is_fine_tuned_from_a_local_file(backbones, tmp_path):
    model, weights = backbones[SMALL]
    data = ["data.resolution=16", "data.samples=64", "hardware=none"]
    run(
        "retrain",
        "r",
        f"arch={SMALL}",
        f"weights={weights}",
        *data,
        "epochs=1",
        "optimizer.lr=1e-9",
    )
    stem = safetensors.torch.load_file("r/model.safetensors")["0.0.weight"]
    torch.testing.assert_close(stem, model.conv_stem.weight, atol=1e-5, rtol=0)


def test_a_whole_backbone_can_be_held_to_its_own_features(photos, refusal):
    common = [*photos, "data.resolution=32", "data.batch_size=8", "hardware=none", "epochs=2"]
    for name, teacher in (("taught", "backbone"), ("alone", "auto")):
        run("retrain", name, f"arch={SMALL}", *common, f"teacher={teacher}")
    losses = [read_metrics(Path(name))[-1]["train_loss"] for name in ("taught", "alone")]
    assert losses[0] != losses[1]
    assert "needs a backbone" in refusal("retrain", "arch=mobilenet_v2", "teacher=backbone")


def test_without_the_hub_the_error_gives_both_ways_on(refusal, monkeypatch):
    def offline(name, pretrained=False):
        raise ConnectionError

    describe_backbone(SMALL)
    monkeypatch.setattr(timm, "create_model", offline)
    message = refusal("retrain", f"arch={SMALL}")
    assert "space.weights=FILE" in message
    assert "space=small" in message


def test_a_pupil_follows_its_teacher(trained, tmp_path):
    """Under swapped labels the teacher is always wrong, so heeding it raises the loss."""
    swapped = write_images(
        tmp_path / "d", 40, {"blue": (220, 30, 30), "green": (30, 30, 220), "red": (30, 220, 30)}
    )
    losses = []
    for name, teacher in (("alone", "null"), ("taught", trained / "r")):
        run(
            "retrain",
            name,
            f"arch={trained / 's'}",
            f"data.root={swapped}",
            "epochs=8",
            f"teacher={teacher}",
            "hardware=none",
        )
        losses.append(read_metrics(tmp_path / name)[-1]["train_loss"])
    assert losses[1] > losses[0] + 0.3


def test_averaging_keeps_the_mean_of_the_weights(trained, monkeypatch):
    seen, original = [], Learner.step

    def step(self, *arguments):
        metrics = original(self, *arguments)
        seen.append(next(self.network.parameters()).detach().clone())
        return metrics

    monkeypatch.setattr(Learner, "step", step)
    run(
        "retrain",
        "r",
        f"arch={trained / 's'}",
        "epochs=2",
        "optimizer.average=0.999",
        "hardware=none",
    )
    kept = safetensors.torch.load_file("r/model.safetensors")["0.0.weight"]
    torch.testing.assert_close(kept, torch.stack(seen).mean(dim=0))
