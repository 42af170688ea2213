"""What is claimed, as margins that follow the model's logits."""

from dataclasses import dataclass

import numpy as np

from hybrid_verifier.network.activations import Sigmoid
from hybrid_verifier.network.network import Network
from hybrid_verifier.network.program import Affine, Node, Place, Program, Term, Unary
from hybrid_verifier.proof.certificate import Certificate

ANOTHER_MODEL = "it was written for another model, or for this one read with other flags"


class Rejected(Exception):
    """The certificate does not establish its claim. The message says why."""


@dataclass(frozen=True, eq=False)
class Margins:
    """`program`'s outputs are the margins, and each rival lists some of them.

    An input violates the claim if all of one rival's are at most 0, and the `strict` ones below.
    """

    program: Program
    rivals: list[list[int]]
    strict: frozenset[int]


def margins_of(certificate: Certificate, network: Network) -> Margins:
    frames, features = certificate.center.shape
    if features != network.features or network.steps not in (None, frames):
        raise Rejected(f"the model does not read {frames} frames of {features} features")
    model = network.unroll(frames)
    if model.digest != certificate.network_sha256:
        raise Rejected(ANOTHER_MODEL)
    claim = certificate.claim.conditions(model.nodes[-1].width)
    if claim is None:
        raise Rejected("the model has no such classes, or another number of outputs")
    if claim.squashing not in (None, network.squashing):
        raise Rejected(f"the model does not end in a {claim.squashing}")
    nodes = [*model.nodes, *_squashed(model.nodes[-1], claim.squashing)]
    weights, biases, outputs = np.array(claim.weights), np.array(claim.biases), nodes[-1]
    terms = tuple(Term(0, outputs.start, weight) for weight in weights)
    nodes.append(Affine(outputs.values.stop, weights.shape[1], Place(), terms, tuple(biases)))
    return Margins(Program(frames, features, tuple(nodes)), claim.rivals, frozenset(claim.strict))


def _squashed(logits: Node, squashing: str | None) -> list[Node]:
    end = logits.values.stop
    if squashing is None:
        return []
    if squashing == "sigmoid":
        return [Unary(end, logits.width, Place(), logits.start, Sigmoid())]
    if logits.width != 2:
        raise Rejected("a condition on a softmax needs a model with two outputs")
    # The softmax of two logits is the sigmoid of their differences.
    differences = Term(0, logits.start, np.array([[1.0, -1.0], [-1.0, 1.0]]))
    return [Affine(end, 2, Place(), (differences,), ()), Unary(end + 2, 2, Place(), end, Sigmoid())]
