"""The page's charts, each an SVG image in a `data:` address, which can run and fetch nothing."""

import base64
import functools
import io
import warnings
from collections.abc import Callable, Sequence
from typing import Concatenate, ParamSpec

import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, PowerNorm
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator

from hybrid_verifier.formats.files import shown
from hybrid_verifier.radii import curve
from hybrid_verifier.reporting.fragility import SiteGrid
from hybrid_verifier.reporting.overview import RowGroup
from hybrid_verifier.reporting.rows import Amounts, ReportRow
from hybrid_verifier.reporting.weakest import broken_at, proved_to
from hybrid_verifier.runs.colours import COLOURS
from hybrid_verifier.search.answer import Verdict

P = ParamSpec("P")

_INK, _FAINT, _RULE = "#1b2430", "#56616f", "#e2e6ea"
_HEAT = LinearSegmentedColormap.from_list("heat", ["#f6f4f9", "#b9a6d6", "#6f4aa8", "#24104a"])
_STYLE = {
    "figure.figsize": (4.9, 3.0),
    "font.size": 10,
    "font.sans-serif": ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"],
    "axes.axisbelow": True,
    "axes.edgecolor": _FAINT,
    "axes.labelcolor": _FAINT,
    "axes.spines.left": False,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "grid.color": _RULE,
    "xtick.color": _FAINT,
    "ytick.color": _FAINT,
    "ytick.major.size": 0,
    "svg.fonttype": "none",
    "svg.hashsalt": "report",  # the same results give the same page
    "text.parse_math": False,  # a layer's name may hold dollar signs
}
_SHORTEST_SECONDS = 1e-3
_MOST_BANDS_NAMED = 16
_BAND_LETTERS = 22


def _chart(draw: Callable[Concatenate[Axes, P], None]) -> Callable[P, str]:
    @functools.wraps(draw)
    def address(*args: P.args, **named: P.kwargs) -> str:
        image = io.BytesIO()
        with style.context(["default", _STYLE]), warnings.catch_warnings():
            # The reader's browser sets the text, in fonts of its own.
            warnings.filterwarnings("ignore", "Glyph .* missing")
            figure = Figure(layout="constrained")
            draw(figure.add_subplot(), *args, **named)
            figure.savefig(image, format="svg", metadata={"Date": None})
        return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()

    return address


@_chart
def verdicts_by_radius(axes: Axes, parts: Sequence[RowGroup]) -> None:
    counts = np.array([list(part.counts.values()) for part in parts])
    places, tallest = np.arange(len(parts)), counts.sum(axis=1).max()
    for verdict, heights, tops in zip(COLOURS, counts.T, counts.cumsum(axis=1).T, strict=True):
        bars = axes.bar(places, heights, 0.74, tops - heights, color=COLOURS[verdict])
        labels = [f"{height:,}" if height > tallest * 0.07 else "" for height in heights]
        ink = "white" if verdict in (Verdict.VERIFIED, Verdict.ERROR) else _INK
        axes.bar_label(bars, labels, label_type="center", color=ink, fontsize=9)
    names = [part.name for part in parts]
    crowded = len(names) * (max(map(len, names)) + 1) > 54
    axes.set_xticks(places, names, rotation=40 * crowded, ha="right" if crowded else "center")
    padding = max(0.6, (6 - len(parts)) / 2)
    axes.set(xlabel="radius", ylabel="instances", ylim=(0, tallest))
    axes.set_xlim(-padding, len(parts) - 1 + padding)
    _count_upwards(axes)


@_chart
def certified_accuracy(axes: Axes, rows: Sequence[ReportRow]) -> None:
    curve.draw(axes, [*map(proved_to, rows)], [*map(broken_at, rows)])


@_chart
def time_taken(axes: Axes, rows: Sequence[ReportRow]) -> None:
    """How many instances ended within each time."""
    seconds = np.maximum([row.seconds for row in rows], _SHORTEST_SECONDS)
    first, last = np.floor(np.log10(seconds.min() * 0.99)), np.log10(seconds.max()) + 0.3
    edges = np.logspace(first, max(last, first + 1), 300)
    for verdict in (Verdict.UNKNOWN, Verdict.FALSIFIED, Verdict.VERIFIED):
        own = np.sort(seconds[[row.verdict == verdict for row in rows]])
        if len(own):
            ended = np.searchsorted(own, edges, "right")
            axes.step(edges, ended, where="post", color=COLOURS[verdict], lw=2.2, clip_on=False)
    axes.set(xscale="log", xlabel="time for one instance", ylabel="instances ended by then")
    axes.set(xlim=(edges[0], edges[-1]), ylim=(0, None))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter(
        FuncFormatter(lambda at, _: f"{at * 1000:g} ms" if at < 1 else f"{at:g} s")
    )
    _count_upwards(axes)


@_chart
def heat_map(axes: Axes, grid: SiteGrid, amounts: Amounts, *, whole: bool) -> None:
    """Colour follows the square root, so that one busy unit does not hide the others."""
    units, steps = grid.shape
    image = axes.imshow(
        grid.cells(amounts),
        cmap=_HEAT,
        norm=PowerNorm(0.5, vmin=0),
        aspect="auto",
        interpolation="none",
        extent=(-0.5, steps - 0.5, units - 0.5, -0.5),
    )
    ticks = MaxNLocator(4, integer=whole)
    bar = axes.figure.colorbar(image, ax=axes, ticks=ticks, format="{x:,g}", aspect=18)
    bar.ax.spines[:].set_visible(False)
    _name_steps(axes, grid)
    _name_units(axes, grid)


def _name_steps(axes: Axes, grid: SiteGrid) -> None:
    stride = max(1, -(-grid.steps // 8))
    ticks = {step: str(step) for step in range(0, grid.steps, stride)}
    if grid.has_head:
        ticks = {at: name for at, name in ticks.items() if grid.steps - at >= stride}
        ticks[grid.steps] = "head"
    axes.set_xticks(list(ticks), list(ticks.values()))
    axes.set_xlabel("step")
    axes.spines.bottom.set_visible(False)


def _name_units(axes: Axes, grid: SiteGrid) -> None:
    if not 1 < len(grid.bands) <= _MOST_BANDS_NAMED:
        axes.yaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        axes.set_ylabel("unit" if len(grid.bands) == 1 else "unit, counted through all layers")
        return
    middles = [(rows.start + rows.stop - 1) / 2 for rows in grid.bands.values()]
    axes.set_yticks(middles, [shown(band)[-_BAND_LETTERS:] for band in grid.bands])
    for rows in list(grid.bands.values())[1:]:
        axes.axhline(rows.start - 0.5, color=_FAINT, linewidth=0.6)


def _count_upwards(axes: Axes) -> None:
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter("{x:,.0f}")
    axes.grid(axis="y")
