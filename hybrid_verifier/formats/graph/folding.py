"""Arithmetic on constants, in float64, with a bound on how far a framework's result can be.

A bound is the most that the operands' errors can move the result, and the operation's own error.
That is counted twice, since in float64 ours is just another run. See `network/constant_errors.py`.
"""

from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hybrid_verifier.arrays import Flags, Floats
from hybrid_verifier.formats.graph.limits import check_shape
from hybrid_verifier.formats.graph.tape import Tape, Tensor, constant
from hybrid_verifier.network.activations import RELU, Activation
from hybrid_verifier.network.constant_errors import LARGEST, TINY, UNIT

OnArrays = Callable[..., Any]

_EXACT = (np.abs, np.clip, np.maximum, np.minimum, RELU)
_STEPS = (np.ceil, np.floor, np.rint, np.sign, np.trunc)
_REMAINDERS = (np.fmod, np.mod)
_WAVES = (np.cos, np.sin)
_OF_ARITHMETIC, _OF_A_FUNCTION, _OF_A_WAVE = 2, 8, 16
"""Roundings of the result. The last are of 1, or for a sine of its operand if that is less."""


def fold(tape: Tape, function: OnArrays, *tensors: Tensor, faithful: bool = False) -> NDArray[Any]:
    """An entrywise function: a wave, a remainder, or monotone on each side of its valley or of 0.

    A `faithful` one gives exactly each result that is a float32. A quotient must also be the
    product with the divisor's rounded reciprocal.
    """
    operands = [constant(tensor, "operands") for tensor in tensors]
    check_shape(np.broadcast_shapes(*(operand.shape for operand in operands)))
    result, known = np.asarray(function(*operands)), tape.build.constant_errors
    if all(array.dtype.kind != "f" for array in (result, *operands)):
        return result
    name, errors = getattr(function, "__name__", str(function)), [*map(known.of, operands)]
    if function in _REMAINDERS or function in _WAVES:
        moved = sum(errors, np.zeros(result.shape))
    else:
        moved = _moved(function, operands, errors, result)
    if result.dtype.kind != "f" or function in _STEPS or function in _REMAINDERS:
        if moved.any():
            known.give_up(f"{name} of a rounded number")
        return result
    own = _own(function, abs(operands[0]) + UNIT * errors[0], abs(result) + UNIT * moved)
    if function in (np.add, np.multiply):  # whose one rounding is that of a cast
        exact, neutral = moved == 0, int(function is np.multiply)
        for operand, error in zip(operands, errors, strict=True):
            exact = exact | ((abs(operand) == neutral) & (error == 0))
    else:
        exact = faithful & _fits(result)
        if function is np.divide:  # as CUDA divides by a number, and takes a mean
            for real in (np.float32, np.float64):
                dividend, divisor = (operand.astype(real) for operand in operands)
                exact = exact & (dividend * np.reciprocal(divisor) == result)
        exact = (exact | (_plain(result) & (sum(map(_plain, operands)) > 0))) & (moved == 0)
    known.record(name, result, moved + np.where(exact, 0, 2 * own))
    return result


def follow(tape: Tape, function: OnArrays, *operands: Any) -> Floats:
    """For what a reader derives and no framework computes: only the operands' errors pass on."""
    result, known = np.asarray(function(*operands)), tape.build.constant_errors
    errors = [known.recorded(operand) for operand in operands]
    if any(error.any() for error in errors):
        known.record("a scaling", result, _moved(function, operands, errors, result))
        known.require_ones(result)
    return result


def cast(tape: Tape, a: NDArray[Any], dtype: Any) -> NDArray[Any]:
    """Reals come back in float64."""

    def rounding(x: NDArray[Any]) -> NDArray[Any]:
        y = x.astype(dtype)
        return y if y.dtype.kind in "iub" else y.astype(np.float64)

    return fold(tape, rounding, a, faithful=True)


