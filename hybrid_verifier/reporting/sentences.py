"""A claim as one sentence, with what may change and by how much."""

from collections.abc import Sequence

from hybrid_verifier.notation import NORMS, count, spans
from hybrid_verifier.runs import wording
from hybrid_verifier.runs.result import Result

RADIUS = "\0"
"""Stands in a sentence for the radius, which differs from row to row."""
_FAULTS = {
    "offset": "the features are off by constant offsets of at most",
    "drift": "the features drift steadily, in the end by at most",
    "gain": "the features' gains are off by a share of at most",
}


def claim_in_full(result: Result, units: Sequence[str]) -> str:
    """With whose the labels are. Nothing for a result that was never posed."""
    said = wording.statement(result)
    if not said or result.norm is None:
        return said
    return f"Claim: while {_changes(result, units)}, {said.removeprefix('Claim: ')}"


def _changes(result: Result, units: Sequence[str]) -> str:
    question, fault = result.question, result.question.get("fault")
    if question.get("synonyms"):
        most = question.get("max_words")
        moves = "any words are" if most is None else f"up to {count(most, 'word is', 'words are')}"
        moves += " swapped for synonyms"
    else:
        most = question.get("max_frames")
        frames = (
            "each frame moves"
            if most is None
            else f"any {count(most, 'frame moves', 'frames move')}"
        )
        size = RADIUS
        if question.get("scaled"):
            size += " times each feature's factor"
        elif len(set(units)) == 1 and units[0] and fault != "gain":
            size += f" ({units[0]})"
        norm = NORMS.get(result.norm or "", result.norm)
        moves = f"{_FAULTS[fault] if fault else f'{frames} by at most'} {size} in the {norm} norm"
    if question.get("frames") is not None:
        moves += f", at steps {spans(question['frames'])} only"
    if radius := question.get("state_eps"):
        moves += f", and each entry of the initial state moves by at most {radius:g}"
    return moves
