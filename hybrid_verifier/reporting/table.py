"""Every row, column by column, for the page's script to sort, filter and page."""

from collections.abc import Callable, Sequence
from typing import Any

from hybrid_verifier.notation import label_name, shortened
from hybrid_verifier.reporting.overview import norm_of, short_names
from hybrid_verifier.reporting.rows import ReportRow
from hybrid_verifier.runs.wording import claims_differ
from hybrid_verifier.search.answer import Trust

_SAID_ABOVE = ("model", "norm", "labels")
"""Columns that the top of the page makes needless when all rows agree."""


def columns_of(rows: Sequence[ReportRow]) -> list[dict[str, Any]]:
    """Each column that says something: its heading, its kind, and a value for each row."""
    names, differ = short_names(row.model for row in rows), claims_differ(rows)
    named = any(row.class_names for row in rows)
    readers: dict[str, tuple[str, Callable[[ReportRow], object]]] = {
        "id": ("name", lambda row: row.id),
        "verdict": ("verdict", lambda row: row.verdict),
        "how": ("text", _how),
        "model": ("name", lambda row: names[row.model]),
        "input": ("number", lambda row: row.index),
        "name": ("name", lambda row: row.name),
        "label": ("word", _label) if named else ("number", lambda row: row.label),
        "labels": ("word", lambda row: row.label_source),
        "claim": ("text", lambda row: row.claim if differ else None),
        "norm": ("word", norm_of),
        "radius": (
            "number",
            lambda row: None if row.is_radius or row.question.get("synonyms") else row.eps,
        ),
        "proved to": ("number", lambda row: _bound(row.proved_eps)),
        "radius ≥": ("number", lambda row: _bound(row.radius_lower)),
        "radius ≤": ("number", lambda row: _bound(row.radius_upper, up=True)),
        "margin ≥": ("number", lambda row: _bound(row.margin_lower)),
        "margin ≤": ("number", lambda row: _bound(row.margin_upper, up=True)),
        "splits": ("count", lambda row: row.splits),
        "time": ("seconds", lambda row: float(f"{row.seconds:.3g}")),
    }
    columns = []
    for heading, (kind, read) in readers.items():
        values = [read(row) for row in rows]
        different = set(values) - {None, ""}
        if len(different) > (heading in _SAID_ABOVE):
            columns.append({"heading": heading, "kind": kind, "values": values})
    return columns


def _label(row: ReportRow) -> str | None:
    return label_name(row.question, row.label) or None


def _bound(bound: float | None, *, up: bool = False) -> float | None:
    return None if bound is None else shortened(bound, up=up)


def _how(row: ReportRow) -> str | None:
    if row.trust == Trust.SOLVER_TOLERANCE:
        return f"{row.stage}, to a tolerance"
    return row.reason or row.stage
