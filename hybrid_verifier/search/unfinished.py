"""The open leaves of a search that was cut short, for one of a smaller region to go on from."""

from typing import NamedTuple

import numpy as np

from hybrid_verifier.bounding.layout import Layout
from hybrid_verifier.search.frontier import Batch, Frontier
from hybrid_verifier.search.ledger import Ledger
from hybrid_verifier.trusted.intervals import Box


class Unfinished(NamedTuple):
    """`leaves` hold every violation of the region, and so of any part of it."""

    layout: Layout
    leaves: Batch

    def resume(self, box: Box, ledger: Ledger) -> Batch:
        """The open rivals' leaves, cut to `box`. In the ledger they replace the whole region."""
        leaves = self.leaves.take(np.isin(self.leaves.rival, ledger.open_rivals))
        slots = self.layout.slots.members
        np.fmax(leaves.lower, box.lower[slots], out=leaves.lower)
        np.fmin(leaves.upper, box.upper[slots], out=leaves.upper)
        ledger.replace_roots(leaves.rival)
        return leaves


class RememberingFrontier(Frontier):
    """Remembers its leaves before each round, since a round that is cut short loses some."""

    def __init__(self, layout: Layout, ledger: Ledger) -> None:
        super().__init__()
        self._layout, self._ledger = layout, ledger
        self._batches: list[Batch] = []
        self._counts = ledger.open_leaves

    def pop(self, count: int) -> Batch:
        self._batches, self._counts = self.batches, self._ledger.open_leaves
        return super().pop(count)

    def unfinished(self) -> Unfinished | None:
        """None unless the leaves were all that the ledger had open: a solver may have kept some."""
        if not self._batches:
            return None
        leaves = Batch.join(self._batches)
        whole = np.array_equal(np.bincount(leaves.rival, minlength=len(self._counts)), self._counts)
        return Unfinished(self._layout, leaves) if whole else None
