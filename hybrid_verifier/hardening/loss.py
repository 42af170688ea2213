"""The loss: clean, under attack, under the bound, and for how far the activations move.

Every bound replaces an activation by a line or a parabola across its operand's interval. The error
grows with the square of that interval, and widens the next step's intervals in turn. So a model
whose operands barely move is one that can be proved.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from hybrid_verifier.hardening.batches import Batch
from hybrid_verifier.hardening.bound import farthest_outputs
from hybrid_verifier.hardening.goals import cross_entropy
from hybrid_verifier.network.activations import InverseRoot, Square

PENALTY = 20.0
"""The weight of the activations' movement, where nothing has shown a better one."""
_SMALL_BOX = 0.3
"""The share of the radius that is bounded. The attack goes the rest of the way, as in SABR."""
_HOPELESS = 0.5
"""Cross-entropy that a change adds beyond this counts ever less, so that the rest get proved."""
_LEAST_HOPE = 0.02
_TINY = 1e-20


@dataclass(frozen=True, kw_only=True)
class Objective:
    """The changes go a `share` of the way, and the first `bounded` inputs of a batch are bounded.

    `attack` is the weight of the cross-entropy that the changes add.
    """

    share: float = 1.0
    attack: float = 1.0
    penalty: float = PENALTY
    bounded: int = 0

    def __call__(self, batch: Batch, kept: Tensor | None) -> tuple[Tensor, Tensor]:
        """The loss, and the clean outputs. `kept` is as in `Goal`."""
        changes, moves = batch.changes, self.share * attack(batch)
        points = changes.clean, *map(changes.inputs, (moves, self.share * changes.drifting()))
        outputs, *operands = batch.live.run(batch.numbers, torch.cat(points), operands=True)
        clean, attacked, _ = each = outputs.chunk(len(points))
        still, *moved = (_entropy(batch, *pair, clean) for pair in zip(each, points, strict=True))
        added = _tempered((entropy := torch.maximum(*moved)) - still).mean()
        if self.bounded and changes.is_noise:
            center = changes.inputs((1 - _SMALL_BOX) * moves)[: self.bounded]
            direction = _ascent(batch, attacked, points[1], clean)[: self.bounded]
            worst = farthest_outputs(batch, center, _SMALL_BOX * self.share, direction)
            if worst is not None:
                bounds = _entropy(batch, torch.cat([worst, clean[len(worst) :]]), points[1], clean)
                added = (added + _tempered(bounds - still)[: len(worst)].mean()) / 2
        loss = batch.goal.upkeep(clean, kept) + self.attack * added
        # An input that the attack breaks cannot be proved, and may need its curvature to be right.
        hope = (-2 * entropy.detach()).exp().mean(1) + _LEAST_HOPE
        movement = _movement(batch, operands, len(points)) @ hope / hope.sum()
        return loss + self.penalty * movement, clean.detach()


@torch.enable_grad()
def attack(batch: Batch) -> Tensor:
    """The moves of one step along the gradient (FGSM). Where operands barely move, that is all."""
    batch = batch._replace(numbers=batch.numbers.detach())
    moves = torch.zeros_like(batch.changes.radii, requires_grad=True)
    inputs = batch.changes.inputs(moves)
    outputs = batch.outputs(inputs)
    (gradient,) = torch.autograd.grad(_danger(batch, outputs, inputs, outputs.detach()), moves)
    return batch.changes.farthest(gradient)


@torch.enable_grad()
def _ascent(batch: Batch, outputs: Tensor, inputs: Tensor, clean: Tensor) -> Tensor:
    """The direction of the outputs in which the margins fall."""
    outputs = outputs.detach().requires_grad_()
    return torch.autograd.grad(_danger(batch, outputs, inputs, clean), outputs)[0]


def _danger(batch: Batch, outputs: Tensor, inputs: Tensor, clean: Tensor) -> Tensor:
    margins = _margins(batch, outputs, inputs, clean).flatten(1)
    # Limits on both sides of a clean output would pull equally hard.
    return (torch.rand_like(margins) / 2 - margins).logsumexp(1).sum()


def _margins(batch: Batch, outputs: Tensor, inputs: Tensor, clean: Tensor) -> Tensor:
    frames = batch.changes.frames
    margins = batch.goal.margins(outputs, clean, frames(inputs))
    return batch.goal.scaled(margins, clean, frames(batch.changes.clean))


def _entropy(batch: Batch, outputs: Tensor, inputs: Tensor, clean: Tensor) -> Tensor:
    return cross_entropy(_margins(batch, outputs, inputs, clean))


def _tempered(added: Tensor) -> Tensor:
    return _HOPELESS * (added.relu() / _HOPELESS).log1p()


def _movement(batch: Batch, operands: list[Tensor], copies: int) -> Tensor:
    """`[batch]`: how far operands lie from the first, clean copy's, by fourth powers."""
    total = batch.numbers.new_zeros(len(batch.indices))
    for (f, _), values in zip(batch.live.operands, operands, strict=True):
        clean, changed = values.unflatten(0, (copies, -1)).split([1, copies - 1])
        # Some functions have no scale of their own: shrinking the operand would change nothing.
        free = f.piecewise_linear or isinstance(f, Square | InverseRoot)
        size = clean.square().mean() + _TINY**0.5 if free else f.stretch**-2
        total = total + (changed - clean).square().square().sum(2).mean(0) / size**2
    count = sum(values.shape[1] for values in operands)
    return (total / max(1, count) + _TINY) ** 0.25 - _TINY**0.25
