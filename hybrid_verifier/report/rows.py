"""What the report keeps of one line of results, with every value checked for its kind."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from hybrid_verifier.runs.result import Change, Result
from hybrid_verifier.search.answer import Stage, Trust, Verdict

_LARGEST_COUNT = 2**53


class Tally(NamedTuple):
    """An amount for each of some units of one layer's gate at one step."""

    band: str
    step: int | None
    units: dict[int, float]


@dataclass(frozen=True, eq=False, kw_only=True)
class Row:
    """The fields are a result's. `counterexample` and `certificate` are unchecked paths."""

    id: str
    model: str | None
    inputs: str | None
    index: int | None
    label: int | None
    norm: str | None
    eps: float | None
    mode: str | None
    verdict: Verdict
    reason: str | None
    stage: Stage | None
    trust: Trust | None
    margin_lower: float | None
    margin_upper: float | None
    radius_lower: float | None
    radius_upper: float | None
    whole_range: bool
    seconds: float
    splits: int | None
    float32_confirms: bool | None
    counterexample: str | None
    certificate: str | None
    clean: str | None
    change: Change | None
    terms: tuple[str, ...]
    notes: tuple[str, ...]
    splits_at: tuple[Tally, ...]
    shap_at: tuple[Tally, ...]

    @property
    def is_radius(self) -> bool:
        """Whether this is a search for the radius, and not a verdict at one."""
        return self.radius_lower is not None or self.radius_upper is not None


def row_of(result: Result, within: str) -> Row:
    """Raises if a value is not of its field's kind, so that nothing later need check.

    `within` leads from the report's folder to the one that the result's paths start at.
    """
    files = {kind: within + path for kind, path in result.files.items()}
    statistics, confirms = result.statistics, result.float32_confirms
    return Row(
        id=str(result.id),
        model=_text(result.model),
        inputs=_text(result.inputs),
        index=_count(result.index),
        label=_count(result.label),
        norm=_text(result.norm),
        eps=_size(result.eps),
        mode=_text(result.options.get("mode")),
        verdict=result.verdict,
        reason=_text(result.reason),
        stage=result.stage,
        trust=result.trust,
        margin_lower=_number(result.margin_lower),
        margin_upper=_number(result.margin_upper),
        radius_lower=_size(result.radius_lower),
        radius_upper=_size(result.radius_upper),
        whole_range=bool(statistics.get("whole_range")),
        seconds=_size(result.seconds) or 0.0,
        splits=_count(statistics.get("splits")),
        float32_confirms=None if confirms is None else bool(confirms),
        counterexample=files.get("counterexample"),
        certificate=files.get("certificate"),
        clean=files.get("clean"),
        change=result.change and _change(result.change),
        terms=tuple(_terms(result.question)),
        notes=tuple(map(str, result.notes)),
        splits_at=_tallies(statistics.get("splits_at") or ()),
        shap_at=_tallies(statistics.get("shap_at") or ()),
    )


def _text(value: object) -> str | None:
    return None if value is None else str(value)


def _number(value: Any) -> float | None:
    if value is not None and not math.isfinite(value):
        raise ValueError(value)
    return None if value is None else float(value)


def _size(value: Any) -> float | None:
    if value is not None and value < 0:
        raise ValueError(value)
    return _number(value)


def _count(value: Any) -> int | None:
    if value is not None and not (type(value) is int and 0 <= value < _LARGEST_COUNT):
        raise ValueError(value)
    return value


def _change(change: Change) -> Change:
    def numbers(values: Iterable[Any]) -> list[float]:
        # A line holds null where a value overflowed.
        return [math.nan if value is None else float(value) for value in values]

    series = (change.distances, change.clean_logits, change.logits)
    clean_margin, margin = numbers([change.clean_margin, change.margin])
    return Change(str(change.rival), clean_margin, margin, *map(numbers, series))


def _terms(question: dict[str, Any]) -> Iterator[str]:
    """Whatever makes the question differ from the usual one, in words."""
    if question.get("vnnlib"):
        yield "The property is a VNN-LIB file's. Its clean input is the middle of its box."
    if question.get("output_range"):
        yield f"Every output must stay strictly {_between(*question['output_range'])}."
    if question.get("clip"):
        yield f"Inputs stay {_between(*question['clip'])}."
    if question.get("target") is not None:
        yield f"Class {question['target']} is the only rival."
    if question.get("frames") is not None:
        yield f"Only {len(question['frames'])} of the frames may move."
    if question.get("scaled"):
        yield "The radius is scaled feature by feature."
    if question.get("min_margin"):
        yield f"The margin must stay above {question['min_margin']:g}."


def _between(low: float | None, high: float | None) -> str:
    """A line holds null for an infinite end."""
    ends = (-math.inf if low is None else low, math.inf if high is None else high)
    return "between {:g} and {:g}".format(*ends).replace("inf", "∞")


def _tallies(places: Iterable[dict[str, Any]]) -> tuple[Tally, ...]:
    return tuple(
        Tally(
            band=f"{place['layer']} {place['gate']}".strip(),
            step=_count(place["step"]),
            units={
                _count(int(unit)) or 0: _size(amount) or 0.0
                for unit, amount in place["units"].items()
            },
        )
        for place in places
    )
