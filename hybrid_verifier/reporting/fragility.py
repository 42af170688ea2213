"""Where in a network the searches worked: splits and SHAP weight, by step and unit."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hybrid_verifier.arrays import Floats
from hybrid_verifier.reporting.rows import Amounts

MOST_CELLS = 200
"""Along each axis of a map. Past it, a cell sums neighbouring steps or units."""


def summed(searches: Sequence[Amounts], *, mean: bool = False) -> Amounts:
    total: Amounts = defaultdict(float)
    for amounts in searches:
        for site, amount in amounts.items():
            total[site] += amount / len(searches) if mean else amount
    return total


@dataclass(frozen=True)
class SiteGrid:
    """A column for each step, and one more if `has_head`. `bands` gives each band's rows."""

    steps: int
    has_head: bool
    bands: dict[str, range]

    @classmethod
    def around(cls, sites: Sequence[tuple[str, int | None, int]]) -> "SiteGrid":
        heights: dict[str, int] = defaultdict(int)
        for band, _, unit in sites:
            heights[band] = max(heights[band], unit + 1)
        bands, top = {}, 0
        for band in sorted(heights):
            bands[band] = range(top, top := top + heights[band])
        steps = {step for _, step, _ in sites}
        return cls(
            max((step + 1 for step in steps if step is not None), default=0), None in steps, bands
        )

    @property
    def shape(self) -> tuple[int, int]:
        return sum(map(len, self.bands.values())), self.steps + self.has_head

    @property
    def is_merged(self) -> bool:
        return max(self.shape) > MOST_CELLS

    def cells(self, amounts: Amounts) -> Floats:
        """`[units, steps]`, at most `MOST_CELLS` each way."""
        rows = [self.bands[band].start + unit + 0.5 for band, _, unit in amounts]
        columns = [(self.steps if step is None else step) + 0.5 for _, step, _ in amounts]
        bins = [min(size, MOST_CELLS) for size in self.shape]
        ends = [(0, size) for size in self.shape]
        return np.histogram2d(rows, columns, bins, ends, weights=list(amounts.values()))[0]
