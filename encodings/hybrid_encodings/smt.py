"""Writes a leaf in SMT-LIB, in rationals: no number is rounded."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache

from hybrid_encodings.cone import support
from hybrid_encodings.enclosure import enclosure_of
from hybrid_encodings.leaf import Leaf, Piecewise, Smooth, Sum

Number = float | Fraction


@dataclass(frozen=True)
class Script:
    """`names` has a constant for each value. Each of `choices` lists Booleans, of which one holds.

    With one Boolean of each choice fixed, and without `cones`, the rest is a linear program.
    `level` is a constant, at most zero, that bounds the margins of the goal that is met.
    """

    text: str
    cones: str
    names: list[str]
    choices: list[list[str]]
    level: str


def script(leaf: Leaf) -> Script:
    writer = _Writer(leaf)
    lines = [*writer.region(), *writer.intervals()]
    for node in leaf.nodes:
        if isinstance(node, Sum):
            lines += writer.sum(node)
        else:
            for value in node.values:
                lines += writer.unit(node, value)
    lines += writer.goals()
    declarations = [f"(declare-const {name} Real)\n" for name in writer.names + writer.extras]
    declarations += [f"(declare-const {name} Bool)\n" for c in writer.choices for name in c]
    text = "".join(declarations) + _asserted(lines)
    return Script(text, _asserted(writer.cones()), writer.names, writer.choices, "level")


def smt2(leaf: Leaf) -> str:
    """A whole file, satisfiable just when a piecewise-linear leaf holds a violation."""
    written = script(leaf)
    logic = "QF_NRA" if written.cones else "QF_LRA"
    return f"(set-logic {logic})\n{written.text}{written.cones}(check-sat)\n"


class _Writer:
    def __init__(self, leaf: Leaf) -> None:
        self.leaf = leaf
        self.names = [leaf.input_name(value) for value in range(leaf.inputs)]
        self.names += [f"v_{value}" for value in range(leaf.inputs, len(leaf.lower))]
        self.extras = ["level"]
        self.choices: list[list[str]] = []

    def region(self) -> Iterator[str]:
        balls = self.leaf.balls
        for value, name in enumerate(self.names[: self.leaf.inputs]):
            center, scale = Fraction(balls.center.item(value)), Fraction(balls.scale.item(value))
            yield from _between(name, balls.floor.item(value), balls.ceiling.item(value))
            if not scale or math.isfinite(balls.eps):
                reach = scale and scale * Fraction(balls.eps)
                yield from _between(name, center - reach, center + reach)
        for step, direction in self.leaf.tangents:
            plane = _linear(zip(direction.tolist(), self._moves(step), strict=True))
            yield f"(<= {plane} {_number(support(direction) * Fraction(balls.eps))})"
        for step in range(len(balls.center)) if balls.norm == 1 and not balls.is_box else ():
            sizes = [f"size_{value}" for value in balls.movable(step)]
            self.extras += sizes
            for size, move in zip(sizes, self._moves(step), strict=True):
                yield f"(<= (- {size}) {move} {size})"
            yield f"(<= {_sum(sizes)} {_number(balls.eps)})"

    def cones(self) -> Iterator[str]:
        balls = self.leaf.balls
        for step in range(len(balls.center)) if self.leaf.has_cones else ():
            squares = [f"(* {move} {move})" for move in self._moves(step)]
            yield f"(<= {_sum(squares)} {_number(Fraction(balls.eps) ** 2)})"

    def intervals(self) -> Iterator[str]:
        for name, low, high in zip(self.names, self.leaf.lower, self.leaf.upper, strict=True):
            yield from _between(name, low, high)

    def sum(self, node: Sum) -> Iterator[str]:
        sources, matrix = node.matrix()
        names = [self.names[source] for source in sources]
        for row, value in enumerate(node.values):
            bias = sum(Fraction(bias[row]) for bias in node.biases)
            terms = zip(matrix[row].tolist(), names, strict=True)
            yield f"(= {self.names[value]} {_linear(terms, bias)})"

    def unit(self, node: Piecewise | Smooth, value: int) -> Iterator[str]:
        name, operands = self.names[value], [self.names[k] for k in node.operands(value)]
        cases = []
        if isinstance(node, Piecewise):
            (source,), (y,) = node.operands(value), operands
            ends = self.leaf.lower[source], self.leaf.upper[source]
            for low, high, slope, intercept in node.pieces(*ends):
                line = _linear([(slope, y)], intercept)
                cases.append([*_between(y, low, high), f"(= {name} {line})"])
        else:
            bands = enclosure_of(self.leaf, node, value)
            for k, cell in enumerate(bands.cells):
                case = [
                    t for y, ends in zip(operands, cell.T, strict=True) for t in _between(y, *ends)
                ]
                for slopes, low, high in zip(
                    bands.slopes[k], bands.low[k], bands.high[k], strict=True
                ):
                    gap = _linear([(1, name), *zip(-slopes, operands, strict=True)])
                    case += _between(gap, low, high)
                cases.append(case)
        return self._one_of(f"piece_{value}", cases)

    def goals(self) -> Iterator[str]:
        yield "(<= level 0.0)"
        cases = [
            [f"(<= {self.names[margin]} level)" for margin in goal.margins]
            + [f"(< {self.names[margin]} 0.0)" for margin in goal.strict]
            for goal in self.leaf.goals
        ]
        yield from self._one_of("rival", cases)

    def _one_of(self, prefix: str, cases: list[list[str]]) -> Iterator[str]:
        if len(cases) == 1:
            yield from cases[0]
            return
        self.choices.append([f"{prefix}_{k}" for k in range(len(cases))])
        yield f"(or {' '.join(self.choices[-1])})"
        for choice, case in zip(self.choices[-1], cases, strict=True):
            yield from (f"(=> {choice} {condition})" for condition in case)

    def _moves(self, step: int) -> list[str]:
        """`(x − center) / scale` for each entry of a frame that can move."""
        balls, moves = self.leaf.balls, []
        for value in balls.movable(step):
            factor = 1 / Fraction(balls.scale.flat[value])
            shift = -factor * Fraction(balls.center.flat[value])
            moves.append(_linear([(factor, self.names[value])], shift))
        return moves


def _asserted(conditions: Iterable[str]) -> str:
    return "".join(f"(assert {condition})\n" for condition in conditions)


def _between(term: str, low: Number, high: Number) -> Iterator[str]:
    if low != -math.inf:
        yield f"(>= {term} {_number(low)})"
    if high != math.inf:
        yield f"(<= {term} {_number(high)})"


def _linear(terms: Iterable[tuple[Number, str]], constant: Number = 0) -> str:
    parts = [name if w == 1 else f"(* {_number(w)} {name})" for w, name in terms if w]
    return _sum([*parts, _number(constant)] if constant else parts)


def _sum(parts: list[str]) -> str:
    return f"(+ {' '.join(parts)})" if len(parts) > 1 else "".join(parts) or "0.0"


@lru_cache(maxsize=1 << 16)
def _number(number: Number) -> str:
    top, bottom = number.as_integer_ratio()
    size = f"{abs(top)}.0" if bottom == 1 else f"(/ {abs(top)}.0 {bottom}.0)"
    return f"(- {size})" if top < 0 else size
