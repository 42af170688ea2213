"""A proof by cases: a row of variables is still or moves, and each case has a proof of its own."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from hybrid_verifier.errors import InputError
from hybrid_verifier.proof.certificate import Certificate, read_certificate
from hybrid_verifier.proof.checker.properties import Rejected
from hybrid_verifier.proof.checker.tails import Margins
from hybrid_verifier.proof.checker.tree import follow

_OF_THE_CLAIM = ("center", "scale", "floor", "ceiling", "norm", "eps", "arithmetic", "claim")


def follow_cases(hull: Certificate, margins: Margins) -> str:
    """Returns only if the cases cover the set, and each is proved. Says how much work that was."""
    if not hull.cases:
        return str(follow(hull, margins))
    count = 0
    for case, content in _cases(hull):
        try:
            proof = read_certificate(content, "A case")
        except InputError:
            raise Rejected("the proof of one of its cases is damaged") from None
        # Only the steps are the case's own word.
        follow(replace(proof, **{name: getattr(case, name) for name in _OF_THE_CLAIM}), margins)
        count += 1
    return f"cases {count:,}"


def _cases(hull: Certificate) -> Iterator[tuple[Certificate, bytes]]:
    """`hull.cases` has, in preorder, each row that is decided and each proof. Still comes first."""
    if hull.budget is None:
        raise Rejected("it has cases, and nothing to choose")
    waiting: list[tuple[dict[int, int], frozenset[int]]] = [({}, frozenset(range(hull.counted)))]
    for entry in hull.cases:
        if not waiting:
            raise Rejected("it has more cases than it makes")
        chosen, undecided = waiting.pop()
        if len(chosen) >= hull.budget:
            undecided = frozenset()
        if isinstance(entry, bytes):
            center, scale = hull.center.copy(), hull.scale.copy()
            moving = undecided if hull.discrete else undecided | chosen.keys()
            scale[[row for row in range(hull.counted) if row not in moving]] = 0
            if hull.discrete:
                center[list(chosen), list(chosen.values())] = 1
            yield replace(hull, center=center, scale=scale), entry
        elif entry in undecided:
            ways = np.flatnonzero(hull.scale[entry]).tolist() if hull.discrete else [0]
            waiting += [(chosen | {entry: way}, undecided - {entry}) for way in reversed(ways)]
            waiting.append((chosen, undecided - {entry}))
        else:
            raise Rejected("it decides a row twice")
    if waiting:
        raise Rejected("its cases do not cover the set")
