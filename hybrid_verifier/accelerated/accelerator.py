"""Feeds jobs to a device in launches that fit its memory, and brings the proposals back."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch

from hybrid_verifier.accelerated.ascent import climb
from hybrid_verifier.accelerated.launch import launch_key
from hybrid_verifier.accelerated.rows import spread
from hybrid_verifier.bounding.problem import BoundJob, Proposal
from hybrid_verifier.bounding.schedule import Effort
from hybrid_verifier.kernel.lanes import LANES

_HOST_BYTES, _MOST_BYTES = 1 << 28, 1 << 31
_FREE_SHARE = 0.5
"""A launch takes this share of the free memory at most, since other workers share the card."""

_LAUNCH = 10_000_000_000
"""Multiplications by a tile in one launch, which nothing can interrupt."""

_CHECKED = 10_000_000
"""Multiplications by a tile in the check of a piece. Between pieces, the engine reads its clock."""

_TILE_BYTES = 48 * 4 * LANES
"""More than a tile ever holds at once, for each value of the program."""

_Span = tuple[int, BoundJob]
"""A job's number, and some whole tiles of it."""


@dataclass
class Accelerator:
    """An `Ascent` on a torch device.

    `budget` is the bytes that a launch may take. It shrinks whenever the device runs out.
    """

    device: torch.device
    budget: int = 0

    def __post_init__(self) -> None:
        self.budget = self.budget or _free_bytes(self.device)

    def __call__(
        self, jobs: Sequence[BoundJob], effort: Effort
    ) -> Iterator[tuple[int, BoundJob, Proposal]]:
        families: dict[Hashable, list[_Span]] = defaultdict(list)
        for number, job in enumerate(jobs):
            families[launch_key(job)].append((number, job))
        for waiting in families.values():
            tile_bytes = _TILE_BYTES * max(len(job.box.lower) for _, job in waiting)
            in_time = _LAUNCH // ((2 * effort.steps + 1) * waiting[0][1].sweep_products)
            while waiting:
                spans, rest = _cut(waiting, max(1, min(self.budget // tile_bytes, in_time)))
                if found := self._attempt([job for _, job in spans], effort, tile_bytes):
                    yield from _pieces(spans, found)
                    waiting = rest

    def _attempt(
        self, jobs: list[BoundJob], effort: Effort, tile_bytes: int
    ) -> list[np.ndarray] | None:
        """What the launch found, or None if it has to be tried again with fewer tiles."""
        try:
            return _download(jobs, climb(*spread(jobs, self.device), effort))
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


def _cut(spans: list[_Span], tiles: int) -> tuple[list[_Span], list[_Span]]:
    """The first `tiles` tiles, and the rest."""
    for k, (number, job) in enumerate(spans):
        if tiles == 0:
            return spans[:k], spans[k:]
        if tiles < job.rows.tiles:
            head, tail = job.part(0, tiles), job.part(tiles, job.rows.tiles)
            return [*spans[:k], (number, head)], [(number, tail), *spans[k + 1 :]]
        tiles -= job.rows.tiles
    return spans, []


def _download(jobs: list[BoundJob], found: list[torch.Tensor]) -> list[np.ndarray]:
    """What a climb found. Tiles with no row worth checking leave their multipliers behind."""
    estimate, *by_row = _to_host([found[0], *found[3:]])
    padding = [np.full(-len(job.rows.known) % LANES, np.inf) for job in jobs]
    known = np.concatenate([np.append(j.rows.known, p) for j, p in zip(jobs, padding, strict=True)])
    wanted = np.flatnonzero((estimate > known).reshape(-1, LANES).any(axis=1))
    lines, limits = (np.zeros(tiled.shape, np.float32) for tiled in found[1:3])
    if len(wanted):
        tiles = torch.from_numpy(wanted).to(found[0].device, non_blocking=True)
        lines[wanted], limits[wanted] = _to_host([tiled[tiles] for tiled in found[1:3]])
    return [estimate, lines, limits, *by_row]


def _to_host(tensors: list[torch.Tensor]) -> list[np.ndarray]:
    """Queues every copy, and waits once."""
    copies = [tensor.to("cpu", non_blocking=True) for tensor in tensors]
    if tensors[0].is_cuda:
        torch.cuda.current_stream(tensors[0].device).synchronize()
    return [copy.numpy() for copy in copies]


def _pieces(
    spans: list[_Span], found: list[np.ndarray]
) -> Iterator[tuple[int, BoundJob, Proposal]]:
    estimate, lines, limits, alpha, beta, gain, points = found
    done, own = 0, np.ascontiguousarray
    for number, job in spans:
        units, operands = len(job.layout.units.members), len(job.layout.operands.members)
        stride = max(1, _CHECKED // job.sweep_products)
        for first in range(0, job.rows.tiles, stride):
            piece = job.part(first, first + stride)
            tiles = slice(done, done + piece.rows.tiles)
            rows = slice(done * LANES, done * LANES + len(piece.rows.leaf))
            multipliers = lines[tiles, :units], limits[tiles, :operands]
            by_row = alpha[rows, :units], beta[rows, :operands], gain[rows, :operands], points[rows]
            yield number, piece, Proposal._make(map(own, (estimate[rows], *multipliers, *by_row)))
            done = tiles.stop
