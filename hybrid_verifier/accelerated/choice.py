"""Offers the fused kernel only once it has matched the reference on this very device."""

import logging
from functools import cache
from importlib.util import find_spec

import numpy as np
import torch

from hybrid_verifier.accelerated.accelerator import Accelerator
from hybrid_verifier.accelerated.samples import agreement, leaf_job, mixed_question, propose
from hybrid_verifier.bounding.schedule import Effort
from hybrid_verifier.question.region import Norm

_STEPS = {Norm.INF: 0, Norm.L2: 2, Norm.L1: 0}
"""A norm only picks the minimiser, so one of them is enough to try the steps."""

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
        if all(_matches_the_reference(fused, norm) for norm in Norm):
            return fused
        fault = "it disagrees with the torch reference"
    except Exception as error:  # Triton has no one class for a missing compiler or an old card
        fault = f"{type(error).__name__}: {error}"
    logging.getLogger("hybrid_verifier").warning("The fused GPU kernel is not used: %s", fault)
    return None


@np.errstate(all="ignore")
def _matches_the_reference(fused: Accelerator, norm: Norm) -> bool:
    """The reference runs on the CPU, where the caller's choice of TF32 cannot blur it."""
    job = leaf_job(mixed_question(norm), _ROWS, anchored=norm == Norm.L2)
    effort = Effort(_STEPS[norm], for_search=True, with_points=True)
    (expected,) = propose(Accelerator(torch.device("cpu")), [job], effort)
    return agreement(propose(fused, [job], effort)[0], expected) >= _LEAST_AGREEMENT
