"""Bounds the error of torch's operations on constants, by spelling each in folded arithmetic."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import torch

from hybrid_verifier.arrays import Floats
from hybrid_verifier.formats.graph import folding, layers
from hybrid_verifier.formats.graph.entrywise import add, divide, multiply, power, subtract
from hybrid_verifier.formats.graph.module.internals import tree_leaves
from hybrid_verifier.formats.graph.module.norms import NORM_OPERATIONS
from hybrid_verifier.formats.graph.module.operations import MOVES, OPERATIONS, Arguments, Operation
from hybrid_verifier.formats.graph.module.tokens import COMPARISONS
from hybrid_verifier.formats.graph.tape import Tape, Tensor
from hybrid_verifier.network.attention import softmax_roundings
from hybrid_verifier.network.constant_errors import TINY, UNIT

Again = tuple[Callable[..., Floats], list[Floats]]
"""An operation as a function of its real operands, and those."""

_COPIES = """
    _unsafe_index block_diag clone constant_pad_nd diag_embed embedding empty empty_strided eye full
    isinf isnan lift_fresh_copy masked_fill masked_scatter masked_select neg ones scalar_tensor tril
    triu where zeros
"""
"""Their results are entries of their operands or arguments, or depend on no rounding."""
_ORDERINGS = "_local_scalar_dense _unique2 cummax cummin kthvalue median sort topk unique_dim"
"""They are exact on exact operands."""
_SUMS = "_trilinear addmm baddbmm bmm convolution cumsum dot mm mv vdot"
_IN_NUMPY = "ceil cos expm1 floor fmod log10 log1p log2 remainder sign sin trunc"
_UNFOLDED = "_log_softmax linear log_softmax matmul scaled_dot_product_attention softmax"
"""These would put nodes in the program."""


def account(
    tape: Tape, name: str, a: Arguments, runs: list[Any], ours: list[Any], again: Again
) -> None:
    """`runs` are torch's own results, and `ours` those in float64."""
    known, reals = tape.build.constant_errors, [k for k, r in enumerate(runs) if is_real(r)]
    adds = getattr(a, "accumulate", False) or getattr(a, "reduce", None)
    if not (name in _COPIES.split() or (name in MOVES and reals and not adds)):
        _record(tape, name, a, runs, ours, again)
    for k in (k for k in reals if torch.finfo(runs[k].dtype).eps > a.epsilon):
        value = numbers_of(ours[k])  # in a type that is coarser than the model's, it must be exact
        if known.recorded(value).any() or (abs(numbers_of(runs[k]) - value) > 0).any():
            known.give_up(f"{name} in {runs[k].dtype}")


