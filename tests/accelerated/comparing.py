"""Compares what two ascents propose."""

import numpy as np

from hybrid_verifier.accelerated.ascent import climb
from hybrid_verifier.arrays import on_host
from hybrid_verifier.bounding.problem import BoundJob, Proposal
from hybrid_verifier.bounding.schedule import Effort
from hybrid_verifier.kernel.lanes import LANES

_NOISE = 1e-3
"""Float32's error after a few steps, relative to the largest number of its kind in the row."""


def propose(job: BoundJob, effort: Effort, device) -> Proposal:
    """The device's proposal, tiled as the CPU's is."""
    found = Proposal(*on_host(*climb(job, effort, device)))
    tiles = np.arange(job.rows.tiles * LANES).reshape(-1, LANES) % len(found.estimate)
    lines, limits = (np.moveaxis(each[..., tiles], -2, 0).copy() for each in found[1:3])
    return found._replace(lines=lines, limits=limits)


def agreement(one: Proposal, other: Proposal) -> float:
    """The share of rows on which two proposals differ by no more than float32's noise.

    It need not be all of them: where a gradient is nearly zero, rounding picks a step's direction.
    """
    count = len(one.estimate)
    agreed = np.ones(count, bool)
    for a, b in zip(_by_row(one), _by_row(other), strict=True):
        if a.shape != b.shape:
            return 0.0
        if a.size:
            a, b = a.reshape(count, -1), b.reshape(count, -1)
            agreed &= np.abs(a - b).max(axis=1) < _NOISE * (1 + np.abs(b).max(axis=1))
    return float(agreed.mean())


def _by_row(proposal: Proposal) -> list[np.ndarray]:
    rows = np.arange(len(proposal.estimate))
    multipliers = [tiled[rows // LANES, ..., rows % LANES] for tiled in proposal[1:3]]
    return [proposal.estimate, *multipliers, *proposal[3:]]
