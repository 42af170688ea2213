"""A leaf of branch and bound, and the exact reading of its program that the encodings share."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cache
from itertools import pairwise

import numpy as np

from hybrid_verifier.arrays import Floats, Integers
from hybrid_verifier.errors import UnsupportedModelError
from hybrid_verifier.network.activations import Activation
from hybrid_verifier.network.program import Affine, Product, Program, Unary
from hybrid_verifier.question.input_set import InputSet
from hybrid_verifier.question.question import Question, Rival


@dataclass(frozen=True, eq=False)
class Leaf:
    """Does a rival win at an input of `region` at which every value lies in its interval?

    `lower`, `upper` and `allowance` are `[program.size]`. Each value may miss the exact result of
    its operation by its allowance, as in a floating-point run. The last two fields only sharpen
    the encodings: `cells` holds each refined partition of a smooth value's operands, and `tangents`
    a frame and a direction for each plane that stands in for an L2 ball.
    """

    program: Program
    region: InputSet
    rivals: tuple[Rival, ...]
    lower: Floats
    upper: Floats
    allowance: Floats
    cells: Mapping[int, Floats] = field(default_factory=dict)
    tangents: tuple[tuple[int, Floats], ...] = ()

    @classmethod
    def of(
        cls,
        question: Question,
        rivals: Iterable[Rival],
        lower: Floats,
        upper: Floats,
        allowance: Floats | None = None,
    ) -> "Leaf":
        """Without an `allowance`, the leaf is about the real-valued model alone."""
        program, (floor, ceiling) = question.program, question.region.outer_box
        for node in program.nodes:
            if not isinstance(node, Affine | Unary | Product):
                raise UnsupportedModelError(f"No solver can encode {type(node).__name__}.")
        # A bound that overflowed, to either side, or is NaN, says nothing.
        lower = np.where(np.isfinite(lower), lower, -np.inf)
        upper = np.where(np.isfinite(upper), upper, np.inf)
        lower[: program.inputs] = np.maximum(lower[: program.inputs], floor.ravel())
        upper[: program.inputs] = np.minimum(upper[: program.inputs], ceiling.ravel())
        allowance = np.zeros(program.size) if allowance is None else allowance
        return cls(program, question.region, tuple(rivals), lower, upper, allowance)

    @property
    def margins(self) -> list[int]:
        """The values that are margins of the rivals."""
        return [self.program.outputs.start + k for rival in self.rivals for k in rival.margins]

    def input_name(self, value: int) -> str:
        return "x_{}_{}".format(*divmod(value, self.program.features))


def operands(node: Unary | Product) -> Integers:
    """The values, `[width, operands]`, that each of the node's units reads."""
    return np.arange(node.width)[:, None] + node.operands


def matrix(node: Affine) -> tuple[Integers, Floats]:
    """The `[k]` values that are read, some perhaps twice, and their `[width, k]` weights."""
    sources, weights = [np.zeros(0, np.int64)], [np.zeros((node.width, 0))]
    for term in node.terms:
        sources.append(np.r_[term.sources])
        weights.append(np.zeros((node.width, len(sources[-1]))))
        weights[-1][term.rows] = np.diag(term.weight) if term.weight.ndim == 1 else term.weight
    return np.concatenate(sources), np.hstack(weights)


def pieces(f: Activation, low: float, high: float) -> list[tuple[float, float, Fraction, Fraction]]:
    """The ends, slope and intercept of each piece on `[low, high]`. A stable unit has one."""
    first = bisect_right(f.kinks, low)
    ends = [low, *map(float, f.kinks[first : bisect_left(f.kinks, high)]), high]
    return [(*pair, *_lines(f)[first + k]) for k, pair in enumerate(pairwise(ends))]


@cache
def _lines(f: Activation) -> list[tuple[Fraction, Fraction]]:
    kinks = [Fraction(float(kink)) for kink in f.kinks]
    ends = [min(kinks, default=Fraction(0)) - 1, *kinks, max(kinks, default=Fraction(0)) + 1]
    points = [(y, f.exact(y, lambda number: Fraction(float(number)))) for y in ends]
    return [(slope := (v - u) / (b - a), u - slope * a) for (a, u), (b, v) in pairwise(points)]
