"""Each input's bracket over all its rows, and the inputs and classes that hold least well."""

import math
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from hybrid_verifier.notation import label_name, round_steps, shortened
from hybrid_verifier.radii import curve
from hybrid_verifier.reporting.overview import grouped, short_names
from hybrid_verifier.reporting.rows import ReportRow
from hybrid_verifier.runs.wording import effect
from hybrid_verifier.verdicts import Verdict

_MOST_INPUTS, _MOST_CLASSES = 8, 20


def proved_to(row: ReportRow) -> float:
    """The largest radius at which the row's claim is proved, or 0."""
    if row.statistics["whole_range"]:
        return math.inf
    at = row.eps if row.verdict == Verdict.VERIFIED else row.proved_eps
    return row.radius_lower or at or 0.0


def broken_at(row: ReportRow) -> float:
    """The least radius at which it is known to fail: 0 if the clean input does."""
    if row.radius_upper is not None:
        return row.radius_upper
    if row.verdict != Verdict.FALSIFIED:
        return math.inf
    return 0.0 if row.change and row.change.clean_margin <= 0 else row.eps or 0.0


def weakness(row: ReportRow) -> tuple[bool, float, bool, float, float]:
    """A key that puts counterexamples first, the nearest ahead, and then the least proved."""
    margin = row.margin_upper if row.margin_upper is not None else row.margin_lower
    order = broken_at(row), row.verdict == Verdict.VERIFIED, proved_to(row), margin or 0.0
    return row.verdict == Verdict.ERROR, *order


@dataclass(frozen=True)
class InputStanding:
    """One claim about one input, at all the radii that were asked. `row` is its weakest."""

    row: ReportRow
    proved: float
    broken: float


def standings(rows: Sequence[ReportRow]) -> list[InputStanding]:
    """The weakest first."""
    asked = (row for row in rows if row.verdict != Verdict.ERROR and row.index is not None)
    groups = grouped(
        asked, lambda r: (r.model, r.inputs, r.index, r.claim, r.sentence, r.conditions)
    )
    found = [
        InputStanding(min(own, key=weakness), max(map(proved_to, own)), min(map(broken_at, own)))
        for own in groups.values()
    ]
    return sorted(found, key=lambda one: (one.broken, one.proved, weakness(one.row)))


def _radius(bound: float, *, up: bool = False) -> str:
    return f"{shortened(bound, up=up):g}" if 0 < bound < math.inf else ""


def weakest_inputs(found: Sequence[InputStanding]) -> list[dict[str, str]]:
    """Those that fail unchanged are counted elsewhere, and leave room for the others."""
    names, lines = short_names(one.row.model for one in found), []
    wrong = [one for one in found if not one.broken]
    others = [one for one in found if one.broken]
    for one in [*wrong[: max(2, _MOST_INPUTS - len(others))], *others][:_MOST_INPUTS]:
        row, sized = one.row, not one.row.question.get("synonyms") or one.row.is_radius
        margin = None if row.change else row.margin_lower
        line = {
            "input": f"{row.index}: {row.name}" if row.name else str(row.index),
            "model": names[row.model] * (len(names) > 1),
            "label": label_name(row.question, row.label),
            "proved to": "any" if one.proved == math.inf else _radius(one.proved),
            "broken at": _radius(one.broken, up=True) if one.broken else "unchanged" * sized,
            "margin ≥": "" if margin is None else f"{shortened(margin):g}",
            "by": ", with ".join(filter(None, [effect(row), row.change.what]))
            if row.change
            else "",
        }
        lines.append(line)
    return lines


def weakest_classes(
    rows: Sequence[ReportRow], found: Sequence[InputStanding]
) -> list[dict[str, str]]:
    """For one model, by the share that is verified or else by the median proved radius."""
    if len({(row.model, row.norm, row.is_radius) for row in (one.row for one in found)}) != 1:
        return []
    labelled = grouped((r for r in rows if r.verdict != Verdict.ERROR), lambda row: row.label)
    if len(labelled) < 2 or None in labelled:
        return []
    lines = []
    for label, own in labelled.items():
        inputs = [one for one in found if one.row.label == label]
        median = statistics.median_low([one.proved for one in inputs] or [0.0])
        share = sum(row.verdict == Verdict.VERIFIED for row in own) / len(own)
        rivals = Counter(one.row.change.rival for one in inputs if one.row.change)
        question, by_radius = own[0].question, own[0].is_radius
        line = {
            "class": label_name(question, label),
            "inputs": f"{len(inputs):,}",
            "verified": "" if by_radius else percent(share),
            "median proved radius": _radius(median) or "none" * (median < math.inf) or "any",
            "mostly lost to": "".join(label_name(question, k) for k, _ in rivals.most_common(1)),
        }
        lines.append(((0 if by_radius else share, median), line))
    return [line for _, line in sorted(lines, key=lambda pair: pair[0])[:_MOST_CLASSES]]


def percent(share: float) -> str:
    """Rounded down, so that nothing short of all reads as 100%."""
    return f"{math.floor(share * 1000 + 1e-9) / 10:g}%"


def accuracy_table(rows: Sequence[ReportRow]) -> list[dict[str, str]]:
    """From `radius`'s rows: the shares at round radii."""
    lower, upper = [*map(proved_to, rows)], [*map(broken_at, rows)]
    found = curve.certified_accuracy(lower, upper, round_steps(curve.extent(lower, upper))[1:])
    return [
        {"radius": f"{radius:g}", "proved": percent(proved), "no counterexample": percent(left)}
        for radius, proved, left in zip(*found, strict=True)
    ]
