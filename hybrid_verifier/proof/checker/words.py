"""A certificate's input and region, in words."""

import hashlib

import numpy as np

from hybrid_verifier.proof.certificate import Certificate

_NORMS = {"inf": "L∞", "2": "L2", "1": "L1"}


def sha256(array: np.ndarray) -> str:
    """Of an input, as results and `check` both give it."""
    return hashlib.sha256(repr(array.shape).encode() + array.astype("<f8").tobytes()).hexdigest()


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


def _span(numbers: np.ndarray) -> str:
    least, most = float(numbers.min()), float(numbers.max())
    return repr(least) if least == most else f"a number of its own ({least!r} to {most!r})"
