"""The forward pass in torch, on many sets of inputs at once. It says which are worth proving."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from hybrid_verifier.arrays import Floats
from hybrid_verifier.bounding.forward_choices import Heuristics
from hybrid_verifier.bounding.forward_plan import Level, forward_plan
from hybrid_verifier.deadline import Deadline
from hybrid_verifier.network.program import Program
from hybrid_verifier.trusted.forward import ForwardPass, Frames

_BYTES_A_PAIR = 400
"""About what a set of inputs takes, for each pair of values of the widest node."""


def scout(
    accelerator: Any, program: Program, level: Level, sets: Sequence[Frames], deadline: Deadline
) -> Floats:
    """Lower ends of the outputs, `[sets, outputs]`, for sets of one norm. NaN on overflow."""
    widest = max(node.width for node in program.nodes)
    most, found = max(1, accelerator.budget // (_BYTES_A_PAIR * widest**2)), []
    for first in range(0, len(sets), most):
        center, radii, duals = zip(*sets[first : first + most], strict=True)
        arrays = (
            torch.tensor(np.array(part), device=accelerator.device) for part in (center, radii)
        )
        run = ForwardPass(
            program, Frames(next(arrays), next(arrays), duals[0]), Heuristics(program)
        )
        for values, middle, radius in run.run(forward_plan(program, level)):
            deadline.check()
            if values == program.outputs:
                found.append((middle - radius).cpu().numpy())
    return np.concatenate(found)
