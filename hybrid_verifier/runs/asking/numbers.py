"""Numbers as people type them in options and in the cells of a list."""

import re
from collections.abc import Iterable
from typing import Any

from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.data.numerals import parse_number


def number(text: str, name: str) -> float:
    """One number, so that a comma can only be a decimal comma or mark thousands."""
    return parse_number(text, f"The {name}")


def whole(text: str, name: str) -> int:
    """A whole number, which a spreadsheet may have saved as `3.0`."""
    if not (match := re.fullmatch(r"\+?(\d{1,18})([.,]00?)?", text.strip())):
        raise InputError(f"The {name} {text!r} is not usable: give a whole number, 0 or more.")
    return int(match[1])


def truth(text: str, name: str) -> bool:
    word = text.strip().lower().removesuffix(".0")
    if word not in ("1", "true", "yes", "0", "false", "no"):
        raise InputError(f"The {name} {text!r} is not usable: give true or false.")
    return word in ("1", "true", "yes")


def numbers(text: str, name: str) -> list[float]:
    """One number or several, as in `0.01,0.02`. So `0,5` could be either."""
    if re.search(r"(?<![.\d])(\d+,0\d|0,\d+(?![.\de]))", text):
        raise InputError(
            f"The {name} {text!r} seems to have a decimal comma: write each number with a point."
        )
    return [number(entry, name) for entry in entries(text)]


def pair(text: str, name: str) -> list[float]:
    """Two numbers, as in `0,1` or `[0 1]`. Where a space parts them, a comma marks decimals."""
    if len(spaced := re.split(r",?[\s;]+", text.strip("()[] "))) == 2:
        return [number(entry, name) for entry in spaced]
    return numbers(re.sub(r",(?=[1-9])", " ", text), name)


def selection(given: Any, count: int, name: str) -> list[int]:
    """Positions below `count`, without repeats, from `0,3-9`, a number, or several numbers."""
    if isinstance(given, str):
        runs = [_run(entry, name) for entry in entries(re.sub(r"\s*[-–]\s*", "-", given))]
    else:
        given = given.tolist() if hasattr(given, "tolist") else given
        several = given if isinstance(given, Iterable) else [given]
        runs = [_run(str(entry), name) for entry in several]
    if not runs:
        raise InputError(f"No {name} is named: give some, as in 0,3-9.")
    if len(runs) == count > 2 and all(run[-1] < 2 for run in runs):
        raise InputError(
            f"The {name}s look like a mask of 0 and 1: give their positions, as in 0,3-9."
        )
    if (last := max(run[-1] for run in runs)) >= count:
        raise InputError(f"There is no {name} {last}: give whole numbers from 0 to {count - 1}.")
    return list(dict.fromkeys(position for run in runs for position in run))


def entries(text: str) -> list[str]:
    return re.findall(r"[^\s,;()\[\]]+", text)


def _run(entry: str, name: str) -> range:
    match = re.fullmatch(r"(\d{1,18})(?:\.0|-(\d{1,18}))?", entry)
    if not match or not (run := range(int(match[1]), int(match[2] or match[1]) + 1)):
        raise InputError(
            f"The {name} {entry!r} is not usable: give numbers and rising ranges, as in 0,3-9."
        )
    return run
