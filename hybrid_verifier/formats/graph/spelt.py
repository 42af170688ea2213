"""Finds normalisations and softmaxes that are spelt out with roots, exponentials and divisions.

Those three have no nodes of their own. They are deferred, until a product shows what they are for.
The functions here take `[entries]` ids that lie in one vector.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from hybrid_verifier.arrays import Floats, Integers
from hybrid_verifier.formats.graph.attention import softmax_of
from hybrid_verifier.formats.graph.folding import follow
from hybrid_verifier.formats.graph.tape import Kind, Tape, refusal
from hybrid_verifier.network.activations import RELU, SQUARE, Elu, InverseRoot, Softplus
from hybrid_verifier.network.norms import LayerNorm, UnitNorm
from hybrid_verifier.network.ranges import output_range
from hybrid_verifier.network.signal import Signal

_SAFE_EXPONENT = 60
"""Within this of zero, float32 sums of exponentials neither overflow nor vanish."""

_ROOT = (
    "a square root can only be a normalisation's divisor, with a positive eps under it or added; "
    "otherwise verify what comes before it, or after it"
)
_EXPONENTIAL = (
    "an exponential can only be part of a softmax, or a decay such as exp(−relu(…)); ask about its "
    "exponent"
)
_DIVISOR = "its divisor depends on the input, and is not that of a layer norm or of a softmax"


class _Squares(NamedTuple):
    """`factor · Σ entries² + eps`, or `max(Σ entries², eps)` if it is `floored`.

    `outside` is added to its root.
    """

    entries: Integers
    factor: float
    eps: float
    floored: bool
    outside: float = 0.0


def root(tape: Tape, ids: Integers) -> Integers:
    return tape.defer(refusal(_ROOT), tape.origin([ids]), "root", ids)


def exponential(tape: Tape, ids: Integers) -> Integers:
    def decay() -> Signal:
        """Where `y ≤ 0`, `exp(y)` is `elu(y) + 1`."""
        inner, factor, shift = _peeled(tape, ids)
        is_positive = any(tape.operands(inner, str(f)) for f in (RELU, SQUARE, Softplus(1.0)))
        if not is_positive or (factor > 0).any() or (shift > 0).any():
            raise ValueError(_EXPONENTIAL)
        tape.describe("exponential decay")
        less_one = tape.build.apply(Elu(1.0), tape.stored(ids))
        return (less_one + Signal.constant(np.ones(len(ids)))).rounded(4)

    return tape.defer(decay, tape.origin([ids]), "exponential", ids)


def reciprocal(tape: Tape, ids: Integers) -> Integers:
    origin = tape.origin([ids], Kind.HIDDEN)
    if under := tape.operands(ids, "root"):
        found = [_squares(tape, entry) for entry in under[0].tolist()]
        if not (eps := min(s.eps if s and not s.outside else 0 for s in found)):
            raise ValueError(_ROOT)
        return tape.defer(
            partial(_inverse_root, tape, under[0], eps), origin, "inverse root", *under
        )
    if tape.operands(_peeled(tape, ids)[0], "root"):
        if not all(_squares(tape, entry) for entry in ids.tolist()):
            raise ValueError(_ROOT)
        return tape.defer(refusal(_ROOT), origin, "inverse root", ids)
    if not tape.is_deferred(ids):
        raise ValueError(_DIVISOR)
    return tape.defer(refusal(_DIVISOR), origin, "reciprocal", ids)


def quotient(tape: Tape, a: Integers, b: Integers) -> Integers | None:
    """`a ⊙ b`, if `b` is the reciprocal that completes a normalisation or a softmax of `a`."""
    for recipe, of_divisor in (("inverse root", _normalised), ("reciprocal", _share)):
        if found := tape.operands(b, recipe):
            result = np.empty_like(a)
            for divisor in np.unique(found[0]).tolist():
                own = found[0] == divisor
                if (part := of_divisor(tape, a[own], divisor)) is None:
                    return None
                result[own] = part
            return result
    return None


def unfolded(tape: Tape, a: Integers, b: Integers) -> tuple[Integers, Floats, Floats] | None:
    """Keras's `x·k + (shift − mean·k)` with `k = gain / √…`, as normalised ids, gain and shift."""
    rest, sign, shift = _peeled(tape, b)
    if not (first := tape.operands(a, "product")) or not (second := tape.operands(rest, "product")):
        return None
    (x, k), (mean, turn, offset) = first, _peeled(tape, second[0])
    inverse, gain, extra = _peeled(tape, k)
    under = tape.operands(inverse, "inverse root")
    if not under or np.ptp(under[0]) or np.ptp(mean) or not np.array_equal(k, second[1]):
        return None
    if offset.any() or extra.any() or (sign * turn != -1).any():
        return None
    found = _of_deviations(tape, x, int(mean[0]), int(under[0][0]))
    return None if found is None else (found, gain, shift)


