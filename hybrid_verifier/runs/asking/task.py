"""What a model's outputs mean: found where its file or the labels show it, and else asked for."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.inputs import Inputs
from hybrid_verifier.formats.reading import flag
from hybrid_verifier.network.network import Network
from hybrid_verifier.network.program import Program
from hybrid_verifier.network.ranges import output_range
from hybrid_verifier.options import choose
from hybrid_verifier.question.conditions import LinearProperty, ending_unknown
from hybrid_verifier.question.robustness import finite_numbers
from hybrid_verifier.question.stepwise import layout_of
from hybrid_verifier.runs.asking.claim import Claim
from hybrid_verifier.runs.asking.keywords import Task
from hybrid_verifier.runs.asking.labels import (
    class_names,
    find_labels,
    parse_class,
    parse_label,
    step_targets,
)
from hybrid_verifier.runs.asking.numbers import number, numbers
from hybrid_verifier.runs.asking.requirement import OF_VALUES

_CHOICES = (
    "give --task classes (the largest output stays the largest), --task labels (each output stays "
    "on its side of a threshold), or --task values with --output-range LO HI, --max-change D or "
    "--error-below D"
)
_PROPERTY = (
    "a property of the outputs, with --output-range LO HI, --max-change D, --error-below D or "
    "--vnnlib SPEC"
)
_TINY = range(3, 6)
"""With this few inputs, as many outputs mean an autoencoder only if they come near the inputs."""
_SAMPLED = 100
_PROBABILITY, _SCORE = (0, 1), (-math.inf, math.inf)


class OpenTaskError(InputError):
    """The task or its threshold is neither shown nor given."""


def settled(
    claim: Claim,
    network: Network,
    program: Program,
    inputs: Inputs,
    purpose: str,
    given: Mapping[str, Any],
) -> tuple[Claim, Any]:
    """The claim with its task, and the user's labels. `given` holds `QuestionKeywords`."""
    labels, layout = None, layout_of(network, program)
    longest = inputs.values.shape[1] if layout.steps == program.steps else layout.steps
    claim = replace(claim, **claim.parsed(layout, longest))
    try:
        found, why = find_task(network, program, inputs, given.get("task"), claim)
        if found != Task.VALUES:
            names = class_names(given, layout.width)
            claim = replace(
                claim,
                class_names=names,
                threshold=find_threshold(network, program, found, claim.threshold),
                label=parse_label(claim.label, layout, found, names),
                target=parse_class(claim.target, names, "target"),
            )
            labels = find_labels(inputs, layout, found, names) if claim.label is None else None
        elif not claim.limits_values and (
            purpose == "verdicts" or claim.names_a_class or claim.sometime
        ):
            raise OpenTaskError(why)
    except OpenTaskError:
        if purpose != "logits" or claim.names_a_class:
            raise
        found = Task.VALUES
    claim = replace(claim, task=found)
    if isinstance(prop := claim.prop(network, program), LinearProperty):
        prop.check()
    elif (
        (claim.limits_the_error or min(claim.max_change or [1]) < 1)
        and not network.ending_known
        and _within_0_and_1(claim, network, inputs)
    ):
        raise ending_unknown()
    return claim, labels


def refuse_classes_of_values(given: Mapping[str, Any]) -> None:
    """Needs no file, so it can come before any is read. `given` holds `QuestionKeywords`."""
    used = [name for name, value in given.items() if value is not None]
    if not (limits := [name for name in OF_VALUES if name in used]):
        return
    names = sorted({"labels", "target", "threshold", "class_names"}.intersection(used))
    # A range takes the place of a list's labels and task.
    if limits != ["output_range"]:
        names += ["label"] * ("label" in used)
        names += ["task"] * (choose(Task, given.get("task") or "values", "task") != Task.VALUES)
    if names:
        raise InputError(
            f"{flag(limits[0])} is about values, and has no classes: leave out "
            f"{' and '.join(map(flag, names))}."
        )


def _within_0_and_1(claim: Claim, network: Network, inputs: Inputs) -> bool:
    """Whether a model that ends in a sigmoid could reproduce or forecast the first input."""
    x = claim.received(network, inputs[0])
    return bool(((x >= 0) & (x <= 1)).all())


