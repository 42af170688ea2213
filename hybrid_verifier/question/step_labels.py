"""The property of a tagger or a detector: each step keeps its label."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hybrid_verifier.arrays import Floats, Integers
from hybrid_verifier.errors import InputError
from hybrid_verifier.notation import class_name, spans
from hybrid_verifier.question.question import Rival
from hybrid_verifier.question.robustness import (
    by_more_than,
    check_classes,
    check_rival,
    outputs_at,
)
from hybrid_verifier.question.stepwise import StepRows, Stepwise


@dataclass(frozen=True, kw_only=True)
class StepLabels(Stepwise):
    """`labels` has a row for each step that counts. None is the model's prediction.

    Without `thresholds`, a row is the top class, and `target` the only rival. With them, it is a 1
    for each output above its threshold and a 0 for each below, and `target` is the only output.
    A single output's side is its class.
    """

    thresholds: tuple[float, ...] | None = None
    labels: tuple[tuple[int, ...], ...] | None = None
    target: int | None = None
    names: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        check_classes(None, self.target, max(self.layout.width, 2))
        limit = 2 if self.thresholds else self.layout.width
        for step, row in zip(self.steps, self.labels, strict=True) if self.labels else ():
            if not all(0 <= label < limit for label in row):
                raise InputError(
                    f"The label of step {step} is {', '.join(map(str, row))}: give whole numbers "
                    f"from 0 to {limit - 1}, or leave that step out with --at."
                )

    @property
    def _several(self) -> bool:
        """Whether each step has several labels, and not one class."""
        return bool(self.thresholds) and self.layout.width > 1

    @property
    def _outputs(self) -> list[int]:
        one = self._several and self.target is not None
        return [self.target or 0] if one else list(range(self.layout.width))

    def at(self, x: Floats) -> "StepLabels":
        labels = self._predicted(x) if self.labels is None else np.array(self.labels)
        settled = self
        if self.sometime:
            labels = np.tile(self._awaited(labels), (len(labels), 1))
        elif self.target is not None and not self._several:
            kept = labels[:, 0] != self.target  # a step whose label is the target has no such rival
            if kept.any() and not kept.all():
                counted = tuple(np.array(self.steps)[kept].tolist())
                settled, labels = replace(self, counted=counted, labels=None), labels[kept]
        return replace(settled, labels=tuple(map(tuple, labels.tolist())))

    def _predicted(self, x: Floats) -> Integers:
        if self.thresholds is None:
            places = self.places
            scores = outputs_at(self.network, x, lambda y: np.diff(np.sort(y[places]))[:, -1].min())
            return np.array(scores, object)[places].argmax(1)[:, None]
        above = ((1,) * self.layout.width,) * len(self.steps)
        excess = replace(self, labels=above, target=None, sometime=False, min_margin=0.0)
        found = outputs_at(excess.margins()[0], x, lambda y: np.abs(y).min())
        return np.array([int(y > 0) for y in found]).reshape(len(self.steps), -1)

    def _awaited(self, labels: Integers) -> Integers:
        """The one label that is to come: the steps' common one, or else the alarm among them."""
        counted = labels[:, self._outputs] if self._several else labels
        distinct, first = np.unique(counted, axis=0, return_index=True)
        if len(distinct) > 1 and (self.thresholds or self.layout.width == 2):
            first = first[distinct.any(1)]
        if len(first) > 1:
            raise InputError(
                f"Steps {spans(self.steps)} have several labels, and --sometime waits for one: "
                "name it with --label."
            )
        return np.asarray(labels[first[0]])

    def rows(self) -> StepRows:
        assert self.labels is not None
        labels, unit = np.array(self.labels), np.eye(self.layout.width)
        if not self._several:
            for label in np.unique(labels).tolist():
                check_rival(label, self.target)
        rivals = self._rivals()
        names = [
            f"step {step}: {self._violation(k, row)}"
            for step, own, row in zip(self.steps, rivals.tolist(), self.labels, strict=True)
            for k in own
        ]
        if self.thresholds is None:
            return StepRows(unit[labels] - unit[rivals], (), names)
        sides = 2.0 * labels[:, self._outputs] - 1
        constants = -sides * np.array(self.thresholds)[rivals]
        return StepRows(sides[..., None] * unit[rivals], (constants,), names)

    def _rivals(self) -> Integers:
        """`[steps, rows]`: each row's rival class, or its output."""
        assert self.labels is not None
        if self.thresholds:
            return np.tile(self._outputs, (len(self.labels), 1))
        classes = [k for k in range(self.layout.width) if self.target in (None, k)]
        return np.array([[k for k in classes if k != label] for (label,) in self.labels])

    def _violation(self, k: int, label: tuple[int, ...]) -> str:
        if self._several:
            return f"{self._output(k)} {'off' if label[k] else 'on'}"
        return class_name(self.names, 1 - label[0] if self.thresholds else k)

    def _output(self, k: int) -> str:
        return self.names[k] if self.names else f"output {k}"

    def _name(self, label: tuple[int, ...]) -> str:
        if not self._several:
            return class_name(self.names, label[0])
        states = (f"{self._output(k)} {'on' if label[k] else 'off'}" for k in self._outputs)
        return f"({', '.join(states)})"

    def effect(self, rival: Rival, clean: Floats, changed: Floats) -> str:
        assert self.labels is not None
        weights, biases, *_ = self.rows()
        before, after = (
            np.einsum("srw,sw->sr", weights, y[self.places]) + sum(biases) for y in (clean, changed)
        )
        if self.sometime:
            how = "leads by the minimum margin" if after.min(1).max() > 0 else "is predicted"
            return f"{self._name(self.labels[0])} {how} at {rival.name}"
        k, row = divmod(rival.margins[0], after.shape[1])
        label, other = self.labels[k], int(self._rivals()[k, row])
        step, new = f"step {self.steps[k]}", self._violation(other, label)
        if after[k, row] > 0:
            return f"{step} comes within the minimum margin of {new}"
        if self._several:
            state = "off" if label[other] else "on"
            told = (
                f"{step} {'has' if before[k, row] < 0 else 'turns'} {self._output(other)} {state}"
            )
        elif before[k].min() < 0:
            told = f"{step} is {new} instead of {self._name(label)}"
        else:
            told = f"{step} turns from {self._name(label)} to {new}"
        more = int((after.min(1) <= 0).sum()) - 1
        return told + (f" ({more} more {'steps fail' if more > 1 else 'step fails'})" * (more > 0))

    def words(self) -> str:
        same = self.labels is not None and len(set(self.labels)) == 1
        return self._clause(self._name(self.labels[0]) if self.labels and same else "the label")

    def _clause(self, label: str) -> str:
        how = "is predicted" if self.sometime else "stays predicted"
        if label == "the label" and not self.sometime and self.target is None:
            which = f"each of {self.when()[4:]}" if len(self.steps) > 1 else self.when()[4:]
            which = "every step" if self.counted is None else which
            return f"{which} keeps its label{by_more_than(self.min_margin)}"
        if self.target is not None and not self.thresholds:
            how = f"{how.split()[0]} above {class_name(self.names, self.target)}"
        elif self.target is not None and self._several and label == "the label":
            label = f"the label of {self._output(self.target)}"
        return f"{label} {how}{by_more_than(self.min_margin)}{self.when()}"

    def facts(self) -> dict[str, Any]:
        facts: dict[str, Any] = {"summary": self._clause("the label"), "layout": list(self.layout)}
        if self.labels is not None:
            labels = [list(row) if self._several else row[0] for row in self.labels]
            facts |= {"steps": list(self.steps), "step_labels": labels}
        return facts

    def entry(self) -> dict[str, Any]:
        assert self.labels is not None
        own = {
            "thresholds": self.thresholds and list(self.thresholds),
            "labels": [list(row) for row in self.labels],
            "target": self.target,
        }
        return {"step_labels": self.shared_entry() | own}