def _peeled(tape: Tape, ids: Integers) -> tuple[Integers, Floats, Floats]:
    """The ids as `factor ⊙ inner + shift`. It stops at a sum or a mean, and where shifts would
    cancel, which would hide their rounding."""
    factor: Floats = np.ones(len(ids))
    shift: Floats = np.zeros(len(ids))
    while int(ids[0]) not in tape.reductions:
        if (found := tape.operands(ids, "shift")) and not (shift * factor * found[1] < 0).any():
            shift = follow(tape, lambda a, b, c: a + b * c, shift, factor, found[1])
        elif found := tape.operands(ids, "scale"):
            factor = follow(tape, np.multiply, factor, found[1])
        elif found := tape.operands(ids, "quotient"):
            factor = follow(tape, np.divide, factor, found[1])
        else:
            break
        ids = found[0]
    return ids, factor, shift


def _reduced(tape: Tape, entry: int, *names: str) -> Integers | None:
    name, entries = tape.reductions.get(entry, ("", None))
    return entries if name in names else None


def _squares(tape: Tape, entry: int, outside: float = 0.0) -> _Squares | None:
    """Of what lies under a root, or of a root that has an eps added."""
    inner, (factor,), (eps,) = _peeled(tape, np.array([entry]))
    if under := tape.operands(inner, "root"):
        found = _squares(tape, under[0][0], eps) if factor == 1 and eps > 0 == outside else None
        return None if found is None or found.floored else found
    if outside and not eps:
        # So little under the root moves no output by as much as float64's rounding.
        eps = outside**2 * 2.0**-52
    if floored := tape.operands(inner, "relu"):
        inner, (scale,), (floor,) = _peeled(tape, floored[0])
        if (factor, scale, floor) != (1, 1, -eps) or _reduced(tape, inner[0], "sum") is None:
            return None
    if (terms := _reduced(tape, inner[0], "sum", "mean")) is None or min(factor, eps) <= 0:
        return None
    sides = tape.operands(terms, "product") or 2 * tape.operands(terms, str(SQUARE))
    if not sides or not np.array_equal(sides[0], sides[1]):
        return None
    # A variance's allowance has room for so many roundings of each.
    settings = np.array([factor, eps, outside])
    tape.build.constant_errors.require("a normalisation's factor or eps", settings, 24 * settings)
    count = len(terms) if _reduced(tape, inner[0], "sum") is None else 1
    return _Squares(sides[0], factor / count, eps, bool(floored), outside)


def _deviations(tape: Tape, ids: Integers, of: str) -> tuple[Integers, int] | None:
    """`x` and `m`, if the ids are `x − m` for one `m` that is the mean, or the "max", `of` some."""
    if parts := tape.operands(ids, "sum"):
        centre, factor, shift = _peeled(tape, parts[1])
        plain = (factor == -1).all() and not shift.any() and not np.ptp(centre)
        if plain and _reduced(tape, centre[0], of) is not None:
            return parts[0], int(centre[0])
    return None


def _picked(entries: Integers, among: Integers, results: Integers) -> Integers | None:
    """The result that goes with each of the entries, if all are `among` those that have one."""
    by_entry = dict(zip(among.tolist(), results.tolist(), strict=False))
    found = [by_entry.get(entry) for entry in entries.tolist()]
    return None if None in found else np.array(found)


def _normalised(tape: Tape, a: Integers, divisor: int) -> Integers | None:
    centred = _deviations(tape, a, "mean")
    if centred and (found := _of_deviations(tape, *centred, divisor)) is not None:
        return found
    if (squares := _squares(tape, divisor)) is None or _centred(tape, squares) is not None:
        return None
    return _picked(a, squares.entries, _whole(tape, divisor, squares))


