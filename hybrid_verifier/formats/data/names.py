"""What the name of a column or an array says of it, and the options with which users say more."""

import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import product
from typing import Any

import numpy as np

from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.files import listed, shown

Picked = str | int | Sequence[str | int]

IMAGE_SIDE = 8
"""The least side of a square that is taken for an image."""


@dataclass(frozen=True)
class DataOptions:
    """Columns by name or by position from 0, as a list or as text such as `a,b,c` or `1-24`.

    `label_order` has the labels as the file spells them, in the order of the model's outputs.
    """

    columns: Picked | None = None
    label_column: Picked | None = None
    group_by: Picked | None = None
    label_order: Picked | None = None
    window: int | None = None
    stride: int | None = None
    standardise: Any = None
    lengths: Any = None
    static: Any = None
    static_columns: Picked | None = None

    def __post_init__(self) -> None:
        for name, value in (("window", self.window), ("stride", self.stride)):
            if value is not None and not (
                hasattr(value, "__index__") and operator.index(value) > 0
            ):
                raise InputError(f"--{name} is {value!r}: give a whole number from 1 up.")
        if self.stride and not self.window:
            raise InputError("--stride is the distance between windows: give --window too.")
        if self.static is not None and self.static_columns is not None:
            raise InputError("Both --static and --static-columns are given: give one of them.")


class Role(Enum):
    """A `MAYBE_` name is also given to features, so the values must bear it out."""

    ID = auto()
    TIME = auto()
    LABEL = auto()
    MAYBE_ID = auto()
    MAYBE_TIME = auto()
    MAYBE_LABEL = auto()
    MAYBE_CLASS = auto()
    OTHER = auto()


_PATTERNS = {
    Role.LABEL: r"((class|true|test|train|val)_)?(labels?|class|targets?)(_(id|idx|index))?"
    r"|y_(true|test|train|val)|ground_truth",
    Role.MAYBE_LABEL: r"(.*_)?(labels?|class(es)?|targets?|anomaly|anomalous|outlier|outcome|truth"
    r"|gt|rul|predicted|prediction|pred)(_.*)?|y",
    Role.MAYBE_CLASS: r"(.*_)?(fault|faulty|failure|fraud|attack|category|activity|gesture|digit"
    r"|diagnosis|species)(_.*)?",
    Role.TIME: r"(time_?(stamps?|step)?|date_?(time)?|step)(_(m?s|sec|seconds|utc|id|idx|index))?",
    Role.ID: r"|unnamed_\d+|ids?|idx|index|.*_(ids?|idx)|id_.*",
    Role.MAYBE_TIME: r"(.*_)?(time|timestamp|date|step|t|ts|frame|tick|cycles?|epoch|elapsed"
    r"|seconds|day)(_.*)?|times|secs?|ms|millis",
    Role.MAYBE_ID: r"(seq|sequence|series|sample|subject|patient|user|trial|run|session|episode"
    r"|record|recording|window|case|instance|unit|engine|machine|device|group|row|file|name)"
    r"(_?(id|no|nr|num|number|name|index))?",
}
_NUMBERED_FEATURE = re.compile(r"(?i)(sensor|ch|channel|feat|feature|var|dim)[-_ ]?[0-9]+")


