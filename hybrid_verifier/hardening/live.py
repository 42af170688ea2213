"""A program whose weights are taken from one flat torch vector, so that gradients reach it.

Readers transpose, slice and reorder what a file stores. To follow that for every reader at once,
the model is read with each stored number nudged to a size of its own: its *mark*.
"""

from bisect import bisect_right
from collections.abc import Callable, Collection, Iterable
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from hybrid_verifier.arrays import Floats
from hybrid_verifier.network.activations import SIGMOID, Activation
from hybrid_verifier.network.program import Affine, Product, Program, Term

Tensors = dict[int, Tensor]
"""What stands for each of a program's arrays, by its `id`. A matrix is transposed."""

_FUSED: dict[Activation, Callable[[Tensor], Tensor]] = {SIGMOID: torch.sigmoid}
_LEAST_MARK = 1e-7
"""Readers drop a bias that is all zero."""
_SAME = 1e-11
"""Relative. It lets a weight that is computed in float64, such as batch norm's, find its mark."""


def marked(arrays: Collection[Floats]) -> list[Floats]:
    """Nearly the same numbers, in float32. All sizes differ, and none is round as a constant is."""
    flat = flattened(arrays).astype(np.float32)
    order, steps = np.argsort(abs(flat)), 2 * np.arange(len(flat), dtype=np.int32)
    bits = np.maximum(abs(flat[order]), np.float32(_LEAST_MARK)).view(np.int32) | 1
    sizes = (np.maximum.accumulate(bits - steps) + steps).view(np.float32)
    flat[order] = np.copysign(sizes, flat[order])
    return shaped(flat, arrays)


def flattened(arrays: Iterable[Floats]) -> Floats:
    return np.concatenate([np.zeros(0), *map(np.ravel, arrays)])


def shaped(flat: Floats, arrays: Collection[Floats]) -> list[Floats]:
    parts = np.split(flat, np.cumsum([array.size for array in arrays]))
    return [part.reshape(array.shape) for part, array in zip(parts, arrays, strict=False)]


class LiveProgram:
    """`program` was read from a model that held the flat `marks`. `used` says which it reads."""

    def __init__(self, program: Program, marks: Floats) -> None:
        self.program, self.used = program, np.zeros(len(marks), bool)
        self._starts = [*range(0, program.inputs, program.features)]
        self._starts += [node.start for node in program.nodes]
        self._constants: dict[int, Floats] = {}
        self._links: dict[int, tuple[Tensor, Tensor]] = {}
        order = np.argsort(abs(marks))
        sizes = np.append(abs(marks)[order], np.inf)
        sums = [node for node in program.nodes if isinstance(node, Affine)]
        arrays = {id(a): a.T for n in sums for a in (*(t.weight for t in n.terms), *n.biases)}
        for key, array in arrays.items():
            place = np.searchsorted(sizes, abs(array) * (1 - _SAME))
            found = sizes[place] < abs(array) * (1 + _SAME)
            if found.any() and (found | (array == 0)).all():
                index = order[place]
                self.used[index[found]] = True
                self._links[key] = torch.tensor(index), torch.tensor(np.sign(array * marks[index]))
            else:
                self._constants[key] = array

    def tensors(self, flat: Tensor) -> Tensors:
        found = {key: flat.new_tensor(array) for key, array in self._constants.items()}
        for key, (index, signs) in self._links.items():
            found[key] = flat[index.to(flat.device)] * signs.to(flat)
        return found

    def run(self, tensors: Tensors, x: Tensor) -> tuple[Tensor, dict[int, Tensor]]:
        """The outputs at `[batch, steps, features]`, and the operand of each activation's node."""
        values, operands = dict(zip(self._starts, x.unbind(1), strict=False)), {}

        def read(first: int, width: int) -> Tensor:
            start = self._starts[bisect_right(self._starts, first) - 1]
            whole = values[start]
            return whole if whole.shape[1] == width else whole.narrow(1, first - start, width)

        def plus(total: Tensor, term: Term, width: int) -> Tensor:
            weight, part = tensors[id(term.weight)], read(term.source, term.weight.shape[-1])
            if len(term.weight) < width:
                part = part @ weight if weight.ndim == 2 else part * weight
                return total + pad(part, (term.row, width - term.rows.stop))
            if weight.ndim == 2:
                return total.addmm(part, weight)
            return total.addcmul(part, weight)

        @cache
        def bias(width: int, *keys: int) -> Tensor:
            return sum((tensors[key] for key in keys), x.new_zeros(len(x), width))

        for node in self.program.nodes:
            if isinstance(node, Affine):
                value = bias(node.width, *map(id, node.biases))
                for term in node.terms:
                    value = plus(value, term, node.width)
            elif isinstance(node, Product):
                value = read(node.left, node.width) * read(node.right, node.width)
            else:
                operand = operands[node.start] = read(node.source, node.width)
                value = _FUSED.get(node.activation, node.activation)(operand)
            values[node.start] = value
        return value, operands
