"""Runs a program without rounding: in rationals, or in balls where an activation is curved."""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np
from flint import arb, arb_mat, ctx, fmpq, fmpq_mat

from hybrid_verifier.arrays import Floats
from hybrid_verifier.deadline import NEVER, Deadline
from hybrid_verifier.network.activations import Exactly, Number
from hybrid_verifier.network.program import Affine, Node, Product, Program, Term, Unary

_BALL_BITS = (128, 512, 4096)


def rational(number: float) -> fmpq:
    return fmpq(*float(number).as_integer_ratio())


def rounded_up(number: Number) -> float:
    upper = arb(number).upper()
    nearest = float(upper)
    return nearest if arb(nearest) >= upper else math.nextafter(nearest, math.inf)


def replay(program: Program, x: Floats, deadline: Deadline = NEVER) -> Iterator[list[Number]]:
    """Every value at `x`: once in rationals, or in ever narrower balls until the caller stops."""
    if all(f.piecewise_linear for f in program.activations) and not _squares(program):
        yield _run(program, x, rational, deadline)
        return
    for bits in _BALL_BITS:
        yield in_balls(program, x, deadline, bits)


def in_balls(
    program: Program, x: Floats, deadline: Deadline, bits: int = _BALL_BITS[0]
) -> list[Number]:
    """A ball around every value at `x`. Unlike rationals, they do not grow from step to step."""
    with ctx.workprec(bits):
        return _run(program, x, arb, deadline)


def _squares(program: Program) -> bool:
    """Whether there are so many products that rationals, which double in length, are hopeless."""
    return sum(isinstance(node, Product) for node in program.nodes) > 8


def _run(program: Program, x: Floats, number: Exactly, deadline: Deadline) -> list[Number]:
    values = [number(entry) for entry in x.ravel().tolist()]
    for node in program.nodes:
        deadline.check()
        values += _node(node, values, number)
    return values


def _node(node: Node, values: list[Number], number: Exactly) -> list[Number]:
    if isinstance(node, Affine) and node.divisors is not None:
        pairs = zip(values[node.terms[0].sources], node.divisors.tolist(), strict=True)
        return [y / number(divisor) for y, divisor in pairs]
    if isinstance(node, Affine):
        total = [number(0)] * node.width
        for bias in node.biases:
            total = [a + number(b) for a, b in zip(total, bias.tolist(), strict=True)]
        for term in node.terms:
            added = _term(term, values[term.sources], number)
            total[term.rows] = [a + b for a, b in zip(total[term.rows], added, strict=True)]
        return total
    if isinstance(node, Unary):
        return [node.activation.exact(y, number) for y in values[node.run_from(node.source)]]
    left, right = values[node.run_from(node.left)], values[node.run_from(node.right)]
    return [a * b for a, b in zip(left, right, strict=True)]


def _term(term: Term, sources: list[Number], number: Exactly) -> list[Number]:
    if term.weight.ndim == 1:
        return [number(w) * y for w, y in zip(term.weight.tolist(), sources, strict=True)]
    matrix = _matrix(term.weight.tobytes(), term.weight.shape, number)
    return list((matrix * type(matrix)(len(sources), 1, sources)).entries())


@lru_cache(maxsize=32)
def _matrix(content: bytes, shape: tuple[int, ...], number: Exactly) -> Any:
    entries = [number(entry) for entry in np.frombuffer(content).tolist()]
    return (arb_mat if number is arb else fmpq_mat)(shape[0], shape[1], entries)
