"""A program as tensors, for sweeps over `[values, rows]`.

A GPU is bound by its launches. So the walk over the nodes only passes coefficients on, in one
operation for each term or operand. All else is done at once for all the values of one *form*: the
products, or the uses of one activation.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, where

from hybrid_verifier.arrays import Array, Integers, on_device
from hybrid_verifier.network.activations import RELATIVE_ERROR
from hybrid_verifier.trusted.backward import LeafIntervals
from hybrid_verifier.trusted.curves import FLOAT64_TERMS
from hybrid_verifier.trusted.device_formulas import on_tensors
from hybrid_verifier.trusted.images import image
from hybrid_verifier.trusted.intervals import Box
from hybrid_verifier.trusted.packing import AFFINE, PRODUCT, PackedProgram
from hybrid_verifier.trusted.rounding import UNDERFLOW


class TensorNode(NamedTuple):
    """An affine node has `terms`, each with its rows, its sources, and a matrix or a diagonal.

    Any other has one or two `operands`, and its `place` among all the nonlinear values.
    """

    values: slice
    terms: list[tuple[slice, slice, Tensor]]
    operands: list[slice]
    place: slice


class FormGroup(NamedTuple):
    """The values `v` of one form, with their operands `a` and `b`.

    `column` indexes them in the list that `forms` was given, and `place` in all nonlinear values.
    """

    kind: int
    shape: list[float]
    column: Tensor
    place: Tensor
    v: Tensor
    a: Tensor
    b: Tensor


class TensorProgram:
    """`curved` lists the nonlinear values, and `node_of` has each value's node, from 1."""

    def __init__(self, packed: PackedProgram, device: torch.device, dtype: torch.dtype) -> None:
        self.packed, self.device, self.dtype = packed, device, dtype
        self.nodes: list[TensorNode] = []
        weights, size, count = self.numbers(packed.weights), len(packed.bias), 0
        self.node_of = packed.nodes["start"].searchsorted(np.arange(size), side="right")
        self._table, depth = np.zeros((4, size), np.int64), np.zeros(size, np.int64)
        forms: dict[tuple[int, int, tuple[float, ...]], list[int]] = {}
        for n, (kind, start, stop, first, second) in enumerate(packed.nodes.tolist()):
            v, width = slice(start, stop), stop - start
            if kind == AFFINE:
                terms = [_term(weights, *term) for term in packed.terms[first:second].tolist()]
                self.nodes.append(TensorNode(v, terms, [], slice(0)))
                continue
            self._table[:, v] = np.add.outer([count, start, first, second], np.arange(width))
            runs = [slice(k, k + width) for k in (first, second)[: 1 + (kind == PRODUCT)]]
            self.nodes.append(TensorNode(v, [], runs, slice(count, count := count + width)))
            depth[v] = 0 if kind == PRODUCT else 1 + depth[runs[0]].max()
            order = size if kind == PRODUCT else int(depth[start])
            forms.setdefault((order, kind, tuple(packed.shapes[n].tolist())), []).append(n + 1)
        self._forms = [(*key[1:], np.isin(self.node_of, forms[key])) for key in sorted(forms)]
        self.curved = np.flatnonzero(self._table[1])

    def numbers(self, array: Array) -> Tensor:
        found: Tensor = on_device(array, self.device, self.dtype)
        return found

    def indices(self, array: Integers) -> Tensor:
        found: Tensor = on_device(array, self.device, torch.int64)
        return found

    def by_row(self, table: Array, leaf: Integers) -> Tensor:
        """From `[leaves, columns]`, on the host or here, to `[columns, rows]`."""
        part = self.numbers(table[(first := int(leaf.min())) : int(leaf.max()) + 1])
        return part.T.index_select(1, self.indices(leaf - first))

    def forms(self, values: Integers) -> Iterator[FormGroup]:
        """Groups nonlinear values. An activation follows any that it reads, and products end."""
        for kind, shape, marks in self._forms:
            if len(column := np.flatnonzero(marks[values])):
                table = self.indices(np.vstack([column, self._table[:, values[column]]]))
                yield FormGroup(kind, list(shape), *table)

    def intervals(
        self, box: Box, size: int, leaves: LeafIntervals, leaf: Integers, follow: Integers
    ) -> tuple[Tensor, Tensor]:
        """`[size, rows]` lower and upper ends on each row's leaf, as in `backward._load_leaves`.

        An activation in `follow` that another unit reads is narrowed by IBP from its own operand.
        """
        floor, ceiling, mass, allowance = self.numbers(np.array(box)[:, :size, None])
        lower, upper = floor.repeat(1, len(leaf)), ceiling.repeat(1, len(leaf))
        own = self.indices(leaves.operands)
        lower[own] = torch.fmax(self.by_row(leaves.lower, leaf), floor[own])
        upper[own] = torch.fmin(self.by_row(leaves.upper, leaf), ceiling[own])
        for kind, shape, _, _, v, a, _ in self.forms(follow[self.packed.is_operand[follow]]):
            if kind != PRODUCT:
                error = RELATIVE_ERROR * mass[v] + UNDERFLOW + allowance[v]
                low, high = on_tensors(image)(kind, shape, lower[a], upper[a], FLOAT64_TERMS)
                lower[v] = where(low - error > floor[v], low - error, floor[v])
                upper[v] = where(high + error < ceiling[v], high + error, ceiling[v])
        return lower, upper

    def pull_back(self, nodes: int, c: Tensor, slopes: Callable[[TensorNode], Tensor]) -> None:
        """Leaves in `c` the coefficient that each value has when it is removed.

        `slopes` gives a nonlinear node's, `[operands, width, rows]`, once its own `c` is final.
        """
        for node in reversed(self.nodes[:nodes]):
            for rows, sources, weight in node.terms:
                add_product(c[sources], weight.t(), c[rows])
            if node.operands:
                for operand, slope in zip(node.operands, slopes(node), strict=False):
                    c[operand].addcmul_(c[node.values], slope)


def add_product(total: Tensor, weight: Tensor, other: Tensor) -> None:
    if weight.ndim == 1:
        total.addcmul_(weight[:, None], other)
    else:
        total.addmm_(weight, other)


def _term(
    weights: Tensor, row: int, rows: int, source: int, sources: int, offset: int, diagonal: int
) -> tuple[slice, slice, Tensor]:
    weight = weights[offset : offset + rows * (1 if diagonal else sources)]
    matrix = weight if diagonal else weight.view(rows, sources)
    return slice(row, row + rows), slice(source, source + sources), matrix
