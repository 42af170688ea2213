"""SHAP values of hidden units from `shap.GradientExplainer`, as the paper computes them."""

import numpy as np
import shap
import torch

from hybrid_verifier.arrays import Floats
from hybrid_verifier.deadline import Deadline
from hybrid_verifier.network.program import Program, Unary, evaluate_node
from hybrid_verifier.question.question import Question
from hybrid_verifier.search.attributions import explained


def shap_values(
    question: Question, backgrounds: Floats, seed: int, deadline: Deadline, samples: int = 50
) -> Floats:
    """`[size]` values for every activation, against `[count, steps, features]` backgrounds."""
    program = question.program
    clean, others = program.evaluate(question.region.center), program.evaluate(backgrounds)
    values, dtype = np.zeros(program.size), torch.get_default_dtype()
    callers_generator = np.random.get_state()  # the library reseeds it
    try:
        for n, node in enumerate(program.nodes):
            if not isinstance(node, Unary):
                continue
            deadline.check()
            remainder = _Remainder(program, n, clean, explained(question))
            background = torch.tensor(others[:, node.values], dtype=dtype)
            state = torch.tensor(clean[None, node.values], dtype=dtype)
            with torch.enable_grad():
                explainer = shap.GradientExplainer(remainder, background)
                found = explainer.shap_values(state, nsamples=samples, rseed=seed % 2**32)
            values[node.values] = np.ravel(found)
    finally:
        np.random.set_state(callers_generator)
    return values


class _Remainder(torch.nn.Module):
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
            values = torch.cat([values, evaluate_node(node, values)], dim=1)
        return values[:, self.output, None]
