"""Feeds a torch device work in launches that fit its memory, once it has agreed with the CPU."""

import logging
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import TypeVar

import numpy as np
import torch

from hybrid_verifier.accelerated.ascent import climb
from hybrid_verifier.accelerated.trials import try_ascent, try_forward
from hybrid_verifier.arrays import Array, Integers, indices_for, sent_for
from hybrid_verifier.bounding.engine import Passes, RowBounds
from hybrid_verifier.bounding.problem import BoundJob
from hybrid_verifier.bounding.rows import Leaves
from hybrid_verifier.bounding.schedule import Effort
from hybrid_verifier.deadline import Deadline
from hybrid_verifier.kernel.lanes import LANES
from hybrid_verifier.question.question import Question
from hybrid_verifier.trusted.forward import ForwardTask

T = TypeVar("T")

_HOST_BYTES, _FREE_SHARE = 1 << 28, 0.25
"""A launch takes this share of a card's free memory at most, since other workers share it."""

_LAUNCH = 30_000_000_000
"""Multiplications by a tile in one launch, which nothing can interrupt."""

_BYTES_A_VALUE, _BYTES_A_PAIR = 160, 400
"""About the most that a row takes for each value, and a pass for each pair in the widest node."""


@dataclass(eq=False)
class Accelerator:
    """The engine's `Backend`. `budget` is a launch's bytes, and shrinks when memory runs out."""

    device: torch.device
    budget: int = 0
    _retired: bool = False
    _tried: set[int] = field(default_factory=set)

    def __bool__(self) -> bool:
        return not self._retired

    def retire(self, error: Exception) -> None:
        self._retired, cause = True, str(error).partition("\n")[0] or type(error).__name__
        logging.getLogger(__name__).warning(
            f"The GPU failed ({cause}), so the CPU starts its present work again and does the "
            "rest. To repeat its earlier work too, run afresh with --device cpu."
        )

    def bound(self, job: BoundJob, effort: Effort, deadline: Deadline) -> list[RowBounds]:
        layout = job.layout
        kind = layout.nodes.bit_length(), len(layout.operands.members) > 0
        if len(layout.units.members):
            self._once(job.problem.question, kind, lambda: try_ascent(job.part(0, 1), self.device))

        def launch(tiles: slice) -> RowBounds:
            deadline.check()
            return self._bounds(job.part(tiles.start, tiles.stop), effort)

        size = int(job.problem.program.nodes["stop"][layout.nodes - 1])
        in_time = _LAUNCH // ((2 * effort.steps + 2) * job.sweep_products)
        return self._in_launches(job.rows.tiles, _BYTES_A_VALUE * LANES * size, in_time, launch)

    def forward(
        self, like: Question, plan: Sequence[ForwardTask], count: int, work: Passes, limit: Deadline
    ) -> None:
        self._once(like, len(plan), lambda: try_forward(like, plan, self.device, limit))
        each = _BYTES_A_PAIR * max(node.width for node in like.program.nodes) ** 2
        self._in_launches(count, each, count, lambda sets: work(sets, self.device))

    def _bounds(self, job: BoundJob, effort: Effort) -> RowBounds:
        """All that the host needs is sent for before the check, whose wait is the only one."""
        found, known = climb(job, effort, self.device), job.rows.known
        alpha, beta, gain, points = (each.contiguous() for each in map(torch.as_tensor, found[3:]))
        kept = isinstance(job.leaves.alpha, torch.Tensor)
        leaf = job.rows.leaf[: len(gain)]
        wanted = [_greatest_gains(gain, job.leaves, leaf)] if kept else [alpha, beta, gain]
        arrived = sent_for(found.estimate, points, *wanted)
        proved = np.full(len(known), -np.inf)
        if (useful := known < np.inf).any():
            proved = job.prove(found.lines, found.limits, useful)
        proved[~(proved > known)] = -np.inf
        estimate, minimisers, *rest = arrived()
        if kept:
            return RowBounds(proved, estimate, alpha, beta, gain, minimisers, *rest)
        return RowBounds(proved, estimate, rest[0], rest[1], rest[2], minimisers)

    def _once(self, question: Question, kind: Hashable, trial: Callable[[], None]) -> None:
        """Runs the trial unless its network has passed one for this kind of work."""
        if (key := hash((question.program.nodes[:-1], kind))) not in self._tried:
            trial()
            self._tried.add(key)

    def _in_launches(self, count: int, each: int, most: int, work: Callable[[slice], T]) -> list[T]:
        """Runs `work` on slices of `count` items of `each` bytes, and halves a slice that does not
        fit in memory. No slice is longer than `most`."""
        self.budget = self.budget or _free_bytes(self.device)
        found, first = [], 0
        while first < count:
            size = max(1, min(self.budget // each, most, count - first))
            try:
                found.append(work(slice(first, first + size)))
                first += size
            except torch.OutOfMemoryError:
                if size == 1:
                    raise
                self.budget = size // 2 * each
        return found


def _greatest_gains(gain: Array, leaves: Leaves, leaf: Integers) -> Array:
    """`RowBounds.split`."""
    rows, leaf = indices_for(np.array([np.arange(len(leaf)), leaf]), gain)
    column = gain.argmax(1)
    ends = leaves.lower[leaf, column], leaves.upper[leaf, column]
    return torch.stack([column, gain[rows, column], *ends], 1)


@cache
def on_the_gpu() -> Accelerator:
    """Starts it, so that no timeout counts that."""
    accelerator = Accelerator(torch.device("cuda", 0))
    try:
        accelerator.budget = _free_bytes(accelerator.device)
    except RuntimeError as error:
        accelerator.retire(error)
    return accelerator


def _free_bytes(device: torch.device) -> int:
    if device.type != "cuda":
        return _HOST_BYTES
    return int(_FREE_SHARE * torch.cuda.mem_get_info(device)[0])
