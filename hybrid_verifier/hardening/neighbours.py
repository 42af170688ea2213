"""Inputs near the training inputs that the original model labels alike.

A model that is made robust learns its task anew, and would overfit a small set without them.
"""

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from hybrid_verifier.hardening.batches import Batch
from hybrid_verifier.hardening.goals import Labels

_MIX = 0.5
"""The most of another input, with the same labels, that is blended in."""
_WARP, _KNOTS = 0.03, 4
"""How far time is shifted, as a share of the length, at each of so many points."""


def with_neighbours(batch: Batch, original: Tensor, padded: bool) -> Batch:
    """`original` has the numbers of the original model's program."""
    changes, goal = batch.changes, batch.goal
    frames = changes.frames(changes.clean)
    alike = torch.ones(len(frames), len(frames), dtype=torch.bool)
    if isinstance(goal, Labels):
        alike = (goal.labels[:, None] == goal.labels).flatten(2).all(2)
    partners = (alike + torch.rand(alike.shape) - torch.eye(len(alike)) * 0.999).argmax(1)
    frames = frames.lerp(frames[partners], _MIX * torch.rand(len(frames), 1, 1))
    near = changes.clean.clone()
    changes.frames(near)[...] = frames if padded else _warped(frames)
    if isinstance(goal, Labels):
        outputs = batch.live.run(original, near)[0]
        near = near.where(
            (goal.margins(outputs, outputs, near) > 0).all(2).all(1)[:, None], changes.clean
        )
    return batch._replace(changes=changes._replace(clean=near))


def _warped(frames: Tensor) -> Tensor:
    count, steps, _ = frames.shape
    shifts = interpolate(torch.randn(count, 1, _KNOTS), steps, mode="linear", align_corners=True)
    times = (torch.arange(steps)[:, None] + _WARP * steps * shifts.mT).clamp(0, steps - 1)
    before, after = (frames.take_along_dim(t.long(), 1) for t in (times.floor(), times.ceil()))
    return before.lerp(after, times.frac())
