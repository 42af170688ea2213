"""How counts, times and bounds are written for a reader, in the terminal and in the report."""

import math
from collections.abc import Iterable, Mapping, Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from itertools import groupby
from typing import Any

DIGITS = 4
NORMS = {"inf": "L∞", "2": "L2", "1": "L1"}


def shortened(bound: float, digits: int = DIGITS, *, up: bool = False) -> float:
    """Rounded down or `up` to a few decimal digits, so that what is shown is still a bound."""
    rounding = Context(digits, ROUND_CEILING if up else ROUND_FLOOR)
    return float(rounding.create_decimal(repr(float(bound))))


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    if seconds < 1:
        return f"{max(1, round(seconds * 1000))} ms"
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def count(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def spans(positions: Iterable[int]) -> str:
    """As an option takes them: `0, 3-9`."""
    numbered = enumerate(sorted(positions))
    runs = ([k for _, k in run] for _, run in groupby(numbered, lambda pair: pair[1] - pair[0]))
    return ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)


def class_name(names: Sequence[str] | None, label: int) -> str:
    return names[label] if names and label < len(names) else f"class {label}"


def label_name(question: Mapping[str, Any], label: Any) -> str:
    """For a table's cell: the name that a result's `question` has for it, or else as it is."""
    if label is None or not str(label).isdecimal():
        return str(label or "")
    return str(class_name(question.get("class_names"), int(label))).removeprefix("class ")


def round_steps(top: float, most: int = 10) -> list[float]:
    """From 0 to `top` or just past it, by 1, 2 or 5 times a power of ten."""
    power = 10.0 ** math.floor(math.log10(top / most))
    step = next(k * power for k in (1, 2, 5, 10, 20) if k * power * most >= top)
    return [float(f"{k * step:.2g}") for k in range(math.ceil(top / step) + 1)]
