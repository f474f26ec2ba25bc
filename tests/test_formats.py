import subprocess
import sys
import zipfile

import numpy as np
import pytest
import torch
from helpers import QUICK_PROFILE, ROOT, TINY, needs_litert, randomized, read, run
from torch import nn

from proxyless_cli.errors import UserError
from proxyless_cli.ops.base import Shape
from proxyless_cli.ops.primitives import Pool
from proxyless_cli.runtimes.formats import FORMATS, LiteRt

RUNTIMES = ["onnx", pytest.param("litert", marks=needs_litert)]


@needs_litert
def test_a_litert_file_takes_channels_last_images(trained, tmp_path):
    from ai_edge_litert.interpreter import Interpreter

    assert run("export", "e", f"model={trained / 'r'}", "format=litert")["max_abs_error"] < 1e-4
    card = read(tmp_path / "e" / "model.json")
    green = (np.array([30, 220, 30]) / 255 - card["mean"]) / card["std"]
    image = np.full((1, card["resolution"], card["resolution"], 3), green, np.float32)
    logits = Interpreter("e/model.tflite").get_signature_runner()(input=image)["logits"]
    assert (card["layout"], card["classes"][logits.argmax()]) == ("NHWC", "green")


def test_a_torch_file_runs_at_any_batch_size_without_this_package(trained):
    assert run("export", "e", f"model={trained / 'r'}", "format=torch")["max_abs_error"] < 1e-5
    script = (
        "import sys, torch; sys.modules['proxyless_cli'] = None\n"
        "model = torch.export.load('e/model.pt2').module()\n"
        "print([len(model(torch.zeros(n, 3, 8, 8))) for n in (1, 5)])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[1, 5]\n"
    with zipfile.ZipFile("e/model.pt2") as archive:
        assert not any(str(ROOT).encode() in archive.read(name) for name in archive.namelist())


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_int8_is_profiled_searched_and_exported_as_it_was_timed(runtime, trained, tmp_path):
    target = [f"hardware.runtime={runtime}", "hardware.precision=int8", *QUICK_PROFILE]
    run("search", "s", *TINY, *target, "algorithm=random")
    assert read(tmp_path / "s" / "profile.json")["device"]["precision"] == "int8"
    result = run("export", "e", f"model={trained / 'r'}", "hardware.profile=s")
    assert (result["file"], result["precision"]) == (FORMATS[runtime].file, "int8")
    assert result["float32_top1"] == read(trained / "r" / "result.json")["top1"]
    assert result["top1"] > 90
    assert 1e-4 < result["max_abs_error"] < 0.5
    assert result["measured_ms"] > 0


def test_what_cannot_be_int8_is_refused(trained, refusal):
    model = trained / "r"
    assert "no int8" in refusal("export", f"model={model}", "format=torch", "precision=int8")
    assert "not made in int8" in refusal("search", "hardware=mobile", "hardware.precision=int8")


def test_without_the_extra_litert_is_refused_but_phones_are_estimated(
    trained, refusal, monkeypatch
):
    monkeypatch.setattr(LiteRt, "is_installed", classmethod(lambda _: False))
    assert ".[litert]" in refusal("export", f"model={trained / 'r'}", "format=litert")
    assert run("export", "e", f"model={trained / 'r'}", "hardware=mobile")["file"] == "model.onnx"
    run("evaluate", "scored", f"model={trained / 'r'}", "hardware=none")
    assert len(run("report", "page", "run=.")["runs"]) == 1


@needs_litert
@pytest.mark.parametrize("side", [6, 7])
@pytest.mark.parametrize(
    "layer",
    [
        *(Pool(kind, size, 2).build(Shape(4, 7, 7)) for kind in ("avg", "max") for size in (2, 3)),
        nn.Conv2d(4, 8, 3, 2, 1, groups=4),
        nn.Conv2d(4, 4, (1, 3), padding=(0, 1)),
        nn.SiLU(),
        nn.Tanh(),
    ],
    ids=str,
)
def test_litert_places_windows_as_pytorch_does(layer, side):
    network = randomized(nn.Sequential(layer)).eval()
    images = torch.randn(3, 4, side, side)
    actual = LiteRt().load(LiteRt().convert(network, Shape(4, side, side), batch=2))(images.numpy())
    np.testing.assert_allclose(actual, network(images).detach().permute(0, 2, 3, 1), atol=1e-5)


@needs_litert
def test_a_layer_that_litert_cannot_take_is_named():
    with pytest.raises(UserError, match="Softplus"):
        LiteRt().convert(nn.Sequential(nn.Softplus()).eval(), Shape(3, 4, 4))


@needs_litert
@pytest.mark.parametrize("for_int8", [False, True])
def test_hard_swish_is_spelled_out_for_int8_alone(for_int8):
    network, images = nn.Sequential(nn.Hardswish(), nn.Tanh()).eval(), 4 * torch.randn(1, 3, 4, 4)
    model = LiteRt().convert(network, Shape(3, 4, 4), for_int8=for_int8)
    actual = torch.from_numpy(LiteRt().load(model)(images.numpy())).permute(0, 3, 1, 2)
    torch.testing.assert_close(actual, network(images))
    assert (b"hard_swish" in model) != for_int8
