"""Writes a leaf in SMT-LIB: exactly if it is piecewise linear, and otherwise its relaxation."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain

from hybrid_encodings.enclosure import enclosure_of
from hybrid_encodings.input_sets import input_encoding
from hybrid_encodings.leaf import Leaf, matrix, operands, pieces
from hybrid_encodings.smtlib import between, linear
from hybrid_verifier.network.program import Affine, Product, Unary

LEVEL = "level"
"""A constant, at most zero, that bounds the margins of the rival that wins."""


@dataclass(frozen=True)
class Script:
    """`names` has a constant for each value. Each of `choices` lists Booleans, of which one holds.

    With one Boolean of each choice fixed, and without `cones`, the rest is a linear program.
    """

    text: str
    cones: str
    names: list[str]
    choices: list[list[str]]


def script(leaf: Leaf) -> Script:
    writer, inputs = _SmtWriter(leaf), input_encoding(leaf)
    constants = [*writer.names, LEVEL]
    lines = list(inputs.conditions(constants))
    for name, low, high in zip(writer.names, leaf.lower, leaf.upper, strict=True):
        lines += between(name, low, high)
    for node in leaf.program.nodes:
        lines += writer.affine(node) if isinstance(node, Affine) else writer.units(node)
    lines += writer.rivals()
    declarations = [f"(declare-const {name} Real)\n" for name in constants]
    declarations += [f"(declare-const {name} Bool)\n" for c in writer.choices for name in c]
    text = "".join(declarations) + _asserted(lines)
    return Script(text, _asserted(inputs.cones()), writer.names, writer.choices)


def smt2(leaf: Leaf) -> str:
    """A whole file, satisfiable just when a piecewise-linear leaf holds a violation."""
    written = script(leaf)
    logic = "QF_NRA" if written.cones else "QF_LRA"
    return f"(set-logic {logic})\n{written.text}{written.cones}(check-sat)\n"


class _SmtWriter:
    def __init__(self, leaf: Leaf) -> None:
        self.leaf = leaf
        self.names = [leaf.input_name(value) for value in range(leaf.program.inputs)]
        self.names += [f"v_{value}" for value in range(len(self.names), leaf.program.size)]
        self.choices: list[list[str]] = []

    def affine(self, node: Affine) -> Iterator[str]:
        sources, weights = matrix(node)
        names = [self.names[source] for source in sources]
        for row, value in enumerate(range(node.start, node.values.stop)):
            terms = list(zip(weights[row].tolist(), names, strict=True))
            if node.divisors is not None:  # its weights are rounded reciprocals
                terms = [(1 / Fraction(node.divisors[row]), names[row])]
            constant = sum(Fraction(bias[row]) for bias in node.biases)
            yield from self._computed(value, linear(terms, constant))

    def units(self, node: Unary | Product) -> Iterator[str]:
        for value, read in enumerate(operands(node), node.start):
            name, ys = self.names[value], [self.names[source] for source in read]
            if isinstance(node, Unary) and node.activation.piecewise_linear:
                ends = self.leaf.lower[read[0]], self.leaf.upper[read[0]]
                cases = [
                    [
                        *between(ys[0], low, high),
                        *self._computed(value, linear([(slope, ys[0])], offset)),
                    ]
                    for low, high, slope, offset in pieces(node.activation, *ends)
                ]
            else:
                bands, cases = enclosure_of(self.leaf, node, value), []
                for k, cell in enumerate(bands.cells):
                    gaps = [linear([(1, name), *zip(-s, ys, strict=True)]) for s in bands.slopes[k]]
                    lows, highs = [*cell[0], *bands.low[k]], [*cell[1], *bands.high[k]]
                    cases.append([*chain(*map(between, ys + gaps, lows, highs))])
            yield from self._one_of(f"piece_{value}", cases)

    def rivals(self) -> Iterator[str]:
        yield f"(<= {LEVEL} 0.0)"
        margins = self.names[self.leaf.program.outputs]
        cases = [
            [f"(<= {margins[k]} {LEVEL})" for k in rival.margins]
            + [f"(< {margins[k]} 0.0)" for k in rival.strict]
            for rival in self.leaf.rivals
        ]
        yield from self._one_of("rival", cases)

    def _computed(self, value: int, exact: str) -> Iterable[str]:
        name, allowance = self.names[value], self.leaf.allowance[value]
        if allowance:
            return between(f"(- {name} {exact})", -allowance, allowance)
        return [f"(= {name} {exact})"]

    def _one_of(self, prefix: str, cases: list[list[str]]) -> Iterator[str]:
        if len(cases) == 1:
            yield from cases[0]
            return
        self.choices.append([f"{prefix}_{k}" for k in range(len(cases))])
        yield f"(or {' '.join(self.choices[-1])})"
        for choice, case in zip(self.choices[-1], cases, strict=True):
            yield from (f"(=> {choice} {condition})" for condition in case)


def _asserted(conditions: Iterable[str]) -> str:
    return "".join(f"(assert {condition})\n" for condition in conditions)
