"""How far a framework's own constants can be from ours, where a graph computes them. Trusted.

Ours are worked out in float64, and a framework's in the model's precision. In `1 − sigmoid(w)` or
in the sine of a position, that is far more than one rounding. Readers record a bound with each
result (`formats/graph/folding.py`), and the sums that use it are charged for it.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from hybrid_verifier.arrays import Floats
from hybrid_verifier.network.program import Affine, Node

UNIT, TINY, LARGEST = 2.0**-24, 2.0**-126, float(np.finfo(np.float32).max)
"""Float32's. A bound in its unit roundoffs holds in float64's too."""
_NOISE = 1 + 2.0**-28
"""A bound that is only worked out again grows by less. The allowances have that much to spare."""


class ConstantErrors:
    """In unit roundoffs. A constant is known by its size, wherever it is moved to.

    Constants of one size share the largest of their bounds. `unbounded` names the first thing that
    has none, after which nothing is known of a floating-point run.
    """

    def __init__(self) -> None:
        self._sizes, self._errors = np.array([np.inf]), np.zeros(1)
        self.unbounded = ""
        self.ones = 0.0
        """The bound of 1 and −1. Masks are full of them, so a reader may keep track of it."""

    def __bool__(self) -> bool:
        return bool(len(self._sizes) > 1 or self.ones or self.unbounded)

    def recorded(self, numbers: ArrayLike) -> Floats:
        if (array := np.asarray(numbers)).dtype.kind != "f" or not self:
            return np.zeros(array.shape)
        at = np.searchsorted(self._sizes, abs(array)).clip(max=len(self._sizes) - 1)
        return np.where(
            self._sizes[at] == abs(array), self._errors[at], self.ones * (abs(array) == 1)
        )

    def of(self, numbers: ArrayLike) -> Floats:
        """With what any number may lose in float32: to a cast, to underflow or to overflow."""
        sizes = abs(np.asarray(numbers, np.float64))
        cast = np.where(abs(sizes.astype(np.float32) - sizes) > 0, sizes, 0)
        errors = self.recorded(numbers) + np.where(sizes < TINY, sizes / UNIT, cast)
        return np.where((errors > 0) & (sizes + UNIT * errors > LARGEST), np.inf, errors)

    def record(self, what: str, result: Floats, errors: Floats) -> None:
        """NaN is no bound. A zero can carry none, as readers leave out what it adds or scales."""
        sizes, errors = np.broadcast_arrays(abs(result), errors)
        sizes, errors = sizes[errors != 0], errors[errors != 0]
        if not ((sizes > 0) & (sizes < np.inf)).all():
            self.give_up(f"a zero or an infinity that comes of {what}")
        elif not (UNIT * errors < np.maximum(sizes / 2, 1)).all():
            self.give_up(what)
        elif (new := errors > self.of(sizes) * _NOISE).any():
            sizes, errors = sizes[new], np.maximum(errors, sizes)[new] + TINY / UNIT
            self.ones = errors[sizes == 1].max(initial=self.ones)
            errors = np.append(self._errors, errors[sizes != 1])
            self._sizes, at = np.unique(np.r_[self._sizes, sizes[sizes != 1]], return_inverse=True)
            self._errors = np.zeros(len(self._sizes))
            np.maximum.at(self._errors, at, errors)

    def require(self, what: str, numbers: ArrayLike, within: Floats | float = 0.0) -> None:
        """For numbers that no sum is charged for."""
        if (self.recorded(numbers) > within).any():
            self.give_up(what)

    def require_ones(self, factors: Floats) -> None:
        """A product with 1 or −1 may be left out of the program."""
        if self.ones:
            self.require("a factor of 1", factors[abs(factors) == 1])

    def give_up(self, what: str) -> None:
        self.unbounded = self.unbounded or what

    @property
    def notes(self) -> tuple[str, ...]:
        note = (
            f"The model computes a constant whose rounding has no known bound ({self.unbounded}), "
            "so only --arithmetic real can be proved: give the model the result as an input or a "
            "weight, as torch's remove_parametrizations does."
        )
        return (note,) * bool(self.unbounded)

    def charged(self, nodes: Sequence[Node]) -> tuple[Node, ...]:
        """With each sum's `errors`. Like sums share them."""
        known: dict[object, Floats | None] = {}

        def charge(node: Affine) -> Affine:
            if (key := (node.width, node.constants)) not in known:
                known[key] = self._of_sum(node)
            return replace(node, errors=known[key])

        return tuple(charge(node) if self and isinstance(node, Affine) else node for node in nodes)

    @np.errstate(all="ignore")
    def _of_sum(self, node: Affine) -> Floats | None:
        """A row misses by `Σ errors · |sources|`, which is at most either of two things.

        One is its mass times its weights' largest relative error. In a product of matrices, where
        some entries nearly cancel, the other is far less: all the rows' masses, times the largest
        error relative to the total size of its column.
        """
        fixed, on_mass, on_all = rates = np.zeros((3, node.width))
        fixed += sum(map(self.recorded, node.biases), np.inf if self.unbounded else 0.0)
        if node.divisors is not None:
            errors = self.recorded(node.divisors)
            on_mass += errors / np.maximum(abs(node.divisors) - UNIT * errors, 0)
        for term in node.terms if node.divisors is None else ():
            sizes = abs(term.weight).reshape(len(term.weight), -1)
            errors = self.recorded(sizes)
            own, shared = (np.fmax.reduce(errors / s, 1, initial=0) for s in (sizes, sizes.sum(0)))
            alone = (term.weight.ndim == 1) | (own * sizes.sum(1) <= shared * sizes.sum())
            on_mass[term.rows] = np.maximum(on_mass[term.rows], own * alone)
            on_all[term.rows] = np.maximum(on_all[term.rows], shared * ~alone)
        return rates if rates.any() else None
