"""A line of results as the report needs it, with every value checked for its kind."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hybrid_verifier import limits
from hybrid_verifier.arrays import Floats
from hybrid_verifier.question.stepwise import OutputLayout
from hybrid_verifier.reporting.sentences import claim_in_full
from hybrid_verifier.runs import wording
from hybrid_verifier.runs.result import Change, Result

_LARGEST_COUNT = 2**53

Amounts = dict[tuple[str, int | None, int], float]
"""By band (a layer's gate), step and unit."""


class Provenance(NamedTuple):
    """A result's `provenance`, with nothing for what is not recorded."""

    model_sha256: str
    inputs_sha256: str
    date: str
    version: str
    reading: tuple[tuple[str, str], ...]
    data: tuple[tuple[str, str], ...]


class Features(NamedTuple):
    """Each has an entry for each feature, or none at all."""

    names: tuple[str, ...]
    units: tuple[str, ...]
    factors: tuple[float, ...]
    lows: tuple[float, ...]
    highs: tuple[float, ...]
    means: tuple[float, ...]
    scales: tuple[float, ...]

    def columns(self) -> dict[str, list[str]]:
        """What is known, as cells by heading."""
        headings = "feature", "unit", "factor on the radius", "least", "most", "mean", "scale"
        size = max(map(len, self))
        known = self._replace(names=self.names or tuple(map(str, range(size))))
        return {
            heading: [cell if isinstance(cell, str) else f"{cell:.10g}" for cell in column]
            for heading, column in zip(headings, known, strict=True)
            if size and len(column) == size and any(cell != "" for cell in column)
        }

    def titles(self) -> list[str]:
        units = self.units if len(self.units) == len(self.names) else [""] * len(self.names)
        pairs = zip(self.names, units, strict=True)
        return [f"{name} ({unit})" if unit and unit not in name else name for name, unit in pairs]


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class ReportRow(Result):
    """Its `files` are unchecked paths, and their arrays are not loaded.

    `band` is `[3, steps, width]`: the lower ends, the clean outputs and the upper ends at `steps`.
    """

    mode: str | None
    splits: int | None
    length: int | None
    static: dict[str, tuple[float, ...]]
    conditions: tuple[str, ...]
    sentence: str
    splits_at: Amounts
    shap_at: Amounts
    origin: Provenance
    features: Features
    class_names: tuple[str, ...]
    layout: OutputLayout | None
    steps: list[int]
    band: Floats | None

    @property
    def has_certificate(self) -> bool:
        return "certificate" in self.files or self.certificate is not None

    @property
    def is_radius(self) -> bool:
        """Whether this is a search for the radius, and not a verdict at one."""
        return self.radius_lower is not None or self.radius_upper is not None


def row_of(result: Result, within: str) -> ReportRow:
    """Raises if a value is not of its field's kind, so that nothing later need check.

    `within` leads from the report's folder to the one that the result's paths start at.
    """
    question, layout, steps = result.question, None, list[int]()
    if "layout" in question:
        length, width, transposed = question["layout"]
        layout = OutputLayout(_count(length), _count(width), bool(transposed))
        if not 0 < layout.steps * layout.width <= limits.BOUNDED_VALUES.most:
            raise ValueError(layout)
        steps = np.arange(layout.steps)[question.get("steps", slice(None))].tolist()
    names = tuple(map(str, question.get("class_names") or ()))
    values: dict[str, Any] = {
        **vars(result),
        "question": question | {"class_names": names},
        "origin": _origin(result.provenance),
        "features": (features := _features(result)),
        "sentence": claim_in_full(result, features.units),
        "class_names": names,
        "layout": layout,
        "steps": steps,
        "band": layout and _band(question, layout, steps),
        "claim": wording.claim_of(result),
        "label_source": wording.label_source(result),
        "mode": result.options.get("mode"),
        "splits": result.statistics.get("splits"),
        "length": question.get("length"),
        "static": {k: tuple(map(_finite, own)) for k, own in question.get("static", {}).items()},
        "conditions": tuple(wording.conditions(result.question)),
        "notes": tuple(map(str, result.notes)),
        "files": {kind: within + path for kind, path in result.files.items()},
        "statistics": {"whole_range": result.statistics.get("whole_range")},
    }
    for check, names in (
        (str, ("id", "model", "inputs", "norm", "mode", "reason", "claim", "label_source")),
        (str, ("name", "arithmetic", "network_sha256", "input_sha256")),
        (_count, ("index", "label", "splits", "length")),
        (_size, ("eps", "proved_eps", "radius_lower", "radius_upper", "seconds")),
        (_finite, ("margin_lower", "margin_upper")),
        (bool, ("float32_confirms",)),
        (_change, ("change",)),
    ):
        values |= {name: check(values[name]) for name in names if values[name] is not None}
    for name in ("splits_at", "shap_at"):
        values[name] = _amounts(result.statistics.get(name) or ())
    if "step_labels" in question:
        values["question"]["step_labels"] = np.array(question["step_labels"], int)[
            range(len(steps))
        ]
    if layout and (change := values["change"]):
        np.reshape([change.clean_logits, change.logits], (2, layout.steps * layout.width))
    return ReportRow(**values)


def _origin(given: dict[str, Any]) -> Provenance:
    texts = (str(given.get(name) or "") for name in Provenance._fields[:4])
    options = (given.get(name, {}).items() for name in Provenance._fields[4:])
    return Provenance._make([*texts, *(tuple((str(k), str(v)) for k, v in own) for own in options)])


def _features(result: Result) -> Features:
    question, clip = result.question, result.question.get("clip") or ((), ())
    ends = [
        [end if end is not None else side * math.inf for end in own] if np.ndim(own) else ()
        for side, own in zip((-1, 1), clip, strict=True)
    ]
    texts = question.get("features") or (), result.provenance.get("units") or ()
    numbers = question.get("scale") or (), *ends, *(question.get("standardise") or ((), ()))
    return Features._make(
        [*(tuple(map(str, own)) for own in texts), *(tuple(map(float, own)) for own in numbers)]
    )


def _band(question: dict[str, Any], layout: OutputLayout, steps: list[int]) -> Floats | None:
    """What `bounds` proved, or else what `--max-change` asks."""
    if "band" in question:
        return np.array(question["band"], float).reshape(3, -1)[:, layout.places[steps]]
    if "clean_outputs" not in question:
        return None
    clean = np.array(question["clean_outputs"], float).reshape(len(steps), layout.width)
    each = np.array(question["max_change"], float)
    limit = each[layout.places[steps]] if len(each) == layout.places.size else each
    return np.array([clean - limit, clean, clean + limit])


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
    distances, before, after = map(numbers, series)
    effect, what = (text and str(text) for text in (change.effect, change.what))
    return Change(str(change.rival), clean_margin, margin, distances, before, after, effect, what)


def _amounts(places: Iterable[dict[str, Any]]) -> Amounts:
    amounts: Amounts = {}
    for place in places:
        band = f"{place['layer']} {place['gate']}".strip()
        step = None if place["step"] is None else _count(place["step"])
        amounts |= {(band, step, _count(int(k))): _size(n or 0) for k, n in place["units"].items()}
    return {site: amount for site, amount in amounts.items() if amount}
