"""The steps of `search/attack.py` in `[values, rows]` tensors. The host waits once, at the end."""

from math import inf

import numpy as np
import torch
from torch import Tensor, where

from hybrid_verifier.accelerated.ascent import placed
from hybrid_verifier.accelerated.minimiser import minimiser
from hybrid_verifier.arrays import Floats, on_host
from hybrid_verifier.bounding.gradient import derivative
from hybrid_verifier.bounding.reduction import FastProblem
from hybrid_verifier.trusted.curves import FLOAT32_TERMS, activate
from hybrid_verifier.trusted.device_formulas import on_tensors
from hybrid_verifier.trusted.device_program import TensorProgram, add_product
from hybrid_verifier.trusted.packing import PRODUCT


def lowest_points(
    fast: FastProblem,
    counted: Floats,
    starts: Floats,
    strides: Floats,
    momentum: float,
    device: torch.device,
) -> Floats:
    """Where on each row's way the greatest of the margins that it has `counted` was least."""
    program, region = placed(fast, device)
    inputs, outputs, counts = (
        region.inputs,
        program.nodes[-1].values,
        program.numbers(counted.T) > 0,
    )
    bias, best_x = program.numbers(program.packed.bias[inputs:, None]), program.numbers(starts.T)
    y, c = bias.new_zeros(2, outputs.stop, len(starts))
    slopes, forms = (
        y.new_empty(2, len(program.curved), len(starts)),
        [*program.forms(program.curved)],
    )
    y[:inputs], best = best_x, y.new_full((len(starts),), inf)
    for stride in [*strides.tolist(), None]:
        y[inputs:] = bias
        _evaluate(program, y)
        margin = where(counts, y[outputs], -inf).amax(0)
        best, best_x = torch.fmin(best, margin), where(margin < best, y[:inputs], best_x)
        if stride is None:
            break
        for kind, shape, _, place, v, a, b in forms:
            if kind == PRODUCT:
                slopes[0, place], slopes[1, place] = y[b], y[a]
            else:
                slopes[0, place] = on_tensors(derivative)(kind, shape, y[a], y[v])
        c[:inputs].mul_(momentum)
        c[inputs:].zero_()
        c[outputs] = counts & (y[outputs] == margin)
        program.pull_back(len(program.nodes), c, lambda node: slopes[:, node.place])
        region.frames(y).lerp_(minimiser(region, region.frames(c)), stride)
    return np.ascontiguousarray(on_host(best_x)[0].T)


def _evaluate(program: TensorProgram, y: Tensor) -> None:
    """`y` holds the inputs and the biases."""
    forms = zip(program.packed.nodes["kind"].tolist(), program.packed.shapes.tolist(), strict=True)
    for (values, terms, operands, _), (kind, shape) in zip(program.nodes, forms, strict=True):
        for rows, sources, weight in terms:
            add_product(y[rows], weight, y[sources])
        if kind == PRODUCT:
            torch.mul(y[operands[0]], y[operands[1]], out=y[values])
        elif operands:
            y[values] = on_tensors(activate)(kind, shape, y[operands[0]], FLOAT32_TERMS)
