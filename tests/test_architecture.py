import json

import numpy as np
import pytest
import torch
from helpers import randomized, read, tiny_space
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.flop_counter import FlopCounterMode

from proxyless_cli.architecture.network import Architecture
from proxyless_cli.architecture.published import published_network
from proxyless_cli.commands.models import read_blueprint
from proxyless_cli.config import TreeSpaceConfig
from proxyless_cli.errors import UserError
from proxyless_cli.latency.profiler import sample_networks
from proxyless_cli.ops.mobile import ConvBlock, MBConv, Residual
from proxyless_cli.ops.primitives import Classifier, GlobalPool
from proxyless_cli.runtimes.formats import LiteRt, Onnx
from proxyless_cli.spaces import make_space

TREE_CANDIDATES = [
    {"op": "identity"},
    {"op": "separable", "kernel": 5},
    {"op": "separable", "kernel": 3, "dilation": 2},
    {"op": "pool", "kind": "avg"},
    {"op": "pool", "kind": "max"},
]


@st.composite
def architectures(draw):
    resolution = draw(st.integers(4, 37))
    if draw(st.booleans()):
        config = TreeSpaceConfig(
            32, blocks=1, features=8 * draw(st.integers(8, 12)), candidates=TREE_CANDIDATES
        )
        space = make_space(config, 7, resolution)
    else:
        stages = st.tuples(st.integers(3, 20), st.integers(1, 2), st.integers(1, 2))
        widths, depths, strides = map(
            list, zip(*draw(st.lists(stages, min_size=1, max_size=3)), strict=True)
        )
        space = tiny_space(
            resolution, widths=widths, depths=depths, strides=strides, expansions=[1, 2.5]
        )
    return sample_networks(space, 1, draw(st.integers(0, 99)))[0]


def assert_consistent(architecture, folder):
    network = randomized(architecture.build()).eval()
    images = torch.randn(2, *architecture.input_shape)
    with FlopCounterMode(display=False) as counter:
        logits = network(images).detach().numpy()
    assert counter.get_total_flops() == 4 * architecture.macs
    assert sum(parameter.numel() for parameter in network.parameters()) == architecture.params
    for kind in (kind() for kind in (Onnx, LiteRt) if kind.is_installed()):
        exported = kind.load(kind.convert(network, architecture.input_shape))
        np.testing.assert_allclose(exported(images.numpy()), logits, atol=1e-4, rtol=1e-4)
    architecture.save(folder / "architecture.json")
    assert read_blueprint(folder / "architecture.json").architecture == architecture


@given(architecture=architectures())
def test_cost_export_and_file_agree_with_the_built_network(architecture, tmp_path_factory):
    assert_consistent(architecture, tmp_path_factory.mktemp("network"))


def test_the_same_for_mobilenet_v3_blocks(tmp_path):
    block = Residual(MBConv(8, 24, 5, activation="hardswish", squeezed=8))
    head = GlobalPool(), ConvBlock(16, activation="relu", eps=None, bias=True), Classifier(3, 0.2)
    assert_consistent(Architecture((ConvBlock(8, 3, 2), block, *head), 15), tmp_path)


@pytest.mark.parametrize(
    ("name", "params", "macs"),
    [
        ("proxyless_mobile", 4_080_512, 320_427_584),
        ("proxyless_mobile_14", 6_857_568, 580_883_408),
        ("proxyless_gpu", 7_119_848, 465_260_160),
        ("proxyless_cpu", 4_361_648, 439_243_864),
    ],
)
def test_published_sizes(name, params, macs):
    network = published_network(name)
    assert (network.params, network.macs) == (params, macs)


@pytest.mark.parametrize("width", [1.0, 1.4, 0.5])
def test_mobilenet_v2_is_the_size_of_torchvisions(width):
    from torchvision.models import mobilenet_v2

    theirs = sum(parameter.numel() for parameter in mobilenet_v2(width_mult=width).parameters())
    assert published_network("mobilenet_v2", width=width).params == theirs


def test_small_images_are_halved_three_times():
    assert published_network("mobilenet_v2", 10, 32).placed[-1].shape.height == 4


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda d: d.update(version=2), "format version 2"),
        (lambda d: d.update(resolution=10**6), "resolution"),
        (lambda d: d.update(resolutoin=64), "resolutoin"),
        (lambda d: d["layers"].pop(), "classifier"),
        (lambda d: d["layers"][1].update(op="mbconf"), "Did you mean 'mbconv'"),
        (lambda d: d["layers"][1].update(kernel=4), "layers.1.kernel: a kernel size must be odd"),
        (lambda d: d["layers"][3]["branch"].update(channels=5), "residual branch"),
    ],
)
def test_a_faulty_file_is_refused_by_cause(damage, message, tmp_path):
    path = tmp_path / "a.json"
    published_network("mobilenet_v2").save(path)
    document = read(path)
    damage(document)
    path.write_text(json.dumps(document))
    with pytest.raises(UserError, match=message):
        read_blueprint(path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows_open(encoding, tmp_path):
    path, network = tmp_path / "a.json", published_network("proxyless_gpu")
    network.save(path)
    path.write_text(path.read_text(), encoding=encoding, newline="\r\n")
    assert read_blueprint(path).architecture == network
