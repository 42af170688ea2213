"""What is claimed, as margins that follow the model's logits."""

from dataclasses import dataclass

import numpy as np

from hybrid_verifier.network.network import Network
from hybrid_verifier.network.program import Program
from hybrid_verifier.proof.certificate import Certificate
from hybrid_verifier.proof.checker.front import CheckedFront
from hybrid_verifier.proof.checker.tails import MisfitError, ended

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


def front_of(certificate: Certificate, network: Network) -> CheckedFront:
    """The inputs that the claim is about, once they are seen to be inputs of this model."""
    frames, features = certificate.center.shape
    if features != network.features or network.steps not in (None, frames):
        raise Rejected(f"the model does not read {frames} frames of {features} features")
    if network.unroll(frames).digest != certificate.network_sha256:
        raise Rejected(ANOTHER_MODEL)
    if np.delete(certificate.scale, network.held.moving(frames), axis=0).any():
        raise Rejected("it lets padding move")
    if network.mask_value is not None:
        skipped = np.isin(range(frames), network.held.masked)
        rounded = np.array(
            [*certificate.center[skipped].flat, network.mask_value], network.precision
        )
        if (rounded != rounded[-1]).any():
            raise Rejected("it takes frames for masked that are not")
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
    try:
        ending = ended(certificate, model, network)
    except MisfitError as misfit:
        raise Rejected(str(misfit)) from None
    program = Program(frames, features, ending.nodes, ending=ending.roundoffs)
    program = front.before(program) if certificate.change else program
    return Margins(program, ending.rivals, ending.strict)
