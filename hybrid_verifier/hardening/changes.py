"""A batch of input sets, of any kind, and how their points move a program's input."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from hybrid_verifier.accelerated.minimiser import minimiser
from hybrid_verifier.question.input_set import InputSet
from hybrid_verifier.trusted.device_inputs import TensorRegion
from hybrid_verifier.trusted.packing import PackedRegion


class Hulls(TensorRegion):
    """A region for each input of a batch, which is the last axis, of `eps` too."""

    def __init__(self, packed: Sequence[PackedRegion], shape: Sequence[int], like: Tensor) -> None:
        eps: Any = like.new_tensor([p.eps for p in packed])
        self.packed = packed[0]._replace(clipped=any(p.clipped for p in packed), eps=eps)
        arrays = np.stack([(p.center, p.lower, p.upper, p.scale, p.unscale) for p in packed], -1)
        each = like.new_tensor(arrays).unflatten(1, shape)
        self.center, self.lower, self.upper, self.scale, self.unscale = each


class Changes(NamedTuple):
    """`clean` is the program's `[batch, inputs]`: the frames, and then the state where that moves.

    The variables are `[batch, rows, width]`, and lie in the `hulls`. The first `counted` rows move
    the frames by `factors`: `[batch, steps, features]`, or `[batch, steps, width, features]` where
    each variable moves a whole frame. At most `budgets` of those rows move at once.
    """

    clean: Tensor
    factors: Tensor
    hulls: Hulls
    counted: int
    budgets: Tensor | None
    dual: float

    @classmethod
    def of(
        cls,
        sets: Sequence[InputSet],
        packed: Sequence[PackedRegion],
        clean: Tensor,
        factors: Tensor,
    ) -> "Changes":
        """The sets are of one kind and shape, and come with their `packed` hulls."""
        first = sets[0]
        hulls = Hulls(packed, first.center.shape, clean)
        budgets = None if first.budget is None else clean.new_tensor([s.budget for s in sets])
        return cls(clean, factors, hulls, first.counted, budgets, float(first.hull.norm.dual))

    @property
    def radii(self) -> Tensor:
        """How far each variable may move, but for any clip."""
        return (self.hulls.packed.eps * self.hulls.scale).movedim(-1, 0)

    @property
    def is_noise(self) -> bool:
        """Whether every frame moves within a ball of its own, and nothing else moves."""
        return self.budgets is None and self.radii.shape == self.factors.shape

    def frames(self, inputs: Tensor) -> Tensor:
        """The `[batch, steps, features]` at the start of a program's inputs."""
        steps, features = self.factors.shape[1], self.factors.shape[-1]
        return inputs[:, : steps * features].unflatten(1, (steps, features))

    def inputs(self, moves: Tensor) -> Tensor:
        """Of the program, where the variables have moved so far from their centres."""
        rows, state = moves[:, : self.counted], moves[:, self.counted :].flatten(1)
        whole = self.factors.ndim > rows.ndim
        frames = (rows[:, :, None] @ self.factors if whole else rows * self.factors).flatten(1)
        # Both rounded the state up to whole rows, and what they added stays still.
        state = pad(state, (0, self.clean.shape[1] - frames.shape[1] - state.shape[1]))
        return self.clean + torch.cat([frames, state], 1)

    def farthest(self, direction: Tensor) -> Tensor:
        """The moves that go farthest along a `direction` of the variables."""
        direction = direction / direction.abs().amax((1, 2), keepdim=True).clamp(min=1e-30)
        moves = minimiser(self.hulls, -direction.movedim(0, -1)) - self.hulls.center
        moves = moves.movedim(-1, 0)
        if self.budgets is not None:
            gains = (moves * direction).sum(2)[:, : self.counted]
            moves[:, : self.counted][(-gains).argsort().argsort() >= self.budgets[:, None]] = 0
        return moves

    def drifting(self) -> Tensor:
        """Random moves that turn often or hardly ever, to reach short and long memories."""
        like = self.radii
        turns = torch.rand_like(like) < torch.rand_like(like[:, :1, :1]) ** 2 / 2
        signs = 1 - turns.cumsum(1) % 2 * 2
        return self.farthest(torch.randn_like(like[:, :1]) * signs * torch.rand_like(like[..., :1]))
