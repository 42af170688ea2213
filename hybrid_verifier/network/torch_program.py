"""A program's nodes as torch operations, for code that needs torch's gradients."""

import torch

from hybrid_verifier.arrays import Floats
from hybrid_verifier.network.program import Node, Product, Program, Unary


class Remainder(torch.nn.Module):
    """One output as a function of node `n`'s values, with every earlier value held at `clean`."""

    def __init__(self, program: Program, n: int, clean: Floats, output: int) -> None:
        super().__init__()
        self.later = [node for node in program.nodes[n + 1 :] if node.start <= output]
        self.earlier = torch.tensor(
            clean[: program.nodes[n].start], dtype=torch.get_default_dtype()
        )
        self.output = output

    def forward(self, state: torch.Tensor) -> torch.Tensor:
        """`[batch, width]` to `[batch, 1]`."""
        values = torch.cat([self.earlier.expand(len(state), -1), state], dim=1)
        for node in self.later:
            values = torch.cat([values, _evaluate(node, values)], dim=1)
        return values[:, self.output, None]


def _evaluate(node: Node, values: torch.Tensor) -> torch.Tensor:
    if isinstance(node, Unary):
        return node.activation.torch(values[:, node.run_from(node.source)])
    if isinstance(node, Product):
        return values[:, node.run_from(node.left)] * values[:, node.run_from(node.right)]
    total = values.new_tensor(node.bias).repeat(len(values), 1)
    for term in node.terms:
        source, weight = values[:, term.sources], values.new_tensor(term.weight)
        total[:, term.rows] += source * weight if weight.ndim == 1 else source @ weight.T
    return total
