"""Torch's normalisations, and the statistics that people write their own with."""

from functools import partial

import numpy as np

from hybrid_verifier.formats.graph import entrywise, layers
from hybrid_verifier.formats.graph.module.operations import Arguments, Operation
from hybrid_verifier.formats.graph.tape import Tape, Tensor


def _batch_norm(tape: Tape, a: Arguments) -> Tensor:
    gain = np.ones(1) if a.weight is None else a.weight
    offset = np.zeros(1) if a.bias is None else a.bias
    return layers.batch_norm(tape, a.x, [gain, offset, a.running_mean, a.running_var], a.eps)


def _layer_norm(tape: Tape, a: Arguments, centred: bool = True) -> Tensor:
    eps = a.epsilon if a.eps is None else a.eps
    axes, shift = len(a.normalized_shape), getattr(a, "bias", None)
    return layers.layer_norm(tape, a.x, axes, a.weight, shift, _positive(eps), centred)


def _group_norm(tape: Tape, a: Arguments) -> Tensor:
    """Instance norm has a group for each channel."""
    if not getattr(a, "use_input_stats", True):
        return _batch_norm(tape, a)
    batch, channels, *rest = a.x.shape
    groups = getattr(a, "num_groups", getattr(a, "group", channels))
    shape = batch, groups, channels // groups, -1
    rows = tape.move(lambda x: x.reshape(shape).swapaxes(2, 3), a.x)
    rows = layers.layer_norm(tape, rows, 2, None, None, _positive(a.eps))
    y = tape.move(lambda x: x.swapaxes(2, 3).reshape(a.x.shape), rows)
    for apply, given in ((entrywise.multiply, a.weight), (entrywise.add, a.bias)):
        y = y if given is None else apply(tape, y, given.reshape(-1, *[1] * len(rest)))
    return y


def _positive(eps: float) -> float:
    if not eps > 0:
        raise ValueError("its eps is zero, so it may divide by zero; give it a positive one")
    return eps


def _spread(tape: Tape, a: Arguments, root: bool, with_mean: bool) -> Tensor | list[Tensor]:
    axes, keep = getattr(a, "dim", None) or [], getattr(a, "keepdim", False)
    mean = layers.total(tape, a.x, axes, True, True)
    squares = entrywise.power(tape, entrywise.subtract(tape, a.x, mean), 2)
    total = layers.total(tape, squares, axes, keep, False)
    correction = getattr(a, "correction", getattr(a, "unbiased", None))
    count = a.x.size // mean.size - (1 if correction is None else correction)
    if count <= 0:
        raise ValueError("it takes the variance of a single number, which is NaN")
    spread = entrywise.divide(tape, total, np.array(float(count)))
    spread = entrywise.power(tape, spread, 0.5) if root else spread
    return [spread, tape.move(lambda y: y.reshape(spread.shape), mean)] if with_mean else spread


def _length(tape: Tape, a: Arguments) -> Tensor:
    axes, keep = getattr(a, "dim", None) or [], getattr(a, "keepdim", False)
    if (order := getattr(a, "ord", getattr(a, "p", None))) == 1:
        return layers.total(tape, entrywise.absolute(tape, a.x), axes, keep, False)
    if order not in (2, None):
        raise ValueError("only the L1 and L2 norms are read")
    squares = layers.total(tape, entrywise.power(tape, a.x, 2), axes, keep, False)
    return entrywise.power(tape, squares, 0.5)


NORM_OPERATIONS: dict[str, Operation] = {
    **dict.fromkeys(
        ("batch_norm", "native_batch_norm", "_native_batch_norm_legit_no_training"), _batch_norm
    ),
    **dict.fromkeys(("layer_norm", "native_layer_norm"), _layer_norm),
    **dict.fromkeys(("group_norm", "native_group_norm", "instance_norm"), _group_norm),
    **dict.fromkeys(("linalg_vector_norm", "norm"), _length),
    "rms_norm": partial(_layer_norm, centred=False),
    **{
        name + ending: partial(_spread, root=name == "std", with_mean=bool(ending))
        for name in ("std", "var")
        for ending in ("", "_mean")
    },
}
