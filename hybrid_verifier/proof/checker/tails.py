"""The nodes that turn a model's logits into a claim's margins."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hybrid_verifier.arrays import Floats
from hybrid_verifier.network.activations import RELU, SQUARE, Sigmoid
from hybrid_verifier.network.network import Network
from hybrid_verifier.network.program import Affine, Node, Place, Program, Term, Unary
from hybrid_verifier.proof.certificate import Certificate
from hybrid_verifier.proof.checker.properties import (
    Conditions,
    Label,
    LabelsOfSteps,
    Rejected,
    ValueLimits,
)


@dataclass(frozen=True, eq=False)
class Margins:
    """`program`'s outputs are the margins, and each rival lists some of them.

    An input violates the claim if all of one rival's are at most 0, and the `strict` ones below.
    """

    program: Program
    rivals: list[list[int]]
    strict: frozenset[int]


class _Nodes(list[Node]):
    def add(self, kind: Any, width: int, *fields: Any) -> int:
        """Returns the new node's first value."""
        self.append(kind(self[-1].values.stop, width, Place(), *fields))
        return self[-1].start


def ended(given: Certificate, model: Program, network: Network) -> Margins:
    """`model` is `network` unrolled. A refutation's margins err towards positive, others away."""
    claim, refuting = given.claim, given.witness is not None
    outputs, nodes = model.nodes[-1].width, _Nodes(model.nodes)
    lowered = claim.conditions(outputs) if isinstance(claim, Label | Conditions) else claim
    if lowered is None:
        raise Rejected("the model has no such classes, or another number of outputs")
    if lowered.squashing not in (None, network.squashing):
        raise Rejected(f"the model does not end in a {lowered.squashing}")
    if lowered.squashing == "softmax":
        if outputs != 2:
            raise Rejected("a condition on a softmax needs a model with two outputs")
        # The softmax of two logits is the sigmoid of their differences.
        nodes.add(Affine, 2, (Term(0, nodes[-1].start, np.array([[1.0, -1], [-1, 1]])),), ())
    if lowered.squashing:
        nodes.add(Unary, outputs, nodes[-1].start, Sigmoid())
    if isinstance(lowered, Conditions):
        weights, rivals, strict = np.array(lowered.weights), lowered.rivals, lowered.strict
        terms = tuple(Term(0, nodes[-1].start, weight) for weight in weights)
        nodes.add(Affine, weights.shape[1], terms, tuple(np.array(lowered.biases)))
        mass = np.abs(weights).sum((0, 2)).max()
    else:
        rivals, mass = _of_steps(lowered, nodes, model, refuting)
        strict = []
    # A sigmoid that is a node has its own allowance. One that is not is compared with a half.
    each = {None: 0, "sigmoid": 0 if lowered.squashing else 128}.get(network.squashing, 32)
    rounded = each and given.arithmetic != "real" and not (refuting or lowered.squashing)
    of_labels = not isinstance(claim, Conditions)
    if rounded and (guards := _guards(nodes, model.nodes[-1], network, of_labels)):
        rivals, each = rivals + guards, 2**17 if network.squashing == "sigmoid" else 128
    program = Program(model.steps, model.features, tuple(nodes), ending=each * float(mass))
    return Margins(program, rivals, frozenset(strict))


def _guards(nodes: _Nodes, logits: Node, network: Network, of_labels: bool) -> list[list[int]]:
    """Adds margins that keep compared logits from where their outputs could round to a tie.

    Under a sigmoid, the larger stays above −9 and the smaller below 9. Under a softmax the larger,
    and under its logarithm both, stay less than 64 below every logit of that softmax, unless the
    larger is a label that must beat them all.
    """
    larger, smaller = np.zeros((2, logits.values.stop), bool)
    for term in (term for node in nodes if isinstance(node, Affine) for term in node.terms):
        if logits.start <= term.source < logits.values.stop and term.weight.ndim == 2:
            comparing = term.weight[(term.weight != 0).sum(1) > 1]
            larger[term.sources] |= (comparing > 0).any(0)
            smaller[term.sources] |= (comparing < 0).any(0)
    width, blocks = network.softmax_width or logits.width, []
    for start in range(logits.start, logits.values.stop, width):
        above, below = larger[start : start + width], smaller[start : start + width]
        if network.squashing == "sigmoid":
            blocks += [(start, 1.0 * above), (start, -1.0 * below)]
        elif not (of_labels and above.sum() == 1 and (above | below).all()):
            watched = above | below & (network.squashing == "log_softmax")
            blocks += [(start, row - np.eye(width)) for row in np.eye(width)[watched]]
    if not len(used := np.flatnonzero([w.reshape(width, -1).any(1) for _, w in blocks])):
        return []
    last = nodes.pop()
    assert isinstance(last, Affine)
    first, count = last.width, width * len(blocks)
    reach = 9.0 if network.squashing == "sigmoid" else 64.0
    terms = [Term(first + k * width, start, 64 * w) for k, (start, w) in enumerate(blocks)]
    biases = [np.pad(bias, (0, count)) for bias in last.biases]
    biases.append(np.r_[np.zeros(first), np.full(count, 64 * reach)])
    nodes.add(Affine, first + count, (*last.terms, *terms), tuple(biases))
    return [[first + k] for k in used.tolist()]


