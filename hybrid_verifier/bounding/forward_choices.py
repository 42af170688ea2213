"""The free parameters of a forward pass. They decide how tight it is, and are not trusted."""

import numpy as np

from hybrid_verifier.arrays import Array, like, namespace
from hybrid_verifier.network.activations import Activation
from hybrid_verifier.network.program import Program
from hybrid_verifier.trusted.taylor import GRID
from hybrid_verifier.trusted.zonotopes import BOX, Blocks

_TINY = 1e-150
_PINCHES = np.linspace(1, 1.875, 8)
_POWER_STEPS = 3


def _chebyshev(degree: int) -> Array:
    """Takes samples on the grid to the factors of y and y² in nearly the best fit."""
    weights = np.sqrt(np.abs(np.gradient(np.arccos(GRID))))
    fit = np.linalg.pinv(np.vander(GRID, degree + 1, increasing=True) * weights[:, None]) * weights
    return np.vstack([fit, 0 * GRID])[1:3]


_PARABOLA = _chebyshev(2)
_CHORD = np.zeros_like(_PARABOLA)
_CHORD[0, [0, -1]] = -0.5, 0.5


class Heuristics:
    """A cell takes after the one before it in its layer, whose curvature is known by then."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._importance: dict[object, Array] = {}
        self._kind: object = None
        self._norms: Array = None

    def weights(self, first: int, generators: Array, blocks: Blocks) -> Array:
        """Each symbol, or ball of them, by the length of its generators: the least trace."""
        xp, squares = namespace(generators), generators * generators
        if first < 0:
            lengths = squares.sum(-2)
        else:
            self._kind = self._program.locate(first)[0].layer, generators.shape[-2]
            importance = self._importance.get(self._kind, 1.0) / (squares.sum(-1) + _TINY)
            lengths = (importance[..., None, :] @ squares)[..., 0, :]
        start = 0
        for _, width, dual in blocks:
            if dual != BOX:
                part = lengths[..., start : start + width]
                part[...] = part.sum(-1)[..., None]
            start += width
        return xp.sqrt(lengths / (lengths.sum(-1)[..., None] + _TINY)) + 1e-9

    def fit(self, f: Activation, samples: Array, reach: Array) -> Array:
        xp, rule = namespace(samples), _CHORD if f.piecewise_linear else _PARABOLA
        factors = xp.tensordot(like(rule, samples), samples - samples[len(GRID) // 2], 1)
        return xp.stack([factors[0] / reach, factors[1] / reach**2])

    def axis(self, quadratic: Array, inner: Array) -> Array:
        """The direction in which the variables that matter move most, and the best pinch for it."""
        xp, (*batch, units, _, variables, _) = namespace(inner), quadratic.shape
        quadratic = quadratic + quadratic.mT
        quadratic = quadratic / (
            abs(quadratic).sum((-4, -3, -2, -1))[..., None, None, None, None] + _TINY
        )
        importance = (quadratic**2).sum((-3, -1)).mT.reshape(*batch, -1)
        self._importance[self._kind] = importance + 1e-4 * importance.mean(-1)[..., None] + _TINY
        sums = importance * (importance == xp.amax(importance, -1)[..., None])
        for step in range(_POWER_STEPS + 1):
            axis = (inner @ sums[..., None])[..., 0]
            length = xp.sqrt(abs((axis * sums).sum(-1)))[..., None] + _TINY
            sums = importance * axis / length if step < _POWER_STEPS else sums / length
        along = (axis / length).reshape(*batch, variables, units).mT[..., None, :, None]
        pairs = inner.reshape(*batch, variables, units, variables, units)
        local = xp.einsum("...ajbj->...jab", pairs)[..., None, :, :]
        pulled, mixed = quadratic @ along, quadratic @ local
        on_axis = ((pulled * along).sum((-2, -1)) ** 2).sum((-2, -1))[..., None]
        meeting = 2 * ((local @ pulled) * pulled).sum((-4, -3, -2, -1))[..., None] - 2 * on_axis
        rest = (mixed * mixed.mT).sum((-4, -3, -2, -1))[..., None] - meeting - on_axis
        pinches = like(_PINCHES, inner)
        traces = (on_axis / pinches + meeting + rest / (2 - pinches)) / pinches
        return xp.concatenate([sums, pinches[traces.argmin(-1)][..., None]], -1)