def compare(tape: Tape, test: OnArrays, a: NDArray[Any], b: NDArray[Any]) -> Flags:
    check_shape(np.broadcast_shapes(a.shape, b.shape))
    if "f" in (a.dtype.kind, b.dtype.kind):
        known, gap = tape.build.constant_errors, abs(a * 1.0 - b)
        doubt = np.where(gap > 0, known.of(a) + known.of(b), known.recorded(a) + known.recorded(b))
        if ((doubt > 0) & (gap <= UNIT * doubt)).any():
            known.give_up("a comparison of rounded numbers")
    return np.asarray(test(a, b))


def summed(tape: Tape, function: OnArrays, *operands: NDArray[Any]) -> NDArray[Any]:
    """Sums of products of the operands' entries, in any order, as in a product of matrices."""
    result, known = np.asarray(function(*operands)), tape.build.constant_errors
    if result.dtype.kind == "f":
        mass, count = function(*map(abs, operands)), function(*((a != 0) * 1.0 for a in operands))
        most = function(*(abs(a) + UNIT * known.of(a) for a in operands))
        whole = all((a % 1 == 0).all() for a in operands) & (mass <= 1 / UNIT)
        exact = (most == mass) & (whole | (count <= 1)) & _fits(result)
        roundings = (count + 2) / np.maximum(1 - (count + 2) * UNIT, 0)
        errors = (most - mass) / UNIT + 2 * roundings * (most + TINY / UNIT)
        errors = np.where(most < LARGEST, errors, np.inf)
        known.record("a sum", result, np.where(exact | np.isinf(result), 0, errors))
    return result


def extreme(tape: Tape, function: OnArrays, a: NDArray[Any]) -> NDArray[Any]:
    """A maximum or a minimum along axes."""
    result, known = np.asarray(function(a)), tape.build.constant_errors
    known.record("a maximum", result, _moved(function, [a], [known.recorded(a)], result))
    return result


def spaced(tape: Tape, values: NDArray[Any], roundings: int, exact: Sequence[int] = (0,)) -> None:
    """A range. Unless all its entries are short numbers, only those at `exact` are as given."""
    short = (values.astype(np.float16) == values) | ((values % 1 == 0) & (abs(values) < 1 / UNIT))
    if values.dtype.kind == "f" and not short.all():
        errors = np.full(len(values), 2 * roundings * abs(values).max())
        errors[[*exact]] = 0
        tape.build.constant_errors.record("a range", values, errors)


def _moved(
    function: OnArrays, operands: Sequence[Any], errors: Sequence[Floats], result: NDArray[Any]
) -> Floats:
    """How far the result is from those at the ends of the operands' intervals, and at the turn."""
    turn = function.valley if isinstance(function, Activation) else 0.0
    points, moved = [], np.zeros(np.shape(result))
    for operand, error in zip(operands, errors, strict=True):
        ends = [operand - UNIT * error, operand + UNIT * error] if error.any() else [operand]
        crosses = ((ends[0] <= turn) & (turn <= ends[-1]) & (error > 0)).any()
        points.append([*ends, np.clip(turn, *ends)] if crosses else ends)
    for corner in product(*points) if any(error.any() for error in errors) else ():
        found = function(*corner)
        same = (found == result) | (np.isnan(found) & np.isnan(result))
        moved = np.maximum(moved, np.where(same, 0, abs(found * 1.0 - result) / UNIT))
    return moved


def _own(function: OnArrays, operand: Floats, result: Floats) -> Floats | float:
    """From the largest sizes of the first operand and of the result."""
    if function in _EXACT:
        return 0.0
    if function in _WAVES:
        return _OF_A_WAVE * (np.minimum(operand, 1) if function is np.sin else 1.0)
    sizes = np.where(np.isfinite(result), result, 0)
    if isinstance(function, Activation):
        plain, on_operand, on_result = function.float_error
        return plain + function.cutoff_error / UNIT + on_operand * operand + on_result * sizes
    return sizes * (_OF_ARITHMETIC if function in (np.add, np.multiply) else _OF_A_FUNCTION)


def _plain(numbers: NDArray[Any]) -> Flags:
    """Every function is exact where it takes one of these to another, as in `exp(0)`."""
    return np.isin(abs(numbers), (0, 1, np.inf))


def _fits(numbers: Floats) -> Flags:
    return np.asarray(numbers.astype(np.float32) == numbers)
