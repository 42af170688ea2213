"""Branch and bound on the inputs: parts that cover a region, each closed by one forward pass.

Its invariant: an input of the region at which a rival wins lies in an open part. Every public
method keeps this, whatever its arguments are.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, combinations, islice, product
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from hybrid_verifier.arrays import Floats
from hybrid_verifier.deadline import Deadline
from hybrid_verifier.question.question import Question
from hybrid_verifier.trusted.forward import ForwardTask
from hybrid_verifier.trusted.forward_step import TapedPass, frames_between
from hybrid_verifier.trusted.grids import GridPass
from hybrid_verifier.trusted.packing import read_only
from hybrid_verifier.trusted.taylor_cells import Choices
from hybrid_verifier.trusted.transcript import Choice, CoverProof, Cut, Grid

MOST_AXES, MOST_POINTS = 3, 4096
_SPARE = 1 + 1 / 16
"""On a grid's radius, so that a checker that rounds otherwise closes the same parts."""


class InputPart(NamedTuple):
    """The region's inputs in a `[2, rows, width]` box whose `moved` rows are not at the centre."""

    box: Floats
    moved: frozenset[int]


class OnGrids(NamedTuple):
    """`[*grid, parts, rows, width]` points and the margins there, which are NaN if every part
    overflows. A margin is within `radius`, `[parts, outputs]`, of their interpolation."""

    points: Floats
    margins: Floats
    radius: Floats


