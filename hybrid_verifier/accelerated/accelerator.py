"""Feeds jobs to a device in launches that fit its memory, and brings the proposals back."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
import torch

from hybrid_verifier.accelerated import ascent
from hybrid_verifier.accelerated.launch import Climb, Found, kinship, launch_of
from hybrid_verifier.bounding.problem import Job, Proposal
from hybrid_verifier.bounding.rows import Multipliers
from hybrid_verifier.bounding.schedule import Effort
from hybrid_verifier.kernel.lanes import LANES

_HOST_BYTES, _MOST_BYTES = 1 << 28, 1 << 31
_FREE_SHARE = 0.5
"""A launch takes this share of the free memory at most, since other workers share the card."""

_LAUNCH = 10_000_000_000
"""Multiplications by a tile in one launch, which nothing can interrupt."""

_CHECKED = 10_000_000
"""Multiplications by a tile in the check of a piece. Between pieces, the engine reads its clock."""


class _Span(NamedTuple):
    """Some whole tiles of job number `number`."""

    number: int
    job: Job


@dataclass
class Accelerator:
    """An `Ascent` on a torch device.

    `budget` is the bytes that a launch may take. It shrinks whenever the device runs out.
    """

    device: torch.device
    climb: Climb = ascent.climb
    budget: int = 0

    def __post_init__(self) -> None:
        self.budget = self.budget or _free_bytes(self.device)

    def __call__(self, jobs: Sequence[Job], effort: Effort) -> Iterator[tuple[int, Job, Proposal]]:
        families: dict[Hashable, list[_Span]] = defaultdict(list)
        for number, job in enumerate(jobs):
            families[kinship(job)].append(_Span(number, job))
        for waiting in families.values():
            tile_bytes = 4 * LANES * max(ascent.floats_per_row(span.job) for span in waiting)
            in_time = _LAUNCH // ((2 * effort.steps + 1) * _sweep(waiting[0].job))
            while waiting:
                spans, rest = _cut(waiting, max(1, min(self.budget // tile_bytes, in_time)))
                if found := self._attempt([span.job for span in spans], effort, tile_bytes):
                    yield from _pieces(spans, found)
                    waiting = rest

    def _attempt(self, jobs: list[Job], effort: Effort, tile_bytes: int) -> list[np.ndarray] | None:
        """What the launch found, or None if it has to be tried again with fewer tiles."""
        try:
            return _download(jobs, self.climb(launch_of(jobs, self.device), effort))
        except torch.OutOfMemoryError as error:
            tiles = sum(job.rows.tiles for job in jobs)
            if tiles == 1:
                raise MemoryError from error
            self.budget = tiles // 2 * tile_bytes
            return None


@cache
def on_the_gpu() -> Accelerator:
    return Accelerator(torch.device("cuda"))


def _free_bytes(device: torch.device) -> int:
    if device.type != "cuda":
        return _HOST_BYTES
    return min(_MOST_BYTES, int(_FREE_SHARE * torch.cuda.mem_get_info(device)[0]))


def _sweep(job: Job) -> int:
    return int(job.problem.products_until[job.layout.nodes - 1])


def _tiles_of(job: Job, first: int, stop: int) -> Job:
    return job._replace(rows=job.rows.take(slice(first * LANES, stop * LANES)))


def _cut(spans: list[_Span], tiles: int) -> tuple[list[_Span], list[_Span]]:
    """The first `tiles` tiles, and the rest."""
    for k, (number, job) in enumerate(spans):
        if tiles == 0:
            return spans[:k], spans[k:]
        if tiles < job.rows.tiles:
            head, tail = _tiles_of(job, 0, tiles), _tiles_of(job, tiles, job.rows.tiles)
            return [*spans[:k], _Span(number, head)], [_Span(number, tail), *spans[k + 1 :]]
        tiles -= job.rows.tiles
    return spans, []


def _download(jobs: list[Job], found: Found) -> list[np.ndarray]:
    """`Found` on the host. Tiles with no row worth checking leave their multipliers behind."""
    estimate, *by_row = _to_host([found.estimate, *found[3:]])
    padding = [np.full(-len(job.rows.known) % LANES, np.inf) for job in jobs]
    known = np.concatenate([np.append(j.rows.known, p) for j, p in zip(jobs, padding, strict=True)])
    wanted = np.flatnonzero((estimate > known).reshape(-1, LANES).any(axis=1))
    lines, limits = (np.zeros(tiled.shape, np.float32) for tiled in found[1:3])
    if len(wanted):
        tiles = torch.from_numpy(wanted).to(found.lines.device, non_blocking=True)
        lines[wanted], limits[wanted] = _to_host([found.lines[tiles], found.limits[tiles]])
    return [estimate, lines, limits, *by_row]


def _to_host(tensors: list[torch.Tensor]) -> list[np.ndarray]:
    """Queues every copy, and waits once."""
    copies = [tensor.to("cpu", non_blocking=True) for tensor in tensors]
    if tensors[0].is_cuda:
        torch.cuda.current_stream(tensors[0].device).synchronize()
    return [copy.numpy() for copy in copies]


def _pieces(spans: list[_Span], found: list[np.ndarray]) -> Iterator[tuple[int, Job, Proposal]]:
    estimate, lines, limits, alpha, beta, gain, points = found
    done, own = 0, np.ascontiguousarray
    for number, job in spans:
        units, operands = len(job.layout.units.members), len(job.layout.operands.members)
        stride = max(1, _CHECKED // _sweep(job))
        for first in range(0, job.rows.tiles, stride):
            piece = _tiles_of(job, first, first + stride)
            tiles = slice(done, done + piece.rows.tiles)
            rows = slice(done * LANES, done * LANES + len(piece.rows.leaf))
            multipliers = Multipliers(own(lines[tiles, :units]), own(limits[tiles, :operands]))
            by_row = alpha[rows, :units], beta[rows, :operands], gain[rows, :operands], points[rows]
            yield number, piece, Proposal(own(estimate[rows]), multipliers, *map(own, by_row))
            done = tiles.stop
