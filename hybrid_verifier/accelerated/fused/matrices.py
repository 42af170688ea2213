"""An affine node's terms applied to a plane, forwards or transposed, on the tensor cores."""

import triton
import triton.language as tl

from hybrid_verifier.accelerated.fused.tile import (
    BLOCK,
    Block,
    Blocks,
    add,
    blank,
    read,
    run,
)
from hybrid_verifier.accelerated.launch import Network


@triton.jit
def apply_terms(
    network: Network, first: Block, stop: Block, plane: Block, transposed: tl.constexpr
) -> None:
    """`plane[rows] += W plane[sources]` for each term, or `plane[sources] += Wᵀ plane[rows]`."""
    for t in range(first, stop):
        term = network.terms + 6 * t
        row, rows = tl.load(term), tl.load(term + 1)
        source, sources = tl.load(term + 2), tl.load(term + 3)
        weight, diagonal = network.weights + tl.load(term + 4), tl.load(term + 5)
        if transposed:
            _accumulate(plane, weight, diagonal, (source, sources, 1), (row, rows, sources))
        else:
            _accumulate(plane, weight, diagonal, (row, rows, sources), (source, sources, 1))
        tl.debug_barrier()


@triton.jit
def _accumulate(plane: Block, weight: Block, diagonal: Block, outs: Blocks, ins: Blocks) -> None:
    """`outs` and `ins` are each a first value, a number of values, and their stride in `weight`."""
    for out_first in range(0, outs[1], BLOCK):
        o, written = run(out_first, outs[1])
        total = blank()
        if diagonal != 0:
            total = tl.load(weight + o, written, other=0.0) * read(plane, ins[0] + o, written)
        else:
            for in_first in range(0, ins[1], BLOCK):
                i, taken = run(in_first, ins[1])
                across = in_first + tl.arange(0, BLOCK)[None, :]
                entries = weight + o * outs[2] + across * ins[2]
                matrix = tl.load(entries, written & (across < ins[1]), other=0.0)
                # One TF32 product keeps three digits, and its error would compound with the steps.
                vectors = read(plane, ins[0] + i, taken)
                total = tl.dot(matrix, vectors, total, input_precision="tf32x3")
        add(plane, outs[0] + o, total, written)
