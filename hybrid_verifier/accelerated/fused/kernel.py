"""The kernel: every step of the ascent for one tile of rows, as `bounding/ascent.py` defines it.

It reads the network from tables, and no size is a compile-time constant. So it is compiled once,
for every model and norm, and what the self-check has passed is the very code that runs.
"""

import triton
import triton.language as tl

from hybrid_verifier.accelerated.fused.backward import backward
from hybrid_verifier.accelerated.fused.forward import Step, forward
from hybrid_verifier.accelerated.fused.moving import (
    Tile,
    follow_activations,
    load_values,
    save,
    save_gains,
)
from hybrid_verifier.accelerated.fused.tile import (
    BLOCK,
    INF,
    LANES,
    MEAN_DECAY,
    SQUARE_DECAY,
    Block,
    Blocks,
    Frames,
    Limits,
    Lines,
    Planes,
    Records,
    Values,
    count,
    read,
    run,
    write,
)
from hybrid_verifier.accelerated.launch import Found, Network, Roots, Work
from hybrid_verifier.bounding import schedule

_WEIGHT_STRIDE = tl.constexpr(schedule.WEIGHT_STRIDE)
_WEIGHT_BRAKE = tl.constexpr(schedule.WEIGHT_BRAKE)

_INTEGERS = (
    *("tile_entries", "nodes", "size", "units", "slots"),
    *("norm", "clipped", "frames", "features", "width"),
    *("steps", "for_search", "with_points"),
)
"""Triton would compile again whenever one of these became 1, or a multiple of 16."""


def scratch_entries(nodes: int, size: int, units: int, slots: int) -> int:
    """The entries of all the planes that `_planes` lays out."""
    return 4 * size + 7 * units + 6 * slots + nodes + 1


@triton.jit
def _planes(scratch: Block, size: Block, units: Block, slots: Block) -> Planes:
    v, u, s = size * LANES, units * LANES, slots * LANES
    by_unit = scratch + 4 * v
    by_slot = by_unit + 7 * u
    return Planes(
        Values(scratch, scratch + v, scratch + 2 * v, scratch + 3 * v),
        Records(by_unit, by_unit + u, by_unit + 2 * u, by_unit + 3 * u),
        Lines(by_unit + 4 * u, by_unit + 5 * u, by_unit + 6 * u),
        Records(by_slot, by_slot + s, by_slot + 2 * s, by_slot + 3 * s),
        Limits(by_slot + 4 * s, by_slot + 5 * s),
        by_slot + 6 * s,
    )


@triton.jit
def _root(roots: Roots, at: Block) -> Roots:
    """One job's row of each table."""
    return Roots(
        roots.bias + at,
        roots.slope + at,
        roots.offset + at,
        roots.live + at,
        roots.units + at,
        roots.slots + at,
        roots.center + at,
        roots.floor + at,
        roots.ceiling + at,
        roots.scale + at,
        roots.unscale + at,
    )


@triton.jit(do_not_specialize=_INTEGERS)
def ascend(
    network: Network,
    roots: Roots,
    work: Work,
    found: Found,
    scratch: Block,
    tile_entries: Block,
    nodes: Block,
    size: Block,
    units: Block,
    slots: Block,
    norm: Block,
    clipped: Block,
    frames: Block,
    features: Block,
    width: Block,
    steps: Block,
    for_search: Block,
    with_points: Block,
    rates: Blocks,
) -> None:
    """`rates` are the effort's `alpha_rate`, `beta_rate` and `decay`."""
    index = tl.program_id(0).to(tl.int64)
    row, job = index * LANES + tl.arange(0, LANES), tl.load(work.job + index)
    at = job.to(tl.int64) * (size + 1)
    root = _root(roots, at)
    region = Frames(norm, clipped, frames, features, width, tl.load(work.eps + job))
    planes = _planes(scratch + index * tile_entries * LANES, size, units, slots)
    leaf = tl.load(work.leaf + row).to(tl.int64)[None, :]
    target, anchor = tl.load(work.target + row)[None, :], tl.load(work.anchor + row)[None, :]
    tile = Tile(index, row[None, :], leaf, target, anchor, size, frames * features, units, slots)
    load_values(tile, (work.box_lower + at, work.box_upper + at), root, work, planes)
    follow_activations(network, nodes, root, planes.by_value)
    bound, weight = _climb(tile, network, nodes, root, region, work, planes, steps, rates)
    tl.store(found.estimate + row, bound)
    save(tile, root, planes, weight, found, for_search != 0, with_points != 0)
    if for_search != 0:
        save_gains(tile, network, nodes, root, planes, found)


