"""Sound intervals for an instance's logits, margins and units, as `bounds` gives them."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields
from itertools import islice
from typing import Any, NoReturn

import numpy as np

from hybrid_verifier.arrays import Flags, Floats
from hybrid_verifier.bounding.enclosure import at_a_time, crossing, enclose
from hybrid_verifier.deadline import Deadline, OutOfTimeError
from hybrid_verifier.network.activations import InverseRoot
from hybrid_verifier.network.program import Affine, Product, Program, Unary
from hybrid_verifier.notation import DIGITS, shortened
from hybrid_verifier.options import Method
from hybrid_verifier.question.question import Question
from hybrid_verifier.question.stepwise import OutputLayout, layout_of
from hybrid_verifier.question.ties import reported
from hybrid_verifier.runs import notebook
from hybrid_verifier.runs.asking.instance import Instance
from hybrid_verifier.runs.job import prepare
from hybrid_verifier.runs.result import FORMAT, stamp, strict_json
from hybrid_verifier.trusted.intervals import Box

_KINDS = {Affine: "affine", Unary: "activation", Product: "product"}
_MASKED = (
    "A frame can come to equal the model's mask value, and would then be skipped: these bounds "
    "leave that case out."
)
_CANCELS = (
    "At this radius, the bounds cannot keep a normalisation's variance from zero, where floating "
    "point can give NaN: add --arithmetic real for finite bounds."
)
_OUT_OF_TIME = "Time ran out, so these are plain interval bounds: give a longer timeout."


@dataclass(frozen=True, eq=False, kw_only=True)
class Bounds:
    """Intervals that hold on the whole region. An end may be infinite.

    The logits' ends are `[classes]`. `margin_lower` is the least of `rival_margins_lower`,
    and NaN where nothing is claimed of the outputs.
    `clean` holds the logits on the clean input, in float64.
    `unstable` counts the unstable units of each step, and `unstable_elsewhere` those of no step.
    """

    id: str
    index: int
    label: int | None
    claim: str | None
    label_source: str | None
    norm: str
    eps: float
    arithmetic: str
    method: Method
    clean: Floats
    logits_lower: Floats
    logits_upper: Floats
    margin_lower: float
    rival_margins_lower: dict[str, float]
    unstable: list[int]
    unstable_elsewhere: int
    seconds: float
    notes: tuple[str, ...]
    input_sha256: str | None
    network_sha256: str | None
    model: str | None
    inputs: str | None
    name: str | None
    question: dict[str, Any]
    provenance: dict[str, Any]
    _every_value: tuple[Program, Floats, Floats, Flags] = field(repr=False)

    @property
    def largest_change(self) -> Floats:
        """How far each logit can be from `clean`, at most."""
        reach = np.maximum(self.logits_upper - self.clean, self.clean - self.logits_lower)
        return np.nextafter(reach, np.inf)

    def units(self) -> dict[str, Any]:
        """Every unit's interval, as columns of one length. `step` is −1 outside the recurrence."""
        program, lower, upper, unstable = self._every_value
        nodes = program.nodes[:-1]
        widths = [node.width for node in nodes]
        values = slice(program.inputs, program.outputs.start)
        steps = [-1 if node.place.step is None else node.place.step for node in nodes]
        return {
            "layer": np.repeat([node.place.layer for node in nodes], widths),
            "step": np.repeat(steps, widths),
            "gate": np.repeat([node.place.gate for node in nodes], widths),
            "kind": np.repeat([_KINDS[type(node)] for node in nodes], widths),
            "unit": np.concatenate([np.arange(width) for width in widths]),
            "lower": lower[values],
            "upper": upper[values],
            "unstable": unstable[values],
        }

    def band(self) -> list[dict[str, str]]:
        """Each output's interval beside its clean value, step by step, as cells by heading."""
        layout, changes = OutputLayout(*self.question["layout"]), self.largest_change
        start = "logit from" if self.question["squashing"] else "from"
        return [
            {
                "step": str(step) * (layout.steps > 1),
                "output": str(output) * (layout.width > 1 or layout.steps == 1),
                start: f"{shortened(self.logits_lower[k]):g}",
                "clean": f"{self.clean[k]:.{DIGITS}g}",
                "to": f"{shortened(self.logits_upper[k], up=True):g}",
                "change at most": f"{shortened(changes[k], up=True):g}",
            }
            for step in self.question.get("steps", range(layout.steps))
            for output, k in enumerate(layout.places[step])
        ]

    def _repr_html_(self) -> str:
        return notebook.table([f"Input {self.index} at radius {self.eps:.10g}."], self.band())

    def __bool__(self) -> NoReturn:
        raise TypeError("Bounds are neither true nor false: test `.margin_lower > 0`.")

    def to_json(self, **more: object) -> str:
        public = (item.name for item in fields(self) if item.repr)
        return strict_json(
            {"format": FORMAT} | {name: getattr(self, name) for name in public} | more
        )


