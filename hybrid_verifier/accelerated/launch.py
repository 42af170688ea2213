"""Jobs on one network as tensors on a device, and the tensors that an ascent hands back.

Each job's rows are padded to whole tiles by repeating the last, and the jobs' tiles are stacked.
Tables by unit or by operand are as wide as the widest job needs.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from hybrid_verifier.bounding.layout import Layout
from hybrid_verifier.bounding.problem import Job, Problem
from hybrid_verifier.bounding.schedule import Effort
from hybrid_verifier.kernel.lanes import LANES
from hybrid_verifier.trusted.packing import PackedProgram, PackedRegion


class Roots(NamedTuple):
    """What a job's problem and layout say of each value, as `[jobs, size + 1]` tables.

    `live`, `units` and `operands` are the layout's ranks. The last five are the region's, by input.
    """

    bias: Tensor
    slope: Tensor
    offset: Tensor
    live: Tensor
    units: Tensor
    operands: Tensor
    center: Tensor
    floor: Tensor
    ceiling: Tensor
    scale: Tensor
    unscale: Tensor


class Work(NamedTuple):
    """Each job's box, `[jobs, size + 1]`, and radius; each tile's job; the `Leaves`; the `Rows`."""

    box_lower: Tensor
    box_upper: Tensor
    eps: Tensor
    job: Tensor
    lower: Tensor
    upper: Tensor
    alpha: Tensor
    beta: Tensor
    leaf: Tensor
    target: Tensor
    sign: Tensor
    goal: Tensor
    constraint: Tensor
    weight: Tensor


class Found(NamedTuple):
    """A `Proposal` for every padded row, whose multipliers are `lines` and `limits`."""

    estimate: Tensor
    lines: Tensor
    limits: Tensor
    alpha: Tensor
    beta: Tensor
    gain: Tensor
    points: Tensor


@dataclass(frozen=True)
class Launch:
    """`program` holds the nodes to sweep, and `region` gives the frames' shape and their norm."""

    program: PackedProgram
    region: PackedRegion
    weights: Tensor
    roots: Roots
    work: Work

    @property
    def size(self) -> int:
        return int(self.program.nodes["stop"][-1])

    @property
    def inputs(self) -> int:
        return self.region.steps * self.region.features


Climb = Callable[[Launch, Effort], Found]


def kinship(job: Job) -> Hashable:
    """Jobs of equal kinship can share a launch: their sweeps use the same weights and norm."""
    question, fast = job.problem.question, job.problem.fast
    folded_scale = question.region.scale.tobytes() if fast.bases else None
    last = question.program.nodes[job.layout.nodes - 1]
    return last, fast.region.norm, fast.region.clipped, folded_scale


def launch_of(jobs: Sequence[Job], device: torch.device) -> Launch:
    """Only boxes, leaves and rows are copied each time. The rest stays on the device."""
    fast = jobs[0].problem.fast
    program = fast.program._replace(nodes=fast.program.nodes[: jobs[0].layout.nodes])
    size = int(program.nodes["stop"][-1])
    weights = _weights(_Same(fast.program.weights), device)
    roots = _roots(tuple((job.problem, _Same(job.layout)) for job in jobs), size, device)
    return Launch(program, fast.region, weights, roots, _work(jobs, size, device))


@dataclass(frozen=True, eq=False)
class _Same:
    """A cache's key that equals only one made from the very same `token`."""

    token: Any

    def __hash__(self) -> int:
        return id(self.token)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.token is self.token


@lru_cache(maxsize=16)
def _weights(key: _Same, device: torch.device) -> Tensor:
    return _upload([key.token], device)[0]


@lru_cache(maxsize=2)
def _roots(keys: tuple[tuple[Problem, _Same], ...], size: int, device: torch.device) -> Roots:
    by_job = [_root_tables(problem, layout.token) for problem, layout in keys]
    return Roots(*_upload([_by_value(each, size) for each in zip(*by_job, strict=True)], device))


def _root_tables(problem: Problem, layout: Layout) -> tuple[np.ndarray, ...]:
    region = problem.fast.region
    return (
        *(problem.fast.program.bias, layout.slope, layout.offset),
        *(layout.live.rank, layout.units.rank, layout.operands.rank),
        *(region.center, region.lower, region.upper, region.scale, region.unscale),
    )


def _work(jobs: Sequence[Job], size: int, device: torch.device) -> Work:
    leaves, rows, first = [], [], 0
    for job in jobs:
        used = slice(job.rows.leaf.min(), job.rows.leaf.max() + 1)
        padded = job.rows.take(np.arange(job.rows.tiles * LANES).clip(max=len(job.rows.leaf) - 1))
        leaves.append(job.leaves.take(used))
        leaf = padded.leaf + (first - used.start)
        rows.append(
            (leaf, padded.target, padded.sign, padded.goal, padded.constraint, padded.weight)
        )
        first += used.stop - used.start
    arrays = [
        _by_value([job.box.lower for job in jobs], size),
        _by_value([job.box.upper for job in jobs], size),
        np.array([job.problem.fast.region.eps for job in jobs]),
        np.arange(len(jobs)).repeat([job.rows.tiles for job in jobs]),
        *(_stacked(tables) for tables in zip(*leaves, strict=True)),
        *(np.concatenate(columns) for columns in zip(*rows, strict=True)),
    ]
    return Work(*_upload(arrays, device))


def _by_value(vectors: Sequence[np.ndarray], size: int) -> np.ndarray:
    return _stacked([vector[None, : size + 1] for vector in vectors], size + 1)


def _stacked(tables: Sequence[np.ndarray], least_width: int = 1) -> np.ndarray:
    """The tables one below another, with zeros to the right of the narrower ones."""
    width = max(least_width, *(table.shape[1] for table in tables))
    if len(tables) == 1 and tables[0].shape[1] == width:
        return tables[0]
    stack = np.zeros((sum(map(len, tables)), width), tables[0].dtype)
    for table, stop in zip(tables, accumulate(map(len, tables)), strict=True):
        stack[stop - len(table) : stop, : table.shape[1]] = table
    return stack


@np.errstate(over="ignore")  # an infinite float32 only spoils a proposal
def _upload(arrays: Sequence[np.ndarray], device: torch.device) -> list[Tensor]:
    """The arrays as float32 and int32 tensors, in one copy that the host does not wait for."""
    *starts, total = accumulate((array.size for array in arrays), initial=0)
    staged = torch.empty(total, dtype=torch.float32, pin_memory=device.type == "cuda")

    def places(buffer: Tensor) -> list[Tensor]:
        typed = {"f": buffer, "i": buffer.view(torch.int32)}
        return [
            typed[array.dtype.kind][start : start + array.size].view(array.shape)
            for array, start in zip(arrays, starts, strict=True)
        ]

    for place, array in zip(places(staged), arrays, strict=True):
        place.numpy()[...] = array
    return places(staged.to(device, non_blocking=True))
