"""What a claim about a change says of the clean outputs, proved before the claim itself."""

import base64
from dataclasses import replace

import numpy as np

from hybrid_verifier.network.network import Network
from hybrid_verifier.proof.certificate import Certificate, read_certificate
from hybrid_verifier.proof.checker.claim import Rejected, margins_of
from hybrid_verifier.proof.checker.properties import Limits
from hybrid_verifier.proof.checker.replay import replay
from hybrid_verifier.proof.checker.tree import follow

_SIZES = dict.fromkeys(("state_eps", "max_frames", "max_words"))
"""The parts of a change that have no bearing on its centre, which is the clean input."""


def check_clean_outputs(given: Certificate, network: Network) -> None:
    """Returns only if they are within `error` of the centres, and in any run within `spread`."""
    claim = given.claim
    if not isinstance(claim, Limits) or (change := claim.change) is None:
        return
    none = [0.0] * len(change["limit"])

    def within(limit: list[float]) -> Limits:
        band = {"limit": limit, "centre": change["centre"], "error": none, "spread": none}
        alone = dict.fromkeys(("low", "high", "error_below", "error_above"))
        return replace(claim, change=band, min_margin=0.0, **alone)  # type: ignore[arg-type]

    # Every margin `± (output − centre) − error` is at most 0 just when one rival of them all wins.
    near = replace(given, claim=within([-error for error in change["error"]]), arithmetic="real")
    margins = margins_of(near, network)
    try:
        replay(near, near.center, replace(margins, rivals=[[k for (k,) in margins.rivals]]))
    except Rejected:
        raise Rejected("the model gives other outputs on the clean input") from None
    if given.arithmetic == "real" or given.witness is not None:
        return
    try:
        runs = read_certificate(base64.b64decode(claim.clean_proof or ""), "Its clean run's proof")
    except ValueError:
        raise Rejected("it holds no proof for the rounding of the clean run") from None
    # Any region holds its centre, so the same centre is all that matters of this one.
    if not np.array_equal(runs.center, given.center) or runs.change | _SIZES != given.change | _SIZES:
        raise Rejected("its proof for the clean run is about another input")
    runs = replace(
        runs,
        claim=within(change["spread"]),
        witness=None,
        arithmetic=given.arithmetic,
        network_sha256=given.network_sha256,
    )
    follow(runs, margins_of(runs, network))
