"""The verifier's own forward pass, on live weights, so that it can be trained against."""

import torch
from torch import Tensor

from hybrid_verifier.arrays import Array
from hybrid_verifier.bounding.forward_choices import Heuristics
from hybrid_verifier.bounding.forward_plan import QUICK, forward_plan
from hybrid_verifier.hardening.batches import Batch
from hybrid_verifier.trusted.forward import ForwardPass, Frames
from hybrid_verifier.trusted.zonotopes import Blocks, stacked, support

_BYTES, _BYTES_A_PAIR = 2**30, 24
"""What autograd may hold, and about what it does for each value and unit of the widest node."""
_RUNAWAY = 1e3
"""A pass with intervals this wide proves nothing, and its gradient says nothing."""


class _FixedWeights(Heuristics):
    """The weights are the best for what they enclose, so their own gradient is of no use."""

    def weights(self, first: int, generators: Array, blocks: Blocks) -> Array:
        return super().weights(first, generators.detach(), blocks)


def farthest_outputs(
    batch: Batch, center: Tensor, share: float, direction: Tensor
) -> Tensor | None:
    """The outputs farthest along `direction` that the bound allows, a `share` of the radius away.

    It is for the batch's first inputs, moved to `center`, or for as many as fit in memory. None if
    none does, or if the pass runs away.
    """
    program, changes = batch.live.program, batch.changes
    pairs = program.size * max(program.features, *(node.width for node in program.nodes))
    count = min(len(center), _BYTES // (_BYTES_A_PAIR * pairs))
    radii = (share * changes.radii * changes.factors.abs())[:count]
    if not radii.any() or radii.is_mps:  # Apple's GPUs have no float64
        return None
    middle, numbers = changes.frames(center[:count]).double(), batch.numbers.double().clone()
    if numbers.requires_grad:  # an overflow in the pass is not to spoil the user's weights
        numbers.register_hook(lambda gradient: gradient.nan_to_num(0, 0, 0))
    frames = Frames(middle, radii.double(), changes.dual)
    run = ForwardPass(program, frames, _FixedWeights(program), batch.live.arrays(numbers))
    if not all(
        torch.max(radius) < _RUNAWAY for *_, radius in run.run(forward_plan(program, QUICK))
    ):
        return None
    outputs = stacked([run.read(program.outputs)])
    with torch.enable_grad():
        along = (direction[:count, None].double() @ outputs.generators).detach().requires_grad_()
        (symbols,) = torch.autograd.grad(support(along, outputs.blocks).sum(), along)
    worst: Tensor = outputs.center + (outputs.generators * symbols.nan_to_num()).sum(2)
    return worst.to(center.dtype)