def plain(name: str) -> str:
    """A name as words in lower case, without a unit: `timeStamp (s)` is `time_stamp`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=\w)\s*[(\[][^\d()\[\]]*[)\]]$", " ", name)
    return "_".join(re.findall(r"[^\W_]+", words.lower()))


def spaced(text: str) -> str:
    """With plain, single spaces, as it looks in a spreadsheet."""
    return " ".join(text.split())


def role_of(name: str) -> Role:
    words = plain(name)
    return next((role for role, p in _PATTERNS.items() if re.fullmatch(p, words)), Role.OTHER)


def is_remark(name: str) -> bool:
    return bool(re.match("remark|note|comment", plain(name)))


def is_none(choice: Picked | None) -> bool:
    return isinstance(choice, str) and choice.strip().lower() == "none"


def items(choice: Any) -> list[str]:
    """The entries of a list, or of text with commas."""
    several = choice.split(",") if isinstance(choice, str) else np.ravel(choice)
    return [str(item).strip() for item in several]


def find(name: str, names: Sequence[str]) -> list[int]:
    """Where a name stands: exactly, or else but for case, or else but for punctuation and units."""
    for key in (str, str.casefold, plain):
        if found := [k for k, other in enumerate(names) if other and key(other) == key(name)]:
            return found
    return []


def chosen(choice: Picked | None, names: Sequence[str], source: object) -> list[int]:
    """The positions that an option picks. A name that is a number goes before a position."""
    if choice is None or is_none(choice):
        return []
    positions: list[int] = []
    for text in [choice] if isinstance(choice, str) and choice in names else items(choice):
        span = re.fullmatch(r"([0-9]+)-([0-9]+)", text) if text not in names else None
        ends = [_position(end, names, source) for end in (span.groups() if span else [text])]
        step = 1 if ends[0] <= ends[-1] else -1
        positions += range(ends[0], ends[-1] + step, step)
    if len(set(positions)) < len(positions) or not positions:
        raise InputError(f"The columns chosen in {source} repeat or are none: name each once.")
    return positions


def by_step(names: list[str], features: int, is_chosen: bool) -> tuple[list[int], list[str]]:
    """The columns in the order of frames, and the features' names, if the names number the steps.

    `a0,a1,b0,b1` and `a0,b0,a1,b1` both do. `x0,x1,x2,x3` gives the order, and no names. The steps
    must run forwards in time unless the user chose their order.
    """
    parts = [re.split("([0-9]{1,9})", name) for name in names]
    are_features = not is_chosen and all(map(_NUMBERED_FEATURE.fullmatch, names))
    if are_features or any(len(part) < 3 for part in parts):
        return [], []
    readings = []
    for at in (1, -2) if any(len(part) > 3 for part in parts) else (1,):
        cells = [(int(p[at]), "".join(p[:at] + p[at + 1 :]).strip(" _-.")) for p in parts]
        steps, stems = (list(dict.fromkeys(values)) for values in zip(*cells, strict=True))
        if len(stems) == features and len(set(cells)) == len(cells) == len(steps) * features:
            mark = re.search(r"(?i)(?:\b|_)(t-|lag|t|step|time)[_ ]?$", parts[0][at - 1])
            is_lag = bool(mark and mark[1].lower() in ("t-", "lag"))
            if not is_chosen and steps != sorted(steps, reverse=is_lag):
                return [], []
            place = {cell: k for k, cell in enumerate(cells)}
            order = [place[cell] for cell in product(steps, stems)]
            stems = [re.sub(r"(?i)^(t|step)[-_ ]+|[-_ ]+(t|step|lag)$", "", stem) for stem in stems]
            readings.append((bool(mark), order, stems if features > 1 else []))
    marked = [reading for reading in readings if reading[0] or len(readings) == 1]
    if len(marked) == 1:
        return marked[0][1:]
    # Two numbers that both could be the step leave doubt, unless they are a pixel's row and column.
    if readings and features < IMAGE_SIDE:
        return [], []
    numbers = [[int(number) for number in part[1::2]] for part in parts]
    is_flat = len({tuple(part[::2]) for part in parts}) == 1
    is_forwards = is_chosen or numbers == sorted(numbers)
    return list(range(len(names))) if is_flat and is_forwards else [], []


def _position(text: str, names: Sequence[str], source: object) -> int:
    is_number = re.fullmatch(r"-?[0-9]{1,9}", text)
    found = [k for k, name in enumerate(names) if name == text] if is_number else find(text, names)
    if len(found) == 1:
        return found[0]
    if is_number and -len(names) <= int(text) < len(names):
        return int(text) % len(names)
    known = f"one of {listed(filter(None, names))}, or " if any(names) else ""
    raise InputError(
        f"{source} has {len(found) or 'no'} columns named {shown(text)!r}: give {known}a position "
        f"from 0 to {len(names) - 1}."
    )
