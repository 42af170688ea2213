"""How hard a part is for a grid: how far the activations travel across it. An estimate.

That length foretells whether a grid's errors stay small far better than the part's width does. It
is short where the gates saturate, and long where the state changes its course.
"""

from typing import NamedTuple

import numpy as np

from hybrid_verifier.arrays import Floats
from hybrid_verifier.network.program import Unary
from hybrid_verifier.question.question import Question

INTERVALS = 8
"""Of each line that is run."""
_LEAST_LENGTH = 1e-6


class SurveyLine(NamedTuple):
    """Through a part's middle, along the input `value`, with `[INTERVALS + 1]` `places` of that.

    `load` is the length of the whole line, and `lengths` are those of its intervals.
    """

    value: int
    places: Floats
    load: float
    lengths: Floats

    def cuts(self, pieces: int) -> list[float]:
        """The places that divide it into equally long pieces."""
        travelled = np.append(0, self.lengths.cumsum())
        wanted = np.linspace(0, travelled[-1], pieces + 1)[1:-1]
        return list(np.interp(wanted, travelled, self.places))


def survey(question: Question, boxes: Floats) -> tuple[list[list[SurveyLine]], Floats]:
    """The lines of each of `[parts, 2, rows, width]`, and the points that seem to violate."""
    program, ends = question.program, boxes.reshape(len(boxes), 2, -1)
    owners, moving = np.nonzero(ends[:, 0] < ends[:, 1])
    places = np.linspace(ends[owners, 0, moving], ends[owners, 1, moving], INTERVALS + 1, axis=1)
    points = (ends / 2).sum(axis=1)[owners, None].repeat(INTERVALS + 1, axis=1)
    points[np.arange(len(owners)), :, moving] = places
    points = points.reshape(*places.shape, *boxes.shape[2:])
    values = program.evaluate(points, np.float32)
    units = [values[..., node.values] for node in program.nodes if isinstance(node, Unary)]
    # An activation that has no bound is about straight where it is large.
    moves = abs(np.diff(np.concatenate([values[..., :0], *units], -1).clip(-1, 1), axis=1))
    found: list[list[SurveyLine]] = [[] for _ in boxes]
    each = zip(moving.tolist(), places, _length(moves.sum(axis=1)), _length(moves), strict=True)
    for owner, line in zip(owners, each, strict=True):
        found[owner].append(SurveyLine(*line))
    return found, points[question.least_margin(values[..., program.outputs]) <= 0]


def _length(moves: Floats) -> Floats:
    """The 4-norm, in which the few units that move most count most."""
    squares = moves * moves
    lengths = np.einsum("...k,...k->...", squares, squares).astype(float) ** 0.25
    return np.fmax(lengths, _LEAST_LENGTH)
