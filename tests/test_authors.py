"""The authors' network files and weights."""

import gzip
import json
import os

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import read, run

from benchmarks.harness import settings_for
from proxyless_cli.architecture.published import PUBLISHED, published_network
from proxyless_cli.architecture.weights import load_authors_weights
from proxyless_cli.commands.models import read_blueprint
from proxyless_cli.errors import UserError
from proxyless_cli.ops.mobile import MBConv, Residual
from proxyless_cli.spaces import make_space


@pytest.mark.parametrize("name", [name for name in PUBLISHED if name.startswith("proxyless")])
def test_built_in_networks_are_the_published_files(name, shared):
    assert read_blueprint(
        shared / "published" / f"{name}.config"
    ).architecture == published_network(name)


def test_the_published_cifar_network_lies_in_the_tree_space(shared):
    published = read_blueprint(shared / "published" / "proxyless_cifar.config").architecture
    space = make_space(settings_for(["space=pyramid_tree"]).space, 10, 32)
    edges = [edge for layer in published.layers for edge in getattr(layer, "edges", ())]
    assert len(edges) == len(space.slots) == 648
    choices = [
        [block.op for block in slot].index(edge)
        for slot, edge in zip(space.slots, edges, strict=True)
    ]
    assert space.architecture(choices) == published


@pytest.mark.parametrize(
    ("config", "stem", "params"),
    [
        ("proxyless-w0.25-r112_imagenet.json", "proxyless-w0.25-r112_imagenet", 569_600),
        ("proxyless_cifar.config", "proxyless_cifar.random", 5_731_530),
    ],
)
def test_published_weights_give_the_stored_logits(config, stem, params, shared, tmp_path):
    folder = shared / "published"
    weights = folder / f"{stem}.pth"
    if not weights.exists():
        weights = tmp_path / "weights.pth"
        weights.write_bytes(gzip.decompress((folder / f"{stem}.pth.gz").read_bytes()))
    stored = np.load(folder / f"{stem}.logits.npz")
    images = stored["input"].astype(np.float32)
    blueprint = read_blueprint(folder / config)
    assert blueprint.architecture.params == params
    network = blueprint.architecture.build().eval()
    load_authors_weights(network, blueprint.weight_names, weights)
    np.testing.assert_allclose(
        network(torch.from_numpy(images)).detach(), stored["logits"], atol=1e-3
    )
    run("export", "e", f"arch={folder / config}", f"weights={weights}", "hardware=none")
    (logits,) = onnxruntime.InferenceSession("e/model.onnx").run(None, {"input": images})
    np.testing.assert_allclose(logits, stored["logits"], atol=1e-3)


def conv(inputs, outputs, **changes):
    sizes = {"in_channels": inputs, "out_channels": outputs, "kernel_size": 1, "stride": 1}
    return {"name": "ConvLayer", "use_bn": True, "act_func": "h_swish"} | sizes | changes


def once_for_all(**changes):
    body = conv(8, 8, name="MBConvLayer", kernel_size=5, expand_ratio=3, mid_channels=40)
    body |= {"use_se": True, "groups": None} | changes
    return {
        "name": "MobileNetV3",
        "bn": {"momentum": 0.1, "eps": 1e-5, "ws_eps": None},
        "first_conv": conv(3, 8, kernel_size=3, stride=2),
        "blocks": [{"name": "ResidualBlock", "conv": body, "shortcut": {"name": "IdentityLayer"}}],
        "final_expand_layer": conv(8, 16),
        "feature_mix_layer": conv(16, 32, use_bn=False),
        "classifier": {"name": "LinearLayer", "in_features": 32, "out_features": 4},
        "notes": "an extra key",
    }


def write(path, document):
    path.write_text(json.dumps(document))
    return path


def test_a_once_for_all_file_keeps_its_own_classes_and_224_px(tmp_path):
    path = write(tmp_path / "net.config", once_for_all())
    architecture = read_blueprint(path).architecture
    assert architecture.layers[1] == Residual(MBConv(8, 40, 5, 1, "hardswish", 16, 1e-5))
    result = run("evaluate", "e", f"arch={path}", "hardware=none")
    assert (result["macs"], result["top1"]) == (architecture.macs, None)
    assert (architecture.classes, architecture.resolution) == (4, 224)
    run("evaluate", "d", f"arch={path}", "hardware=none", "data=digits")
    adapted = read(tmp_path / "d" / "architecture.json")
    assert (adapted["layers"][-1]["classes"], adapted["resolution"]) == (10, 32)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"name": "ResNetBottleneckBlock"}, "ResNetBottleneckBlock is not supported"),
        ({"act_func": "tanh"}, "tanh"),
        ({"groups": 2}, "groups=2"),
        ({"in_channels": 9}, "takes 9 channels"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(changes, message, tmp_path):
    with pytest.raises(UserError, match=message):
        read_blueprint(write(tmp_path / "net.config", once_for_all(**changes)))


def test_weights_that_would_run_code_are_refused(refusal, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    torch.save({"state_dict": MakesFolder()}, "w.pth")
    arch = write(tmp_path / "net.config", once_for_all())
    assert "never loaded" in refusal("export", f"arch={arch}", "weights=w.pth")
    assert not (tmp_path / "ran").exists()


def test_weights_of_another_network_are_refused(refusal, tmp_path):
    torch.save({"first_conv.conv.weight": torch.zeros(16, 3, 3, 3)}, "w.pth")
    arch = write(tmp_path / "net.config", once_for_all())
    assert "first_conv.conv.weight has shape [16" in refusal(
        "export", f"arch={arch}", "weights=w.pth"
    )
