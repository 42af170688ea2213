"""An affine node's terms applied to a tile, forwards or transposed, skipping what is not live."""

from typing import Any, NamedTuple

from numpy import uintp

from hybrid_verifier.arrays import Floats, Integers
from hybrid_verifier.kernel.compiling import formula, slicing
from hybrid_verifier.kernel.lanes import Lanes, View, address, full

Quad = tuple[Lanes, Lanes, Lanes, Lanes]


class Subset(NamedTuple):
    """Some values in ascending order. `rank[v]` counts the members below `v`."""

    members: Integers
    rank: Integers


@slicing
def within(subset: Subset, start: int, stop: int) -> Integers:
    return subset.members[subset.rank[start] : subset.rank[stop]]


@formula
def holds(subset: Subset, value: int) -> bool:
    return subset.rank[value + 1] > subset.rank[value]


@formula
def at(array: Any, index: int) -> Any:
    """`array[index]` without Python's wrap-around, whose test would cost more than the product."""
    return array[uintp(index)]


@formula
def push_forward(
    terms: Any, weights: Floats, rows: Subset, sources: Subset, x: View, y: View
) -> None:
    """`y[rows] += W x[sources]` for each term."""
    for term in terms:
        outs = within(rows, term.row, term.row + term.rows)
        if term.diagonal:
            for row in outs:
                source = row - term.row + term.source
                if holds(sources, source):
                    y[row] += at(weights, term.offset + row - term.row) * x[source]
        else:
            ins = within(sources, term.source, term.source + term.sources)
            origin = term.offset - term.row * term.sources - term.source
            _accumulate(weights, origin, outs, term.sources, ins, 1, x, y)


@formula
def pull_back(terms: Any, weights: Floats, rows: Subset, sources: Subset, c: View) -> None:
    """`c[sources] += Wᵀ c[rows]` for each term."""
    for term in terms:
        ins = within(rows, term.row, term.row + term.rows)
        if term.diagonal:
            for row in ins:
                c[row - term.row + term.source] += (
                    at(weights, term.offset + row - term.row) * c[row]
                )
        elif len(ins):
            outs = within(sources, term.source, term.source + term.sources)
            origin = term.offset - term.row * term.sources - term.source
            _accumulate(weights, origin, outs, 1, ins, term.sources, c, c)


@formula
def _accumulate(
    weights: Floats,
    origin: int,
    outs: Integers,
    out_stride: int,
    ins: Integers,
    in_stride: int,
    given: View,
    tile: View,
) -> None:
    """`tile[o] += Σᵢ weights[origin + o·out_stride + i·in_stride] · given[i]`.

    Eight sums stay in registers, which is enough to hide the latency of a multiply-add.
    """
    zero = full(tile, 0)
    for block in range(0, len(outs), 8):
        first = _lines(weights, outs, block, origin, out_stride)
        second = _lines(weights, outs, block + 4, origin, out_stride)
        a = b = (zero, zero, zero, zero)
        for k in range(len(ins)):
            i = at(ins, k)
            a = _multiply_add(a, first, i * in_stride, given[i])
            b = _multiply_add(b, second, i * in_stride, given[i])
        _add(tile, outs, block, a)
        _add(tile, outs, block + 4, b)


@formula
def _lines(weights: Floats, outs: Integers, k: int, origin: int, stride: int) -> Any:
    """Where four outputs' weights start. Past the end the last repeats, and `_add` drops it."""
    last = len(outs) - 1
    return (
        address(weights, origin + at(outs, min(k, last)) * stride),
        address(weights, origin + at(outs, min(k + 1, last)) * stride),
        address(weights, origin + at(outs, min(k + 2, last)) * stride),
        address(weights, origin + at(outs, min(k + 3, last)) * stride),
    )


@formula
def _multiply_add(sums: Quad, lines: Any, shift: int, x: Lanes) -> Quad:
    return (
        sums[0] + lines[0][shift] * x,
        sums[1] + lines[1][shift] * x,
        sums[2] + lines[2][shift] * x,
        sums[3] + lines[3][shift] * x,
    )


@formula
def _add(tile: View, outs: Integers, k: int, sums: Quad) -> None:
    if k < len(outs):
        tile[at(outs, k)] += sums[0]
    if k + 1 < len(outs):
        tile[at(outs, k + 1)] += sums[1]
    if k + 2 < len(outs):
        tile[at(outs, k + 2)] += sums[2]
    if k + 3 < len(outs):
        tile[at(outs, k + 3)] += sums[3]
