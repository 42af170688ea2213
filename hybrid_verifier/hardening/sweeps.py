"""A program's values and their gradients on the CPU, by the attack's compiled sweeps.

Autograd would spend ten times as long on the thousands of small nodes.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from hybrid_verifier.arrays import Floats, Integers
from hybrid_verifier.bounding.gradient import differentiate, evaluate, every_value
from hybrid_verifier.kernel import lanes
from hybrid_verifier.kernel.compiling import entry
from hybrid_verifier.kernel.lanes import LANES, view
from hybrid_verifier.trusted.matrices import Subset
from hybrid_verifier.trusted.packing import PackedProgram


class Uses(NamedTuple):
    """The values that a weight adds to and reads, `[rows, terms]` and `[sources, terms]`."""

    offset: int
    diagonal: bool
    rows: Integers
    sources: Integers


def uses_of(program: PackedProgram, offsets: Iterable[int]) -> list[Uses]:
    alike = defaultdict(list)
    for number, offset in enumerate(program.terms["offset"].tolist()):
        alike[offset].append(number)
    return [
        Uses(
            terms[0]["offset"],
            terms[0]["diagonal"],
            np.arange(terms[0]["rows"])[:, None] + terms["row"],
            np.arange(terms[0]["sources"])[:, None] + terms["source"],
        )
        for terms in (program.terms[alike[offset]] for offset in offsets)
    ]


class CompiledRun(torch.autograd.Function):
    """The `wanted` values at `[batch, inputs]`, in float32, with other `weights` and `bias`.

    No value is wanted twice. Only the `trained` weights get a gradient.
    """

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weights: Tensor,
        bias: Tensor,
        program: PackedProgram,
        trained: list[Uses],
        wanted: Integers,
    ) -> Tensor:
        ctx.program = program._replace(
            shapes=program.shapes.astype(np.float32),
            weights=weights.detach().numpy(),
            bias=bias.detach().numpy(),
        )
        ctx.trained, ctx.wanted, ctx.inputs = trained, wanted, x.shape[1]
        ctx.y = y = lanes.empty(-(-len(x) // LANES), len(bias))
        y[:, : ctx.inputs] = _tiled(x)
        _sweep(ctx.program, every_value(len(bias)), y, y, False)
        return _untiled(y.take(wanted, 1))[: len(x)]

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        y, c = ctx.y, lanes.empty(*ctx.y.shape[:2])
        c[...] = 0
        c[:, ctx.wanted] = _tiled(gradients[0])
        _sweep(ctx.program, every_value(y.shape[1]), y, c, True)
        of_x = _untiled(c[:, : ctx.inputs])[: len(gradients[0])]
        if not ctx.needs_input_grad[1]:
            return of_x, None, None, None, None, None
        of_weights = np.zeros_like(ctx.program.weights)
        for offset, diagonal, rows, sources in ctx.trained:
            left = c.take(rows, 1).reshape(len(y), len(rows), -1)
            right = y.take(sources, 1).reshape(len(y), len(sources), -1)
            total = ((left * right).sum(2) if diagonal else left @ right.mT).sum(0)
            of_weights[offset : offset + total.size] = total.ravel()
        of_bias = (c @ np.ones(LANES, np.float32)).sum(0)
        return of_x, torch.from_numpy(of_weights), torch.from_numpy(of_bias), None, None, None


def _tiled(rows: Tensor) -> Floats:
    if spare := -len(rows) % LANES:
        rows = torch.cat([rows, rows.new_zeros(spare, rows.shape[1])])
    return rows.detach().reshape(-1, LANES, rows.shape[1]).mT.numpy()


def _untiled(tiles: Floats) -> Tensor:
    return torch.from_numpy(tiles).mT.contiguous().flatten(0, 1)


@entry
def _sweep(program: PackedProgram, values: Subset, y: Floats, c: Floats, back: bool) -> None:
    for tile in range(len(y)):
        if back:
            differentiate(program, values, 0 * tile, view(y[tile]), view(c[tile]))
        else:
            evaluate(program, values, 0 * tile, view(y[tile]))