def _of_steps(
    claim: LabelsOfSteps | ValueLimits, nodes: _Nodes, model: Program, refuting: bool
) -> tuple[list[list[int]], float]:
    """Adds the margins. Returns the rivals, and the largest total size of a row's weights."""
    first, outputs, steps = nodes[-1].start, nodes[-1].width, len(claim.at)
    if outputs % claim.steps:
        raise Rejected(f"the model's outputs are not those of {claim.steps} steps")
    width = outputs // claim.steps

    def reading(weights: Floats) -> list[Term]:
        """From `[steps, rows, width]`. A step's outputs are side by side, or `steps` apart."""
        stride, jump = (claim.steps, 1) if claim.transposed else (1, width)
        spaced = np.zeros((*weights.shape[:2], (width - 1) * stride + 1))
        spaced[..., ::stride] = weights
        return [
            Term(k * len(spaced[k]), first + t * jump, spaced[k]) for k, t in enumerate(claim.at)
        ]

    if isinstance(claim, LabelsOfSteps):
        weights, biases = _label_rows(claim, width)
    else:
        weights, biases = _limit_rows(claim, width, refuting)
    rows = weights.shape[1]
    terms, count = reading(weights) if rows else [], steps * rows
    if claim.sometime and rows > 1:
        gaps, pick = nodes.add(Affine, count, tuple(terms), tuple(biases)), np.eye(count)
        terms, biases, count = [Term(0, gaps, pick[::rows])], [], steps
        for k in range(1, rows):  # min(a, b) = a − relu(a − b)
            excess = nodes.add(Affine, steps, (*terms, Term(0, gaps, -pick[k::rows])), ())
            terms.append(Term(0, nodes.add(Unary, steps, excess, RELU), -np.ones(steps)))
    ends = (
        [(-1.0, claim.error_below), (1.0, claim.error_above)]
        if isinstance(claim, ValueLimits)
        else []
    )
    if ends := [(sign, end) for sign, end in ends if end is not None]:
        assert isinstance(claim, ValueLimits)
        errors = reading(np.tile(np.eye(width), (steps, 1, 1)))
        mean = _mean_error(claim, nodes, model, errors)
        terms += [Term(count + k, mean, np.array([sign])) for k, (sign, _) in enumerate(ends)]
        constants = [0.0] * count + [-sign * (end or 0.0) for sign, end in ends]
        biases = [*(np.pad(bias, (0, len(ends))) for bias in biases), np.array(constants)]
        count += len(ends)
    nodes.add(Affine, count, tuple(terms), (*biases, np.full(count, -claim.min_margin)))
    rivals = [list(range(count))] if claim.sometime else [[k] for k in range(count)]
    return rivals, np.abs(weights).sum(-1).max(initial=1)


def _mean_error(claim: ValueLimits, nodes: _Nodes, model: Program, outputs: list[Term]) -> int:
    width, size = outputs[0].rows.stop, outputs[-1].rows.stop
    if claim.own_error:
        errors = nodes.add(Affine, size, tuple(outputs), ())
    elif (claim.steps, width) == (model.steps, model.features):
        frames = (Term(k * width, t * width, -np.ones(width)) for k, t in enumerate(claim.at))
        errors = nodes.add(Unary, size, nodes.add(Affine, size, (*outputs, *frames), ()), SQUARE)
    else:
        raise Rejected("the model's outputs have another shape than its inputs")
    total = nodes.add(Affine, 1, (Term(0, errors, np.ones((1, size))),), ())
    return nodes.add(Affine, 1, (Term(0, total, np.array([1 / size])),), (), np.array([size * 1.0]))


def _label_rows(claim: LabelsOfSteps, width: int) -> tuple[Floats, list[Floats]]:
    """The rivals come from the model, so that a certificate cannot leave one out."""
    labels, unit = np.array(claim.labels), np.eye(width)
    kept = [k for k in range(width) if claim.target in (None, k) or width == 1]
    if claim.thresholds is None:
        rivals = [[k for k in kept if k != label] for (label,) in claim.labels]
        if labels.max() >= width or not all(rivals):
            raise Rejected("the model has no such classes")
        return unit[labels] - unit[np.array(rivals)], []
    if len(claim.thresholds) != width or not kept:
        raise Rejected("the model has another number of outputs")
    signs = np.where(labels[:, kept], 1.0, -1.0)
    return signs[..., None] * unit[kept], [(-signs * np.array(claim.thresholds)[kept]).ravel()]


def _limit_rows(claim: ValueLimits, width: int, refuting: bool) -> tuple[Floats, list[Floats]]:
    """A row is `sign · (y − reference) + limit + allowance`."""
    shape, kinds = (len(claim.at), width), list[tuple[float, Any, Any, Any]]()
    kinds += [(s, y, 0, 0) for s, y in ((1.0, claim.low), (-1.0, claim.high)) if y is not None]
    if claim.change is not None:
        if len(claim.change["limit"]) != shape[0] * width:
            raise Rejected("the model has another number of outputs")
        change = {name: np.reshape(part, shape) for name, part in claim.change.items()}
        allowance = change["error"] if refuting else -change["spread"]
        kinds += [(sign, change["centre"], change["limit"], allowance) for sign in (1.0, -1.0)]
    weights = np.zeros((shape[0], len(kinds), width, width))
    biases = np.zeros((3, shape[0], len(kinds), width))
    for k, (sign, reference, limit, allowance) in enumerate(kinds):
        weights[:, k] = sign * np.eye(width)
        biases[0, :, k], biases[1, :, k], biases[2, :, k] = -sign * reference, limit, allowance
    return weights.reshape(shape[0], -1, width), list(biases.reshape(3, -1))
