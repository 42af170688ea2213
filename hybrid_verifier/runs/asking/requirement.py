"""What must hold of a model's outputs, as the user says it: the half of a claim that is no set."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.reading import flag
from hybrid_verifier.network.network import Network
from hybrid_verifier.network.program import Program
from hybrid_verifier.notation import count
from hybrid_verifier.options import Arithmetic
from hybrid_verifier.question.conditions import (
    Avoidance,
    Condition,
    OutputRange,
    ending_unknown,
    parse_range,
)
from hybrid_verifier.question.question import Property
from hybrid_verifier.question.robustness import TopClass, finite_numbers
from hybrid_verifier.question.sides import Sides
from hybrid_verifier.question.step_labels import StepLabels
from hybrid_verifier.question.stepwise import OutputLayout, layout_of
from hybrid_verifier.question.values import returns_its_error
from hybrid_verifier.runs.asking.clean import AroundClean
from hybrid_verifier.runs.asking.keywords import Task
from hybrid_verifier.runs.asking.numbers import number, numbers, selection, truth

_NOTHING = (("", (Condition((), Fraction(1)),)),)
"""An unsafe case that cannot arise, for bounds on outputs of which nothing is claimed."""
OF_VALUES = ("output_range", "max_change", "error_below", "error_above")


@dataclass(frozen=True, eq=False, kw_only=True)
class Requirement(ABC):
    """Every limit on values that is given, or else the labels: by `threshold`, or the top class.

    `label` is a class, a 0 or 1 for each output, or one of those for each step. None is the
    prediction. The fields that `parsed` returns may be as the user typed them until then.
    """

    task: Task = Task.CLASSES
    threshold: tuple[float, ...] | None = None
    label: Any = None
    target: int | None = None
    class_names: tuple[str, ...] = ()
    min_margin: float = 0.0
    output_range: tuple[float, float] | None = None
    max_change: tuple[float, ...] | None = None
    error_below: float | None = None
    error_above: float | None = None
    at: tuple[int, ...] | None = None
    sometime: bool = False

    def parsed(self, layout: OutputLayout, longest: int) -> dict[str, Any]:
        """Its options of steps and values, checked. No input has more than `longest` steps."""
        found: dict[str, Any] = {
            "class_names": (),
            "sometime": truth(str(self.sometime), "sometime"),
        }
        for name in ("at", "sometime"):
            if found.get(name, self.at is not None) and layout.steps == 1:
                raise InputError(
                    f"{flag(name)} needs a model with an output at each step: leave it out or, if "
                    "the model's head is applied at every step, give --readout steps."
                )
        if self.at is not None:
            found["at"] = tuple(sorted(selection(self.at, longest, "step")))
        for name in OF_VALUES[1:]:
            if (given := getattr(self, name)) is not None:
                several = name == "max_change" and layout.steps * layout.width > 1
                limits = _positive(given, name, several)
                found[name] = limits if name == "max_change" else limits[0]
                if found["sometime"]:
                    raise InputError(
                        f"--sometime is for labels and ranges, and {flag(name)} holds of all the "
                        "steps that count: leave one of them out."
                    )
        if not found.get("error_above", 0) < found.get("error_below", math.inf):
            raise InputError("No error is above --error-above and below --error-below: swap them.")
        return found

    def required(self) -> dict[str, Any]:
        """What a result's `question` and fingerprint hold of it, of the options that are in use."""
        names = ("class_names", "max_change", "error_below", "error_above", "at", "sometime")
        used = {name: value for name in names if (value := getattr(self, name))}
        return {name: list(v) if isinstance(v, tuple) else v for name, v in used.items()}

    @property
    def limits_values(self) -> list[str]:
        """The options in use that are about values."""
        return [name for name in OF_VALUES if getattr(self, name) is not None]

    @property
    def limits_the_error(self) -> bool:
        return self.error_below is not None or self.error_above is not None

    @property
    def says_anything(self) -> bool:
        return self.task != Task.VALUES or bool(self.limits_values)

    @property
    def names_a_class(self) -> bool:
        return any(given is not None for given in (self.label, self.target, self.threshold))

    @property
    def label_source(self) -> str | None:
        if self.task == Task.VALUES or self.limits_values:
            return None
        return "predicted" if self.label is None else "given"

    @abstractmethod
    def covered(self, network: Network) -> Arithmetic:
        """The runs of the model that a proof must cover."""

    def prop(self, network: Network, program: Program) -> Property:
        asked: dict[str, Any] = {"min_margin": self.min_margin}
        if not self.says_anything:
            return Avoidance.of(network, program, cases=_NOTHING)
        layout = layout_of(network, program)
        if self.limits_values:
            return self._values(network, program, layout)
        if layout.steps > 1:
            return self._step_labels(network, program, layout)
        asked |= {"above" if isinstance(self.label, tuple) else "label": self.label}
        if self.threshold is None:
            return TopClass(network=program, final=network.squashing, target=self.target, **asked)
        return Sides.of(network, program, thresholds=self.threshold, target=self.target, **asked)

    def _stepwise(self, network: Network, program: Program, layout: OutputLayout) -> dict[str, Any]:
        """The steps that count are never padding, nor past the end of a shorter input."""
        present = list(range(layout.steps))
        if layout.steps == program.steps:
            present = network.held.moving(program.steps)
        counted = tuple(present if self.at is None else sorted({*self.at} & {*present}))
        if not counted:
            raise InputError(
                f"The input has {count(len(present), 'step')}, and --at names none of them."
            )
        return {
            "network": program,
            "min_margin": self.min_margin,
            "layout": layout,
            "counted": None if len(counted) == layout.steps else counted,
            "sometime": self.sometime,
            "final": network.squashing,
            "ending_known": network.ending_known,
        }

    def _values(self, network: Network, program: Program, layout: OutputLayout) -> Property:
        ends: dict[str, Any] = {}
        if self.output_range is not None:
            ends = dict(zip(("low", "high"), parse_range(self.output_range), strict=True))
            plain = OutputRange.of(network, program, min_margin=self.min_margin, **ends)
            if self.limits_values == ["output_range"] and self.at is None and not self.sometime:
                return plain
            plain.check()
        own_error = self.limits_the_error and returns_its_error(program)
        if self.limits_the_error and not own_error:
            layout = _like_the_input(network, program, layout)
        shared = self._stepwise(network, program, layout)
        limits = None
        if self.max_change is not None:
            each = _for_each_output(self.max_change, layout)
            limits = tuple(each[list(shared["counted"] or range(layout.steps))].ravel().tolist())
        return AroundClean(
            squashing=network.squashing,
            max_change=limits,
            error_below=self.error_below,
            error_above=self.error_above,
            own_error=own_error,
            arithmetic=self.covered(network),
            plain=network.unroll(program.steps),
            **shared | ends,
        )

    def _step_labels(self, network: Network, program: Program, layout: OutputLayout) -> Property:
        shared, thresholds, squashing = self._stepwise(network, program, layout), None, None
        if self.threshold is not None:
            thresholds, squashing = self.threshold, network.squashing
            if any(0 < threshold < 1 for threshold in thresholds) and not network.ending_known:
                raise ending_unknown()
            # A minimum margin is in the units of the outputs, and so the margins must be too.
            if squashing == "sigmoid" and set(thresholds) == {0.5} and not self.min_margin:
                thresholds, squashing = (0.0,) * layout.width, None
        elif layout.width == 1:
            thresholds = (0.0,)
        labels = None
        if self.label is not None:
            each = _for_each_step(self.label, layout, len(thresholds or "1"))
            labels = tuple(
                map(tuple, each[list(shared["counted"] or range(layout.steps))].tolist())
            )
        return StepLabels(
            thresholds=thresholds,
            squashing=squashing,
            labels=labels,
            target=self.target,
            names=self.class_names,
            **shared,
        )