class Cover:
    """Parts are named by numbers, and part 0 is the whole. `keep` is for a certificate's sake."""

    def __init__(self, question: Question, plan: Sequence[ForwardTask], keep: bool) -> None:
        self._question, self._plan, self._keep = question, tuple(plan), keep
        self._root = read_only(np.array(question.region.outer_box))
        self._open = {0: self._part(self._root.copy(), frozenset())}
        self._splits: dict[int, tuple[Cut | Choice, int]] = {}
        self._leaves: dict[int, Grid | Floats] = {}
        self._least = np.full(len(question.rivals), np.inf)

    @property
    def open(self) -> Mapping[int, InputPart]:
        return MappingProxyType(self._open)

    def cut(self, number: int, value: int, point: float) -> tuple[int, int]:
        """The halves below and above `point`. Those of a synonym are without it and with it."""
        (box, moved), region = self._open[number], self._question.region
        row, column = divmod(value := int(value), box.shape[-1])
        if not (value >= 0 and box[0, row, column] < (point := float(point)) < box[1, row, column]):
            raise ValueError("a part is cut inside itself")
        below, above = box.copy(), box.copy()
        below[1, row, column] = above[0, row, column] = point
        if not (region.discrete and row < region.counted):
            return self._split(number, Cut(value, point), (below, moved), (above, moved))
        below[1, row, column], above[:, row] = 0, np.arange(box.shape[-1]) == column
        return self._split(number, Cut(value, point), (below, moved), (above, moved | {row}))

    def choose(self, number: int, row: int) -> tuple[int, int]:
        """The halves in which a row stays at the centre, and in which it does not."""
        (box, moved), region, row = self._open[number], self._question.region, int(row)
        if not (0 <= row < region.counted and row not in moved and len(moved) < self._budget):
            raise ValueError("that row has no choice")
        still = box.copy()
        still[:, row] = region.center[row]
        return self._split(number, Choice(row), (still, moved), (box.copy(), moved | {row}))

    @np.errstate(all="ignore")
    def bound(
        self, numbers: Iterable[int], choices: Choices, deadline: Deadline, device: Any = None
    ) -> Floats:
        """Closes what Taylor models can. Returns lower ends of the margins, `[parts, outputs]`."""
        program, numbers = self._question.program, list(numbers)
        boxes = np.stack([self._open[number].box for number in numbers], axis=1)
        run = TapedPass(program, frames_between(*boxes), choices, device)
        margins = np.full((len(numbers), program.nodes[-1].width), -np.inf)
        for values, lower, _ in run.intervals(self._plan, deadline):
            margins = lower if values == program.outputs else margins
        margins[~run.finite] = -np.inf
        self._close(numbers, margins, run.tape if self._keep else np.zeros((len(numbers), 0)))
        return margins

    def bound_on_grids(self, numbers: Iterable[int], points: int, deadline: Deadline) -> OnGrids:
        """Closes what it can of parts in which equally many inputs move, with `points` on each."""
        if self._question.region.discrete:
            return self.bound_texts([[number] for number in numbers], deadline)
        groups, points = [[number] for number in numbers], int(points)
        grid = _grids([self._open[number] for (number,) in groups], points)
        return self._bound_grid(groups, grid, Grid(points), deadline)

    def bound_texts(self, groups: Iterable[Iterable[int]], deadline: Deadline) -> OnGrids:
        """Closes what it can of parts of word swaps. The texts of each group are one grid."""
        numbers = [list(group) for group in groups]
        if not (self._question.region.discrete and all(numbers)):
            raise ValueError("those are no texts")
        grid = self._texts([[self._open[number] for number in group] for group in numbers])
        return self._bound_grid(numbers, grid, Grid(2), deadline)

    @np.errstate(all="ignore")
    def _bound_grid(
        self, groups: list[list[int]], grid: Floats, leaf: Grid, deadline: Deadline
    ) -> OnGrids:
        program, discrete = self._question.program, self._question.region.discrete
        shape = *grid.shape[:-2], program.nodes[-1].width
        margins, radius, lost = np.full(shape, np.nan), np.full(shape[-2:], np.inf), np.zeros(1)
        try:
            for values, center, reach in GridPass(program, grid, not discrete).run(self._plan):
                deadline.check()
                lost = lost + 0 * reach.sum(axis=-1)
                if not (lost == 0).any():
                    break
                if values == program.outputs:
                    margins[...], radius[...] = center, _SPARE * reach
        except np.linalg.LinAlgError:
            lost = lost + np.nan
        radius = np.where(lost[:, None] == 0, radius, np.inf)
        least = margins.reshape(-1, *shape[-2:]).min(axis=0) - radius
        least = np.nextafter(least, -np.inf).repeat([len(group) for group in groups], axis=0)
        self._close([*chain(*groups)], least, [leaf] * len(least))
        return OnGrids(grid, margins, radius)

    def proof_of(self, question: Question) -> CoverProof:
        """For this question, or the same at a smaller radius, if no open part meets its region."""
        ours, region = self._question, question.region
        lower, upper = region.outer_box
        if not (
            (question.program, question.rivals) == (ours.program, ours.rivals)
            and (region.counted, region.discrete) == (ours.region.counted, ours.region.discrete)
            and np.array_equal(region.center, ours.region.center)
            and (self._root[0] <= lower).all()
            and (upper <= self._root[1]).all()
            and (math.inf if region.budget is None else region.budget) <= self._budget
        ):
            raise ValueError("those parts cover another question")
        # A region that holds a point holds all that are nearer its centre in every entry.
        if any(region.contains(region.center.clip(*part.box)) for part in self._open.values()):
            raise ValueError("a part of the region is still open")
        tree = tuple(self._in_preorder()) if self._keep else ()
        return CoverProof(self._plan, self._root, tree, self._least.copy())

    @property
    def _budget(self) -> float:
        return math.inf if (budget := self._question.region.budget) is None else budget

    def _part(self, box: Floats, moved: frozenset[int]) -> InputPart:
        if len(moved) >= self._budget:
            region = self._question.region
            still = [row for row in range(region.counted) if row not in moved]
            box[:, still] = region.center[still]
        return InputPart(read_only(box), moved)

    def _split(
        self, number: int, split: Cut | Choice, *halves: tuple[Floats, frozenset[int]]
    ) -> tuple[int, int]:
        first = 2 * len(self._splits) + 1
        self._open[first], self._open[first + 1] = (self._part(*half) for half in halves)
        self._splits[number] = split, first
        del self._open[number]
        return first, first + 1

    def _close(self, numbers: list[int], margins: Floats, leaves: Iterable[Grid | Floats]) -> None:
        rivals = self._question.rival_margins(margins)
        for number, least, leaf in zip(numbers, rivals, leaves, strict=True):
            if (np.isfinite(least) & (least > 0)).all():
                del self._open[number]
                self._leaves[number], self._least = leaf, np.minimum(self._least, least)

    def _texts(self, groups: list[list[InputPart]]) -> Floats:
        """`[texts, groups, rows, width]`. A group with fewer than the most repeats its own."""
        swaps = (chain(*map(self._swaps, parts)) for parts in groups)
        each = [list(islice(texts, MOST_POINTS + 1)) or [()] for texts in swaps]
        counted, most = self._question.region.counted, max(map(len, each))
        if most > MOST_POINTS or np.ptp(self._root[:, counted:], axis=0).any():
            raise ValueError("that part is no short list of texts")
        grid = np.zeros((most, len(groups), *self._root.shape[1:]))
        grid[:, :, counted:] = self._root[0, counted:]
        for k, texts in enumerate(each):
            for text in range(most):
                grid[text, k].flat[list(texts[text % len(texts)])] = 1
        return grid

    def _swaps(self, part: InputPart) -> Iterator[tuple[int, ...]]:
        """Each text of the part, as the inputs that are 1."""
        upper = part.box[1, : self._question.region.counted]
        ones = [(np.flatnonzero(row) + k * len(row)).tolist() for k, row in enumerate(upper)]
        free = [row for row, some in enumerate(ones) if some and row not in part.moved]
        for more in range(int(min(len(free), self._budget - len(part.moved))) + 1):
            for rows in combinations(free, more):
                yield from product(*(ones[row] for row in sorted((*part.moved, *rows))))

    def _in_preorder(self) -> Iterator[Cut | Choice | Grid | Floats | None]:
        waiting = [0]
        while waiting:
            if (number := waiting.pop()) in self._splits:
                split, first = self._splits[number]
                waiting += [first + 1, first]
                yield split
            else:
                yield self._leaves.get(number)


def _grids(parts: list[InputPart], points: int) -> Floats:
    """`[*grid, parts, rows, width]`."""
    moving = [np.flatnonzero(part.box[0] < part.box[1]) for part in parts]
    (axes,) = {len(values) for values in moving}
    if not (axes <= MOST_AXES and points > 1 and points**axes <= MOST_POINTS):
        raise ValueError("that is too large a grid, or too small")
    corners = np.stack([part.box[0] for part in parts])
    grid = np.tile(corners.reshape(len(parts), -1), (*([points] * axes or [1]), 1, 1))
    for k, (part, values) in enumerate(zip(parts, moving, strict=True)):
        for axis, value in enumerate(values):
            low, high = part.box.reshape(2, -1)[:, value]
            line = np.linspace(low, high, points)
            grid[..., k, value] = line.reshape(-1, *[1] * (axes - axis - 1))
    return grid.reshape(*grid.shape[:-1], *corners.shape[1:])
