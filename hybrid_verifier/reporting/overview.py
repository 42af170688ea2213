"""The counts behind the page: by model, by radius and by stage."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from math import log
from pathlib import PureWindowsPath
from typing import TypeVar

import numpy as np

from hybrid_verifier.notation import NORMS, shortened
from hybrid_verifier.options import Mode
from hybrid_verifier.reporting.rows import ReportRow
from hybrid_verifier.runs.colours import COLOURS
from hybrid_verifier.search.answer import Stage, Verdict

K = TypeVar("K", bound=Hashable)

MOST_BARS = 12
_EFFORT: dict[str | None, int] = {mode: rank for rank, mode in enumerate(Mode)}
_STAGES: dict[str, str] = {
    Stage.ATTACK: "a quick search found a counterexample",
    Stage.BOUNDS: "linear bounds were enough",
    Stage.REFINE: "branch and bound split the input or unstable units",
    Stage.MILP: "a mixed-integer solver was needed",
    Stage.SMT: "Z3 decided in rationals",
}


@dataclass(frozen=True)
class RowGroup:
    """Some of the rows, under a name."""

    name: str
    rows: Sequence[ReportRow]
    detail: str = ""

    @property
    def counts(self) -> dict[Verdict, int]:
        found = Counter(row.verdict for row in self.rows)
        return {verdict: found[verdict] for verdict in COLOURS}

    @property
    def is_radius(self) -> bool:
        """Whether the rows come from `radius`."""
        return {row.is_radius for row in self.rows if row.verdict != Verdict.ERROR} == {True}

    @property
    def median_radius(self) -> float:
        """A radius at which at least half of the rows are proved."""
        return shortened(statistics.median_low(row.radius_lower or 0.0 for row in self.rows))

    @property
    def median_seconds(self) -> float:
        return statistics.median(row.seconds for row in self.rows)


def grouped(rows: Iterable[ReportRow], key: Callable[[ReportRow], K]) -> dict[K, list[ReportRow]]:
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return dict(groups)


def short_names(paths: Iterable[str | None]) -> dict[str | None, str]:
    """Each file's name alone, unless another has the same."""
    names = {path: PureWindowsPath(path or "").name for path in paths}  # splits at / and at \
    uses = Counter(names.values())
    return {path: name if uses[name] == 1 else path or "" for path, name in names.items()}


def norm_of(row: ReportRow) -> str:
    return NORMS.get(row.norm or "", row.norm or "")


def by_setting(rows: Sequence[ReportRow]) -> list[RowGroup]:
    """The rows whose radii can be compared: those of one model, norm and mode."""
    names = short_names(row.model for row in rows)
    several_modes = len({row.mode for row in rows} - {None}) > 1
    rows = sorted(rows, key=lambda row: (row.model or "", norm_of(row), _EFFORT.get(row.mode, 0)))
    groups = grouped(rows, lambda row: (row.model, norm_of(row), row.mode, row.is_radius))
    return [
        RowGroup(
            names[model], group, ", ".join(filter(None, (norm, mode if several_modes else None)))
        )
        for (model, norm, mode, _), group in groups.items()
    ]


def by_radius(rows: Sequence[ReportRow]) -> list[RowGroup]:
    """One part for each radius or, past `MOST_BARS`, for each run of neighbouring radii."""
    at = grouped((row for row in rows if row.eps is not None), lambda row: row.eps or 0.0)
    parts = []
    for run in np.array_split(sorted(at), min(len(at), MOST_BARS)) if at else ():
        name = f"{run[0]:.4g}" if len(run) == 1 else f"{run[0]:.3g}–{run[-1]:.3g}"
        parts.append(RowGroup(name, [row for eps in run for row in at[eps]]))
    return parts


def radius_range(rows: Iterable[ReportRow]) -> list[float]:
    """The smallest and the largest radius asked about: one number if they are equal, or none."""
    radii = sorted(row.eps for row in rows if row.eps is not None and not row.is_radius)
    return sorted({*radii[:1], *radii[-1:]})


def marks(rows: Sequence[ReportRow], low: float, high: float) -> list[tuple[int, Verdict]]:
    """Each verdict's places, from 0 to 100, on a logarithmic scale from `low` to `high`."""
    span = log(high) - log(low)
    return sorted(
        {
            (round(100 * (log(max(row.eps, low)) - log(low)) / span) if span else 50, row.verdict)
            for row in rows
            if row.eps is not None
        }
    )


def by_stage(rows: Sequence[ReportRow]) -> list[RowGroup]:
    """The stages in the order in which they are tried, then the reasons for no verdict."""
    groups = grouped(rows, _outcome)
    order = sorted(groups, key=lambda key: ([*_STAGES, key[0]].index(key[0]), key))
    return [RowGroup(name, groups[name, detail], detail) for name, detail in order]


def _outcome(row: ReportRow) -> tuple[str, str]:
    if row.stage:
        return row.stage, _STAGES[row.stage]
    if row.verdict == Verdict.ERROR:
        return "error", "could not be run"
    return ("undecided", row.reason) if row.reason else ("other", "no single stage is recorded")
