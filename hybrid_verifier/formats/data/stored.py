"""The parts of a file of inputs, and which of a file's arrays is which part."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.array_files import Arrays
from hybrid_verifier.formats.data.names import DataOptions, Role, find, plain, role_of
from hybrid_verifier.formats.data.recordings import Recordings
from hybrid_verifier.formats.files import listed

LABELS = "y|ys|labels?|class|targets?"
NAMES = "(feature|column|col|channel|sensor)(s|_names)|names"
_INPUTS = "x|xs|inputs?|data|sequences|features|signals|windows"
_IDS = "((sample|sequence|seq)_)?ids?"
LENGTHS = "((x|seq|sequence|input)_?)?(lengths?|lens?)|n(um)?_(steps|frames)"
_SPLIT = re.compile("(?:^|_)(train|test|val|valid|validation|dev)(?:_|$)")


@dataclass(frozen=True, eq=False)
class Stored:
    """`x` has any shape yet. The other arrays have an entry for each sequence.

    A table that is to be cut into windows has `recordings`, and `y` and `static` for each row.
    """

    x: NDArray[Any]
    y: NDArray[Any] | None = None
    y_source: str = ""
    lengths: NDArray[Any] | None = None
    outputs: NDArray[Any] | None = None
    names: tuple[str, ...] = ()
    units: tuple[str, ...] = ()
    ids: Sequence[str] = ()
    static: Any = None
    standardise: Any = None
    recordings: Recordings | None = None
    notes: tuple[str, ...] = ()


def from_arrays(arrays: Arrays, source: str, options: DataOptions, labelled: bool) -> Stored:
    """`labelled` says that the labels come from elsewhere."""
    keys = list(arrays)
    y = (
        []
        if options.label_column is None
        else [keys[k] for k in find(str(options.label_column), keys)]
    )
    x = _inputs_name(arrays, y, options, source)
    rest = _beside(arrays, x)
    lengths = [k for k in _named(rest, LENGTHS) if rest[k].ndim or "len" in k.lower()]
    outputs, ids = _named(rest, "outputs"), _id_names(rest)
    if not lengths:
        lengths = [k for k in _named(rest, "(.*_)?masks?") if np.unique(rest[k]).size > 1]
        rest |= {k: _lengths_of(rest[k], arrays[x], source) for k in lengths}
    # A report's counterexamples come with their models and their question.
    known = {x, *lengths[:1], *outputs[:1], *ids[:1], "models", "question", "standardise"}
    known |= {*_named(rest, f"{NAMES}|units")}
    if options.label_column is None and not labelled:
        y = _named(rest, LABELS) or _named(rest, "y_true")
        y = y[:1] if all(np.array_equal(rest[k], rest[y[0]]) for k in y[1:]) else y
        unknown = [
            k for k, a in arrays.items() if k not in known and _may_be_labels(k, a, arrays[x])
        ]
        if len(y) > 1 or (unknown and not y):
            raise InputError(
                f"In {source}, {listed(y or unknown)} may be the labels: give --label-column "
                f"{(y or unknown)[0]}, another name, or none."
            )
    unread = [name for name in arrays if name not in {*known, *y}]
    return Stored(
        numeric(arrays[x], source),
        y=arrays[y[0]] if y else None,
        y_source=f"the array {y[0]} of {source}" if y else "",
        lengths=rest[lengths[0]] if lengths else None,
        outputs=rest[outputs[0]] if outputs else None,
        names=names_in(rest),
        units=_words(rest, _named(rest, "units")),
        ids=ids_in(rest),
        standardise=_standardisation(rest),
        notes=(f"The inputs are {x}. Arrays not read: {listed(unread)}.",) * bool(unread),
    )


def only(arrays: Arrays, pattern: str, source: str) -> NDArray[Any]:
    """The array whose name matches, or else the only one beside names and ids."""
    beside = [*_id_names(arrays), *_named(arrays, NAMES)]
    found = _named(arrays, pattern) or [k for k in arrays if k not in beside] or list(arrays)
    if len(found) != 1:
        raise _unclear(arrays, source, f"name it {pattern.split('|')[0]}")
    return arrays[found[0]]


def names_in(arrays: Arrays) -> tuple[str, ...]:
    """The features' names, if an array has them."""
    return _words(arrays, _named(arrays, NAMES))


def ids_in(arrays: Arrays) -> tuple[str, ...]:
    return _words(arrays, _id_names(arrays))


