"""A program and a region as flat arrays, which is all that compiled code can read."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hybrid_verifier.arrays import Flags, Floats
from hybrid_verifier.errors import UnsupportedModelError
from hybrid_verifier.network import activations
from hybrid_verifier.network.program import Affine, Product, Program
from hybrid_verifier.network.roundoff import Rates, rates_of
from hybrid_verifier.question.region import Norm, Region

AFFINE, RECTIFIER, RAMP, S_CURVE, PRODUCT, CURVE = range(6)
"""The kinds of node. An `S_CURVE` is `middle + k·tanh(k·y)`, with the constants k and middle.

A `CURVE` is any other smooth activation. It is bounded from its record, by code that they share.
"""
FORM, PARAMETER, CONVEX_FROM, CONVEX_TO, VALLEY, MAGNITUDE, _CONSTANTS = range(7)
"""A `CURVE`'s constants."""
LINF, L2, L1 = range(3)

_KINDS = {
    activations.Rectifier: RECTIFIER,
    activations.Ramp: RAMP,
    activations.Tanh: S_CURVE,
    activations.Sigmoid: S_CURVE,
}
_NODE = np.dtype([(name, np.int64) for name in ("kind", "start", "stop", "first", "second")])
TERM = np.dtype(
    [(name, np.int64) for name in ("row", "rows", "source", "sources", "offset", "diagonal")]
)


class PackedProgram(NamedTuple):
    """Node `n` defines values `start` to `stop`.

    `first` and `second` delimit an affine node's terms, and are the starts of any other's
    operands. `shapes[n]` holds an activation's constants. A term's weight starts at `offset`.
    """

    nodes: NDArray[Any]
    shapes: Floats
    terms: NDArray[Any]
    weights: Floats
    bias: Floats
    bias_mass: Floats
    """The sum of the biases' absolute values, `[size]` like `bias`."""
    rates: Floats
    """Each value's `roundoff.Rates`, `[size, 5]`. It has no rows in real arithmetic."""
    largest: float
    is_operand: Flags
    """Whether an activation or a product reads the value."""
    roundings: int
    """At least the length of any chain of sums in a sweep over the program."""


class PackedRegion(NamedTuple):
    """Arrays are `[steps · features]`. The first `width` entries of each frame are in use."""

    norm: int
    clipped: bool
    eps: float
    steps: int
    features: int
    width: int
    center: Floats
    lower: Floats
    upper: Floats
    scale: Floats
    unscale: Floats
    """`1 / scale`, and zero where the scale is."""


def read_only(array: NDArray[Any]) -> NDArray[Any]:
    """The search is handed the same arrays that proofs are checked on."""
    array.setflags(write=False)
    return array


@lru_cache(maxsize=32)
def pack_program(program: Program) -> PackedProgram:
    nodes: list[tuple[int, ...]] = []
    terms: list[tuple[int, ...]] = []
    weights: list[Floats] = [np.zeros(0)]
    shapes = np.zeros((len(program.nodes), _CONSTANTS))
    bias, bias_mass = np.zeros((2, program.size))
    is_operand = np.zeros(program.size, bool)
    offsets: dict[int, int] = {}
    packed = {f: pack_activation(f) for f in program.activations}
    filled = summed = 0
    for n, node in enumerate(program.nodes):
        if not isinstance(node, Affine):
            if isinstance(node, Product):
                kind, first, second = PRODUCT, node.left, node.right
            else:
                (kind, shapes[n]), first, second = packed[node.activation], node.source, node.source
            is_operand[node.run_from(first)] = is_operand[node.run_from(second)] = True
            nodes.append((kind, node.start, node.values.stop, first, second))
            continue
        nodes.append(
            (AFFINE, node.start, node.values.stop, len(terms), len(terms) + len(node.terms))
        )
        for part in node.biases:
            bias[node.values] += part
            bias_mass[node.values] += np.abs(part)
        summed += len(node.biases)
        for term in node.terms:
            weight = term.weight
            if offsets.setdefault(id(weight), filled) == filled:
                weights.append(weight.ravel())
                filled += weight.size
            run = term.source, weight.shape[-1], offsets[id(weight)], weight.ndim == 1
            terms.append((node.start + term.row, len(weight), *run))
            summed += len(weight) + weight.shape[-1]
    tables = np.array(nodes, _NODE), shapes, np.array(terms, TERM), np.concatenate(weights)
    arrays: list[Any] = [read_only(a) for a in (*tables, bias, bias_mass, _pack_rates(program))]
    largest, roundings = program.arithmetic.largest, summed + 4 * program.size
    return PackedProgram._make([*arrays, largest, read_only(is_operand), roundings])


def _pack_rates(program: Program) -> Floats:
    by_node = rates_of(program)
    rates = np.zeros((program.size if by_node else 0, len(Rates._fields)))
    for start, of_node in by_node.items():
        for column, rate in enumerate(of_node):
            rates[start : start + len(rate), column] = rate
    return rates


def pack_region(region: Region, dtype: type[np.floating]) -> PackedRegion:
    steps, features = region.center.shape
    norm = {Norm.INF: LINF, Norm.L2: L2, Norm.L1: L1}[region.norm]
    with np.errstate(all="ignore"):
        unscale = np.where(region.scale > 0, 1 / region.scale, 0)
        arrays = region.center, *region.outer_box, region.scale, unscale
        flat = [read_only(array.astype(dtype).ravel()) for array in arrays]
    return PackedRegion(
        norm, region.is_clipped, float(region.eps), steps, features, features, *flat
    )


def pack_activation(f: activations.Activation) -> tuple[int, Floats]:
    """The kind, and the constants that go with it."""
    constants = [*vars(f).values()]
    if type(f) in activations.CURVES:
        kind, form, parameter = CURVE, activations.CURVES.index(type(f)), constants or [0]
        constants = [form, *parameter, *f.convex_part, f.valley, f.magnitude]
    elif type(f) not in _KINDS:
        raise UnsupportedModelError(f"The kernels have no bounds for the activation {f}.")
    elif (kind := _KINDS[type(f)]) == S_CURVE:
        constants = [f.stretch, 1 - f.stretch]
    return kind, np.pad(np.array(constants, float), (0, _CONSTANTS - len(constants)))
