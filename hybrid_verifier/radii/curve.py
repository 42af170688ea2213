"""Certified accuracy: the share of inputs that are safe, against the radius."""

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hybrid_verifier.arrays import Floats
from hybrid_verifier.runs.colours import COLOURS
from hybrid_verifier.runs.storing.files import replacing
from hybrid_verifier.search.answer import Verdict

if TYPE_CHECKING:
    from matplotlib.axes import Axes

DATA, PLOT = "curve.csv", "curve.png"


class Curve(NamedTuple):
    """At each radius, the share of inputs that are proved safe, and that have no counterexample.

    The true robust accuracy lies between the two.
    """

    radius: Floats
    certified: Floats
    unrefuted: Floats


def certified_accuracy(lower: ArrayLike, upper: ArrayLike, radii: ArrayLike | None = None) -> Curve:
    """From each input's bracket, in which infinity is allowed and a `lower` of 0 proves nothing.

    By default the radii are 0 and all those at which either share changes.
    """
    lower, upper = np.sort(np.asarray(lower, float)), np.sort(np.asarray(upper, float))
    if radii is None:
        ends = np.concatenate([[0.0], lower, upper])
        radii = np.unique(ends[np.isfinite(ends)])
    radii, proved = np.asarray(radii, float), lower[lower > 0]
    certified = len(proved) - np.searchsorted(proved, radii, "left")
    unrefuted = len(upper) - np.searchsorted(upper, radii, "right")
    return Curve(radii, certified / len(lower), unrefuted / len(upper))


def extent(lower: ArrayLike, upper: ArrayLike) -> float:
    """Where the curve is worth drawing to: the farthest counterexample, else the farthest proof."""
    for ends in (np.asarray(upper, float), np.asarray(lower, float)):
        if farthest := ends[np.isfinite(ends)].max(initial=0):
            return float(farthest)
    return 1.0


def draw(axes: "Axes", lower: ArrayLike, upper: ArrayLike) -> None:
    """Three bands, from below: proved, open and falsified."""
    from matplotlib.ticker import MaxNLocator, PercentFormatter

    ends, last = certified_accuracy(lower, upper).radius, 1.05 * extent(lower, upper)
    edges = np.append(ends[ends < last], last)
    curve = certified_accuracy(lower, upper, edges[:-1] + np.diff(edges) / 2)
    for name, verdict, top in (
        ("counterexample found", Verdict.FALSIFIED, np.ones(len(curve.radius))),
        ("open", Verdict.UNKNOWN, curve.unrefuted),
        ("proved safe", Verdict.VERIFIED, curve.certified),
    ):
        axes.stairs(top, edges, fill=True, color=COLOURS[verdict], label=name)
    axes.set(xlabel="radius", ylabel="share of inputs", xlim=(0, last), ylim=(0, 1))
    axes.xaxis.set_major_locator(MaxNLocator(6))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def save(folder: Path, lower: ArrayLike, upper: ArrayLike) -> None:
    from matplotlib.figure import Figure

    with replacing(folder / DATA) as file:
        rows = np.transpose(certified_accuracy(lower, upper))
        np.savetxt(file, rows, "%.12g", ",", header=",".join(Curve._fields), comments="")
    figure = Figure(figsize=(6, 3.8), dpi=160, layout="constrained")
    draw(figure.add_subplot(title="Certified accuracy"), lower, upper)
    figure.legend(loc="outside lower center", ncols=3, frameon=False, reverse=True)
    with replacing(folder / PLOT) as file:
        figure.savefig(file, format="png")