def _enclosed(
    instances: Sequence[Instance], method: Method
) -> Iterator[tuple[Instance, Question, Box, Method, float]]:
    """With the method that there was time for, and the seconds.

    One at a time, so that memory stays flat. A GPU takes many, and pools their timeouts.
    """
    waiting, left = iter(instances), len(instances)
    for first in waiting:
        prepare(options := first.options)
        started, used = time.monotonic(), method
        questions = [first.claim.pose(first.network, first.x)]
        count = at_a_time(questions[0], left, method, options.device)
        some, left = [first, *islice(waiting, count - 1)], left - count
        questions += [each.claim.pose(each.network, each.x) for each in some[1:]]
        try:
            deadline = Deadline.after(count * options.timeout)
            boxes = enclose(questions, method, options.device, deadline)
        except OutOfTimeError:
            if count > 1:  # one that is slow must not cost the others their bounds
                yield from (found for each in some for found in _enclosed([each], method))
                continue
            boxes = enclose(questions, used := Method.INTERVAL)
        seconds = (time.monotonic() - started) / count
        yield from ((*each, used, seconds) for each in zip(some, questions, boxes, strict=True))


def bound_each(instances: Sequence[Instance], method: Method) -> Iterator[Bounds]:
    for instance, question, box, used, seconds in _enclosed(instances, method):
        blank = instance.blank
        notes = blank.notes + (_OUT_OF_TIME,) * (used != method)
        notes += (_MASKED,) * bool(question.skipped(*question.region.outer_box))
        if question.program.arithmetic.unit and np.isinf(box.lower[question.outputs]).any():
            normalises = any(isinstance(f, InverseRoot) for f in question.program.activations)
            notes += (_CANCELS,) * normalises
        unstable = crossing(question.program, box)
        prop, claimed = question.prop, instance.claim.says_anything
        assert prop is not None
        lower = reported(question, question.rival_margins(box.lower[question.program.outputs]))
        # Rounded down, so that the margin with its minimum added back is still a lower bound.
        lower = np.nextafter(lower + prop.min_margin, -np.inf) if prop.min_margin else lower
        names = [rival.name for rival in question.violations]
        margins = dict(zip(names, lower.tolist(), strict=True)) if claimed else {}
        by_step, layout = _by_step(question, unstable), layout_of(instance.network, prop.network)
        yield Bounds(
            id=instance.id,
            index=instance.index,
            label=question.label,
            claim=prop.words() if claimed else None,
            label_source=instance.claim.label_source,
            norm=str(blank.norm),
            eps=instance.claim.eps,
            arithmetic=blank.arithmetic,
            method=used,
            clean=question.program.evaluate(question.region.center)[question.outputs],
            logits_lower=box.lower[question.outputs].copy(),
            logits_upper=box.upper[question.outputs].copy(),
            margin_lower=float(lower.min()) if claimed else np.nan,
            rival_margins_lower=margins,
            unstable=[by_step[step] for step in range(question.steps)],
            unstable_elsewhere=by_step[None],
            seconds=round(seconds, 6),
            notes=notes,
            input_sha256=blank.input_sha256,
            network_sha256=blank.network_sha256,
            model=blank.model,
            inputs=blank.inputs,
            name=blank.name,
            question=blank.question
            | ({"steps": [k for k in at if k < layout.steps]} if (at := instance.claim.at) else {})
            | prop.facts()
            | {"layout": list(layout), "squashing": instance.network.squashing},
            provenance=blank.provenance | stamp(),
            _every_value=(question.program, box.lower, box.upper, unstable),
        )


def _by_step(question: Question, unstable: Flags) -> Counter[int | None]:
    counts: Counter[int | None] = Counter()
    for node in question.program.nodes:
        counts[node.place.step] += int(unstable[node.values].sum())
    return counts
