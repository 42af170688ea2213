"""What kind of number a program puts out, whatever its input. This proves nothing."""

import math
from functools import lru_cache

import numpy as np

from hybrid_verifier.network.program import Product, Program, Unary

_FAR = 1e30
"""Stands for infinity, which would make NaN of a product with zero."""


@lru_cache(maxsize=16)
def output_range(program: Program) -> tuple[float, float]:
    """The interval that the last activations confine the outputs to, rounded to six decimals.

    It is (0, 1) for a hard sigmoid or a mean or maximum of sigmoids. What a dense layer gives is a
    plain score, and counts as unbounded, unless that layer only averages.
    """
    ends = np.tile([[-_FAR], [_FAR]], program.size)
    for node in program.nodes:
        if node.place.gate == "maximum" and isinstance(node, Unary):
            # In a + relu(b − a), the steps a and b have one range, and so has their maximum.
            found = np.zeros_like(ends[:, node.values])
        elif isinstance(node, Unary):
            low, high = ends[:, node.run_from(node.source)]
            found = node.activation(
                np.stack([low, high, np.clip(node.activation.valley, low, high)])
            )
        elif isinstance(node, Product):
            left, right = ends[:, node.run_from(node.left)], ends[:, node.run_from(node.right)]
            found = (left[:, None] * right).reshape(4, -1)
        else:
            found = np.tile(node.bias, (2, 1))
            rows = [term.weight[0] for term in node.terms if term.weight.ndim == 2]
            averages = abs(sum(map(np.sum, rows)) - 1) < 1e-6 and min(map(np.min, rows)) >= 0
            for term in node.terms:
                if term.weight.ndim == 1:
                    found[:, term.rows] += np.sort(ends[:, term.sources] * term.weight, axis=0)
                elif averages and term.weight.min() >= 0:
                    found[:, term.rows] += ends[:, term.sources] @ term.weight.T
                else:
                    found[:, term.rows] += [[-_FAR], [_FAR]]
        ends[:, node.values] = np.clip([found.min(axis=0), found.max(axis=0)], -_FAR, _FAR)
    return _rounded(ends[0, program.outputs].min()), _rounded(ends[1, program.outputs].max())


def _rounded(end: float) -> float:
    return round(float(end), 6) if abs(end) < math.sqrt(_FAR) else math.copysign(math.inf, end)
