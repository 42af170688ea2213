"""What is asked of an ascent."""

from typing import NamedTuple

import numpy as np

from hybrid_verifier.arrays import Floats, Integers
from hybrid_verifier.kernel.lanes import LANES

UNCONSTRAINED = -1


class Leaves(NamedTuple):
    """Parts of the region, each given by its pre-activation bounds, and where its ascent starts.

    `lower` and `upper` are float64 `[leaves, operands]`. `alpha`, float32 `[leaves, units]`, picks
    each unit's line. `beta`, float32 `[leaves, operands]`, is the Lagrange multiplier of each
    operand's lower limit where it is positive, and of its upper limit where it is negative.
    """

    lower: Floats
    upper: Floats
    alpha: Floats
    beta: Floats

    def take(self, chosen: Integers | slice) -> "Leaves":
        return Leaves._make(array[chosen] for array in self)


class Rows(NamedTuple):
    """Row r asks for a lower bound on `sign[r] · values[target[r]]` over leaf `leaf[r]`.

    Only a bound above `known[r]` is of use, and one above `goal[r]` is enough. A `constraint` is a
    margin that the leaf assumes to be at most zero, with the Lagrange multiplier `1 / weight`. The
    ascent then bounds `constraint + weight · sign · target`, so that the margin's own α and β serve
    as a warm start.
    """

    leaf: Integers
    target: Integers
    sign: Floats
    known: Floats
    goal: Floats
    constraint: Integers
    weight: Floats

    @classmethod
    def of(
        cls,
        target: Integers,
        sign: Floats | float = 1.0,
        leaf: Integers | int = 0,
        known: Floats | float = -np.inf,
        goal: Floats | float = np.inf,
        constraint: Integers | int = UNCONSTRAINED,
        weight: Floats | float = 1.0,
    ) -> "Rows":
        whole, real = np.empty((3, len(target)), np.int64), np.empty((4, len(target)))
        whole[0], whole[1], whole[2] = leaf, target, constraint
        real[0], real[1], real[2], real[3] = sign, known, goal, weight
        return cls(whole[0], whole[1], real[0], real[1], real[2], whole[2], real[3])

    def take(self, chosen: Integers | slice) -> "Rows":
        return Rows._make(array[chosen] for array in self)

    @property
    def tiles(self) -> int:
        return -(-len(self.leaf) // LANES)
