"""The user's labels and the classes' names, for a sequence or for each of its steps."""

import csv
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hybrid_verifier import limits
from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.data.names import find, items
from hybrid_verifier.formats.expected import is_path
from hybrid_verifier.formats.files import existing_file, listed, parsing
from hybrid_verifier.formats.inputs import Inputs
from hybrid_verifier.question.stepwise import OutputLayout
from hybrid_verifier.runs.asking.keywords import Task
from hybrid_verifier.runs.asking.numbers import entries, whole

_HEADING = re.compile(r"(?i)((class|label)[ _]?)?names?|class(es)?|labels?")


def class_names(given: Mapping[str, Any], outputs: int) -> tuple[str, ...]:
    """From `class_names`, or else from a `label_order` of words. A single output has two."""
    count = max(outputs, 2)
    if (source := given.get("class_names")) is None:
        order = [] if given.get("label_order") is None else items(given["label_order"])
        spelt = any(character.isalpha() for name in order for character in name)
        return tuple(order) if spelt and len(order) == count else ()
    names = read_class_names(source, count)
    if len(names) != count or len(set(names)) < count or not all(names):
        raise InputError(
            f"The class names are {listed(names)}: give {count} different ones, in the order of "
            "the model's outputs."
        )
    return names


def read_class_names(source: Any, count: int | None = None) -> tuple[str, ...]:
    """A list, a dictionary by class or by name, or a file of either, as JSON or a name a line."""
    if is_path(source):
        path = existing_file(source, limits.TABLE_BYTES)
        with parsing(path, "a file of class names, in UTF-8"):
            text = path.read_text(encoding="utf-8-sig")
            source = json.loads(text) if path.suffix.lower() == ".json" else _lines(text, count)
    if not isinstance(source, Mapping):
        return tuple(items(source))
    pairs = [(str(a).strip(), str(b).strip()) for a, b in source.items()]
    keys = [str(k) for k in range(len(pairs))]
    for numbered in (dict(pairs), {b: a for a, b in pairs}):
        if numbered.keys() == set(keys):
            return tuple(numbered[key] for key in keys)
    raise InputError(
        "The class names are not numbered 0, 1, 2 …: number them as the model's outputs are, or "
        "list just the names, in that order."
    )


def _lines(text: str, count: int | None) -> Any:
    """One line of names, or a line for each with perhaps its number and a heading."""
    lines = [line for line in text.splitlines() if line.strip(" \t,;")]
    mark = next((mark for mark in "\t;," if all(mark in line for line in lines)), "\t")
    cells = csv.reader(lines, delimiter=mark, skipinitialspace=True)
    rows = [[cell.strip() for cell in row if cell.strip()] for row in cells]
    if len(rows) == 1:
        return rows[0]
    if all(len(row) == 1 for row in rows):
        numbered = [re.fullmatch(r"(\d+):?\s+(.+)", name) for (name,) in rows]
        if all(numbered):
            return {match[1]: match[2] for match in numbered if match}
        headed = count in (None, len(rows) - 1) and _HEADING.fullmatch(rows[0][0])
        return [name for (name,) in rows[bool(headed) :]]
    return dict(rows[not any(cell.isdecimal() for cell in rows[0]) :])


def parse_class(given: Any, names: Sequence[str], name: str = "label") -> Any:
    """A class's number, from that or from its name."""
    if not isinstance(given, str):
        return given
    return (
        found[0] if not given.isdecimal() and (found := find(given, names)) else whole(given, name)
    )


def parse_label(given: Any, layout: OutputLayout, task: Task, names: Sequence[str]) -> Any:
    """One label for every input: a class, a 0 or 1 for each output, or a class for each step."""
    if given is None:
        return None
    given = given.tolist() if hasattr(given, "tolist") else given
    one = task == Task.CLASSES or layout.width == 1
    if isinstance(given, str) and one and find(given, names):
        return parse_class(given, names)
    parts = entries(given) if isinstance(given, str) else np.ravel(np.array(given, object)).tolist()
    if one and (len(parts) == 1 or layout.steps == 1):
        return parse_class(str(int(given) if isinstance(given, bool) else given), names)
    labels = tuple(parse_class(str(int(k) if isinstance(k, bool) else k), names) for k in parts)
    if not one and layout.steps > 1 and np.ndim(given) == 2:
        return tuple(map(tuple, np.reshape(labels, np.shape(given)).tolist()))
    return labels


def step_targets(inputs: Inputs, layout: OutputLayout) -> Any:
    """The labels of all steps as one array, `[steps, ...]`, if there is one for each step."""
    y = inputs.targets
    if y is None or y.shape[1:2] not in ((layout.steps,), inputs.values.shape[1:2]):
        return None
    return (y[..., 0] if y.shape[2:] == (1,) else y)[_unpadded(inputs, y)]


def _unpadded(inputs: Inputs, y: Any) -> Any:
    lengths = np.full(len(y), y.shape[1]) if inputs.lengths is None else inputs.lengths
    return np.arange(y.shape[1]) < lengths[:, None]


def find_labels(inputs: Inputs, layout: OutputLayout, task: Task, names: Sequence[str]) -> Any:
    """The user's labels, if any: `[samples]` classes, or `[samples, outputs]` of 0 and 1.

    Labels for each step have an axis for the steps after the first.
    """
    if (y := inputs.targets) is None:
        return None
    if y.dtype.kind in "US" and names:
        spelt, which = np.unique(y, return_inverse=True)
        if unknown := [label for label in spelt.tolist() if not find(str(label), names)]:
            raise InputError(
                f"The labels {listed(unknown)} in {inputs.targets_source} are none of the class "
                f"names: give {listed(names)}."
            )
        y = np.array([find(str(label), names)[0] for label in spelt])[which].reshape(y.shape)
    inputs = replace(inputs, targets=y)
    if layout.steps == 1 or (each := step_targets(inputs, layout)) is None:
        return _one_each(inputs, layout.width, task)
    y, known = y[..., 0] if y.shape[2:] == (1,) else y, _unpadded(inputs, y)
    # A step that training ignored, as by −100, is refused only if it counts.
    if each.ndim == 1 and each.dtype.kind in "fi":
        known &= y >= 0
    found = _one_each(replace(inputs, targets=y[known]), layout.width, task)
    labels = np.full((*known.shape, *found.shape[1:]), -1)
    labels[known] = found
    return labels


def _one_each(inputs: Inputs, outputs: int, task: Task) -> Any:
    targets = inputs.targets
    if task == Task.CLASSES or outputs == 1 or targets is None:
        return inputs.classes(max(outputs, 2))
    if targets.ndim == 1:
        return np.eye(outputs, dtype=int)[inputs.classes(outputs)]
    if targets.shape[1:] != (outputs,) or not np.isin(targets, (0, 1)).all():
        raise InputError(
            f"The labels in {inputs.targets_source} do not fit: give a 0 or a 1 for each of the "
            f"{outputs} outputs, or --label-column none to keep the model's predictions."
        )
    return targets.astype(int)
