"""SHAP attributions of hidden units, as expected gradients, in one compiled pass.

For each nonlinear node, the rest of the network is a function of that node's values, with all
else at its clean value. A term is `(clean − background) · gradient` at a point between the two.
Their mean estimates the SHAP value, as `shap.GradientExplainer` does.
"""

import numpy as np

from hybrid_verifier.arrays import Floats
from hybrid_verifier.bounding.gradient import differentiate, evaluate, every_value
from hybrid_verifier.bounding.problem import Problem
from hybrid_verifier.deadline import Deadline
from hybrid_verifier.kernel import lanes
from hybrid_verifier.kernel.compiling import entry
from hybrid_verifier.kernel.lanes import view
from hybrid_verifier.question.question import Question
from hybrid_verifier.trusted.matrices import Subset
from hybrid_verifier.trusted.packing import AFFINE, PackedProgram

_NODES_A_CALL = 16


def explained(question: Question) -> int:
    """The value to explain: the label's logit, or the first margin where there is no label."""
    if question.label is None:
        return question.program.outputs.start + question.rivals[0].margins[0]
    return min(question.logits.start + question.label, question.logits.stop - 1)


def shap_terms(problem: Problem, backgrounds: Floats, shares: Floats, deadline: Deadline) -> Floats:
    """`[size, LANES]` terms, for `LANES` backgrounds and as many shares of the way to the input."""
    fast, program = problem.fast, problem.question.program
    scratch = lanes.empty(5, program.size)
    clean, background, *_, terms = scratch
    clean[: program.inputs] = fast.region.center[:, None]
    background[: program.inputs] = backgrounds.T
    terms[:] = 0
    shares = np.ascontiguousarray(shares, np.float32)
    for first in range(0, len(program.nodes), _NODES_A_CALL):
        deadline.check()
        stop = min(first + _NODES_A_CALL, len(program.nodes))
        _terms(
            fast.program,
            every_value(program.size),
            first,
            stop,
            explained(problem.question),
            shares,
            scratch,
        )
    return terms


@entry
def _terms(
    program: PackedProgram,
    values: Subset,
    first: int,
    stop: int,
    output: int,
    shares: Floats,
    scratch: Floats,
) -> None:
    clean, background, y = view(scratch[0]), view(scratch[1]), view(scratch[2])
    c, terms, share = view(scratch[3]), view(scratch[4]), view(shares)[0]
    if not first:
        evaluate(program, values, first, clean)
        evaluate(program, values, first, background)
    for n in range(first, stop):
        node = program.nodes[n]
        if node.kind == AFFINE:
            continue
        for v in range(len(values.members)):
            y[v], c[v] = clean[v], 1.0 if v == output else 0.0
        for v in range(node.start, node.stop):
            y[v] = background[v] + share * (clean[v] - background[v])
        evaluate(program, values, n + 1, y)
        differentiate(program, values, n + 1, y, c)
        for v in range(node.start, node.stop):
            terms[v] = (clean[v] - background[v]) * c[v]
