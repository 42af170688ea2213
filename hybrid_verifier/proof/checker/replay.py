"""Sees that a counterexample lies in the region and violates the claim."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from flint import arb, ctx, fmpq

from hybrid_verifier.arrays import Floats
from hybrid_verifier.network.program import Affine, Product, Program, Unary
from hybrid_verifier.proof.certificate import Certificate
from hybrid_verifier.proof.checker.front import CheckedFront
from hybrid_verifier.proof.checker.properties import Rejected
from hybrid_verifier.proof.checker.tails import Margins
from hybrid_verifier.proof.checker.units import activate, is_rational

_BITS = (128, 512, 4096)
_RATIONAL_PRODUCTS = 8
"""Each product can double the length of a rational."""


def replay(front: CheckedFront, witness: Floats, margins: Margins) -> None:
    """Returns only if `witness` is a counterexample, or the rounding of one."""
    x = witness if front.change.variables is None else front.change.variables
    if x.shape != (margins.program.steps, margins.program.features) or not _allowed(front, x):
        raise Rejected("its counterexample lies outside the region")
    if x is not witness:
        exact = front.frames(x[: len(front.moves.center)])
        if ((exact < front.given.floor) | (exact > front.given.ceiling)).any():
            raise Rejected("its counterexample lies outside the region")
        below, above = np.nextafter(witness, -np.inf), np.nextafter(witness, np.inf)
        if ((exact <= below) | (exact >= above)).any():
            raise Rejected("its counterexample is not what its variables make")
    elif front.change.fault or front.change.tokens is not None:
        raise Rejected("its counterexample has no variables")
    violated(x, margins)


def violated(x: Floats, margins: Margins) -> None:
    """Returns only if some rival wins at the variables `x`."""
    nodes = margins.program.nodes
    curved = not all(map(is_rational, margins.program.activations))
    rational = not curved and sum(isinstance(n, Product) for n in nodes) <= _RATIONAL_PRODUCTS
    for bits in _BITS[:1] if rational else _BITS:
        with ctx.workprec(bits):
            found = _outputs(margins.program, x, _rational if rational else arb)
        lost = [m < 0 if k in margins.strict else m <= 0 for k, m in enumerate(found)]
        if any(all(lost[k] for k in rival) for rival in margins.rivals):
            return
    raise Rejected("its counterexample does not violate the claim")


def _rational(number: float) -> fmpq:
    return fmpq(*float(number).as_integer_ratio())


def _allowed(front: CheckedFront, x: Floats) -> bool:
    (rows, state), change = np.split(x, [len(front.moves.center)]), front.change
    if change.tokens is not None and not np.isin(rows, (0, 1)).all():
        return False
    if change.most is not None and (rows != front.moves.center).any(axis=1).sum() > change.most:
        return False
    return _inside(front.moves, rows) and (front.state is None or _inside(front.state, state))


def _inside(given: Certificate, x: Floats) -> bool:
    still = (given.scale > 0) | (x == given.center)
    if not ((given.floor <= x) & (x <= given.ceiling) & still).all():
        return False
    if given.eps is None:
        return True
    exact: Callable[[Floats], Floats] = np.frompyfunc(_rational, 1, 1)
    eps, scale = _rational(given.eps), np.where(given.scale > 0, given.scale, 1)
    moves = np.abs(exact(x) - exact(given.center)) / exact(scale)
    if given.norm == "2":
        return all(sum(frame * frame) <= eps * eps for frame in moves)
    return all((sum(frame) if given.norm == "1" else max(frame)) <= eps for frame in moves)


def _outputs(program: Program, x: Floats, exactly: Callable[[float], Any]) -> Floats:
    exact = np.frompyfunc(exactly, 1, 1)
    weight = cache(lambda content: exact(np.frombuffer(content)))
    values = np.full(program.size, exactly(0), object)
    values[: program.inputs] = exact(x.ravel())
    for node in program.nodes:
        own = values[node.values]
        if isinstance(node, Affine) and node.divisors is not None:
            own[:] = values[node.terms[0].sources] / exact(node.divisors)
        elif isinstance(node, Affine):
            for bias in node.biases:
                own += exact(bias)
            for term in node.terms:
                w, read = (
                    weight(term.weight.tobytes()).reshape(term.weight.shape),
                    values[term.sources],
                )
                own[term.rows] += w * read if w.ndim == 1 else w @ read
        elif isinstance(node, Unary):
            own[:] = [
                activate(node.activation, y, exactly) for y in values[node.run_from(node.source)]
            ]
        else:
            own[:] = values[node.run_from(node.left)] * values[node.run_from(node.right)]
    return values[program.outputs]
