"""Made-up jobs like the search's, on which two ascents can be compared or timed."""

import numpy as np

from hybrid_verifier.bounding.engine import Ascent, Engine
from hybrid_verifier.bounding.layout import plan
from hybrid_verifier.bounding.problem import Job, Problem, Proposal
from hybrid_verifier.bounding.root import Pass, tighten, whole
from hybrid_verifier.bounding.rows import Multipliers, Rows, by_row
from hybrid_verifier.bounding.schedule import Effort
from hybrid_verifier.network.activations import HARD_TANH, RELU, TANH
from hybrid_verifier.network.builder import Builder
from hybrid_verifier.network.signal import Signal
from hybrid_verifier.question.question import Question, Rival, with_margins
from hybrid_verifier.question.region import Norm
from hybrid_verifier.question.robustness import region_around
from hybrid_verifier.trusted.intervals import Box

_WIDTH = 40
_SPLITS = 3
_SLACK = 0.04
"""On an exact interval many gradients are zero, and rounding then picks a full step's direction."""

_NOISE = 1e-3
"""Float32's error after a few steps, relative to the largest number of its kind in the row."""


def mixed_question(norm: Norm) -> Question:
    """Two clipped frames, then every kind of node and of term, each wider than a GPU's block."""
    rng, build = np.random.default_rng(0), Builder(steps=2, features=_WIDTH)

    def dense(signal: Signal, outputs: int = _WIDTH) -> Signal:
        weight = rng.normal(size=(outputs, _WIDTH)) / _WIDTH**0.5
        return build.dense(weight, signal, rng.normal(size=outputs) / 4)

    first = build.apply(RELU, dense(build.frames[0]))
    total = build.store(dense(build.frames[1]) + first)
    gated = build.multiply(build.apply(TANH, total), build.apply(HARD_TANH, total))
    program = with_margins(build.finish(dense(gated, 2)), np.eye(2), np.zeros(2))
    eps = {Norm.INF: 0.05, Norm.L2: 0.3, Norm.L1: 0.7}[norm]
    center = rng.uniform(-1, 1, (2, _WIDTH)).astype(np.float32)
    rivals = Rival("first", (0,)), Rival("second", (1,))
    return Question(program, region_around(center, eps, norm, clip=(-1, 1)), rivals)


def leaf_job(question: Question, count: int, seed: int = 0, anchored: bool = False) -> Job:
    """One row for each of `count` random leaves. It bounds a margin or, if `anchored`, a slot."""
    rng, problem, box = np.random.default_rng(seed), Problem(question), Box.around_inputs(question)
    tighten([(problem, box)], Pass(Effort(steps=0), everything=True), Engine())
    slack = rng.uniform(0.5, 1, (2, len(box.lower))) * _SLACK * (box.upper - box.lower)
    box.lower[:], box.upper[:] = box.lower - slack[0], box.upper + slack[1]
    margins = question.margins_of(range(len(question.rivals)))
    layout = plan(problem.program, box, margins, with_slots=True)
    leaf, slots = np.arange(count), layout.slots.members
    leaves = whole(problem, box, layout).take(0 * leaf)
    leaves.alpha[:] = rng.uniform(size=leaves.alpha.shape)
    for slot in rng.integers(len(slots), size=(_SPLITS, count)):
        low, high = leaves.lower[leaf, slot], leaves.upper[leaf, slot]
        point, above = low + rng.uniform(0.3, 0.7, count) * (high - low), rng.random(count) < 0.5
        leaves.lower[leaf, slot] = np.where(above, point, low)
        leaves.upper[leaf, slot] = np.where(above, high, point)
        leaves.beta[leaf, slot] = np.where(above, 0.1, -0.1) * rng.integers(2, size=count)
    rows = Rows.of(rng.choice(margins, count), leaf=leaf)
    if anchored and len(inner := np.setdiff1d(slots, margins)):
        leaves.upper[leaf, layout.slots.rank[rows.target]] = 0
        sign, weight = rng.choice([-1.0, 1.0], count), rng.uniform(0.5, 2, count)
        rows = Rows.of(rng.choice(inner, count), sign, leaf, anchor=rows.target, weight=weight)
    return Job(problem, box, layout, leaves, rows, 0 * leaf)


def propose(ascent: Ascent, jobs: list[Job], effort: Effort) -> list[Proposal]:
    """Each job's proposal, with its pieces joined."""
    pieces: list[list[tuple[np.ndarray, ...]]] = [[] for _ in jobs]
    for number, _, proposal in ascent(jobs, effort):
        pieces[number].append((proposal.estimate, *proposal.multipliers, *proposal[2:]))
    joined = (map(np.concatenate, zip(*parts, strict=True)) for parts in pieces)
    return [Proposal(first, Multipliers(a, b), *rest) for first, a, b, *rest in joined]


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
    multipliers = [by_row(tiled, rows) for tiled in proposal.multipliers]
    return [proposal.estimate, *multipliers, *proposal[2:]]
