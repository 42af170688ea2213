"""The margins of the properties of steps and of values, for a batch, as differentiable tensors."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from hybrid_verifier.question.conditions import OutputRange
from hybrid_verifier.question.question import Property
from hybrid_verifier.question.step_labels import StepLabels
from hybrid_verifier.question.stepwise import OutputLayout
from hybrid_verifier.question.values import Values

_SQUASHINGS: dict[str | None, Callable[[Tensor], Tensor]] = {
    None: lambda logits: logits,
    "sigmoid": torch.sigmoid,
    "softmax": lambda logits: logits.softmax(-1),
}


def margins_of(props: Sequence[Property], logits: Tensor, clean: Tensor, frames: Tensor) -> Tensor:
    """`[batch, margins]`: each input's property holds just when all of its margins are positive.

    `props` are settled by `at`, and differ at most in their labels. `logits` are `[batch, outputs]`
    at the `frames` that the model receives, and `clean` those at the clean inputs.
    """
    prop = props[0]
    if isinstance(prop, OutputRange):
        layout, ends = OutputLayout(1, prop.outputs), {"low": prop.low, "high": prop.high}
        same = {name: getattr(prop, name) for name in ("network", "min_margin", "squashing")}
        prop = Values(layout=layout, **same, **ends)
    assert isinstance(prop, Values | StepLabels)
    places = torch.as_tensor(prop.places)
    y, before = (_SQUASHINGS[prop.squashing](part)[:, places] for part in (logits, clean))
    errors = []
    if isinstance(prop, StepLabels):
        rows = [each.rows() for each in props if isinstance(each, StepLabels)]
        weights = y.new_tensor(np.array([own.weights for own in rows]))
        biases = [sum(own.biases, np.zeros(own.weights.shape[:2])) for own in rows]
        gaps = torch.einsum("bsrw,bsw->bsr", weights, y) + y.new_tensor(np.array(biases))
    else:
        kinds = [y - prop.low] * math.isfinite(prop.low) + [prop.high - y] * math.isfinite(
            prop.high
        )
        if prop.max_change is not None:
            limits = y.new_tensor(prop.max_change).reshape(places.shape)
            kinds += [limits + (y - before), limits - (y - before)]
        gaps = torch.cat([y[..., :0], *kinds], -1)
        for sign, end in ((-1, prop.error_below), (1, prop.error_above)):
            if end is not None:
                each = y if prop.own_error else (y - frames[:, list(prop.steps)]).square()
                error = each.mean((1, 2))
                errors.append(sign * (error[:, None] - end))
    gaps = gaps.amin(2).amax(1, keepdim=True) if prop.sometime else gaps.flatten(1)
    return torch.cat([gaps, *errors], 1) - prop.min_margin
