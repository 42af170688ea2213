"""Fills the page's template. Users' text reaches it escaped, or as JSON that is set as text."""

import base64
import hashlib
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from hybrid_verifier.cli.terminal import count, duration
from hybrid_verifier.report import charts, drawings, fragility, overview
from hybrid_verifier.report.folder import Folder
from hybrid_verifier.report.headline import are_radii, caveats, headline, median_radius
from hybrid_verifier.report.overview import Part
from hybrid_verifier.report.rows import Row
from hybrid_verifier.report.table import columns_of
from hybrid_verifier.runs.files import replacing

MOST_CHARTS = 8
MOST_MAPS = 4
_SITES_NAMED = 3


def write_page(folder: Folder, shape: drawings.ImageShape | None) -> Path:
    page, path = _render(folder, shape), folder.path / "report.html"
    with replacing(path) as file:
        file.write(page.encode(errors="backslashreplace"))
    return path


def _render(folder: Folder, shape: drawings.ImageShape | None) -> str:
    templates = Environment(
        loader=PackageLoader("hybrid_verifier.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"count_of": count, "duration": duration, "commas": "{:,}".format}
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    rows, drawn = folder.rows, drawings.drawings_of(folder, shape)
    script = templates.get_template("script.js").render()
    settings = overview.by_setting(rows)
    return templates.get_template("page.html").render(
        name=folder.path.resolve().name,
        version=metadata.version("hybrid-verifier"),
        headline=headline(folder),
        warnings=folder.warnings,
        everything=Part("", rows),
        of_radii=are_radii(rows),
        facts=_facts(rows),
        caveats=list(caveats(rows)),
        colours=charts.COLOURS,
        settings=settings,
        radius=_radius_section(settings),
        stages=overview.by_stage(rows),
        time_chart=charts.time_taken(rows),
        fragility=_fragility_section(rows),
        drawn=drawn,
        megabytes=drawings.MOST_BYTES // 10**6,
        data={
            "columns": columns_of(rows),
            "cases": drawn.cases,
            "cleans": drawn.cleans,
            "image": shape and vars(shape),
        },
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _facts(rows: Sequence[Row]) -> dict[str, str]:
    def one_or_count(paths: set[str | None], noun: str) -> str:
        names = list(overview.short_names(paths - {None}).values())
        return "".join(names) if len(names) <= 1 else count(len(names), noun)

    radii = sorted({row.eps for row in rows if row.eps is not None and not row.is_radius})
    facts = {
        "Model": one_or_count({row.model for row in rows}, "model"),
        "Inputs": one_or_count({row.inputs for row in rows}, "file"),
        "Norm per frame": ", ".join(sorted({overview.norm_of(row) for row in rows} - {""})),
        "Radius": " to ".join(f"{eps:.10g}" for eps in sorted({*radii[:1], *radii[-1:]})),
        "Time in all": duration(sum(row.seconds for row in rows)),
    }
    return {name: text for name, text in facts.items() if text}


def _largest(parts: Sequence[Part], most: int) -> list[Part]:
    return sorted(parts, key=lambda part: -len(part.rows))[:most]


def _radius_section(settings: Sequence[Part]) -> dict[str, Any]:
    with_radii = [
        part for part in settings if any(row.is_radius or row.eps is not None for row in part.rows)
    ]
    figures: list[dict[str, Any]] = []
    for part in _largest(with_radii, MOST_CHARTS):
        if part.rows[0].is_radius:
            chart, median = charts.certified_accuracy(part.rows), median_radius(part.rows)
            figures.append({"part": part, "chart": chart, "median": median, "bars": None})
        else:
            bars = overview.by_radius(part.rows)
            figures.append({"part": part, "chart": charts.verdicts_by_radius(bars), "bars": bars})
    return {"figures": figures, "of": len(with_radii)}


def _fragility_section(rows: Sequence[Row]) -> dict[str, Any]:
    names = overview.short_names(row.model for row in rows)
    searched = (row for row in rows if row.splits_at or row.shap_at)
    by_model = overview.grouped(searched, lambda row: row.model)
    parts = [Part(names[model], group) for model, group in by_model.items()]
    return {"models": [_maps(part) for part in _largest(parts, MOST_MAPS)], "of": len(parts)}


def _maps(part: Part) -> dict[str, Any]:
    explained = [row.shap_at for row in part.rows if row.shap_at]
    amounts = {
        "Splits": fragility.summed(row.splits_at for row in part.rows),
        "SHAP weight": fragility.summed(explained, 1 / max(1, len(explained))),
    }
    grid = fragility.Grid.around([site for own in amounts.values() for site in own])
    maps = [
        {
            "title": title,
            "chart": charts.heat_map(grid, own, whole=title == "Splits"),
            "largest": fragility.largest(own, _SITES_NAMED),
        }
        for title, own in amounts.items()
        if own
    ]
    return {"part": part, "maps": maps, "merged": max(grid.shape) > fragility.MOST_CELLS}