@triton.jit
def _climb(
    tile: Tile,
    network: Network,
    nodes: Block,
    root: Roots,
    frames: Frames,
    work: Work,
    planes: Planes,
    steps: Block,
    rates: Blocks,
) -> Blocks:
    """Leaves the tile at each row's best multipliers, and returns their bounds and weights."""
    row = tile.number * LANES + tl.arange(0, LANES)
    sign, goal = tl.load(work.sign + row), tl.load(work.goal + row)
    anchor = tl.load(work.anchor + row)
    weight, best = tl.load(work.weight + row), tl.full((LANES,), -INF, tl.float32)
    bound, best_weight = best, weight
    stride, pushed = tl.full((LANES,), _WEIGHT_STRIDE, tl.float32), tl.full((LANES,), 0, tl.float32)
    step = 0
    rate = 1.0
    means = 0.0
    squares = 0.0
    # Sweep `steps + 1` runs only if some row has to go back to its best multipliers.
    while step <= steps + 1:
        _seed(tile, planes.by_value.c, sign * weight)
        bound = backward(network, nodes, root, frames, planes) / weight
        at_best = bound >= best
        best, best_weight = tl.where(at_best, bound, best), tl.where(at_best, weight, best_weight)
        if (step < steps) & _any(best <= goal):
            means, squares = means * MEAN_DECAY + 1, squares * SQUARE_DECAY + 1
            size = rate * tl.sqrt(squares) / means
            sizes = Step(size * rates[0], size * rates[1], at_best[None, :])
            forward(network, nodes, root, frames, planes, sizes)
            weight, stride, pushed = _move_weight(planes.by_value.y, anchor, weight, stride, pushed)
            step, rate = step + 1, rate * rates[2]
        elif (step <= steps) & _any(~at_best):
            _return_to_best(planes.alpha, count(root.units, 0, tile.size), ~at_best)
            _return_to_best(planes.beta, count(root.slots, 0, tile.size), ~at_best)
            weight, step = best_weight, steps + 1
        else:
            step = steps + 2
    return bound, weight


@triton.jit
def _any(flags: Block) -> Block:
    return tl.sum(flags.to(tl.int32), 0) > 0


@triton.jit
def _seed(tile: Tile, c: Block, on_target: Block) -> None:
    for block in range(0, tile.size, BLOCK):
        v, inside = run(block, tile.size)
        seed = tl.where(v == tile.target, on_target[None, :], 0.0)
        write(c, v, seed + tl.where(v == tile.anchor, 1.0, 0.0), inside)
    tl.debug_barrier()


@triton.jit
def _move_weight(y: Block, anchor: Block, weight: Block, stride: Block, pushed: Block) -> Blocks:
    """Where the minimiser keeps the anchor positive, the anchor deserves more of the objective."""
    value = tl.load(y + anchor * LANES + tl.arange(0, LANES), anchor >= 0, other=0.0)
    push = tl.where(value > 0, -1.0, 1.0)
    stride = tl.where(push * pushed < 0, stride * _WEIGHT_BRAKE, stride)
    factor = tl.where(push > 0, 1 + stride, 1 / (1 + stride))
    return tl.where(anchor >= 0, weight * factor, weight), stride, push


@triton.jit
def _return_to_best(records: Records, entries: Block, fallen: Block) -> None:
    for block in range(0, entries, BLOCK):
        k, inside = run(block, entries)
        write(records.now, k, read(records.best, k, inside), inside & fallen[None, :])
    tl.debug_barrier()
