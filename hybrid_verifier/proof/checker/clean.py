"""What a claim about a change says of the clean outputs, proved before the claim itself."""

import base64
from dataclasses import replace

import numpy as np

from hybrid_verifier.network.network import Network
from hybrid_verifier.proof.certificate import Certificate, read_certificate
from hybrid_verifier.proof.checker.claim import front_of, margins_of
from hybrid_verifier.proof.checker.properties import Rejected, ValueLimits
from hybrid_verifier.proof.checker.replay import violated
from hybrid_verifier.proof.checker.tree import follow


def check_clean_outputs(given: Certificate, network: Network) -> None:
    """Returns only if they are within `error` of the centres, and in any run within `spread`."""
    claim = given.claim
    if not isinstance(claim, ValueLimits) or (change := claim.change) is None:
        return
    none = [0.0] * len(change["limit"])

    def within(limit: list[float]) -> ValueLimits:
        band = {"limit": limit, "centre": change["centre"], "error": none, "spread": none}
        alone = dict.fromkeys(("low", "high", "error_below", "error_above"))
        return replace(claim, change=band, min_margin=0.0, **alone)  # type: ignore[arg-type]

    # With no other change, the variables are the frames, and the centre is the clean input.
    plain = {name: part for name, part in given.change.items() if name == "standardise"}
    # Every margin `± (output − centre) − error` is at most 0 just when one rival of them all wins.
    near = replace(given, claim=within([-error for error in change["error"]]), change=plain)
    margins = margins_of(near, network)
    try:
        violated(given.center, replace(margins, rivals=[[k for (k,) in margins.rivals]]))
    except Rejected:
        raise Rejected("the model gives other outputs on the clean input") from None
    if given.arithmetic == "real" or given.witness is not None:
        return
    try:
        runs = read_certificate(base64.b64decode(claim.clean_proof or ""), "Its clean run's proof")
    except ValueError:
        raise Rejected("it holds no proof for the rounding of the clean run") from None
    # Any region holds its centre, so that is all that matters of this one.
    if not np.array_equal(runs.center, given.center):
        raise Rejected("its proof for the clean run is about another input")
    runs = replace(runs, claim=within(change["spread"]), change=plain, arithmetic=given.arithmetic)
    front = front_of(runs, network)
    follow(front.hull(), margins_of(runs, network, front))
