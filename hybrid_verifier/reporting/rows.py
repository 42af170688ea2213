"""A line of results as the report needs it, with every value checked for its kind."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from hybrid_verifier.runs import wording
from hybrid_verifier.runs.result import Change, Result

_LARGEST_COUNT = 2**53

Amounts = dict[tuple[str, int | None, int], float]
"""By band (a layer's gate), step and unit."""


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class ReportRow(Result):
    """Its `files` are unchecked paths, and its arrays are not loaded."""

    mode: str | None
    splits: int | None
    conditions: tuple[str, ...]
    splits_at: Amounts
    shap_at: Amounts

    @property
    def is_radius(self) -> bool:
        """Whether this is a search for the radius, and not a verdict at one."""
        return self.radius_lower is not None or self.radius_upper is not None


def row_of(result: Result, within: str) -> ReportRow:
    """Raises if a value is not of its field's kind, so that nothing later need check.

    `within` leads from the report's folder to the one that the result's paths start at.
    """
    values: dict[str, Any] = {
        **vars(result),
        "claim": wording.claim_of(result),
        "label_source": wording.label_source(result),
        "mode": result.options.get("mode"),
        "splits": result.statistics.get("splits"),
        "conditions": tuple(wording.conditions(result.question)),
        "notes": tuple(map(str, result.notes)),
        "files": {kind: within + path for kind, path in result.files.items()},
        "statistics": {"whole_range": result.statistics.get("whole_range")},
    }
    for check, names in (
        (str, ("id", "model", "inputs", "norm", "mode", "reason", "claim", "label_source")),
        (_count, ("index", "label", "splits")),
        (_size, ("eps", "proved_eps", "radius_lower", "radius_upper", "seconds")),
        (_finite, ("margin_lower", "margin_upper")),
        (bool, ("float32_confirms",)),
        (_change, ("change",)),
    ):
        values |= {name: check(values[name]) for name in names if values[name] is not None}
    for name in ("splits_at", "shap_at"):
        values[name] = _amounts(result.statistics.get(name) or ())
    return ReportRow(**values)


def _finite(value: Any) -> float:
    if not math.isfinite(value):
        raise ValueError(value)
    return float(value)


def _size(value: Any) -> float:
    if value < 0:
        raise ValueError(value)
    return _finite(value)


def _count(value: Any) -> int:
    if not (type(value) is int and 0 <= value < _LARGEST_COUNT):
        raise ValueError(value)
    return value


def _change(change: Change) -> Change:
    def numbers(values: Iterable[Any]) -> list[float]:
        # A line holds null where a value overflowed.
        return [math.nan if value is None else float(value) for value in values]

    series = (change.distances, change.clean_logits, change.logits)
    clean_margin, margin = numbers([change.clean_margin, change.margin])
    return Change(str(change.rival), clean_margin, margin, *map(numbers, series))


def _amounts(places: Iterable[dict[str, Any]]) -> Amounts:
    amounts: Amounts = {}
    for place in places:
        band = f"{place['layer']} {place['gate']}".strip()
        step = None if place["step"] is None else _count(place["step"])
        amounts |= {(band, step, _count(int(k))): _size(n or 0) for k, n in place["units"].items()}
    return {site: amount for site, amount in amounts.items() if amount}
