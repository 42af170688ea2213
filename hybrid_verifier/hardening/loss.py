"""The loss: cross-entropy, clean and under attack, plus how far the attack moves the activations.

Every bound replaces an activation by a line or a parabola across its operand's interval. The error
grows with the square of that interval, and widens the next step's intervals in turn. So a model
whose operands barely move is one that can be proved.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from hybrid_verifier.hardening.live import LiveProgram, Tensors
from hybrid_verifier.network.program import Unary
from hybrid_verifier.question.region import Norm, Region

PENALTY = 10.0
"""The weight of the activations' movement, where nothing has shown a better one."""
_TINY = 1e-20


class Regions(NamedTuple):
    """Regions of one length, with `[batch, steps, features]` tensors, and their labels.

    `y` is `[batch]` classes, or `[batch, outputs]` sides: 1 is above the threshold and 0 below.
    """

    x: Tensor
    y: Tensor
    radii: Tensor
    floor: Tensor
    ceiling: Tensor
    norm: Norm

    @classmethod
    def of(cls, regions: Sequence[Region], y: Tensor, like: Tensor) -> "Regions":
        parts = [(r.center, r.eps * r.scale, r.floor, r.ceiling) for r in regions]
        x, radii, floor, ceiling = like.new_tensor(np.array(parts)).unbind(1)
        return cls(x, y, radii, floor, ceiling, regions[0].norm)

    def farthest(self, direction: Tensor) -> Tensor:
        """The point of each frame's ball that lies farthest along `direction`, clipped."""
        pull = direction * self.radii
        pull = pull.where(self.x != self.ceiling.where(pull > 0, self.floor), 0)
        pull = pull / pull.abs().amax(-1, keepdim=True).clamp(min=torch.finfo(pull.dtype).tiny)
        if self.norm == Norm.L2:
            move = pull / pull.norm(dim=-1, keepdim=True).clamp(min=_TINY)
        elif self.norm == Norm.L1:
            move = pull.sign() * torch.zeros_like(pull).scatter(-1, pull.abs().argmax(-1, True), 1)
        else:
            move = pull.sign()
        return (self.x + move * self.radii).clamp(self.floor, self.ceiling)


@dataclass(frozen=True, eq=False)
class Objective:
    """`thresholds` are on the logits, and count where the labels are sides."""

    live: LiveProgram
    thresholds: tuple[float, ...] = (0.0,)
    min_margin: float = 0.0

    def margins(self, logits: Tensor, y: Tensor) -> Tensor:
        """`[batch, outputs]`. The label's own is infinite."""
        if y.ndim == 2:
            return (2 * y - 1) * (logits - logits.new_tensor(self.thresholds)) - self.min_margin
        gaps = logits.gather(1, y[:, None]) - logits - self.min_margin
        return gaps.scatter(1, y[:, None], torch.inf)

    def attacked(self, tensors: Tensors, batch: Regions) -> Tensor:
        """One step along the gradient (FGSM). Where operands barely move, more steps add little."""
        with torch.enable_grad():
            x = batch.x.detach().requires_grad_()
            logits, _ = self.live.run({key: t.detach() for key, t in tensors.items()}, x)
            (gradient,) = torch.autograd.grad(
                (-self.margins(logits, batch.y)).logsumexp(1).sum(), x
            )
        return batch.farthest(gradient)

    def loss(self, tensors: Tensors, batch: Regions, penalty: float, attack: float = 0.5) -> Tensor:
        """`attack` is the attacked inputs' share of the cross-entropy."""
        points = batch.x, self.attacked(tensors, batch), batch.farthest(_drifting(batch.x))
        logits, operands = self.live.run(tensors, torch.cat(points))
        clean, attacked, _ = (
            cross_entropy(self.margins(part, batch.y)) for part in logits.chunk(len(points))
        )
        return clean.lerp(attacked, attack) + penalty * self._movement(operands, len(points))

    def _movement(self, operands: dict[int, Tensor], copies: int) -> Tensor | float:
        """How far operands lie from the first, clean copy's. Fourth powers stress the worst."""
        alike = defaultdict(list)
        for node in self.live.program.nodes:
            if isinstance(node, Unary):
                alike[node.activation, node.place.layer, node.width].append(operands[node.start])
        squares = []
        for (activation, *_), steps in alike.items():
            values = torch.cat(steps, 1).unflatten(0, (copies, -1))
            # A ReLU has no scale of its own: shrinking its operand would change nothing.
            size = values[0].square().mean() + _TINY**0.5 if activation.piecewise_linear else 1
            squares.append((values[1:] - values[0]).square() * (activation.stretch**2 / size))
        fourth = torch.cat(squares, -1).square().mean() if squares else 0.0
        return (fourth + _TINY) ** 0.25 - _TINY**0.25


def cross_entropy(margins: Tensor) -> Tensor:
    """The mean over `[batch, margins]`."""
    return torch.nn.functional.softplus((-margins).logsumexp(1)).mean()


def _drifting(x: Tensor) -> Tensor:
    """Random directions that turn often or hardly ever, to reach short and long memories."""
    turns = torch.rand_like(x) < torch.rand_like(x[:, :1, :1]) ** 2 / 2
    return torch.randn_like(x[:, :1]) * (1 - turns.cumsum(1) % 2 * 2)