def is_real(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_floating_point()


def numbers_of(tensor: torch.Tensor) -> Floats:
    return tensor.double().numpy(force=True)


def _record(
    tape: Tape, name: str, a: Arguments, runs: list[Any], ours: list[Any], again: Again
) -> None:
    known, reals = tape.build.constant_errors, [k for k, r in enumerate(runs) if is_real(r)]
    operands = [v for v in tree_leaves(vars(a)) if isinstance(v, np.ndarray)]
    spelt, decides = _spelt(tape, name, a, ours, again), len(reals) < len(runs)
    if any(torch.is_tensor(run) and run.is_complex() for run in runs):
        known.give_up(name)
    elif spelt is None and reals and name not in _ORDERINGS.split():
        known.give_up(name.strip("_"))
    elif spelt is None or (decides and reals):
        for operand in operands:
            known.require("item" if name == "_local_scalar_dense" else name, operand)
    for k, found in zip(reals, spelt or (), strict=False):
        value, run = numbers_of(ours[k]), numbers_of(runs[k])
        if (apart := np.nan_to_num(abs(found - value), posinf=np.inf)).any():
            same = (apart == 0) | ((known.recorded(found) == 0) & (np.float32(found) == value))
            known.record(name, value, np.where(same, 0, known.of(found) + apart / UNIT))
        if (abs(run - value) > UNIT * known.of(value)).any():
            known.give_up(f"{name} in {runs[k].dtype}")


def _spelt(tape: Tape, name: str, a: Arguments, ours: list[Any], again: Again) -> list[Any] | None:
    """The results once more, with their errors recorded, if the operation has a known spelling."""
    if not (again[1] or any(map(is_real, ours))):
        return []
    if name in _SUMS.split():
        plain = getattr(a, "alpha", 1) == getattr(a, "beta", 1) == 1
        return [folding.summed(tape, again[0], *again[1])] if plain and again[1] else None
    if name in ("arange", "linspace"):
        values = numbers_of(ours[0])
        folding.spaced(tape, values, 4, (0, -1) if name == "linspace" else (0,))
        return [values]
    if name in _SPELLINGS and name not in _UNFOLDED.split():
        with suppress(AttributeError, IndexError, ValueError):  # of arguments that are not read
            return tree_leaves(_SPELLINGS[name](tape, a))
    return None


def _entrywise(function: folding.OnArrays, tape: Tape, a: Arguments) -> Tensor:
    if getattr(a, "decimals", 0):
        raise ValueError
    others = [np.asarray(a.other)] if hasattr(a, "other") else []
    return folding.fold(tape, function, np.asarray(a.x), *others)


def _divide(tape: Tape, a: Arguments, mode: str | None = None) -> Tensor:
    quotient = divide(tape, np.asarray(a.x), np.asarray(a.other))
    mode = getattr(a, "rounding_mode", mode)
    return folding.fold(tape, getattr(np, mode), quotient) if mode else quotient


def _compared(test: folding.OnArrays, tape: Tape, a: Arguments) -> Tensor:
    return folding.compare(tape, test, a.x, np.asarray(getattr(a, "other", 0)))


def _cast(tape: Tape, a: Arguments) -> Tensor:
    if a.dtype in (None, torch.float64):
        return np.asarray(a.x, np.float64)
    dtype = np.float32 if a.dtype.is_floating_point else bool if a.dtype == torch.bool else np.int64
    return folding.cast(tape, a.x, dtype)


def _softmax(tape: Tape, a: Arguments) -> Tensor:
    """It is largest where its own score is up and all the others are down."""
    known = tape.build.constant_errors
    reach, total = UNIT * known.of(a.x), partial(np.logaddexp.reduce, axis=a.dim, keepdims=True)
    result, least, most = (np.exp(a.x + k * reach - total(a.x - k * reach)) for k in (0, -1, 1))
    own = 2 * softmax_roundings(a.x.shape[a.dim]) * (most + TINY / UNIT)
    errors = np.maximum(most - result, result - least) / UNIT + own
    shared = (most > 0).sum(a.dim, keepdims=True) > 1
    result = np.where(shared, result, most > 0)
    known.record("softmax", result, np.where(shared & (most > 0), errors, 0))
    return result


def _weight_norm(tape: Tape, a: Arguments) -> Tensor:
    axes = [axis for axis in range(a.v.ndim) if axis != a.dim % a.v.ndim]
    squares = power(tape, a.v, 2)
    squares = layers.total(tape, squares, axes, True, False) if axes else squares
    return multiply(tape, a.v, divide(tape, a.g, power(tape, squares, 0.5)))


def _normalised(tape: Tape, a: Arguments) -> list[Tensor]:
    """A layer or batch norm, as `x·k + (bias − mean·k)`, which rounds more than its other forms."""
    if of_layer := hasattr(a, "normalized_shape"):
        shape, axes = a.normalized_shape, range(-len(a.normalized_shape), 0)
        mean = layers.total(tape, a.x, axes, True, True)
        variance = layers.total(tape, power(tape, subtract(tape, a.x, mean), 2), axes, True, True)
    else:
        shape = -1, *[1] * (a.x.ndim - 2)
        mean, variance = a.running_mean.reshape(shape), a.running_var.reshape(shape)
    gain, bias = (
        np.array(k) if v is None else v.reshape(shape) for v, k in ((a.weight, 1), (a.bias, 0))
    )
    inverse = power(tape, add(tape, variance, np.array(a.eps)), -0.5)
    factor = multiply(tape, gain, inverse)
    y = add(tape, multiply(tape, a.x, factor), subtract(tape, bias, multiply(tape, mean, factor)))
    return [y, mean, inverse] if of_layer else [y]


_SPELLINGS: dict[str, Operation] = {
    **OPERATIONS,
    **{k: NORM_OPERATIONS[k] for k in ("linalg_vector_norm", "norm", "std", "var")},
    **{k: NORM_OPERATIONS[k] for k in ("std_mean", "var_mean")},
    **{name: partial(_compared, test) for name, test in COMPARISONS.items()},
    **{name: partial(_entrywise, getattr(np, name)) for name in _IN_NUMPY.split()},
    **dict.fromkeys(("_safe_softmax", "_softmax"), _softmax),
    **dict.fromkeys(("native_batch_norm", "native_layer_norm"), _normalised),
    "_native_batch_norm_legit_no_training": _normalised,
    "_to_copy": _cast,
    "_weight_norm_interface": _weight_norm,
    "div": _divide,
    "floor_divide": partial(_divide, mode="floor"),
    "round": partial(_entrywise, np.rint),
}
