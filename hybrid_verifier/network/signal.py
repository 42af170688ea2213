"""A vector that is affine in a program's values, and has no node of its own yet."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from hybrid_verifier.arrays import Floats
from hybrid_verifier.network.program import Term


@dataclass(frozen=True, eq=False)
class Signal:
    """A sum of terms and `[width]` biases. Sums, slices and joins of signals round nothing.

    `roundings` and `folds` pass to the node that takes its terms: see `Affine`.
    """

    width: int
    terms: tuple[Term, ...] = ()
    biases: tuple[Floats, ...] = ()
    roundings: int = 0
    folds: bool = False

    @classmethod
    def of_values(cls, start: int, width: int) -> "Signal":
        return cls(width, (Term(0, start, np.ones(width)),))

    @classmethod
    def constant(cls, vector: Floats) -> "Signal":
        vector = np.asarray(vector, np.float64)
        return cls(len(vector), (), (vector,) if vector.any() else ())

    @classmethod
    def join(cls, parts: Sequence["Signal"]) -> "Signal":
        """The parts, one after another."""
        if len(parts) == 1:
            return parts[0]
        edges = np.cumsum([0, *(part.width for part in parts)]).tolist()
        terms: list[Term] = []
        biases = np.zeros((max(len(part.biases) for part in parts), edges[-1]))
        for part, edge in zip(parts, edges, strict=False):
            terms += [replace(term, row=term.row + edge) for term in part.terms]
            for k, bias in enumerate(part.biases):
                biases[k, edge : edge + part.width] = bias
        roundings, folds = max(p.roundings for p in parts), any(p.folds for p in parts)
        return cls(edges[-1], tuple(terms), tuple(biases), roundings, folds)

    @classmethod
    def total(cls, parts: Sequence["Signal"]) -> "Signal":
        return sum(parts[1:], parts[0])

    @property
    def is_selection(self) -> bool:
        """Whether each entry is one of the program's values, or zero."""
        ordered = sorted(self.terms, key=lambda term: term.row)
        return (
            not (self.biases or self.roundings)
            and all(term.weight.ndim == 1 and (term.weight == 1).all() for term in ordered)
            and all(a.rows.stop <= b.row for a, b in pairwise(ordered))
        )

    def __add__(self, other: "Signal") -> "Signal":
        if self.width != other.width:
            raise ValueError(f"cannot add signals of widths {self.width} and {other.width}")
        terms, biases = self.terms + other.terms, self.biases + other.biases
        roundings = max(self.roundings, other.roundings)
        return Signal(self.width, terms, biases, roundings, self.folds or other.folds)

    def __neg__(self) -> "Signal":
        terms = tuple(replace(term, weight=-term.weight) for term in self.terms)
        return replace(self, terms=terms, biases=tuple(-bias for bias in self.biases))

    def __sub__(self, other: "Signal") -> "Signal":
        return self + -other

    def __getitem__(self, entries: slice) -> "Signal":
        start, stop, stride = entries.indices(self.width)
        if stride != 1:
            raise ValueError("a signal is sliced in runs")
        if (start, stop) == (0, self.width):
            return self
        terms = []
        for term in self.terms:
            first, last = max(start, term.row) - term.row, min(stop, term.rows.stop) - term.row
            if first < last:
                source = term.source + (first if term.weight.ndim == 1 else 0)
                terms.append(Term(term.row + first - start, source, term.weight[first:last]))
        biases = tuple(bias[start:stop] for bias in self.biases)
        return Signal(stop - start, tuple(terms), biases, self.roundings, self.folds)

    def rounded(self, times: int) -> "Signal":
        """The same vector, whose terms a floating-point run may round so many more times."""
        return replace(self, roundings=self.roundings + times)

    def split(self, parts: int) -> list["Signal"]:
        size = self.width // parts
        return [self[k * size : (k + 1) * size] for k in range(parts)]
