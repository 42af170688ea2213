"""What reading a graph may cost. A small file can ask for any amount of work, so it is counted."""

import math
from collections.abc import Iterable

from hybrid_verifier.errors import UnsupportedModelError
from hybrid_verifier.limits import STEPS, Limit


class LimitError(UnsupportedModelError):
    """The graph is past a limit, however its input is laid out."""


_SMALLER = "verify shorter sequences or a smaller model"

NESTING = Limit(8, "levels of nested graphs", "export it with plain loops", LimitError)
TRIPS = Limit(STEPS.most, "trips of a loop", _SMALLER, LimitError)
AXES = Limit(8, "axes in a tensor", _SMALLER, LimitError)
TENSOR_ENTRIES = Limit(2**25, "entries in a computed tensor", _SMALLER, LimitError)
TOTAL_ENTRIES = Limit(2**28, "entries in all computed tensors", _SMALLER, LimitError)
OPERATIONS = Limit(300_000, "graph operations", _SMALLER, LimitError)
TERMS = Limit(2_000_000, "terms in sums", _SMALLER, LimitError)


def check_shape(shape: Iterable[int]) -> tuple[int, ...]:
    """The shape, if a tensor that large may be made."""
    sizes = tuple(map(int, shape))
    AXES.check(len(sizes), "The model")
    TENSOR_ENTRIES.check(math.prod(max(size, 1) for size in sizes), "The model")
    return sizes


class Budget:
    """The work done so far in one pass over a graph."""

    def __init__(self) -> None:
        self.operations = self.entries = self.terms = 0

    def spend(self, operations: int = 0, entries: int = 0, terms: int = 0) -> None:
        self.operations += operations
        self.entries += entries
        self.terms += terms
        OPERATIONS.check(self.operations, "The model")
        TOTAL_ENTRIES.check(self.entries, "The model")
        TERMS.check(self.terms, "The model")
