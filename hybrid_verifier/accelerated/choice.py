"""Offers the fused kernel only once it has matched the reference on this very device."""

import logging
from functools import cache
from importlib.util import find_spec

import numpy as np
import torch

from hybrid_verifier.accelerated.accelerator import Accelerator
from hybrid_verifier.accelerated.samples import agreement, leaf_job, mixed_question, propose
from hybrid_verifier.bounding.problem import Job
from hybrid_verifier.bounding.schedule import Effort
from hybrid_verifier.question.region import Norm

_EFFORT = Effort(steps=2, for_search=True, with_points=True)
_ROWS = 16
_LEAST_AGREEMENT = 0.75
"""Rounding can turn a row or two another way. A fault in the kernel spoils nearly all of them."""


@cache
def on_the_gpu() -> tuple[Accelerator | None, Accelerator]:
    """The fused kernel, if it can be used, and the reference."""
    device = torch.device("cuda")
    return checked_kernel(device), Accelerator(device)


def checked_kernel(device: torch.device) -> Accelerator | None:
    """Compiles the kernel, unless Triton has it on disk. A failure costs speed, and is logged."""
    if not find_spec("triton"):
        return None
    try:
        from hybrid_verifier.accelerated.fused.ascent import climb, floats_per_row

        fused = Accelerator(device, climb, floats_per_row)
        if all(_matches_the_reference(fused, job) for job in _trials()):
            return fused
        fault = "it disagrees with the torch reference"
    except Exception as error:  # Triton has no one class for a missing compiler or an old card
        fault = f"{type(error).__name__}: {error}"
    logging.getLogger("hybrid_verifier").warning("The fused GPU kernel is not used: %s", fault)
    return None


def _trials() -> list[Job]:
    return [leaf_job(mixed_question(norm), _ROWS, anchored=norm == Norm.L2) for norm in Norm]


@np.errstate(all="ignore")
def _matches_the_reference(fused: Accelerator, job: Job) -> bool:
    """The reference runs on the CPU, where no setting of the caller's lowers its precision."""
    (expected,) = propose(Accelerator(torch.device("cpu")), [job], _EFFORT)
    return agreement(propose(fused, [job], _EFFORT)[0], expected) >= _LEAST_AGREEMENT
