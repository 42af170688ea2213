"""What is claimed, as margins that follow the model's logits."""

from dataclasses import replace

import numpy as np

from hybrid_verifier.network.network import Network
from hybrid_verifier.proof.certificate import Certificate
from hybrid_verifier.proof.checker.front import CheckedFront
from hybrid_verifier.proof.checker.properties import Rejected
from hybrid_verifier.proof.checker.tails import Margins, ended

ANOTHER_MODEL = "it was written for another model, or for this one read with other flags"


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
    margins = ended(certificate, front.model(), network)
    program = front.before(margins.program) if certificate.change else margins.program
    return replace(margins, program=program)