def _of_deviations(tape: Tape, x: Integers, mean: int, divisor: int) -> Integers | None:
    """`(x − mean) / √divisor`. A model may work out the mean once more for the variance."""
    if (squares := _squares(tape, divisor)) is None or (row := _centred(tape, squares)) is None:
        return None
    if (averaged := _reduced(tape, mean, "mean")) is None or not np.array_equal(averaged, row):
        return None
    return _picked(x, row, _whole(tape, divisor, squares))


def _centred(tape: Tape, squares: _Squares) -> Integers | None:
    """The vector whose deviations from its own mean are squared, if they are."""
    found = None if squares.floored else _deviations(tape, squares.entries, "mean")
    return found[0] if found and np.array_equal(found[0], tape.reductions[found[1]][1]) else None


def _whole(tape: Tape, divisor: int, squares: _Squares) -> Integers:
    """The whole normalised vector."""
    if divisor not in tape.derived:
        row, count = _centred(tape, squares), len(squares.entries)
        ratio = squares.factor * count
        ratio = 1.0 if math.isclose(ratio, 1, rel_tol=1e-15) else ratio
        gain, eps = np.full(count, ratio**-0.5), squares.eps / ratio
        outside, centred = squares.outside * ratio**-0.5, row is not None
        layer: LayerNorm | UnitNorm = (
            UnitNorm(tape.layer, squares.eps)
            if squares.floored
            else LayerNorm(tape.layer, gain, np.zeros(count), eps, centred, outside=outside)
        )
        tape.derived[divisor] = normalised(tape, layer, squares.entries if row is None else row)
    return tape.derived[divisor]


def normalised(tape: Tape, layer: LayerNorm | UnitNorm, row: Integers) -> Integers:
    origin = tape.origin([row], Kind.HIDDEN)
    tape.budget.spend(operations=8)
    tape.enter(origin)
    vector = tape.stored(row)
    tape.enter(origin)
    tape.describe(str(layer))
    return tape.add(layer.of(tape.build, vector), origin)


def _inverse_root(tape: Tape, under: Integers, eps: float) -> Signal:
    """By itself, where what it multiplies is not the vector that it was made from."""
    operand = tape.read(under) - Signal.constant(np.full(len(under), eps / 2))
    return tape.build.apply(InverseRoot(eps / 2), operand)


def _share(tape: Tape, a: Integers, divisor: int) -> Integers | None:
    """`exp(s) / (Σ exp(s) + eps)` is a softmax that has one more score, `log(eps)`."""
    inner, (factor,), (eps,) = _peeled(tape, np.array([divisor]))
    if (terms := _reduced(tape, inner[0], "sum")) is None or factor != 1 or eps < 0:
        return None
    terms = terms[[not tape.is_zero(term) for term in terms[:, None]]]
    if not (len(terms) and (found := tape.operands(terms, "exponential"))):
        return None
    if divisor not in tape.derived:
        _refuse_overflow(tape, found[0])
        scores = (
            np.concatenate([found[0], tape.ids(follow(tape, np.log, np.array([eps])))])
            if eps
            else found[0]
        )
        tape.derived[divisor] = softmax_of(tape, scores)
    return a if tape.is_zero(a) else _picked(a, terms, tape.derived[divisor])


def _refuse_overflow(tape: Tape, scores: Integers) -> None:
    """The largest must be taken from all, or they must be sums of bounded values."""
    found = _deviations(tape, scores, "max")
    if found and set(found[0].tolist()) == set(tape.reductions[found[1]][1].tolist()):
        return
    signal = tape.read(scores)
    read = [Signal.of_values(term.source, term.weight.shape[-1]) for term in signal.terms]
    most = max(map(abs, output_range(tape.build.finish(Signal.join(read))))) if read else 0
    reach = sum(map(np.abs, signal.biases), np.zeros(signal.width))
    for term in signal.terms:
        reach[term.rows] += most * abs(term.weight).reshape(len(term.weight), -1).sum(1)
    if not reach.max() <= _SAFE_EXPONENT:
        raise ValueError("its exponentials can overflow or vanish; write it as a softmax")