def find_task(
    network: Network, program: Program, inputs: Inputs, task: Any, claim: Claim
) -> tuple[Task, str]:
    """The task and, if it is `values`, why a question about labels is refused."""
    layout, threshold = layout_of(network, program), claim.threshold
    outputs, picks_steps = layout.width, claim.at is not None or claim.sometime
    given = None if task is None else choose(Task, task, "task")
    if given == Task.VALUES or claim.limits_values:
        return Task.VALUES, f"Values have no label to keep: give {_PROPERTY}."
    if given or (outputs == 1 and threshold is not None):
        return given or Task.CLASSES, ""
    signs: dict[Task, str] = {}
    doubt, (low, high) = "", _range(network, program)
    if network.squashing in ("softmax", "log_softmax"):
        signs[Task.CLASSES] = "the model ends in a softmax"
    elif outputs > 1 and 0 <= low <= high < math.inf:
        doubt = "Each of the model's outputs may be a probability of its own"
    elif outputs > 1 and network.trained_for == Task.LABELS:
        doubt = f"The model's loss, {network.loss}, scores each output on its own"
    elif claim.names_a_class or picks_steps:
        pass
    elif _may_be_an_autoencoder(program, inputs):
        doubt = "The model has as many outputs as inputs, as an autoencoder does"
    elif layout.steps not in (1, program.steps):
        doubt = "The model's outputs have steps of their own, as a forecast's do"
    if network.trained_for in (Task.CLASSES, Task.VALUES):
        signs[Task(network.trained_for)] = f"the model was compiled with the loss {network.loss}"
    if threshold is not None:
        signs[Task.LABELS] = "a threshold is given"
    shown = _shown_by(inputs.targets, outputs)
    if layout.steps > 1 and (each := step_targets(inputs, layout)) is not None:
        shown, doubt = (
            _shown_by(each, outputs),
            doubt * (outputs > 1 and each.ndim == 1 and low >= 0),
        )
    # One label an input is also what a multi-label model or an autoencoder may have.
    if shown and not (shown == Task.CLASSES and doubt):
        signs[shown] = f"{inputs.targets_source} holds {_HELD[shown]}"
    if len(signs) > 1:
        raise OpenTaskError(f"The task is unclear, as {', but '.join(signs.values())}: {_CHOICES}.")
    if signs:
        found, sign = signs.popitem()
        return found, (
            f"This is a regressor, as {sign}, and it has no label to keep: give {_PROPERTY}. "
            "If it does classify, give --task classes or --task labels."
        )
    if doubt:
        raise OpenTaskError(f"{doubt}, so its task is unclear: {_CHOICES}.")
    return Task.CLASSES, ""


def _may_be_an_autoencoder(program: Program, inputs: Inputs) -> bool:
    """It has as many outputs as inputs, and nothing else speaks for a classifier."""
    size, targets = program.inputs, inputs.targets
    if program.nodes[-1].width != size or size < _TINY.start:
        return False
    if targets is not None:
        # Labels of 0 and 1 for so many outputs flag anomalies.
        return size not in _TINY and targets.ndim == 1 and bool(np.isin(targets, (0, 1)).all())
    if size not in _TINY:
        return True
    some = (inputs[k] for k in range(min(len(inputs), _SAMPLED)))
    x = np.array([frames for frames in some if np.size(frames) == size], float)  # no tokens
    return bool(
        np.sum(
            (program.run(x.reshape(-1, program.steps, program.features)) - x.reshape(-1, size)) ** 2
        )
        < np.sum(x**2) / 2
    )


_HELD = {
    Task.CLASSES: "one class an input",
    Task.LABELS: "any number of labels an input",
    Task.VALUES: "values that are no classes",
}


def _shown_by(targets: Any, outputs: int) -> Task | None:
    if targets is None or targets.dtype.kind not in "fiub":
        return None
    if targets.ndim > 1:
        if targets[0].size != outputs:
            return None
        if not np.isin(targets, (0, 1)).all():
            return Task.VALUES
        return Task.CLASSES if (targets.sum(-1) == 1).all() else Task.LABELS
    known = targets[np.isfinite(targets)].astype(float)
    counts = outputs == 1 and len(np.unique(known)) > 2
    return Task.VALUES if counts or (known != np.rint(known)).any() else Task.CLASSES


def find_threshold(
    network: Network, program: Program, task: Task, given: Any
) -> tuple[float, ...] | None:
    """One for each output, or None where the class is told by the logits' order or sign."""
    outputs = layout_of(network, program).width
    if outputs == 1 and network.squashing in ("softmax", "log_softmax"):
        raise OpenTaskError("The softmax of the model's one output never changes: use a sigmoid.")
    if task == Task.CLASSES and outputs > 1:
        if given is not None:
            raise InputError(
                "The top class needs no threshold: leave it out, or use --task labels."
            )
        return None
    span = _range(network, program)
    if given is None:
        if span not in (_PROBABILITY, _SCORE):
            raise OpenTaskError(
                "The model's output is not plainly a probability or a score: give the --threshold "
                "that divides its classes, or --output-range LO HI if it is a regressor."
            )
        if outputs == 1 and (span == _SCORE or network.squashing):
            return None
        given = 0.5 if span == _PROBABILITY else 0.0
    elif isinstance(given, str):
        given = number(given, "threshold") if outputs == 1 else numbers(given, "threshold")
    thresholds = finite_numbers(given, "threshold").ravel()
    if len(thresholds) not in (1, outputs):
        raise InputError(
            f"There are {len(thresholds)} thresholds for {outputs} outputs: give one, or one each."
        )
    if span == _PROBABILITY and not ((thresholds > 0) & (thresholds < 1)).all():
        raise InputError("The model gives probabilities: give a threshold between 0 and 1.")
    return tuple(np.broadcast_to(thresholds, outputs).tolist())


def _range(network: Network, program: Program) -> tuple[float, float]:
    """What the model's own outputs can be, by its structure."""
    if network.squashing == "log_softmax":
        return -math.inf, 0
    low, high = _PROBABILITY if network.squashing else output_range(program)
    # The sigmoid of a bounded state reaches neither 0 nor 1.
    return _PROBABILITY if 0 <= low < 0.5 < high <= 1 else (low, high)
