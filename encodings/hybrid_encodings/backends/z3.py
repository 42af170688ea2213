"""Z3, in rationals. Only `unsat` of the leaf's own script, or of a relaxation of it, is a proof."""

import math
import time
from collections.abc import Iterator
from fractions import Fraction

import numpy as np
import z3

from hybrid_encodings.input_sets import input_encoding
from hybrid_encodings.leaf import Leaf
from hybrid_encodings.smt import LEVEL, Script, script
from hybrid_encodings.task import MEMORY_MEGABYTES, SolverResult, SolverStatus, SolverTask
from hybrid_verifier.arrays import Floats
from hybrid_verifier.deadline import Deadline

_LONGEST_MILLISECONDS = 2**32 - 1
_DIGITS = 400
"""An irrational number is read to this many decimal places, which is finer than any float."""
_POLISH = 4
"""Improving a model may take about this many times as long as finding it did."""
_DEAD_ENDS_AN_INPUT = 16
_DEPTHS = (2.0**-10, 2.0**-30, 0.0)
"""Shares of a margin's interval by which a thorough search asks it to lie below zero."""


def solve(task: SolverTask) -> SolverResult:
    z3.set_param("memory_max_size", MEMORY_MEGABYTES)
    started = time.monotonic()
    written = script(task.leaf)
    curved = task.thorough and bool(written.cones)
    solver = z3.SolverFor("QF_NRA" if curved else "QF_LRA")
    solver.set(random_seed=task.seed % 2**30)
    try:
        solver.from_string(written.text + (written.cones if curved else ""))
        verdict = _check(solver, task.deadline)
        if verdict == z3.unsat:
            return SolverResult(SolverStatus.EMPTY)
        if verdict != z3.sat:
            return _gave_up(solver.reason_unknown(), task)
        models = [solver.model()]
        if task.thorough:
            models += _inner_models(solver, task)
            models += [snapped for m in models for snapped in _snapped(solver, m, written, task)]
        if not curved:
            now = time.monotonic()
            brief = Deadline(min(task.deadline.moment, now + _POLISH * (now - started + 0.25)))
            models += _deepest(solver, models[-1], written, brief)
        points = [_point(m, written) for m in reversed(models)]
        if task.thorough:
            points.append(_inwards(task.leaf, points[0]))
        else:
            points += input_encoding(task.leaf).shortened(points[0])
        return SolverResult(SolverStatus.FOUND, tuple(points))
    except z3.Z3Exception as error:
        return _gave_up(str(error), task)


def _gave_up(reason: str, task: SolverTask) -> SolverResult:
    if "memory" in reason:
        return SolverResult(SolverStatus.MEMORY)
    if reason in ("timeout", "canceled") or not task.deadline.remaining:
        return SolverResult(SolverStatus.TIMEOUT)
    return SolverResult(SolverStatus.UNDECIDED, detail=reason)


def _check(solver: z3.Solver | z3.Optimize, deadline: Deadline) -> z3.CheckSatResult:
    solver.set(timeout=math.ceil(min(1000 * deadline.remaining + 1, _LONGEST_MILLISECONDS)))
    return solver.check()


def _model_with(solver: z3.Solver, extra: list[z3.BoolRef], task: SolverTask) -> z3.ModelRef | None:
    if not task.deadline.remaining:
        return None
    # A new solver, since an incremental one gives up the complete procedure for cones.
    narrowed = z3.Solver()
    narrowed.add(solver.assertions(), *extra)
    return narrowed.model() if _check(narrowed, task.deadline) == z3.sat else None


def _deepest(
    solver: z3.Solver, model: z3.ModelRef, written: Script, deadline: Deadline
) -> Iterator[z3.ModelRef]:
    """The lowest margin within the model's own pieces, which is a linear program."""
    optimiser = z3.Optimize()
    optimiser.add(solver.assertions())
    for choice in written.choices:
        flags = [z3.Bool(name) for name in choice]
        chosen = next(k for k, flag in enumerate(flags) if z3.is_true(model.eval(flag, True)))
        optimiser.add([flag == (k == chosen) for k, flag in enumerate(flags)])
    optimiser.minimize(z3.Real(LEVEL))
    if _check(optimiser, deadline) == z3.sat:
        yield optimiser.model()


def _inner_models(solver: z3.Solver, task: SolverTask) -> Iterator[z3.ModelRef]:
    """A model whose margins lie below zero, as far as can be had, so that rounding spares it."""
    deepest = np.nan_to_num(-task.leaf.lower[task.leaf.margins].max(), posinf=1.0)
    for depth in _DEPTHS:
        below = z3.Real(LEVEL) < _rational(-depth * max(deepest, 0.0))
        if (model := _model_with(solver, [below], task)) is not None:
            yield model
            return


def _snapped(
    solver: z3.Solver, model: z3.ModelRef, written: Script, task: SolverTask
) -> Iterator[z3.ModelRef]:
    """A model whose inputs are floats, from fixing one after another to a float beside it.

    An early choice can use up the slack that a later input needs, so dead ends are backed out of.
    """
    inputs = [z3.Real(name) for name in written.names[: task.leaf.program.inputs]]
    choices: list[list[z3.BoolRef]] = [[]]
    dead_ends = 0
    while choices and task.deadline.remaining and dead_ends < _DEAD_ENDS_AN_INPUT * len(inputs):
        fixed = choices.pop()
        if (moved := _model_with(solver, fixed, task) if fixed else model) is None:
            dead_ends += 1
            continue
        values = [(x, _value(moved, x)) for x in inputs]
        loose = [(x, value) for x, value in values if value != _float(value)]
        if not loose:
            yield moved
            return
        x, value = loose[0]
        choices += [[*fixed, x == _rational(near)] for near in reversed(list(_neighbours(value)))]


def _neighbours(number: Fraction) -> Iterator[float]:
    """The floats on both sides; short ones first, which leave the other inputs short too."""
    for kind in (np.float32, np.float64):
        with np.errstate(over="ignore"):
            near = kind(_float(number))
            other = np.nextafter(near, kind(np.inf if float(near) < number else -np.inf))
        yield from filter(math.isfinite, (float(near), float(other)))


def _point(model: z3.ModelRef, written: Script) -> Floats:
    return np.array([_float(_value(model, z3.Real(name))) for name in written.names])


def _inwards(leaf: Leaf, point: Floats) -> Floats:
    """Rounding to the nearest float can leave a ball, and one step towards its centre returns."""
    inputs = np.nextafter(point[: leaf.program.inputs], leaf.region.center.ravel())
    return np.concatenate([inputs, point[leaf.program.inputs :]])


def _value(model: z3.ModelRef, constant: z3.ArithRef) -> Fraction:
    number = model.eval(constant, model_completion=True)
    return (number.approx(_DIGITS) if z3.is_algebraic_value(number) else number).as_fraction()


def _float(number: Fraction) -> float:
    try:
        return float(number)
    except OverflowError:
        return math.inf if number > 0 else -math.inf


def _rational(number: float) -> z3.RatNumRef:
    return z3.RealVal(str(Fraction(number)))
