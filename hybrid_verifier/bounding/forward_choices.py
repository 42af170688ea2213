"""The free parameters of a forward pass. They decide how tight it is, and are not trusted."""

import numpy as np

from hybrid_verifier.arrays import Array, like, namespace
from hybrid_verifier.network.activations import Activation
from hybrid_verifier.network.program import Program
from hybrid_verifier.trusted.taylor import GRID
from hybrid_verifier.trusted.taylor_cells import MOST_PINCH
from hybrid_verifier.trusted.zonotopes import BOX, Blocks

_TINY = 1e-150
_PINCHES = np.linspace(1, MOST_PINCH, 8)
_POWER_STEPS = 4


# Each takes samples on the grid to the factors of y and y². Least squares with Chebyshev's weights
# come near to the least largest error. A kink is better served by a line.
_WEIGHTS = np.sqrt(np.abs(np.gradient(np.arccos(GRID))))
_PARABOLA = (np.linalg.pinv(np.vander(GRID, 3, increasing=True) * _WEIGHTS[:, None]) * _WEIGHTS)[1:]
_CHORD = np.zeros_like(_PARABOLA)
_CHORD[0, [0, -1]] = -0.5, 0.5


class Heuristics:
    """A cell takes after the one before it in its layer, whose curvature is known by then."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._importance: dict[object, Array] = {}
        self._kind: object = None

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
        rule = like(_CHORD if f.piecewise_linear else _PARABOLA, samples)
        rises = (samples - samples[len(GRID) // 2]).reshape(len(GRID), -1)
        factors = (rule @ rises).reshape(2, *reach.shape) / reach
        factors[1] /= reach
        return factors

    def axis(self, quadratic: Array, inner: Array) -> Array:
        """The direction in which the variables that matter move most, and the best pinch for it."""
        xp, quadratic = namespace(inner), quadratic + quadratic.mT
        size = abs(quadratic).sum((-4, -3, -2, -1)) + _TINY
        quadratic = quadratic / size[..., None, None, None, None]
        importance = (quadratic**2).sum((-3, -1)).mT.reshape(inner.shape[:-1])
        self._importance[self._kind] = importance + 1e-4 * importance.mean(-1)[..., None] + _TINY
        sums, axis = _principal(inner, importance)
        return xp.concatenate([sums, _best_pinch(quadratic, inner, axis)[..., None]], -1)


def _principal(inner: Array, importance: Array) -> tuple[Array, Array]:
    """By power iteration, a unit vector as a sum of the variables, and their parts along it."""
    xp = namespace(inner)
    axis = 1.0 * (importance == xp.amax(importance, -1)[..., None])
    for _ in range(_POWER_STEPS):
        sums = importance * axis
        axis = (inner @ sums[..., None])[..., 0]
        length = xp.sqrt(abs((axis * sums).sum(-1)))[..., None] + _TINY
        sums, axis = sums / length, axis / length
    return sums, axis


def _best_pinch(quadratic: Array, inner: Array, axis: Array) -> Array:
    """The one for which the ellipsoid of `trusted/lifting.py` has the least trace."""
    *batch, units, _, variables, _ = quadratic.shape
    pairs = inner.reshape(*batch, variables, units, variables, units)
    local = namespace(inner).einsum("...ajbj->...jab", pairs)[..., None, :, :]
    along = axis.reshape(*batch, variables, units).mT[..., None, :, None]
    pulled, mixed = quadratic @ along, quadratic @ local
    on_axis = ((pulled * along).sum((-2, -1)) ** 2).sum((-2, -1))[..., None]
    meeting = 2 * ((local @ pulled) * pulled).sum((-4, -3, -2, -1))[..., None] - 2 * on_axis
    rest = (mixed * mixed.mT).sum((-4, -3, -2, -1))[..., None] - meeting - on_axis
    pinches = like(_PINCHES, inner)
    return pinches[((on_axis / pinches + meeting + rest / (2 - pinches)) / pinches).argmin(-1)]
