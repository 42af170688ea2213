"""Moves runs of columns between a table with a row for each lane and a tile, 16 by 16 at a time."""

from typing import Any

from llvmlite import ir
from numba import types

from hybrid_verifier.arrays import Floats, Integers
from hybrid_verifier.kernel.compiling import routine
from hybrid_verifier.kernel.lanes import LANES, View, cells, gather, intrinsic, scatter, skip

_SINGLES = ir.VectorType(ir.FloatType(), LANES)


@routine
def gather_run(
    table: Floats, rows: Integers, first: int, count: int, tile: View, step: int
) -> None:
    """`tile[k · step] = table[rows, first + k]` in float32, for k below `count`."""
    for k in range(0, count, LANES if count >= LANES else 1):
        if count < LANES:
            tile[k * step] = gather(table, rows, first + k)
        else:
            start = min(k, count - LANES)
            _gather_block(table, rows, first + start, skip(tile, start * step), step)


@routine
def scatter_run(
    table: Floats, rows: Integers, first: int, count: int, tile: View, step: int
) -> None:
    """The reverse. A row that is named twice gets the first of its lanes."""
    for k in range(0, count, LANES if count >= LANES else 1):
        if count < LANES:
            scatter(table, rows, first + k, tile[k * step])
        else:
            start = min(k, count - LANES)
            _scatter_block(table, rows, first + start, skip(tile, start * step), step)


@intrinsic
def _gather_block(typing: Any, table: Any, rows: Any, column: Any, tile: Any, step: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        runs, entries = _block(context, builder, signature, operands)
        loaded = [builder.fptrunc(builder.load(run, align=4), _SINGLES) for run in runs]
        for entry, lanes in zip(entries, _transposed(builder, loaded), strict=True):
            builder.store(lanes, entry, align=4)
        return context.get_dummy_value()

    return types.none(table, rows, types.intp, tile, types.intp), emit


@intrinsic
def _scatter_block(typing: Any, table: Any, rows: Any, column: Any, tile: Any, step: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        runs, entries = _block(context, builder, signature, operands)
        by_row = _transposed(builder, [builder.load(entry, align=4) for entry in entries])
        for run, numbers in zip(runs[::-1], by_row[::-1], strict=True):
            builder.store(numbers, run, align=4)
        return context.get_dummy_value()

    return types.none(table, rows, types.intp, tile, types.intp), emit


def _block(
    context: Any, builder: Any, signature: Any, operands: Any
) -> tuple[list[Any], list[Any]]:
    """Pointers to the block's run in each row of the table, and to its entries in the tile."""
    if signature.args[0].layout != "C":
        raise TypeError("a run must be contiguous")
    tile, step = operands[3:]
    run = ir.VectorType(context.get_value_type(signature.args[0].dtype), LANES).as_pointer()
    runs = [builder.bitcast(cell, run) for cell in cells(context, builder, signature, operands)]
    return runs, [builder.gep(tile, [builder.mul(step, step.type(k))]) for k in range(LANES)]


def _transposed(builder: Any, vectors: list[Any]) -> list[Any]:
    """Four perfect shuffles of the 256 numbers."""
    half, mask = LANES // 2, ir.VectorType(ir.IntType(32), LANES)
    zips = [mask([first + k // 2 + k % 2 * LANES for k in range(LANES)]) for first in (0, half)]
    for _ in range(LANES.bit_length() - 1):
        pairs = zip(vectors[:half], vectors[half:], strict=True)
        vectors = [builder.shuffle_vector(a, b, order) for a, b in pairs for order in zips]
    return vectors
