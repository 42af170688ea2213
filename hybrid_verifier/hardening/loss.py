"""The loss: cross-entropy, clean and under attack, plus how far the attack moves the activations.

Every bound replaces an activation by a line or a parabola across its operand's interval. The error
grows with the square of that interval, and widens the next step's intervals in turn. So a model
whose operands barely move is one that can be proved.
"""

from collections import defaultdict
from dataclasses import dataclass

import torch
from torch import Tensor

from hybrid_verifier.hardening.live import LiveProgram, Tensors
from hybrid_verifier.hardening.regions import Regions
from hybrid_verifier.network.program import Unary

PENALTY = 10.0
"""The weight of the activations' movement, where nothing has shown a better one."""
_TINY = 1e-20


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
