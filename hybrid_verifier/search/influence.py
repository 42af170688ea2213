"""How hard a box of inputs is for a forward pass, and which input is to blame. An estimate."""

import numpy as np

from hybrid_verifier.arrays import Floats, Integers
from hybrid_verifier.network.program import Unary
from hybrid_verifier.question.question import Question

_MOST_ENTRIES = 2**24
"""Of the inputs that can move times the program's values. Past it, all inputs count alike."""
_NUDGE = 1e-5
_DEEPEST = 24
_TRIAL_SPLITS, _LEAST_SHRINKING = 6, 0.1
"""So many splits must promise to take this share off the widest pre-activation bounds."""


class Influence:
    """How far each input takes each activation's operands, to first order, if it is `measured`.

    A box is given by its widths, `[..., inputs]`. `widths` are the region's, at a modest radius.
    """

    def __init__(self, question: Question, measured: bool) -> None:
        program, region = question.program, question.region
        near = region.at(min(region.eps, region.size))
        self.widths = np.subtract(*near.outer_box[::-1]).ravel()
        moving = np.flatnonzero(self.widths)
        units = [node for node in program.nodes if isinstance(node, Unary)]
        slopes = np.ones((len(moving), 1))
        if measured and units and 0 < len(moving) * program.size <= _MOST_ENTRIES:
            nudges = _NUDGE * self.widths * (moving[:, None] == np.arange(program.inputs))
            center = region.center
            moves = program.evaluate(center + nudges.reshape(-1, *center.shape))
            moves = np.nan_to_num((moves - program.evaluate(center)) / _NUDGE, posinf=0, neginf=0)
            runs = (moves[:, node.run_from(node.source)] for node in units)
            slopes = np.stack([np.linalg.norm(run, 4, axis=1) for run in runs], axis=1)
            slopes = np.nan_to_num(slopes / slopes.max()) + _NUDGE
        self._slopes = np.zeros((program.inputs, slopes.shape[1]))
        self._slopes[moving] = slopes / self.widths[moving, None]

    @property
    def is_concentrated(self) -> bool:
        """Whether a few splits help."""
        widths = self.widths.copy()
        for _ in range(_TRIAL_SPLITS):
            widths[self.widest(widths)] /= 2
        return bool(self.load(widths) < (1 - _LEAST_SHRINKING) * self.load(self.widths))

    def load(self, widths: Floats) -> Floats:
        """About the width of the widest pre-activation bounds, in some unit."""
        found: Floats = np.linalg.norm(widths @ self._slopes, 4, axis=-1)
        return found

    def widest(self, widths: Floats) -> Integers:
        """The input that adds the most to the load."""
        reach = widths @ self._slopes
        weights = (reach / reach.max(axis=-1, keepdims=True)) ** 3
        found: Integers = (widths * (weights @ self._slopes.T)).argmax(axis=-1)
        return found

    def leaves(self, widths: Floats, limits: Floats) -> float:
        """How many parts it takes to bring each of `[boxes, inputs]` down to its limit of load."""
        total = 0.0
        for depth in range(_DEEPEST):
            heavy = self.load(widths) > limits
            total, widths, limits = total + 2**depth * (~heavy).sum(), widths[heavy], limits[heavy]
            if not len(widths):
                return total
            widths[np.arange(len(widths)), self.widest(widths)] /= 2
        return np.inf
