"""Matrix products: dense layers, and the two products of attention."""

import math
from collections.abc import Callable

import numpy as np

from hybrid_verifier.arrays import Floats, Integers
from hybrid_verifier.formats.graph.attention import attended
from hybrid_verifier.formats.graph.entrywise import multiply
from hybrid_verifier.formats.graph.layers import total
from hybrid_verifier.formats.graph.limits import check_shape
from hybrid_verifier.formats.graph.tape import (
    Kind,
    Symbolic,
    Tape,
    Tensor,
    by_row,
    raw,
    runs,
)
from hybrid_verifier.network.attention import dot


def matmul(tape: Tape, a: Tensor, b: Tensor) -> Tensor:
    """`a @ b`. Two constants stay apart in the program too, as their product would round."""
    if isinstance(b, Symbolic) and not isinstance(a, Symbolic):
        if b.ndim == 1 or a.ndim == 1:
            return matmul(tape, _transposed(tape, b), _transposed(tape, a))
        return _transposed(tape, matmul(tape, _transposed(tape, b), _transposed(tape, a)))
    if not (a.ndim and b.ndim) or a.shape[-1] != b.shape[max(b.ndim - 2, 0)]:
        raise ValueError(f"shapes {list(a.shape)} and {list(b.shape)} cannot be multiplied")
    if b.ndim == 1:
        return tape.move(lambda y: y[..., 0], matmul(tape, a, tape.move(lambda y: y[:, None], b)))
    if a.ndim == 1:
        return tape.move(lambda y: y[..., 0, :], matmul(tape, tape.move(np.atleast_2d, a), b))
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    shape, weight = check_shape((*stack, a.shape[-2], b.shape[-1])), raw(b)[(0,) * (b.ndim - 2)]
    if isinstance(b, Symbolic) or (b.ndim > 2 and not (b == weight).all()):
        return Symbolic(_pair_by_pair(tape, tape.ids(a), b, stack).reshape(shape))
    if not isinstance(a, Symbolic) and not a.any():
        return np.zeros(shape)
    ids = by_row(_dense(tape, np.asarray(weight, np.float64).T), tape, tape.ids(a))
    tape.describe(f"dense, {weight.shape[0]} to {weight.shape[1]}")
    return Symbolic(np.broadcast_to(ids, shape))


def einsum(tape: Tape, equation: str, a: Tensor, b: Tensor) -> Tensor:
    """Of two tensors, as a matrix product."""
    match equation.replace(" ", "").replace("->", ",").split(","):
        case [left, right, result] if all(
            t.count(k) == 1 for t in (left, right) for k in t if k != "."
        ):
            spare = "ΑΒΓΔΕΖΗΘ"
            extra = [
                spare[len(spare) - t.ndim + len(s) - 3 :] * ("..." in s)
                for s, t in ((left, a), (right, b))
            ]
            left, right = left.replace("...", extra[0]), right.replace("...", extra[1])
            result = result.replace("...", max(extra, key=len))
        case _:
            raise ValueError("only two operands with a stated result and no diagonals are read")
    stack = [k for k in result if k in left and k in right]
    rows, columns = ([k for k in result if k in own and k not in stack] for own in (left, right))
    summed = [k for k in left if k not in result]
    if set(summed) != set(right) - set(result):
        raise ValueError("it sums over an axis that only one operand has; sum that first")
    sizes = dict(zip(left + right, a.shape + b.shape, strict=True))

    def matrices(tensor: Tensor, letters: str, first: list[str], second: list[str]) -> Tensor:
        order = [letters.index(k) for k in stack + first + second]
        shape = [math.prod(sizes[k] for k in part) for part in (first, second)]
        return tape.move(
            lambda x: (y := x.transpose(order)).reshape(*y.shape[: len(stack)], *shape), tensor
        )

    product = matmul(tape, matrices(a, left, rows, summed), matrices(b, right, summed, columns))
    shape = [*product.shape[:-2], *(sizes[k] for k in rows + columns)]
    order = [(stack + rows + columns).index(k) for k in result]
    return tape.move(lambda y: y.reshape(shape).transpose(order), product)


def _pair_by_pair(tape: Tape, a: Integers, b: Tensor, stack: tuple[int, ...]) -> Integers:
    """The products of two stacks of matrices, in the stack's order."""
    lefts, rights = (np.broadcast_to(x, (*stack, *x.shape[-2:])) for x in (a, raw(b)))
    known: dict[bytes, Tensor] = {}
    results = []
    for at in np.ndindex(stack):
        left, right = lefts[at], rights[at]
        if (key := left.tobytes() + right.tobytes()) not in known:
            computed = isinstance(b, Symbolic)
            known[key] = (
                _bilinear(tape, left, right) if computed else matmul(tape, Symbolic(left), right)
            )
        results.append(raw(known[key]))
    return np.stack(results)


def _bilinear(tape: Tape, a: Integers, b: Integers) -> Tensor:
    """The product of two computed matrices: attention's scores, or the values that it weighs."""
    tape.budget.spend(operations=len(a) * b.shape[1] if len(runs(b[:, 0])) < 3 else len(a))
    for left, right in ((a, b), (b.T, a.T)):
        rows = []
        for weights in left:
            row = attended(tape, np.broadcast_to(weights[:, None], right.shape), right)
            if row is None:
                break
            rows.append(row)
        else:
            return Symbolic(np.stack(rows, axis=int(left is not a)))
    if max(len(runs(a[0])), len(runs(b[:, 0]))) > 2:
        products = multiply(tape, Symbolic(a[:, :, None]), Symbolic(b[None]))
        return total(tape, products, [1], False, False)
    queries, keys = ([tape.build.store(tape.stored(row)) for row in side] for side in (a, b.T))
    tape.describe("dot products")
    found = np.empty((len(queries), len(keys)), np.int64)
    for i, j in np.ndindex(found.shape):
        tape.enter(origin := tape.origin([a[i], b[:, j]], Kind.HIDDEN))
        (found[i, j],) = tape.add(dot(tape.build, queries[i], keys[j]), origin)
    return Symbolic(found)


def _dense(tape: Tape, weight: Floats) -> Callable[[Integers], Integers]:
    """Multiplies rows by `[outputs, inputs]`. Columns move to keep scattered vectors whole."""
    permuted: dict[bytes, Floats] = {}

    def of_row(row: Integers) -> Integers:
        columns, origin = weight, tape.origin([row], Kind.DENSE)
        if (count := len(runs(row))) > 1 and len(runs(row[order := np.argsort(row)])) < count:
            if order.tobytes() not in permuted:
                tape.budget.spend(entries=weight.size)
                permuted[order.tobytes()] = weight[:, order]
            row, columns = row[order], permuted[order.tobytes()]
        tape.enter(origin)
        return tape.add(tape.build.dense(columns, tape.weigh(row)), origin)

    return of_row


def _transposed(tape: Tape, a: Tensor) -> Tensor:
    return a if a.ndim < 2 else tape.move(lambda y: y.swapaxes(-1, -2), a)
