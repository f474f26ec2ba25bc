import copy

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from proxyless_cli.data.augment import sample_with_kernel, sample_with_pytorch
from proxyless_cli.ops.chain import Chain, use_kernels

ACTIVATIONS = [None, nn.ReLU, nn.ReLU6, nn.Hardswish]


def random_norm(channels):
    norm = nn.BatchNorm2d(channels, eps=1e-3)
    nn.init.normal_(norm.weight, 1, 2)
    nn.init.normal_(norm.bias, 0, 2)
    return norm


def assert_matches_pytorch(chain, x):
    reference = copy.deepcopy(chain).double()
    use_kernels(chain)
    inputs = x.clone().requires_grad_(), x.double().requires_grad_()
    outputs = chain(inputs[0]), reference(inputs[1])
    assert "_Norm" in outputs[0].grad_fn.name()
    upstream = torch.randn_like(outputs[0])
    for output in outputs:
        output.backward(upstream.to(output.dtype))
    pairs = [outputs, (inputs[0].grad, inputs[1].grad)]
    for ours, theirs in zip(chain.parameters(), reference.parameters(), strict=True):
        assert (ours.grad is None) == (theirs.grad is None)
        pairs += [] if ours.grad is None else [(ours.grad, theirs.grad)]
    pairs += [
        (ours, theirs)
        for ours, theirs in zip(chain.buffers(), reference.buffers(), strict=True)
        if ours.is_floating_point()
    ]
    with torch.no_grad():
        pairs.append((chain.eval()(x), reference.eval()(x.double())))
    for ours, theirs in pairs:
        tolerance = 1e-4 * max(1, theirs.abs().max().item())
        torch.testing.assert_close(ours.double(), theirs, atol=tolerance, rtol=0)


@settings(max_examples=300)
@given(
    shape=st.tuples(st.integers(3, 5), st.integers(1, 50), st.integers(1, 19), st.integers(1, 19)),
    size=st.sampled_from([1, 3, 5, 7, 9]),
    geometry=st.sampled_from([(1, 1), (2, 1), (1, 2), (1, 3)]),
    normalized=st.booleans(),
    activation=st.sampled_from(ACTIVATIONS),
    frozen=st.booleans(),
)
def test_depthwise_matches_pytorch(shape, size, geometry, normalized, activation, frozen):
    torch.manual_seed(0)
    channels, (stride, dilation) = shape[1], geometry
    padding = size // 2 * dilation
    conv = nn.Conv2d(channels, channels, size, stride, padding, dilation, channels, bias=False)
    before = [random_norm(channels), *([activation()] if activation else [])] if normalized else []
    assert_matches_pytorch(Chain(*before, conv).requires_grad_(not frozen), torch.randn(shape))


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("shape", [(4, 1, 1, 1), (1, 17, 5, 3), (3, 48, 9, 9), (5, 7, 40, 33)])
def test_norm_matches_pytorch(shape, activation):
    torch.manual_seed(0)
    chain = Chain(random_norm(shape[1]), *([activation()] if activation else []))
    assert_matches_pytorch(chain, torch.randn(shape))


def test_variance_survives_a_large_mean():
    torch.manual_seed(0)
    assert_matches_pytorch(Chain(random_norm(8)), 100 + torch.randn(16, 8, 32, 32))


@given(side=st.integers(4, 41), size=st.integers(4, 41))
def test_resampling_matches_pytorch(side, size):
    pixels = torch.randint(256, (3, side, side, 3), dtype=torch.uint8)
    lines = np.random.default_rng(0).uniform(-2, side + 1, (3, 2, size)).clip(0, side - 1)
    ours, theirs = (
        f(pixels, lines.astype(np.float32)) for f in (sample_with_kernel, sample_with_pytorch)
    )
    torch.testing.assert_close(ours, theirs, atol=0.01, rtol=0)


def test_nan_is_not_clamped_away():
    chain = Chain(nn.BatchNorm2d(4), nn.ReLU6())
    use_kernels(chain)
    x = torch.randn(2, 4, 3, 3)
    x[0, 1, 0, 0] = torch.nan
    assert chain(x)[:, 1].isnan().all()


def test_wrong_channel_count_is_an_error_and_not_a_wild_read():
    chain = Chain(nn.BatchNorm2d(4))
    use_kernels(chain)
    with pytest.raises(RuntimeError, match="should contain 64"):
        chain(torch.randn(2, 64, 3, 3))