def numeric(array: NDArray[Any], source: str) -> NDArray[Any]:
    if array.dtype.kind not in "fiub" or array.dtype.itemsize > 8:
        raise InputError(f"{source} holds {array.dtype.name} values: give an array of numbers.")
    if not array.size:
        raise InputError(f"{source} holds an empty array: give at least one row of numbers.")
    return array


def is_whole(array: NDArray[Any]) -> bool:
    with np.errstate(invalid="ignore"):
        values = array.astype(np.float64)
        return bool(((values == np.rint(values)) & (np.abs(values) < 2**31)).all())


def _standardisation(arrays: Arrays) -> Arrays | None:
    """From the array `standardise`, `[2, features]`, and under the features' names."""
    if (pair := arrays.get("standardise")) is None:
        return None
    parts = dict(zip(("mean", "scale"), pair, strict=True)) if pair.shape[:1] == (2,) else {}
    return parts | {"names": np.array(names_in(arrays))}


def _lengths_of(mask: NDArray[Any], x: NDArray[Any], source: str) -> NDArray[Any]:
    """Of a mask whose rows are ones and then zeros. One that starts with a zero may be inverted."""
    if mask.ndim == 2 and mask.shape == x.shape[:2]:
        lengths = np.count_nonzero(mask, axis=1)
        if lengths.all() and np.array_equal(mask, np.arange(mask.shape[1]) < lengths[:, None]):
            return np.asarray(lengths)
    raise InputError(
        f"{source} holds a mask that is not 1 up to each sequence's end and 0 after it: save "
        "`lengths` in its place, or leave it out."
    )


def _inputs_name(arrays: Arrays, y: list[str], options: DataOptions, source: str) -> str:
    if isinstance(options.columns, str) and options.columns in arrays:
        return options.columns
    rest = {name: a for name, a in arrays.items() if name not in y and a.dtype.kind not in "US"}
    found = _named(rest, _INPUTS)
    found = [name for name in found if y and _split(name) == _split(y[0])] or found
    found = [name for name in found if name.lower() == "x"] or found
    if not found and rest:
        most = max(array.ndim for array in rest.values())
        found = [name for name in rest if rest[name].ndim == most]
    if len(found) != 1:
        raise _unclear(arrays, source, "name the inputs with --columns")
    return found[0]


def _unclear(arrays: Arrays, source: str, fix: str) -> InputError:
    held = f"the arrays {listed(arrays)}" if arrays else "no array"
    return InputError(f"{source} holds {held}: save one alone, or {fix}.")


def _beside(arrays: Arrays, x: str) -> Arrays:
    """The other arrays, but for those of another split: `y_test` goes with `x_test`."""
    taken = {_split(name) for name in (arrays if _split(x) else _named(arrays, _INPUTS))}
    taken -= {"", _split(x)}
    return {name: a for name, a in arrays.items() if name != x and _split(name) not in taken}


def _id_names(arrays: Arrays) -> list[str]:
    """`ids`, or else arrays such as `patient_id` and `files` in which no entry repeats."""
    return _named(arrays, _IDS) or [
        name
        for name, array in arrays.items()
        if role_of(_SPLIT.sub("", plain(name)).removesuffix("s") or "y") in (Role.ID, Role.MAYBE_ID)
        and array.ndim == 1
        and len(array) == len(np.unique(array))
    ]


def _words(arrays: Arrays, names: list[str]) -> tuple[str, ...]:
    found = (arrays[name] for name in names if arrays[name].ndim == 1)
    return tuple(next(found, np.empty(0)).astype(str).tolist())


def _may_be_labels(name: str, array: NDArray[Any], x: NDArray[Any]) -> bool:
    role, fits = role_of(name), len(x) in (array.size, *array.shape[:1]) if x.ndim else False
    if role in (Role.TIME, Role.MAYBE_TIME) or re.search("mean|std|^n(um)?_", name):
        return False
    if role in (Role.LABEL, Role.MAYBE_LABEL, Role.MAYBE_CLASS):
        return fits or array.dtype.kind == "O" or (array.size == 1 and x.ndim < 3)
    is_other_inputs = array.shape[1:] == x.shape[1:] and array.ndim > 1
    return fits and array.ndim > 0 and array.dtype.kind in "fiub" and not is_other_inputs


def _split(name: str) -> str:
    return found[1] if (found := _SPLIT.search(plain(name))) else ""


def _named(arrays: Arrays, pattern: str) -> list[str]:
    return [name for name in arrays if re.fullmatch(pattern, _SPLIT.sub("", plain(name)))]
