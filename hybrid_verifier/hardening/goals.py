"""What must hold of a batch's outputs, as differentiable margins, and what must not be lost."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import softplus

from hybrid_verifier.arrays import Integers
from hybrid_verifier.question.conditions import OutputRange
from hybrid_verifier.question.question import Property
from hybrid_verifier.question.step_labels import StepLabels
from hybrid_verifier.question.stepwise import OutputLayout
from hybrid_verifier.question.values import Values

_SQUASHINGS: dict[str | None, Callable[[Tensor], Tensor]] = {
    None: lambda logits: logits,
    "sigmoid": torch.sigmoid,
    "softmax": lambda logits: logits.softmax(-1),
    "log_softmax": lambda logits: logits.log_softmax(-1),
}
_CONFIDENT = 5.0
"""A margin of values is scaled to be about this large on the clean input, as a classifier's is."""
_ANCHOR = 10.0
"""The weight of the squared distance from the outputs that are to be kept."""
_DEPARTURE = 4.0
"""That distance, over the outputs' variance, counts so many times as much as accuracy lost."""


class Goal(ABC):
    """Methods take the program's `[batch, outputs]`. `kept` are the clean ones to stay near."""

    @abstractmethod
    def margins(self, outputs: Tensor, clean: Tensor, frames: Tensor) -> Tensor:
        """`[batch, steps, rows]`, all of which are positive just when the property holds.

        `frames` are what the model received, and `clean` the outputs without the change.
        """

    @abstractmethod
    def upkeep(self, clean: Tensor, kept: Tensor | None) -> Tensor:
        """The loss on the clean inputs."""

    @abstractmethod
    def lost(self, clean: Tensor, kept: Tensor) -> Tensor:
        """`[batch]`: the accuracy that has been lost, or what counts as that."""

    def kept(self, original: Tensor) -> Tensor:
        """From the original model's clean outputs."""
        return original

    def scaled(self, margins: Tensor, clean: Tensor, frames: Tensor) -> Tensor:
        """The margins on the scale of logits, given the clean outputs and frames."""
        return margins


@dataclass(frozen=True, eq=False)
class Labels(Goal):
    """`labels` is `[batch, steps, 1]` classes, or `[batch, steps, width]` sides of thresholds."""

    prop: StepLabels
    labels: Tensor

    def margins(self, outputs: Tensor, clean: Tensor, frames: Tensor) -> Tensor:
        prop, logits = self.prop, _taken(outputs, self.prop.places)
        if prop.thresholds is None:
            gaps = logits.gather(2, self.labels) - logits - prop.min_margin
            gaps = gaps.scatter(2, self.labels, torch.inf)
        else:
            sides = 2 * self.labels - 1
            ends = logits.new_tensor(prop.thresholds) + sides * prop.min_margin
            gaps = sides * (logits - (ends.logit(1e-6) if prop.squashing else ends))
        return _sometime(gaps) if prop.sometime else gaps

    def upkeep(self, clean: Tensor, kept: Tensor | None) -> Tensor:
        loss = cross_entropy(self.margins(clean, clean, clean)).mean()
        if kept is None or (self.prop.counted is None and not self.prop.sometime):
            return loss
        # The property leaves steps out, and the model is not to forget them.
        new, old = (_taken(each, self.prop.layout.places) for each in (clean, kept))
        apart = new.sigmoid() - old.sigmoid()
        apart = apart if self.prop.thresholds else new.softmax(2) - old.softmax(2)
        return loss + _ANCHOR * apart.square().mean()

    def lost(self, clean: Tensor, kept: Tensor) -> Tensor:
        new, old = (self.margins(each, each, each).amin(2) > 0 for each in (clean, kept))
        return (old.float() - new.float()).mean(1)


@dataclass(frozen=True, eq=False)
class Limits(Goal):
    """A constant would keep within most limits, so the clean outputs are held to their `spread`."""

    prop: Values
    spread: float

    def margins(self, outputs: Tensor, clean: Tensor, frames: Tensor) -> Tensor:
        prop = self.prop
        y, before = (_taken(self.kept(each), prop.places) for each in (outputs, clean))
        ends = (1, prop.low), (-1, prop.high)
        kinds = [sign * (y - end) for sign, end in ends if math.isfinite(end)]
        if prop.max_change is not None:
            limits = y.new_tensor(prop.max_change).view(prop.places.shape)
            kinds += [limits + (y - before), limits - (y - before)]
        gaps = torch.cat([y[..., :0], *kinds], 2)
        rows = [(_sometime(gaps) if prop.sometime else gaps).flatten(1)]
        for sign, end in ((-1, prop.error_below), (1, prop.error_above)):
            if end is not None:
                errors = y if prop.own_error else (y - frames[:, list(prop.steps)]).square()
                rows.append(sign * (errors.mean((1, 2))[:, None] - end))
        return torch.cat(rows, 1)[:, None] - prop.min_margin

    def kept(self, original: Tensor) -> Tensor:
        """The model's own outputs."""
        return _SQUASHINGS[self.prop.final](original)

    def upkeep(self, clean: Tensor, kept: Tensor | None) -> Tensor:
        assert kept is not None
        return _ANCHOR / _DEPARTURE * self.lost(clean, kept).mean()

    def lost(self, clean: Tensor, kept: Tensor) -> Tensor:
        return _DEPARTURE * ((self.kept(clean) - kept) / self.spread).square().mean(1)

    def scaled(self, margins: Tensor, clean: Tensor, frames: Tensor) -> Tensor:
        """Where the clean input breaks a limit, the model is left to go on breaking it."""
        still = self.margins(clean, clean, frames).detach()
        unit = still.abs().mean(0) / _CONFIDENT + 1e-12
        return (margins / unit).where(still > 0, _CONFIDENT**2)


def goal_of(props: Sequence[Property], spread: float, device: torch.device) -> Goal:
    """`props` are settled, and differ only in their labels. Each has all rivals."""
    first = props[0]
    if isinstance(first, Values):
        return Limits(first, spread)
    final = getattr(first, "squashing", None)
    plain = {"network": first.network, "min_margin": first.min_margin, "squashing": final}
    plain["layout"] = OutputLayout(1, first.outputs)
    if isinstance(first, OutputRange):
        return Limits(Values(low=first.low, high=first.high, final=final, **plain), spread)  # type: ignore[arg-type]
    if not isinstance(first, StepLabels):
        thresholds = getattr(first, "thresholds", (0.0,) if first.outputs == 1 else None)
        first = StepLabels(thresholds=thresholds, **plain)  # type: ignore[arg-type]
    labels = [getattr(p, "labels", None) or [getattr(p, "above", None) or [p.label]] for p in props]
    return Labels(first, torch.tensor(labels, device=device))


def cross_entropy(margins: Tensor) -> Tensor:
    """Of each row of `[..., margins]`."""
    return softplus((-margins).logsumexp(-1))


def _taken(outputs: Tensor, places: Integers) -> Tensor:
    return outputs[:, torch.tensor(places, device=outputs.device)]


def _sometime(gaps: Tensor) -> Tensor:
    """The margins of the step that comes nearest to holding, as the only step."""
    return gaps.take_along_dim(gaps.amin(2, keepdim=True).argmax(1, keepdim=True), 1)
