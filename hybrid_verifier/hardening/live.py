"""A program whose weights are taken from a torch vector, so that gradients reach it."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from hybrid_verifier.arrays import Floats, Integers
from hybrid_verifier.hardening.marks import Link, Marks
from hybrid_verifier.hardening.sweeps import CompiledRun, uses_of
from hybrid_verifier.network.activations import Activation
from hybrid_verifier.network.program import Affine, Product, Program, Term, Unary
from hybrid_verifier.trusted.packing import pack_program


class LiveProgram:
    """`program` was read from a model that held the `marks`.

    `numbers` takes the stored weights to one vector with all of the program's, and its biases.
    `operands` has the values that the activations of one kind read in one layer.
    """

    def __init__(self, program: Program, marks: Marks) -> None:
        self.program, self._packed = program, pack_program(program)
        sums = [node for node in program.nodes if isinstance(node, Affine)]
        weights = {id(term.weight): term.weight for node in sums for term in node.terms}
        # The weights come first, in the order in which they are packed.
        self._arrays = weights | {id(bias): bias for node in sums for bias in node.biases}
        links = {key: marks.link(array.ravel()) for key, array in self._arrays.items()}
        self.numbers = Link(*map(torch.cat, zip(*links.values(), strict=True)))
        ends = np.cumsum([0, *(array.size for array in self._arrays.values())]).tolist()
        offsets = dict(zip(self._arrays, ends, strict=False))
        self._trained = uses_of(self._packed, (offsets[k] for k in weights if links[k].signs.any()))
        added = [
            np.arange(node.width) + np.array([[node.start], [offsets[id(bias)]]])
            for node in sums
            for bias in node.biases
        ]
        self._biases = torch.tensor(np.hstack([np.zeros((2, 0), int), *added]))
        self.operands = _operands(program)

    def arrays(self, numbers: Tensor) -> Callable[[Floats], Tensor]:
        """What stands for each of the program's weights and biases."""
        parts = numbers.split([array.size for array in self._arrays.values()])
        pairs = zip(self._arrays.items(), parts, strict=True)
        found = {key: part.view(array.shape) for (key, array), part in pairs}
        return lambda array: found[id(array)]

    def run(self, numbers: Tensor, x: Tensor, operands: bool = False) -> list[Tensor]:
        """The outputs at `[batch, inputs]`, and then each of the `operands`, if they are wanted."""
        program = self.program
        runs = [np.r_[program.outputs], *(values for _, values in self.operands * operands)]
        wanted = np.concatenate(runs)
        if x.is_cpu and x.dtype == torch.float32:
            values, places = self._biases
            bias = x.new_zeros(program.size).index_add(0, values, numbers.index_select(0, places))
            weights = numbers[: len(self._packed.weights)]
            found = CompiledRun.apply(x, weights, bias, self._packed, self._trained, wanted)
        else:
            found = self._in_torch(self.arrays(numbers), x)[:, wanted]
        return list(found.split([len(values) for values in runs], 1))

    def _in_torch(self, tensor_of: Callable[[Floats], Tensor], x: Tensor) -> Tensor:
        """Every value, on any device and in any precision."""
        program, values = self.program, [x]
        starts = [0, *(node.start for node in program.nodes)]

        @cache
        def read(first: int, width: int) -> Tensor:
            number = bisect_right(starts, first) - 1
            return values[number].narrow(1, first - starts[number], width)

        def added(term: Term, width: int) -> Tensor:
            weight, part = tensor_of(term.weight), read(term.source, term.weight.shape[-1])
            part = part @ weight.T if weight.ndim == 2 else part * weight
            return pad(part, (term.row, width - term.rows.stop)) if len(weight) < width else part

        for node in program.nodes:
            if isinstance(node, Affine):
                parts = *map(tensor_of, node.biases), *(added(t, node.width) for t in node.terms)
                values.append(sum(parts, x.new_zeros(len(x), node.width)))
            elif isinstance(node, Product):
                values.append(read(node.left, node.width) * read(node.right, node.width))
            else:
                values.append(node.activation(read(node.source, node.width)))
        return torch.cat(values, 1)


def _operands(program: Program) -> list[tuple[Activation, Integers]]:
    """No value is listed twice."""
    alike, listed = defaultdict(list), np.zeros(program.size, bool)
    for node in program.nodes:
        if isinstance(node, Unary) and not listed[run := node.run_from(node.source)].any():
            listed[run] = True
            alike[node.activation, node.place.layer, node.width].append(np.r_[run])
    return [(activation, np.concatenate(runs)) for (activation, *_), runs in alike.items()]
