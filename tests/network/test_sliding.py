"""Convolutions and pooling give torch's values."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from hybrid_verifier.errors import InputError
from hybrid_verifier.network.activations import RELU
from hybrid_verifier.network.builder import Builder
from hybrid_verifier.network.program import Affine
from hybrid_verifier.network.signal import Signal
from hybrid_verifier.network.sliding import AveragePooling, Convolution, MaxPooling
from hybrid_verifier.network.windows import Adaptive, Padding, Transposed, Window


def unrolled(layer, steps, features):
    build = Builder(steps, features)
    return build.finish(Signal.join(layer(build, build.frames)))


def assert_same(layer, in_torch, *shape):
    """`shape` is the channels, the steps, and any columns."""
    x = torch.tensor(np.random.default_rng(0).normal(size=(2, *shape)))
    frames = x.movedim(1, -1).flatten(2).numpy()
    found = unrolled(layer, *frames.shape[1:]).run(frames)
    np.testing.assert_allclose(found, in_torch(x).movedim(1, -1).flatten(1).detach(), atol=1e-12)


def drawn(rng, axes):
    """A size, stride, dilation and padding for each axis."""
    return rng.integers([[1], [1], [1], [0]], [[5], [4], [3], [4]], (4, axes)).tolist()


@pytest.mark.parametrize("mode", Padding)
@pytest.mark.parametrize("seed", range(12))
def test_a_convolution(seed, mode):
    rng, axes = np.random.default_rng(seed), 1 + seed % 2
    outputs, groups = [(6, 1), (4, 4), (40, 2)][seed % 3]
    options = drawn(rng, axes)
    kind = nn.Conv2d if axes == 2 else nn.Conv1d
    conv = kind(
        4, outputs, *options[:2], options[3], options[2], groups, padding_mode=mode
    ).double()
    windows = tuple(Window(k, s, d, (p, p), mode) for k, s, d, p in zip(*options, strict=True))
    weights = (weight.detach().numpy() for weight in conv.parameters())
    assert_same(Convolution("conv", *weights, windows, groups), conv, 4, *[9, 8][:axes])


@pytest.mark.parametrize(
    ("padding", "stride", "zeros"),
    [("causal", 1, (3, 0)), ("same", 1, (1, 2)), ("same_lower", 1, (2, 1)), ("same", 3, (1, 1))],
)
def test_a_padding_by_its_name(padding, stride, zeros):
    conv = nn.Conv1d(2, 3, 4, stride).double()
    weights = (weight.detach().numpy() for weight in conv.parameters())
    layer = Convolution("conv", *weights, (Window(4, stride, padding=padding),))
    assert_same(layer, lambda x: conv(functional.pad(x, zeros)), 2, 8)


@pytest.mark.parametrize("seed", range(6))
def test_a_transposed_convolution(seed):
    sizes, strides, dilations, _ = drawn(np.random.default_rng(seed), 2)
    extra = [stride - 1 for stride in strides]
    conv = nn.ConvTranspose2d(2, 3, sizes, strides, 1, extra, dilation=dilations).double()
    crops = [(1, 1 - more) for more in extra]
    windows = tuple(map(Transposed, sizes, strides, dilations, crops))
    weight, bias = (weight.detach().numpy() for weight in conv.parameters())
    assert_same(Convolution("up", weight.swapaxes(0, 1), bias, windows), conv, 2, 5, 4)


@pytest.mark.parametrize("ceil", [False, True])
@pytest.mark.parametrize("seed", range(10))
def test_pooling(seed, ceil):
    axes = 1 + seed % 2
    sizes, strides, dilations, padding = drawn(np.random.default_rng(seed), axes)
    padding = [min(p, size // 2) for p, size in zip(padding, sizes, strict=True)]
    shape, options = (3, *[10, 9][:axes]), (sizes, strides, padding)

    def windows(dilations):
        each = zip(sizes, strides, dilations, padding, strict=True)
        return tuple(Window(k, s, d, (p, p), ceil=ceil) for k, s, d, p in each)

    pool = getattr(nn, f"MaxPool{axes}d")(*options, dilations, ceil_mode=ceil)
    assert_same(MaxPooling("pool", windows(dilations), 3), pool, *shape)
    for counted in (False, True):
        pool = getattr(nn, f"AvgPool{axes}d")(*options, ceil, counted)
        assert_same(AveragePooling("pool", windows([1] * axes), 3, counted), pool, *shape)


@pytest.mark.parametrize("counts", [(1, 1), (3, 4), (9, 2)])
def test_adaptive_pooling(counts):
    windows = tuple(map(Adaptive, counts))
    assert_same(MaxPooling("pool", windows, 2), nn.AdaptiveMaxPool2d(counts), 2, 7, 6)
    assert_same(AveragePooling("pool", windows, 2), nn.AdaptiveAvgPool2d(counts), 2, 7, 6)


def test_relus_move_behind_max_pooling():
    def layer(build, frames):
        pool = MaxPooling("pool", (Window(2, 2), Window(3, 2, padding=(1, 1))), 2)
        return pool(build, [build.apply(RELU, frame) for frame in frames])

    assert_same(layer, lambda x: functional.max_pool2d(x.relu(), (2, 3), 2, (0, 1)), 2, 4, 6)
    nodes = unrolled(layer, 4, 12).nodes
    assert {node.width for node in nodes if not isinstance(node, Affine)} == {6}


def test_a_convolution_is_sparse_and_its_steps_share_their_weights():
    weight = np.random.default_rng(0).normal(size=(16, 1, 3, 3))
    layer = Convolution("conv", weight, np.ones(16), (Window(3, padding="same"),) * 2)

    def weights(steps, columns):
        nodes = [n for n in unrolled(layer, steps, columns).nodes if isinstance(n, Affine)]
        return [term.weight for node in nodes for term in node.terms]

    short, long, wide = weights(10, 40), weights(40, 40), weights(10, 160)
    assert len({*map(id, short)}) == len({*map(id, long)}) == len({*map(id, wide)})
    assert sum(part.size for part in wide) <= 2 * 10 * 160 * weight.size


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (MaxPooling("pool", (Window(5),)), "spans 5 positions, and has only 4"),
        (MaxPooling("pool", (Window(1, padding=(1, 0)),)), "nothing but padding"),
        (Convolution("conv", np.ones((1, 3, 1)), np.ones(1), (Window(1),)), "takes 3 channels"),
        (AveragePooling("pool", (Window(2, padding=(10**9, 0)),)), "past the limit"),
    ],
)
def test_a_window_that_does_not_fit_says_why(layer, message):
    with pytest.raises(InputError, match=message):
        unrolled(layer, 4, 2)
