"""The network itself and its gradient, on a tile of points, in float32."""

from functools import lru_cache

import numpy as np

from hybrid_verifier.arrays import Floats
from hybrid_verifier.kernel.compiling import formula, routine
from hybrid_verifier.kernel.lanes import Lanes, View, where
from hybrid_verifier.trusted.curves import FLOAT32_TERMS, activate, curve
from hybrid_verifier.trusted.matrices import Subset, at, pull_back, push_forward
from hybrid_verifier.trusted.packing import AFFINE, CURVE, PRODUCT, RAMP, RECTIFIER, PackedProgram


@lru_cache(maxsize=8)
def every_value(size: int) -> Subset:
    return Subset(np.arange(size), np.arange(size + 1))


@routine
def evaluate(program: PackedProgram, values: Subset, first: int, y: View) -> None:
    """Computes the values of the nodes from `first` on."""
    for n in range(first, len(program.nodes)):
        node, shape = program.nodes[n], program.shapes[n]
        for v in range(node.start, node.stop):
            a, b = v - node.start + node.first, v - node.start + node.second
            if node.kind == AFFINE:
                y[v] = at(program.bias, v)
            elif node.kind == PRODUCT:
                y[v] = y[a] * y[b]
            else:
                y[v] = activate(node.kind, shape, y[a], FLOAT32_TERMS)
        if node.kind == AFFINE:
            terms = program.terms[node.first : node.second]
            push_forward(terms, program.weights, values, values, y, y)


@routine
def differentiate(program: PackedProgram, values: Subset, first: int, y: View, c: View) -> None:
    """Carries the gradient `c` back through the nodes from the last down to `first`."""
    for n in range(len(program.nodes) - 1, first - 1, -1):
        node, shape = program.nodes[n], program.shapes[n]
        if node.kind == AFFINE:
            pull_back(program.terms[node.first : node.second], program.weights, values, values, c)
            continue
        for v in range(node.start, node.stop):
            a, b = v - node.start + node.first, v - node.start + node.second
            if node.kind == PRODUCT:
                c[a] += c[v] * y[b]
                c[b] += c[v] * y[a]
            else:
                c[a] += c[v] * derivative(node.kind, shape, y[a], y[v])


@formula
def derivative(kind: int, shape: Floats, source: Lanes, value: Lanes) -> Lanes:
    if kind == RECTIFIER:
        return where(source > 0, 1, shape[0])
    if kind == RAMP:
        inside = (source > shape[0]) & (source < shape[1])
        return where(inside, (shape[3] - shape[2]) / (shape[1] - shape[0]), 0)
    if kind == CURVE:
        return curve(source, shape, FLOAT32_TERMS)[1]
    return shape[0] ** 2 - (value - shape[1]) * (value - shape[1])
