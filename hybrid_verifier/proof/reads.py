"""Which ends of which intervals a bound depends on. A mistake here only spoils a certificate."""

from typing import NamedTuple

import numpy as np

from hybrid_verifier.arrays import Flags, Floats, Integers
from hybrid_verifier.network.activations import Rectifier
from hybrid_verifier.network.program import Affine, Product, Program, Unary
from hybrid_verifier.trusted.transcript import ProvedBounds

LOWER, UPPER = 0, 1


class Reads(NamedTuple):
    """For some rows of a step: what they need, and which `[rows, units]` of their lines they use.

    `needs` is `[rows, 2, values]`. A lower bound on a value, or at `UPPER` on its negative, is of
    use to the row only if it is above the number there.
    """

    needs: Floats
    used: Flags


def reads_of(program: Program, step: ProvedBounds, rows: Integers) -> Reads:
    c, first, second = np.zeros((3, len(rows), program.size))
    first[:, : len(step.slope)] = step.slope
    first[:, step.units], second[:, step.units] = np.moveaxis(step.lines[rows], 2, 0)
    has_line = np.isin(np.arange(program.size), step.units)
    needs = np.full((len(rows), 2, program.size), np.inf)
    c[np.arange(len(rows)), step.target[rows]] = step.sign[rows]
    c[:, step.operands] -= (beta := step.beta[rows])
    needs[:, :, step.operands] = np.where(np.stack([beta > 0, beta < 0], axis=1), -np.inf, np.inf)
    for node in reversed(program.nodes):
        own, slope = c[:, node.values], first[:, node.values]
        if isinstance(node, Affine):
            for term in node.terms if own.any() else ():
                if term.sources.stop > program.inputs:
                    part, weight = own[:, term.rows], term.weight
                    c[:, term.sources] += part * weight if weight.ndim == 1 else part @ weight
            continue
        wanted = np.where(own != 0, -np.inf, np.inf)[:, None]
        if isinstance(node, Product):
            operands = [(node.left, slope), (node.right, second[:, node.values])]
        else:
            operands = [(node.source, slope)]
            # The checker takes a missing line from the interval, so that needs both its ends.
            wanted = np.minimum(wanted, needs[..., node.values].min(axis=1, keepdims=True))
            if isinstance(f := node.activation, Rectifier):
                alone = has_line[node.values] & (needs[..., node.values] == np.inf).all(axis=1)
                wanted = np.where(alone[:, None], _of_rectifier(own, slope, f.leak), wanted)
        for start, factor in operands:
            read = node.run_from(start)
            c[:, read] += own * factor
            needs[..., read] = np.minimum(needs[..., read], wanted)
    return Reads(needs, c[:, step.units] != 0)


def _of_rectifier(c: Floats, slope: Floats, leak: float) -> Floats:
    """`c·(f(y) − slope·y)` is least at an end only where it falls towards that end.

    If it falls only as far as the kink, the end matters once it has passed zero.
    """
    left, right = c * (leak - slope), c * (1 - slope)
    lower = np.where(left > 0, -np.inf, np.where(right > 0, 0, np.inf))
    upper = np.where(right < 0, -np.inf, np.where(left < 0, 0, np.inf))
    return np.stack([lower, upper], axis=1)


def has_second(program: Program) -> Flags:
    """The values whose line has a second number: products and smooth activations."""
    marks = np.ones(program.size, bool)
    for node in program.nodes:
        if isinstance(node, Unary) and node.activation.piecewise_linear:
            marks[node.values] = False
    return marks


def followers(program: Program) -> dict[int, list[int]]:
    """For each value, in order, the activations whose interval is read and follows from its own."""
    is_read = np.zeros(program.size, bool)
    found: dict[int, list[int]] = {}
    for node in reversed(program.nodes):
        if isinstance(node, Product):
            is_read[node.run_from(node.left)] = is_read[node.run_from(node.right)] = True
        elif isinstance(node, Unary):
            is_read[node.run_from(node.source)] = True
            for unit in np.flatnonzero(is_read[node.values]).tolist():
                value = node.start + unit
                found.setdefault(node.source + unit, []).extend([value, *found.get(value, [])])
    return found
