"""Compares what two ascents propose."""

import numpy as np

from hybrid_verifier.bounding.engine import Ascent
from hybrid_verifier.bounding.problem import BoundJob, Proposal
from hybrid_verifier.bounding.schedule import Effort
from hybrid_verifier.kernel.lanes import LANES

_NOISE = 1e-3
"""Float32's error after a few steps, relative to the largest number of its kind in the row."""


def propose(ascent: Ascent, jobs: list[BoundJob], effort: Effort) -> list[Proposal]:
    """Each job's proposal, with its pieces joined."""
    pieces: list[list[Proposal]] = [[] for _ in jobs]
    for number, _, proposal in ascent(jobs, effort):
        pieces[number].append(proposal)
    return [Proposal(*map(np.concatenate, zip(*parts, strict=True))) for parts in pieces]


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
