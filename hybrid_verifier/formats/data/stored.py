"""The parts of a file of inputs, and which of a file's arrays is which part."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.array_files import Arrays
from hybrid_verifier.formats.data.names import DataOptions, Role, find, is_none, plain, role_of
from hybrid_verifier.formats.files import listed

INPUTS = "x|xs|inputs?|data|sequences|features|signals|windows"
LABELS = "y|ys|labels?|class|targets?"
NAMES = "(feature|column|channel)(s|_names)"
IDS = "((sample|sequence|seq)_)?ids?"
_LENGTHS = "((x|seq|sequence|input)_?)?(lengths?|lens?)"
_SPLIT = re.compile("(?:^|_)(train|test|val|valid|validation|dev)(?:_|$)")


@dataclass(frozen=True, eq=False)
class Stored:
    """`x` has any shape yet. The other arrays have an entry for each sequence."""

    x: NDArray[Any]
    y: NDArray[Any] | None = None
    y_source: str = ""
    lengths: NDArray[Any] | None = None
    outputs: NDArray[Any] | None = None
    names: tuple[str, ...] = ()
    ids: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


def from_arrays(arrays: Arrays, source: str, options: DataOptions, labelled: bool) -> Stored:
    """`labelled` says that the labels come from elsewhere."""
    wanted = None if is_none(options.label_column) else options.label_column
    keys = list(arrays)
    y = [keys[k] for k in find(str(wanted), keys)] if wanted is not None else []
    x = _inputs_name(arrays, y, options, source)
    # Of x_train and x_test, each goes with the arrays of its own split.
    rest = {k: a for k, a in arrays.items() if k != x and len({_split(k), _split(x)} - {""}) < 2}
    lengths, outputs = _named(rest, _LENGTHS), _named(rest, "outputs")
    if not lengths and any(np.unique(rest[k]).size > 1 for k in _named(rest, "(.*_)?masks?")):
        raise InputError(f"{source} holds a mask: save `lengths` in its place, or leave it out.")
    if options.label_column is None and not labelled:
        y = _named(rest, LABELS) or _named(rest, "y_true")
        y = y[:1] if all(np.array_equal(rest[k], rest[y[0]]) for k in y[1:]) else y
        known = {x, *lengths, *outputs, *_named(rest, IDS), *_named(rest, NAMES)}
        unknown = [
            k
            for k, a in arrays.items()
            if k not in known and _may_be_labels(k, a, arrays[x]) and not re.search("mean|std", k)
        ]
        if len(y) > 1 or (unknown and not y):
            raise InputError(
                f"In {source}, {listed(y or unknown)} may be the labels: give --label-column "
                f"{(y or unknown)[0]}, another name, or none."
            )
    used = {x, *y, *lengths[:1], *outputs[:1], *_named(rest, IDS), *_named(rest, NAMES)}
    # A report's counterexamples come with their models and their question.
    unread = [name for name in arrays if name not in {*used, "models", "question"}]
    return Stored(
        numeric(arrays[x], source),
        y=arrays[y[0]] if y else None,
        y_source=f"the array {y[0]} of {source}" if y else "",
        lengths=rest[lengths[0]] if lengths else None,
        outputs=rest[outputs[0]] if outputs else None,
        names=words_in(rest, NAMES),
        ids=words_in(rest, IDS),
        notes=(f"The inputs are {x}. Arrays not read: {listed(unread)}.",) * bool(unread),
    )


def only(arrays: Arrays, pattern: str, source: str) -> NDArray[Any]:
    """The array whose name matches, or else the only one beside names and ids."""
    beside = [*_named(arrays, IDS), *_named(arrays, NAMES)]
    found = _named(arrays, pattern) or [name for name in arrays if name not in beside]
    if len(found) != 1:
        raise _unclear(arrays, source, f"name it {pattern.split('|')[0]}")
    return arrays[found[0]]


def words_in(arrays: Arrays, pattern: str) -> tuple[str, ...]:
    found = (arrays[name] for name in _named(arrays, pattern) if arrays[name].ndim == 1)
    return tuple(next(found, np.empty(0)).astype(str).tolist())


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


def _inputs_name(arrays: Arrays, y: list[str], options: DataOptions, source: str) -> str:
    if isinstance(options.columns, str) and options.columns in arrays:
        return options.columns
    rest = {name: a for name, a in arrays.items() if name not in y and a.dtype.kind not in "US"}
    found = [name for name in rest if name.lower() == "x"] or _named(rest, INPUTS)
    if len(found) > 1 and y:
        found = [name for name in found if _split(name) == _split(y[0])]
    elif not found and rest:
        most = max(array.ndim for array in rest.values())
        found = [name for name in rest if rest[name].ndim == most]
    if len(found) != 1:
        raise _unclear(arrays, source, "name the inputs with --columns")
    return found[0]


def _unclear(arrays: Arrays, source: str, fix: str) -> InputError:
    held = f"the arrays {listed(arrays)}" if arrays else "no array"
    return InputError(f"{source} holds {held}: save one alone, or {fix}.")


def _may_be_labels(name: str, array: NDArray[Any], x: NDArray[Any]) -> bool:
    if array.dtype.kind == "O":
        return role_of(name) in (Role.LABEL, Role.MAYBE_LABEL)
    is_other_inputs = array.shape[1:] == x.shape[1:] and array.ndim > 1
    return array.dtype.kind in "fiub" and array.shape[:1] == x.shape[:1] and not is_other_inputs


def _split(name: str) -> str:
    return found[1] if (found := _SPLIT.search(plain(name))) else ""


def _named(arrays: Arrays, pattern: str) -> list[str]:
    return [name for name in arrays if re.fullmatch(pattern, _SPLIT.sub("", plain(name)))]
