"""Chooses where the ascent runs."""

from collections.abc import Sequence

from hybrid_verifier.bounding.engine import Ascent
from hybrid_verifier.bounding.problem import Problem
from hybrid_verifier.errors import InputError
from hybrid_verifier.options import Device


def accelerator_for(device: Device, problems: Sequence[Problem]) -> Ascent | None:
    """The GPU's ascent, or None for the CPU kernel."""
    if device == Device.CUDA:
        raise InputError("No CUDA device was found: use --device cpu.")
    return None
