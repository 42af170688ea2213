"""What moves in a question or in a part of its inputs, which decides how it is best bounded."""

import math

import numpy as np

from hybrid_verifier.question.input_set import InputSet
from hybrid_verifier.question.question import Question
from hybrid_verifier.trusted.cover import MOST_AXES, InputPart

TEXTS = 32
"""The most on one grid."""
_FEW_INPUTS = 16
_MOST_CASES = 2**22
"""Of the choices of frames, times the inputs: each has a box in memory."""


def axes_of(part: InputPart) -> int:
    return int((part.box[0] < part.box[1]).sum())


def free_rows(region: InputSet, part: InputPart) -> list[int]:
    """The counted rows that may move, and may stay."""
    moving = (part.box[0] < part.box[1])[: region.counted].any(axis=1)
    return [row for row in np.flatnonzero(moving).tolist() if row not in part.moved]


def texts_in(region: InputSet, part: InputPart) -> float:
    """For word swaps. Infinite where the initial state moves too."""
    if np.ptp(part.box[:, region.counted :], axis=0).any():
        return math.inf
    synonyms, free = part.box[1, : region.counted].sum(axis=1), free_rows(region, part)
    by_swaps = np.ones(1)
    for count in synonyms[free]:
        by_swaps = np.convolve(by_swaps, [1, count])[: (region.budget or 0) - len(part.moved) + 1]
    return float(by_swaps.sum() * synonyms[list(part.moved)].prod())


def grid_axes(region: InputSet, part: InputPart) -> int | None:
    """Those of the grid that suits a part: none for texts. None where no grid does."""
    if region.discrete:
        return 0 if texts_in(region, part) <= TEXTS else None
    return axes if (axes := axes_of(part)) <= MOST_AXES else None


def moving_at_once(question: Question) -> float:
    """The most inputs that move together. Infinite where the choices of frames are too many."""
    region = question.region
    each = np.less(*(region if region.eps else region.at(region.size)).outer_box).sum(axis=1)
    rows = np.sort(each[: region.counted])[::-1]
    if region.budget is not None and not region.discrete:
        movable = int(np.count_nonzero(rows))
        if math.comb(movable, min(movable, region.budget)) * question.program.inputs > _MOST_CASES:
            return math.inf
    return int(rows[: 0 if region.discrete else region.budget].sum() + each[region.counted :].sum())


def on_grids(question: Question) -> bool:
    return moving_at_once(question) <= (0 if question.region.discrete else MOST_AXES)


def has_few_variables(question: Question) -> bool:
    return moving_at_once(question) <= _FEW_INPUTS
