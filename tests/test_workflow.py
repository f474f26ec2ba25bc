"""From a folder of images to a deployed model, through the command line."""

import csv
import shutil

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from helpers import (
    COLOURS,
    QUICK_PROFILE,
    ROOT,
    SHORT,
    TINY,
    TINY_DATA,
    read,
    read_metrics,
    run,
    write_images,
)
from PIL import Image

from proxyless_cli.commands.catalog import options_of


def predictions(folder):
    with (folder / "predictions.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_run_folders_hold_what_is_promised(trained):
    common = {
        "config.yaml",
        "run.log",
        "result.json",
        "architecture.json",
        "metrics.jsonl",
        "checkpoint.pt",
    }
    assert common <= {path.name for path in (trained / "s").iterdir()}
    assert common | {"model.safetensors"} <= {path.name for path in (trained / "r").iterdir()}
    search, retrain = read(trained / "s" / "result.json"), read(trained / "r" / "result.json")
    assert search["space_ms"] == sorted(search["space_ms"])
    assert min(search["measured_ms"], retrain["measured_ms"], retrain["predicted_ms"]) > 0
    assert (search["params"], search["macs"]) == (retrain["params"], retrain["macs"])
    assert retrain["top1"] > 90


def test_a_reloaded_model_scores_as_it_did_when_trained(tmp_path):
    trained = run(
        "retrain",
        "r",
        "arch=mobilenet_v2",
        "width=0.25",
        *TINY_DATA,
        "epochs=3",
        "hardware=none",
        "optimizer=adamw",
    )
    again = run("evaluate", "e", "model=r")
    assert 15 < trained["top1"] < 100
    assert all(again[key] == trained[key] for key in ("top1", "val_top1", "confusion", "params"))


def test_evaluate_scores_all_of_a_typed_folder_and_maps_labels_by_name(trained, tmp_path):
    assert run("evaluate", "own", f"model={trained / 'r'}")["images"] == 12
    write_images(tmp_path / "new", 5, {"red": COLOURS["red"]}, seed=3)
    result = run("evaluate", "e", f"model={trained / 'r'}", "data.root=new", "data.resolution=64")
    assert (result["images"], result["top1"], result["val_top1"]) == (5, 100, None)


def test_evaluate_names_a_class_that_the_model_lacks(trained, tmp_path, refusal):
    write_images(tmp_path / "new", 2, {"mauve": (99, 50, 99)})
    assert "mauve" in refusal("evaluate", f"model={trained / 'r'}", "data.root=new")


def test_the_export_with_its_card_agrees_with_predict(trained, tmp_path):
    photos = write_images(
        tmp_path / "new", 2, COLOURS | {"grey": (99, 110, 99)}, size=(50, 31), seed=5
    )
    run("predict", "p", f"model={trained / 'r'}", f"images={photos}")
    assert run("export", "e", f"model={trained / 'r'}")["max_abs_error"] < 1e-4
    onnx.checker.check_model("e/model.onnx", full_check=True)
    card, session = (
        read(tmp_path / "e" / "model.json"),
        onnxruntime.InferenceSession("e/model.onnx"),
    )
    rows = predictions(tmp_path / "p")
    assert len(rows) == 8
    for row in rows:
        half = 31 * card["crop_pct"] / 2
        box = 25 - half, 15.5 - half, 25 + half, 15.5 + half
        image = Image.open(row["path"]).resize(
            [card["resolution"]] * 2, Image.Resampling.BILINEAR, box
        )
        pixels = (np.asarray(image) / 255 - card["mean"]) / card["std"]
        (logits,) = session.run(None, {"input": pixels.transpose(2, 0, 1)[None].astype(np.float32)})
        confidence, label = torch.tensor(logits[0]).softmax(0).max(0)
        assert row["class"] == card["classes"][label]
        assert float(row["confidence"]) == pytest.approx(confidence.item(), abs=1e-3)


def test_an_export_that_differs_from_pytorch_is_not_kept(trained, tmp_path, refusal, monkeypatch):
    monkeypatch.setattr(
        "proxyless_cli.runtimes.formats.Onnx.load", lambda *_: lambda _: np.zeros((4, 3))
    )
    assert "differs from PyTorch" in refusal("export", f"model={trained / 'r'}", "out=e")
    assert not list((tmp_path / "e").glob("*onnx*"))


def test_predict_labels_the_rest_and_names_an_unreadable_image(trained, tmp_path, refusal):
    write_images(tmp_path / "=new", 1)
    (tmp_path / "=new" / "broken.jpg").touch()
    assert "broken.jpg" in refusal("predict", f"model={trained / 'r'}", "images==new", "out=p")
    assert [row["path"] for row in predictions(tmp_path / "p")] == [
        f"'=new/{c}/0-0.png" for c in COLOURS
    ]


def test_a_model_works_after_its_folder_is_moved(trained, tmp_path):
    for name in ("architecture.json", "model.safetensors"):
        shutil.copy(trained / "r" / name, tmp_path)
    run("export", "e", "arch=architecture.json", "weights=model.safetensors", "hardware=none")
    assert read(tmp_path / "e" / "model.json")["classes"] == list(COLOURS)


def test_fused_kernels_train_like_the_plain_path(tmp_path):
    losses = []
    for kernels in ("true", "false"):
        run("search", kernels, *TINY, "hardware=flops", f"trainer.kernels={kernels}")
        losses.append([row["train_loss"] for row in read_metrics(tmp_path / kernels)])
    assert losses[0] == pytest.approx(losses[1], rel=2e-3)


def test_a_plugin_operation_is_profiled_searched_trained_and_exported(tmp_path):
    plugin = f"plugin={ROOT / 'examples' / 'fused_mbconv.py'}"
    space = ["--config-dir", ROOT / "examples" / "conf", "space=with_fused", "space.kernels=[]"]
    stages = ["space.widths=[8]", "space.depths=[1]", "space.strides=[2]"]
    run("search", "s", plugin, *space, *stages, *TINY_DATA, *SHORT, *QUICK_PROFILE)
    assert read(tmp_path / "s" / "architecture.json")["layers"][2]["op"] == "fused_mbconv"
    run("retrain", "r", plugin, "arch=s", "epochs=1")
    assert run("export", "e", plugin, "model=r")["max_abs_error"] < 1e-4


@pytest.mark.parametrize("experiment", options_of("experiment"))
def test_each_recipe_runs_for_a_few_steps(experiment, tmp_path):
    photos = write_images(tmp_path / "photos")
    data = [
        "data.name=folder",
        f"data.root={photos}",
        "data.resolution=8",
        "data.batch_size=4",
        "data.samples=8",
    ]
    space = (
        ["space.blocks=1"]
        if "tree" in experiment
        else ["space.width_multiplier=0.1", "space.depths=[1,1,1,1,1,1]"]
    )
    recipe = [f"experiment={experiment}", *data, *QUICK_PROFILE, "epochs=1"]
    recipe += ["hardware.profile=note10"] * (experiment == "imagenet_gpu")
    search = run("search", "s", *recipe, *space, "warmup_epochs=1", "algorithm.every=2")
    assert search["images_trained"] == 16
    assert run("retrain", "r", "arch=s", *recipe)["params"] == search["params"]


def test_tensorboard_gets_the_metrics(tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    run("search", "s", *TINY, "hardware=none", "trainer.tensorboard=true")
    logged = events.EventAccumulator("s/tensorboard").Reload().Scalars("search/val_top1")
    assert logged[-1].value == pytest.approx(read_metrics(tmp_path / "s")[-1]["val_top1"])


def test_a_plugin_adds_an_algorithm(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from proxyless_cli.search.algorithms import ALGORITHMS, Algorithm\n"
        "class PrefersSecond(Algorithm):\n"
        "    def update(self, batch, rng):\n"
        "        self.alphas.values[:, 1] += 1\n"
        "ALGORITHMS['second'] = PrefersSecond\n"
    )
    result = run("search", "s", *TINY, "hardware=none", "plugin=mine.py", "algorithm.name=second")
    assert result["finalists"][0]["choices"] == [1, 1, 1, 1]
