"""What one program of the kernel sees: its tile of rows, a block of values at a time.

A *plane* is `[entries, LANES]` in the device's memory, and a *block* is `[BLOCK, LANES]` in the
program's registers. Any thread may hold any part of a block, so a barrier has to stand between
writing a plane and reading it.
"""

from typing import NamedTuple, TypeAlias

import triton
import triton.language as tl

from hybrid_verifier.accelerated.launch import Network, Roots
from hybrid_verifier.bounding import schedule
from hybrid_verifier.kernel import balls, lanes, packing

Block: TypeAlias = tl.tensor
"""Also a column, a scalar or a pointer: Triton has one type for them all."""
Blocks: TypeAlias = tl.tuple

BLOCK = tl.constexpr(32)
LANES = tl.constexpr(lanes.LANES)
INF, TINY = tl.constexpr(float("inf")), tl.constexpr(balls.TINY)
AFFINE, RECTIFIER = tl.constexpr(packing.AFFINE), tl.constexpr(packing.RECTIFIER)
RAMP, S_CURVE = tl.constexpr(packing.RAMP), tl.constexpr(packing.S_CURVE)
PRODUCT = tl.constexpr(packing.PRODUCT)
MEAN_DECAY, SQUARE_DECAY = tl.constexpr(schedule.MEAN_DECAY), tl.constexpr(schedule.SQUARE_DECAY)


class Values(NamedTuple):
    """Planes by value: coefficients, the minimiser's values, and intervals."""

    c: Block
    y: Block
    lower: Block
    upper: Block


class Records(NamedTuple):
    """Planes by unit or by slot: the multiplier, its best value, and Adam's moments."""

    now: Block
    best: Block
    mean: Block
    square: Block


class Lines(NamedTuple):
    """Planes by unit: the line that the last backward sweep chose."""

    slope: Block
    offset: Block
    second: Block


class Limits(NamedTuple):
    """Planes by slot: the limits that the leaf adds to the root's box, or else infinities."""

    floor: Block
    ceiling: Block


class Planes(NamedTuple):
    """`typical` is by node, with the inputs first: the mean size of its coefficients."""

    by_value: Values
    alpha: Records
    lines: Lines
    beta: Records
    limits: Limits
    typical: Block


class Frames(NamedTuple):
    """The integers of a `PackedRegion`, and the radius."""

    norm: Block
    clipped: Block
    steps: Block
    features: Block
    width: Block
    eps: Block


class Outputs(NamedTuple):
    """Columns: a nonlinear node's values `v`, their operands, and the ranks `k` of its units."""

    v: Block
    a: Block
    b: Block
    inside: Block
    k: Block
    unit: Block


@triton.jit
def run(first: Block, stop: Block) -> Blocks:
    """A column of the indices from `first` on, and which of them come before `stop`."""
    index = first + tl.arange(0, BLOCK)[:, None]
    return index, index < stop


@triton.jit
def read(plane: Block, index: Block, wanted: Block) -> Block:
    return tl.load(plane + (index * LANES + tl.arange(0, LANES)[None, :]), wanted, other=0.0)


@triton.jit
def write(plane: Block, index: Block, block: Block, wanted: Block) -> None:
    tl.store(plane + (index * LANES + tl.arange(0, LANES)[None, :]), block, wanted)


@triton.jit
def add(plane: Block, index: Block, block: Block, wanted: Block) -> None:
    at = plane + (index * LANES + tl.arange(0, LANES)[None, :])
    tl.store(at, tl.load(at, wanted, other=0.0) + block, wanted)


@triton.jit
def member(ranks: Block, v: Block, inside: Block) -> Blocks:
    """The values' ranks in a subset, and which of them it holds."""
    rank = tl.load(ranks + v, inside, other=0)
    return rank, tl.load(ranks + v + 1, inside, other=0) > rank


@triton.jit
def outputs(root: Roots, block: Block, stop: Block, to_a: Block, to_b: Block) -> Outputs:
    """The values from `block` on, whose operands lie at these distances."""
    v, inside = run(block, stop)
    k, unit = member(root.units, v, inside)
    return Outputs(v, v + to_a, v + to_b, inside, k, unit)


@triton.jit
def count(ranks: Block, start: Block, stop: Block) -> Block:
    """How many of these values a subset holds."""
    return tl.load(ranks + stop) - tl.load(ranks + start)


@triton.jit
def node(network: Network, n: Block) -> Blocks:
    """Its kind, start, stop, first and second, as in a `PackedProgram`."""
    at = network.nodes + 5 * n
    return tl.load(at), tl.load(at + 1), tl.load(at + 2), tl.load(at + 3), tl.load(at + 4)


@triton.jit
def shape_of(network: Network, n: Block) -> Blocks:
    at = network.shapes + 4 * n
    return tl.load(at), tl.load(at + 1), tl.load(at + 2), tl.load(at + 3)


@triton.jit
def interval(values: Values, v: Block, wanted: Block) -> Blocks:
    return read(values.lower, v, wanted), read(values.upper, v, wanted)


@triton.jit
def clamp(y: Block, low: Block, high: Block) -> Block:
    return tl.minimum(tl.maximum(y, low), high)


@triton.jit
def blank() -> Block:
    return tl.full((BLOCK, LANES), 0, tl.float32)
