"""Forecasts over their horizon, each with the band that it was asked, or proved, to stay in."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from hybrid_verifier.arrays import Floats
from hybrid_verifier.reporting.drawings import rounded
from hybrid_verifier.reporting.folder import Folder
from hybrid_verifier.reporting.rows import ReportRow
from hybrid_verifier.reporting.weakest import weakness
from hybrid_verifier.verdicts import Verdict

MOST_BANDS, _MOST_OUTPUTS = 200, 4
_MEANINGS = {
    Verdict.VERIFIED: "The outputs are proved to stay in the band.",
    Verdict.FALSIFIED: "A counterexample leaves the band.",
    Verdict.UNKNOWN: "The band is neither proved nor refuted.",
}


def bands_of(folder: Folder) -> list[dict[str, Any]]:
    """For the page's script, the weakest first."""
    rows = sorted((row for row in folder.rows if row.band is not None), key=weakness)
    if folder.of_bounds:
        rows.sort(key=_widest, reverse=True)
    return [_band(row, proved=folder.of_bounds) for row in rows[:MOST_BANDS]]


def _widest(row: ReportRow) -> float:
    assert row.band is not None
    return float(np.nan_to_num(row.band[2] - row.band[0], nan=math.inf).max())


def _band(row: ReportRow, *, proved: bool) -> dict[str, Any]:
    radius = row.radius_lower if row.is_radius else row.eps
    verdict = Verdict.VERIFIED if proved or (row.is_radius and radius) else row.verdict
    about = _MEANINGS[verdict]
    if row.is_radius and radius and row.change:
        about += f" A counterexample leaves it at radius {row.radius_upper:.4g}."
    name = f"Input {row.index}" + f" ({row.name})" * bool(row.name)
    title = f"{name} at radius {radius:.10g}" if radius else name
    return {"title": title, "about": about, "verdict": verdict, "charts": list(_charts(row))}


def _charts(row: ReportRow) -> Iterator[dict[str, Any]]:
    """Outputs without steps of their own are one horizon."""
    assert row.band is not None
    assert row.layout is not None
    layout, steps = row.layout, row.steps
    series: list[Floats] = list(row.band)
    if row.change:
        series.append(np.array(row.change.logits)[layout.places[steps]])
    if layout.steps == 1:
        series, steps = [part.T for part in series], list(range(layout.width))
    width = series[0].shape[1]
    for k in range(min(width, _MOST_OUTPUTS)):
        parts = zip(("lower", "clean", "upper", "changed"), series, strict=False)
        name = f"Output {k} of {width}" if width > 1 else "Output"
        by = "by step" if layout.steps > 1 else "by position"
        yield {"name": name, "by": by, "steps": steps} | {n: rounded(p[:, k]) for n, p in parts}
