"""One ellipsoid for the quadratic and cubic parts of all the units of a cell.

The cell's variables are linear in a point u of a unit ball, so a weighted sum of its units'
quadratic parts is a quadratic form in u, and is at most that form's Frobenius norm. The square
of this norm is a quadratic form in the weights: the Gram matrix of the units' own forms. Parts of
opposite signs cancel in it, which no bound on each unit alone lets them do. Cubics are alike.
"""

import numpy as np

from hybrid_verifier.arrays import Array, Floats, namespace
from hybrid_verifier.kernel import lanes
from hybrid_verifier.kernel.compiling import entry
from hybrid_verifier.kernel.lanes import LANES, full, view
from hybrid_verifier.trusted.zonotopes import FLOOR, root


def lifted(
    quadratic: Array, cubic: Array, inner: Array, axis: Array, pinch: Array, precision: float
) -> tuple[Array, Array]:
    """The centre `[..., units · outputs]` and generators of a ball that holds both parts.

    `quadratic` and `cubic` are `[..., units, outputs, *variables]`, and need not be symmetric.
    `inner`, `[..., variables · units, variables · units]`, is the Gram matrix of the variables.
    `axis` has their inner products with some vector e of the unit ball, and `pinch` is in [1, 2).
    """
    xp = namespace(inner)
    units, outputs, variables = quadratic.shape[-4:-1]
    batch = inner.shape[:-2]
    size = (abs(quadratic).sum((-2, -1)), abs(cubic).sum((-3, -2, -1)))
    quadratic = (quadratic + quadratic.mT) / 2
    cubic = cubic + xp.moveaxis(cubic, -1, -3) + xp.moveaxis(cubic, -3, -1)
    cubic = (cubic + cubic.mT) / 6
    # (e·u)² lies in [0, 1] and not in [−1, 1]. So with w = `pinch`, every uuᵀ is in an ellipsoid
    # that is centred on (1 − 1/w)·eeᵀ and scaled by 1/w along eeᵀ, by 1/√w where e meets another
    # direction, and by 1/√(w·(2 − w)) elsewhere.
    along = axis.reshape(*batch, variables, units)
    center = xp.einsum("...joab,...aj,...bj->...jo", quadratic, along, along)
    center = center.reshape(*batch, units * outputs) * (1 - 1 / pinch)[..., None]
    pinch = pinch[..., None, None]
    narrowed = inner - (pinch - 1) * axis[..., None] * axis[..., None, :]
    second = gram(quadratic, narrowed) / (pinch * (2 - pinch))
    second = second + center[..., None] * center[..., None, :]
    third = gram(cubic, inner)
    # The sum of two ellipsoids, with the weights that make the trace least.
    a, b = (xp.sqrt(abs(xp.einsum("...ii", part))) + FLOOR for part in (second, third))
    a, b = ((a + b) / a)[..., None], ((a + b) / b)[..., None]
    mass = xp.sqrt(a) * size[0].reshape(center.shape) + xp.sqrt(b) * size[1].reshape(center.shape)
    return center, root(a[..., None] * second + b[..., None] * third, mass, 64 * precision)


def gram(forms: Array, inner: Array) -> Array:
    """The Frobenius inner products of symmetric forms in u. On the CPU, their lower triangle."""
    units, outputs = forms.shape[inner.ndim - 2 : inner.ndim]
    variables, order = forms.shape[-1], forms.ndim - inner.ndim
    if inner.ndim > 2 and isinstance(inner, np.ndarray):
        return np.stack([*map(gram, forms, inner)])
    inner = inner.reshape(*inner.shape[:-2], variables, units, variables, units)
    if not isinstance(inner, np.ndarray):
        left, right = "abc"[:order], "xyz"[:order]
        pairs = ",".join(f"...{a}j{b}k" for a, b in zip(left, right, strict=True))
        formula = f"...jo{left},{pairs},...kp{right}->...jokp"
        found = namespace(inner).einsum(formula, forms, *[inner] * order, forms)
        return found.reshape(*found.shape[:-4], units * outputs, units * outputs)
    forms = np.ascontiguousarray(forms).reshape(units, outputs, -1)
    tiles = _tiled(forms.transpose(1, 2, 0))
    found = np.zeros((units, outputs, len(tiles), outputs, LANES))
    work = lanes.empty(2, forms.shape[-1], dtype=np.float64)
    _gram(forms, tiles, _tiled(inner.transpose(1, 2, 0, 3)), order, work, found)
    found = found.swapaxes(-1, -2).reshape(units * outputs, -1)
    return found[:, : units * outputs]


def _tiled(array: Floats) -> Floats:
    """From `[..., units]` to `[tiles, ..., LANES]`, padded with zeros."""
    tiles = np.zeros((-(-array.shape[-1] // LANES), *array.shape[:-1], LANES))
    for number, tile in enumerate(tiles):
        part = array[..., number * LANES : (number + 1) * LANES]
        tile[..., : part.shape[-1]] = part
    return tiles


@entry
def _gram(
    forms: Floats, tiles: Floats, inner: Floats, order: int, work: Floats, found: Floats
) -> None:
    """Takes a unit's form into the variables of a tile of units, one index after another."""
    units, outputs, size = forms.shape
    variables = inner.shape[2]
    rest = size // variables
    for unit in range(units):
        for tile in range(unit // LANES + 1):
            change = view(inner[tile, unit])
            for output in range(outputs):
                old, new = view(work[0]), view(work[1])
                for k in range(size):
                    old[k] = forms[unit, output, k]
                for _ in range(order):
                    for z in range(variables):
                        for r in range(rest):
                            total = full(old, 0)
                            for c in range(variables):
                                total += old[r * variables + c] * change[z * variables + c]
                            new[z * rest + r] = total
                    old, new = new, old
                for other in range(outputs):
                    total, theirs = full(old, 0), view(tiles[tile, other])
                    for k in range(size):
                        total += old[k] * theirs[k]
                    view(found[unit, output, tile])[other] = total
