"""What is claimed, as margins that follow the model's logits."""

from dataclasses import dataclass

import numpy as np

from hybrid_verifier.network.activations import Sigmoid
from hybrid_verifier.network.network import Network
from hybrid_verifier.network.program import Affine, Node, Place, Program, Term, Unary
from hybrid_verifier.proof.certificate import Certificate
from hybrid_verifier.proof.checker.front import CheckedFront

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
    ending: float = 0.0


def front_of(certificate: Certificate, network: Network) -> CheckedFront:
    """The inputs that the claim is about, once they are seen to be inputs of this model."""
    frames, features = certificate.center.shape
    if features != network.features or network.steps not in (None, frames):
        raise Rejected(f"the model does not read {frames} frames of {features} features")
    if network.unroll(frames).digest != certificate.network_sha256:
        raise Rejected(ANOTHER_MODEL)
    if np.delete(certificate.scale, network.held.moving(frames), axis=0).any():
        raise Rejected("it lets padding move")
    try:
        front = CheckedFront(certificate, network)
        front.hull()
    except (IndexError, OverflowError, TypeError, ValueError) as error:
        raise Rejected(f"what it lets change does not fit the model ({error})") from None
    return front


def margins_of(
    certificate: Certificate, network: Network, front: CheckedFront | None = None
) -> Margins:
    front = front or front_of(certificate, network)
    model, (frames, features) = front.model(), certificate.center.shape
    claim = certificate.claim.conditions(model.nodes[-1].width)
    if claim is None:
        raise Rejected("the model has no such classes, or another number of outputs")
    if claim.squashing not in (None, network.squashing):
        raise Rejected(f"the model does not end in a {claim.squashing}")
    nodes = [*model.nodes, *_squashed(model.nodes[-1], claim.squashing)]
    weights, biases, outputs = np.array(claim.weights), np.array(claim.biases), nodes[-1]
    terms = tuple(Term(0, outputs.start, weight) for weight in weights)
    nodes.append(Affine(outputs.values.stop, weights.shape[1], Place(), terms, tuple(biases)))
    program = Program(frames, features, tuple(nodes))
    program = front.before(program) if certificate.change else program
    return Margins(program, claim.rivals, frozenset(claim.strict))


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
