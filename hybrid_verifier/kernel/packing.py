"""A program and a region as flat arrays, which is all that compiled code can read."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hybrid_verifier.arrays import Flags, Floats
from hybrid_verifier.network.activations import Ramp, Rectifier, Tanh
from hybrid_verifier.network.program import Affine, Node, Product, Program
from hybrid_verifier.question.region import Norm, Region

AFFINE, RECTIFIER, RAMP, S_CURVE, PRODUCT = range(5)
LINF, L2, L1 = range(3)

_NODE = np.dtype([(name, np.int64) for name in ("kind", "start", "stop", "first", "second")])
_TERM = np.dtype(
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
    is_operand: Flags
    """Whether an activation or a product reads the value."""
    roundings: int
    """At least the length of any chain of sums in a sweep over the program."""

    def single(self) -> "PackedProgram":
        with np.errstate(over="ignore"):
            return self._replace(
                shapes=self.shapes.astype(np.float32),
                weights=self.weights.astype(np.float32),
                bias=self.bias.astype(np.float32),
            )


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


@lru_cache(maxsize=32)
def pack_program(program: Program) -> PackedProgram:
    nodes: list[tuple[int, ...]] = []
    terms: list[tuple[int, ...]] = []
    weights: list[Floats] = [np.zeros(0)]
    shapes = np.zeros((len(program.nodes), 4))
    bias, bias_mass = np.zeros((2, program.size))
    is_operand = np.zeros(program.size, bool)
    offsets: dict[int, int] = {}
    filled = summed = 0
    for n, node in enumerate(program.nodes):
        if not isinstance(node, Affine):
            kind, first, second, shapes[n] = _nonlinear(node)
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
    return PackedProgram(
        nodes=np.array(nodes, _NODE),
        shapes=shapes,
        terms=np.array(terms, _TERM),
        weights=np.concatenate(weights),
        bias=bias,
        bias_mass=bias_mass,
        is_operand=is_operand,
        roundings=summed + 4 * program.size,
    )


def pack_region(region: Region, dtype: type[np.floating]) -> PackedRegion:
    steps, features = region.center.shape
    norm = {Norm.INF: LINF, Norm.L2: L2, Norm.L1: L1}[region.norm]
    with np.errstate(all="ignore"):
        unscale = np.where(region.scale > 0, 1 / region.scale, 0)
        arrays = region.center, *region.outer_box, region.scale, unscale
        flat = [array.astype(dtype).ravel() for array in arrays]
    return PackedRegion(
        norm, region.is_clipped, float(region.eps), steps, features, features, *flat
    )


def _nonlinear(node: Node) -> tuple[int, int, int, tuple[float, ...]]:
    """The node's kind, its operands' starts, and its constants."""
    assert not isinstance(node, Affine)
    if isinstance(node, Product):
        return PRODUCT, node.left, node.right, (0, 0, 0, 0)
    shape: tuple[float, ...]
    match node.activation:
        case Rectifier(leak):
            kind, shape = RECTIFIER, (leak, 0, 0, 0)
        case Ramp(left, right, low, high):
            kind, shape = RAMP, (left, right, low, high)
        case curve:
            kind, shape = S_CURVE, (1, 0, 0, 0) if isinstance(curve, Tanh) else (0.5, 0.5, 0, 0)
    return kind, node.source, node.source, shape
