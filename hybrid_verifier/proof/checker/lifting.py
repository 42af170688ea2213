"""One ellipsoid for the quadratic and cubic parts of all the units of a cell.

The variables are `M·u` with `|u| ≤ 1`. So each part is a Frobenius product of a fixed tensor with
`u⊗u` or `u⊗u⊗u`, which lie in unit balls. The parts then lie in the ellipsoid of the Gram matrix
of those tensors, and that follows from `inner = M·Mᵀ`.
"""

from collections.abc import Sequence
from itertools import permutations

import numpy as np

from hybrid_verifier.arrays import Floats
from hybrid_verifier.proof.checker.cells import Cubic
from hybrid_verifier.proof.checker.midrad import TINY, UNIT, MidRad, at_least, lengths
from hybrid_verifier.proof.checker.zonotopes import factor, sum_of_ellipsoids

_MOST_PINCH, _SHORTEST, _BATCH_ENTRIES = 1.875, 2.0**-200, 2**15


def lifted(
    cubics: Sequence[Cubic], outer: MidRad, inner: MidRad, choices: Floats
) -> tuple[MidRad, Floats]:
    """The centre and generators of a ball, with rows `[units · cubics]`. `outer` is M.

    Take a unit vector e and w in [1, 2), and let `t = (e·u)²` and `s = |u|² − t ≤ 1 − t`. Then
    `(w·t − w + 1)² + 2w·t·s + w·(2 − w)·s² ≤ 1`, which puts `u⊗u` in an ellipsoid around
    `(1 − 1/w)·e⊗e`. A shorter e is a unit vector with one more coordinate, which M ignores.
    """
    units = cubics[0].limits.shape[1]
    count, pinch = len(inner.mid) // units, MidRad(np.clip(choices[-1], 1, _MOST_PINCH))
    quadratic = _symmetric([cubic.quadratic for cubic in cubics], (count, count, units))
    cubic = _symmetric([cubic.cubic for cubic in cubics], (count, count, count, units))
    direction = _proposed_direction(outer.mid, choices[:-1])
    axis = outer @ direction * MidRad(lengths(direction) + _SHORTEST).inverse()
    along = axis.moved(np.reshape, (count, units, 1))
    center = (quadratic.moved(np.moveaxis, 0, 2) * along * along[:, None]).sum().sum()
    center = (center * (-pinch.inverse() + 1)).moved(np.ravel)
    narrowed = inner - axis[:, None] * (axis * (pinch - 1))
    scales = np.sqrt(inner.size.diagonal()) + _SHORTEST
    second = _gram(quadratic, narrowed, scales) * (pinch * (-pinch + 2)).inverse()
    second, third = second + center[:, None] * center, _gram(cubic, inner, scales)
    return center, factor(sum_of_ellipsoids(second, third, _proposed_share(second, third)))


def _symmetric(parts: Sequence[MidRad], shape: tuple[int, ...]) -> MidRad:
    """The same forms as symmetric tensors, `[units, *variables, parts]`."""
    forms, order = MidRad(np.zeros((*shape, len(parts)))), len(shape) - 1
    for k, part in enumerate(parts):
        forms[..., k] = part
    turned = [forms.moved(np.transpose, (order, *p, order + 1)) for p in permutations(range(order))]
    mean = sum(turned[1:], turned[0]) * MidRad(len(turned)).inverse()
    return mean.moved(np.ascontiguousarray)


def _gram(forms: MidRad, inner: MidRad, scales: Floats) -> MidRad:
    """For each pair of units, takes one's forms into the other's variables, index by index.

    An entry of `inner` is at most `most` times the product of two of the positive `scales`, and is
    off by at most `doubt` times it. So the error is a multiple of the forms' sizes at the scales.
    """
    units, *variables, parts = forms.mid.shape
    count, order, found = variables[0], len(variables), np.zeros((units, parts, units, parts))
    by_unit, pairs = inner.mid.reshape(count, units, count, units), np.tril_indices(units)
    batch = max(1, _BATCH_ENTRIES // forms.mid[0].size)
    for start in range(0, len(pairs[0]), batch):
        j, k = (side[start : start + batch] for side in pairs)
        own, change = forms.mid[j], np.ascontiguousarray(by_unit[:, j, :, k])
        for _ in variables:
            own = own.reshape(len(j), count, -1).mT @ change
        products = own.reshape(len(j), parts, -1) @ forms.mid[k].reshape(len(j), -1, parts)
        found[j, :, k], found[k, :, j] = products, products.mT
    most, doubt = ((part / scales / scales[:, None]).max() for part in (inner.size, inner.rad))
    roundings, most = order * count + count**order + 8, max(most, 1)
    sizes = np.stack([forms.size, forms.rad])
    for _ in variables:
        sizes = at_least(np.einsum("suv...,vu->su...", sizes, scales.reshape(count, -1)), count)
    size, spread = sizes.reshape(2, -1)
    half = np.outer(at_least((order * doubt + roundings * UNIT) * size / 2 + spread, 4), size)
    underflow = TINY**2 * (1 + inner.size.max()) ** order * (1 + forms.size.max())
    error = at_least((half + half.T) * most**order + underflow, 4 * order + 8)
    return MidRad(found.reshape(units * parts, -1), error)


def _proposed_direction(outer: Floats, amounts: Floats) -> Floats:
    return (amounts / (lengths(outer) + _SHORTEST)) @ outer


def _proposed_share(second: MidRad, third: MidRad) -> float:
    """The one that makes the sum's trace least."""
    return float(np.sqrt(third.size.trace()) / np.sqrt(second.size.trace()))
