"""Fills the page's template. Users' text reaches it escaped, or as JSON that is set as text."""

import base64
import hashlib
from collections.abc import Sequence
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from hybrid_verifier.notation import count, duration
from hybrid_verifier.reporting import charts, drawings, fragility, overview, record, weakest
from hybrid_verifier.reporting.bands import bands_of
from hybrid_verifier.reporting.folder import Folder
from hybrid_verifier.reporting.headline import caveats, claims, headline
from hybrid_verifier.reporting.overview import RowGroup
from hybrid_verifier.reporting.rows import ReportRow
from hybrid_verifier.reporting.table import columns_of
from hybrid_verifier.runs.colours import COLOURS
from hybrid_verifier.runs.result import stamp
from hybrid_verifier.runs.wording import Unknowns

MOST_CHARTS = 6
"""With more models, norms and modes than this, each gets a line of a table in place of a chart."""
MOST_MAPS = 4


def render(folder: Folder, shape: drawings.ImageShape | None) -> str:
    templates = Environment(
        loader=PackageLoader("hybrid_verifier.reporting"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"count_of": count, "duration": duration, "commas": "{:,}".format}
    templates.filters["percent"] = weakest.percent
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    rows, drawn = folder.rows, drawings.drawings_of(folder, shape)
    script = templates.get_template("script.js").render()
    settings, standings = overview.by_setting(rows), weakest.standings(rows)
    return templates.get_template("page.html").render(
        name=folder.path.resolve().name if folder.path else "from Python",
        **stamp(),
        of_bounds=folder.of_bounds,
        record=record.record_of(folder),
        features=record.feature_tables(rows),
        weakest=weakest,
        inputs=weakest.weakest_inputs(standings) if standings[1:] else [],
        classes=weakest.weakest_classes(rows, standings),
        accuracy=all(row.label_source == "given" for row in rows),
        headline=headline(folder),
        warnings=folder.warnings,
        everything=RowGroup("", rows),
        of_sweep=bool(folder.baseline),
        facts=_facts(rows),
        claims=claims(rows),
        advice=list(Unknowns(row for row in rows if not row.is_radius).advice()),
        caveats=list(caveats(rows)),
        colours=COLOURS,
        settings=settings,
        radius=_radius_section(settings, rows),
        charts=charts,
        overview=overview,
        fragility=_fragility_section(rows),
        drawn=drawn,
        megabytes=drawings.MOST_BYTES // 10**6,
        data={
            "columns": columns_of(rows),
            "order": sorted(range(len(rows)), key=lambda k: weakest.weakness(rows[k])),
            "bands": bands_of(folder),
            "cases": drawn.cases,
            "cleans": drawn.cleans,
            "image": shape and vars(shape),
        },
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _facts(rows: Sequence[ReportRow]) -> dict[str, str]:
    def one_or_count(paths: set[str | None], noun: str) -> str:
        names = list(overview.short_names(paths - {None}).values())
        return "".join(names) if len(names) <= 1 else count(len(names), noun)

    facts = {
        "Model": one_or_count({row.model for row in rows}, "model"),
        "Inputs": one_or_count({row.inputs for row in rows}, "file"),
        "Norm": ", ".join(sorted({overview.norm_of(row) for row in rows} - {""})),
        "Radius": " to ".join(f"{eps:.10g}" for eps in overview.radius_range(rows) if eps),
        "Time in all": duration(sum(row.seconds for row in rows)),
    }
    return {name: text for name, text in facts.items() if text}


def _radius_section(settings: Sequence[RowGroup], rows: Sequence[ReportRow]) -> dict[str, Any]:
    drawn = [part for part in settings if part.is_radius or overview.radius_range(part.rows)]
    ends = overview.radius_range(row for row in rows if row.eps)
    if len(drawn) > MOST_CHARTS and ends:
        marks = [overview.marks(part.rows, ends[0], ends[-1]) for part in settings]
        return {"parts": [], "scale": {"ends": ends, "marks": marks}}
    return {"parts": drawn[:MOST_CHARTS], "scale": None}


def _fragility_section(rows: Sequence[ReportRow]) -> dict[str, Any]:
    names = overview.short_names(row.model for row in rows)
    searched = (row for row in rows if row.splits_at or row.shap_at)
    by_model = overview.grouped(searched, lambda row: row.model)
    parts = [RowGroup(names[model], group) for model, group in by_model.items()]
    parts.sort(key=lambda part: -sum(row.splits or 0 for row in part.rows))
    return {"models": [_maps(part) for part in parts[:MOST_MAPS]], "of": len(parts)}


def _maps(part: RowGroup) -> dict[str, Any]:
    """Each map has its amounts, and how many instances they come from."""
    split = [row.splits_at for row in part.rows if row.splits_at]
    explained = [row.shap_at for row in part.rows if row.shap_at]
    splits, weights = fragility.summed(split), fragility.summed(explained, mean=True)
    maps = [("Splits", splits, len(split)), ("SHAP weight", weights, len(explained))]
    return {"name": part.name, "maps": maps, "grid": fragility.SiteGrid.around([*splits, *weights])}