def _positive(given: Any, name: str, several: bool) -> tuple[float, ...]:
    words = name.replace("_", " ")
    if isinstance(given, str):
        given = numbers(given, words) if several else number(given, words)
    limits = finite_numbers(given, words).ravel()
    if not len(limits) or (limits <= 0).any() or (len(limits) > 1 and not several):
        each = ", or one for each output" * several
        raise InputError(f"{flag(name)} is {given}: give one number above 0{each}.")
    return tuple(limits.tolist())


def _for_each_output(limits: tuple[float, ...], layout: OutputLayout) -> Any:
    """`[steps, width]`, from one limit, or one for each output of a step or of all steps."""
    outputs = layout.steps * layout.width
    if len(limits) == outputs:
        return np.array(limits)[layout.places]
    if len(limits) not in (1, layout.width):
        each = f"{layout.width} outputs at each of {layout.steps} steps"
        raise InputError(
            f"--max-change has {len(limits)} numbers for "
            f"{each if outputs > layout.width > 1 else count(outputs, 'output')}: give one, or "
            "one each."
        )
    return np.broadcast_to(limits, layout.places.shape)


def _for_each_step(label: Any, layout: OutputLayout, size: int) -> Any:
    """`[steps or more, size]`, from one label of that size, or from one for each step."""
    labels = np.array(label)
    if labels.shape == (() if size == 1 else (size,)):
        return np.broadcast_to(labels, (layout.steps, size))
    if labels.shape[1:] != (() if size == 1 else (size,)) or len(labels) < layout.steps:
        one = "a class" if size == 1 else f"a 0 or a 1 for each of the {size} outputs"
        raise InputError(
            f"The label has shape {list(labels.shape)}: give {one}, once or for each of the "
            f"{layout.steps} steps."
        )
    return labels.reshape(-1, size)


def _like_the_input(network: Network, program: Program, layout: OutputLayout) -> OutputLayout:
    """Outputs whose own axes do not show are in the order of the model's input."""
    shape = program.steps, program.features
    if layout.steps * layout.width != program.inputs or network.embedding:
        raise InputError(
            f"The model gives {count(layout.steps * layout.width, 'output')} for "
            f"{shape[0]} × {shape[1]} input values, so it has no error to limit: --error-below "
            "and --error-above need a model that returns its reconstruction, or its squared or "
            "absolute error. For any other score, give --output-range."
        )
    if layout[:2] == shape and (layout.transposed or shape[0] != shape[1]):
        return layout
    order = network.input_order(program.steps)
    return OutputLayout(*shape, transposed=bool((np.diff(order) < 0).any()))
