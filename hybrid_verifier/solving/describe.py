"""Restates a question and its intervals as the encodings' description of a leaf."""

from collections.abc import Iterable
from fractions import Fraction

import numpy as np

from hybrid_encodings.leaf import Balls, Block, Goal, Leaf, Node, Piecewise, Smooth, Sum
from hybrid_verifier.arrays import Floats
from hybrid_verifier.network import program
from hybrid_verifier.network.activations import Ramp, Rectifier, Sigmoid, Tanh
from hybrid_verifier.question.question import Question, Rival


def describe(question: Question, rivals: Iterable[Rival], lower: Floats, upper: Floats) -> Leaf:
    """`lower` and `upper` are `[program.size]`."""
    region, first = question.region, question.program.outputs.start
    # A bound that overflowed, to either side, or is NaN, says nothing.
    lower = np.where(np.isfinite(lower), lower, -np.inf)
    upper = np.where(np.isfinite(upper), upper, np.inf)
    inputs, (floor, ceiling) = slice(question.program.inputs), region.outer_box
    lower[inputs] = np.maximum(lower[inputs], floor.ravel())
    upper[inputs] = np.minimum(upper[inputs], ceiling.ravel())
    goals = (
        Goal(tuple(first + k for k in rival.margins), tuple(first + k for k in rival.strict))
        for rival in rivals
    )
    balls = Balls(
        region.center, float(region.norm), region.eps, region.scale, region.floor, region.ceiling
    )
    nodes = tuple(part for node in question.program.nodes for part in _parts(node))
    return Leaf(balls, nodes, lower, upper, tuple(goals))


def _parts(node: program.Node) -> list[Node]:
    """A quotient is a line for each value, since only a line's slope is a fraction."""
    if not isinstance(node, program.Affine) or node.divisors is None:
        return [_node(node)]
    source = node.terms[0].source
    return [
        Piecewise(node.start + k, 1, (source + k,), (), ((1 / Fraction(divisor), Fraction(0)),))
        for k, divisor in enumerate(node.divisors.tolist())
    ]


def _node(node: program.Node) -> Node:
    run = node.start, node.width
    if isinstance(node, program.Affine):
        return Sum(*run, tuple(Block(t.row, t.source, t.weight) for t in node.terms), node.biases)
    if isinstance(node, program.Product):
        return Smooth(*run, (node.left, node.right), "product")
    zero, sources = Fraction(0), (node.source,)
    match node.activation:
        case Rectifier(leak):
            lines = (Fraction(float(leak)), zero), (Fraction(1), zero)
            return Piecewise(*run, sources, (0.0,), lines)
        case Ramp() as ramp:
            left, right, low, high = (Fraction(float(corner)) for corner in vars(ramp).values())
            slope = (high - low) / (right - left)
            rising = slope, low - slope * left
            knots = float(left), float(right)
            return Piecewise(*run, sources, knots, ((zero, low), rising, (zero, high)))
        case Tanh():
            return Smooth(*run, sources, "tanh")
        case Sigmoid():
            return Smooth(*run, sources, "sigmoid")
