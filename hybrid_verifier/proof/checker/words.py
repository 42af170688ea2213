"""A certificate's region and claim, in words."""

import hashlib
from decimal import Context, Inexact
from fractions import Fraction

import numpy as np

from hybrid_verifier.network.network import Network
from hybrid_verifier.proof.certificate import Certificate, Conditions, Label

_NORMS = {"inf": "L∞", "2": "L2", "1": "L1"}
_RIVALS_SHOWN = 20


def input_sha256(given: Certificate) -> str:
    """The same hash as in a line of results."""
    return hashlib.sha256(repr(given.center.shape).encode() + given.center.tobytes()).hexdigest()


def region_in_words(given: Certificate) -> str:
    frames, features = given.center.shape
    moving = np.flatnonzero((given.scale > 0).any(axis=1))
    parts = []
    if given.eps is not None:
        parts.append(
            f"each frame is within {given.eps!r} of the input's in the {_NORMS[given.norm]} norm"
        )
    if len(moving) < frames:
        listed = ", ".join(map(str, moving))
        parts.append(f"only these frames move: {listed}" if listed else "no frame moves")
    if ((factors := given.scale[moving]) != 1).any():
        parts.append(f"each entry's radius is scaled by {_span(factors)}")
    if np.isfinite([given.floor, given.ceiling]).any():
        parts.append(
            f"each entry is at least {_span(given.floor)} and at most {_span(given.ceiling)}"
        )
    return f"every {frames} × {features} sequence" + " in which " * bool(parts) + "; ".join(parts)


def claim_in_words(claim: Label | Conditions, network: Network, outputs: int) -> str:
    if isinstance(claim, Conditions):
        return _conditions(claim, network)
    if outputs == 1:
        side, end = ("above", claim.min_margin) if claim.label else ("below", 0 - claim.min_margin)
        return f"the logit is {side} {end!r}, which is class {claim.label}"
    other = "every other class" if claim.target is None else f"class {claim.target}"
    by = f" by more than {claim.min_margin!r}" if claim.min_margin else ""
    return f"the logit of class {claim.label} exceeds that of {other}{by}"


def _span(numbers: np.ndarray) -> str:
    least, most = float(numbers.min()), float(numbers.max())
    return repr(least) if least == most else f"a number of its own ({least!r} to {most!r})"


def _conditions(claim: Conditions, network: Network) -> str:
    ways = [
        " and ".join(_inequality(claim, margin) for margin in rival)
        for rival in claim.rivals[:_RIVALS_SHOWN]
    ]
    if rest := len(claim.rivals) - len(ways):
        ways.append(f"{rest} more in the certificate's claim.json")
    outputs = "outputs y, after" if claim.squashing else "logits y, before"
    outputs = f"{outputs} the final {network.squashing}," if network.squashing else "outputs y"
    return f"the {outputs} meet none of these: " + "; ".join(ways)


def _inequality(claim: Conditions, margin: int) -> str:
    """Divided by the first weight, which undoes the factor that made the numbers binary."""
    addends = zip(*(matrix[margin] for matrix in claim.weights), strict=True)
    weights = {j: w for j, parts in enumerate(addends) if (w := sum(map(Fraction, parts)))}
    constant = sum(Fraction(vector[margin]) for vector in claim.biases)
    unit = Fraction(next(iter(weights.values()), 1))
    terms = (f"{_decimal(w / unit)}·" * (w != unit) + f"y[{j}]" for j, w in weights.items())
    left = " + ".join(terms).replace("+ -1·", "- ").replace("+ -", "- ") or "0"
    sign = ("<>" if margin in claim.strict else "≤≥")[unit < 0]
    return f"{left} {sign} {_decimal(-constant / unit)}"


def _decimal(number: Fraction) -> str:
    context = Context(prec=17)
    text = str(context.divide(number.numerator, number.denominator))
    return f"≈{text}" if context.flags[Inexact] else text
