"""Which values a sweep has to visit, which of them are relaxed, and which differ between leaves."""

from typing import NamedTuple

import numpy as np

from hybrid_verifier.arrays import Flags, Floats, Integers
from hybrid_verifier.kernel.compiling import entry, formula
from hybrid_verifier.trusted.intervals import Box
from hybrid_verifier.trusted.matrices import Subset
from hybrid_verifier.trusted.packing import AFFINE, PRODUCT, RAMP, RECTIFIER, PackedProgram


class Layout(NamedTuple):
    """A plan for sweeps over the first `nodes` nodes. A wrong plan only loosens bounds.

    `live` values can matter to the targets. `units` are the live outputs of nonlinear nodes that
    need a relaxation; every other live output is `slope[v] · source + offset[v]` on the root's
    box. `operands` are the values for which each leaf keeps an interval of its own: the units'
    pre-activations and factors, and the margins. `allowance` is the box's.
    """

    nodes: int
    live: Subset
    units: Subset
    operands: Subset
    slope: Floats
    offset: Floats
    allowance: Floats


def plan(
    program: PackedProgram,
    box: Box,
    targets: Integers,
    for_leaves: bool = False,
    far: Flags | None = None,
) -> Layout:
    """The layout for bounding the values `targets`, which `for_leaves` are among its operands.

    A sweep ends at the nonlinear nodes that `far` marks: their values count by their intervals.
    """
    far = np.zeros(len(program.nodes), bool) if far is None else far
    size = len(box.lower)
    nodes = int(np.searchsorted(program.nodes["start"], targets.max(), side="right"))
    marks = np.zeros((3, size), bool)
    marks[0, targets] = True
    marks[2, targets] = for_leaves
    members, rank = np.empty((3, size), np.int64), np.empty((3, size + 1), np.int64)
    line = np.zeros((2, size))
    _mark(program, box, nodes, for_leaves, far, marks, line, members, rank)
    live, units, operands = (Subset(members[k, : rank[k, size]], rank[k]) for k in range(3))
    return Layout(nodes, live, units, operands, line[0], line[1], box.allowance.astype(np.float32))


@formula
def linear_piece(kind: int, shape: Floats, low: float, high: float) -> tuple[bool, float, float]:
    """Whether the activation is linear on `[low, high]`, and then its slope and offset."""
    if kind == RECTIFIER and (low >= 0 or high <= 0):
        return True, 1.0 if high > 0 else float(shape[0]), 0.0
    if kind == RAMP:
        left, right, bottom, top = shape[0], shape[1], shape[2], shape[3]
        if high <= left or low >= right:
            return True, 0.0, float(bottom if high <= left else top)
        if left <= low and high <= right:
            slope = (top - bottom) / (right - left)
            return True, float(slope), float(bottom - left * slope)
    return False, 0.0, 0.0


@entry
def _mark(
    program: PackedProgram,
    box: Box,
    nodes: int,
    for_leaves: bool,
    far: Flags,
    marks: Flags,
    line: Floats,
    members: Integers,
    rank: Integers,
) -> None:
    live, unit, operand = marks[0], marks[1], marks[2]
    for n in range(nodes - 1, -1, -1):
        node = program.nodes[n]
        wanted = False
        for v in range(node.start, node.stop):
            if node.kind == AFFINE or not live[v]:
                wanted |= live[v]
                continue
            if far[n]:
                line[1, v] = (box.lower[v] + box.upper[v]) / 2
                continue
            a, b = v - node.start + node.first, v - node.start + node.second
            exact, line[0, v], line[1, v] = linear_piece(
                node.kind, program.shapes[n], box.lower[a], box.upper[a]
            )
            if node.kind != PRODUCT:
                operand[v] = False  # an activation's interval follows from its source's
            if exact:
                live[v] = line[0, v] != 0 or line[1, v] != 0 or program.is_operand[v]
                live[a] |= line[0, v] != 0
            else:
                unit[v] = live[a] = live[b] = True
                operand[a] = operand[b] = for_leaves
        if wanted:
            for term in program.terms[node.first : node.second]:
                for source in range(term.source, term.source + term.sources):
                    live[source] = True
    for k in range(3):
        count = 0
        for v in range(marks.shape[1]):
            rank[k, v], members[k, count] = count, v
            count += marks[k, v]
        rank[k, marks.shape[1]] = count
