"""A counterexample in the user's terms, and the way back from those to the variables."""

from typing import Any

import numpy as np

from hybrid_verifier.arrays import Floats
from hybrid_verifier.network.network import Network
from hybrid_verifier.question.question import Question
from hybrid_verifier.question.sources import Fault, SensorFault, WordSwaps
from hybrid_verifier.question.witness import Witness
from hybrid_verifier.runs.asking.claim import Claim
from hybrid_verifier.runs.result import Change, Result

_MOST_NAMED = 6
_FAULTS = {Fault.OFFSET: "an offset of", Fault.DRIFT: "a drift to", Fault.GAIN: "a gain of"}


def told(claim: Claim, network: Network, question: Question, witness: Witness) -> dict[str, Any]:
    """The fields of a result that show its witness."""
    prop, front, source = question.prop, question.front, question.source
    assert prop is not None
    rows = np.asarray(witness.x[: source.shape[0]], np.float64)
    parts: dict[str, Any] = {}
    clean: Any = source.around.center
    if isinstance(source, WordSwaps):
        clean, distances = source.tokens, rows.sum(axis=1)
    else:
        distances = source.around.distances(np.asarray(witness.sequence, np.float64))
    steps = np.flatnonzero((witness.sequence != clean).reshape(len(clean), -1).any(1)).tolist()
    if isinstance(source, SensorFault):
        parts["fault"] = dict(zip(_names(claim, rows.size), rows[0].tolist(), strict=True))
        parts["what"] = _fault_in_words(source.fault, parts["fault"])
    elif isinstance(source, WordSwaps):
        parts["swaps"] = [[t, int(clean[t]), int(witness.sequence[t])] for t in steps]
        parts["what"] = _swaps_in_words(claim, parts["swaps"])
    elif claim.max_frames is not None and steps:
        parts["what"] = f"step{'s' * (len(steps) > 1)} {_listed([*map(str, steps)])}"
    state = None
    if front and front.entries:
        state = network.state_arrays(entries := front.state(witness.x))
        if most := np.abs(entries - network.initial_state).max():
            first = parts.get("what") or ("noise on the frames" if steps else None)
            moved = f"an initial state that is off by up to {most:.3g}"
            parts["what"] = f"{first}, with {moved}" if first else moved
    values = question.program.evaluate(question.region.center)
    clean_margin = question.violation_margins(values[question.program.outputs]).min()
    change = Change(
        rival=witness.rival.name,
        clean_margin=float(clean_margin) + question.min_margin,
        margin=witness.margin + question.min_margin,
        distances=distances.tolist(),
        clean_logits=values[question.logits].tolist(),
        logits=witness.logits.tolist(),
        effect=prop.effect(witness.rival, values[question.logits], witness.logits),
        steps=steps,
        **parts,
    )
    return {
        "counterexample": witness.sequence,
        "clean": clean,
        "state": state,
        "float32_confirms": witness.float32_confirms,
        "change": change,
    }


def variables_of(result: Result, network: Network, question: Question) -> Floats:
    """A stored counterexample as a candidate for the question's program."""
    front, source, rows = question.front, question.source, result.counterexample
    assert rows is not None
    assert result.change
    if isinstance(source, SensorFault):
        rows = np.array([[*(result.change.fault or {}).values()]])
    elif isinstance(source, WordSwaps):
        rows = 1.0 * ((source.synonyms == rows[:, None]) & (rows != source.tokens)[:, None])
    if front and result.state:
        state = np.zeros(front.entries)
        for name, places in network.state_arrays(np.arange(len(state), dtype=float)).items():
            state[places.astype(int)] = result.state[name]
        return front.variables(rows, state)
    return rows


def _names(claim: Claim, features: int) -> list[str]:
    names = [] if claim.features is None else [*map(str, claim.features)]
    return names if len(set(names)) == features else [f"feature {k}" for k in range(features)]


def _fault_in_words(fault: Fault, numbers: dict[str, float]) -> str | None:
    """The largest first."""
    moved = sorted((name for name in numbers if numbers[name]), key=lambda k: -abs(numbers[k]))
    factor, unit = (100, "%") if fault == Fault.GAIN else (1, "")
    each = [f"{factor * numbers[name]:+.3g}{unit} on {name}" for name in moved]
    return f"{_FAULTS[fault]} {_listed(each)}" if each else None


def _swaps_in_words(claim: Claim, swaps: list[list[int]]) -> str | None:
    words = claim.synonyms.words if claim.synonyms else {}

    def name(token: int) -> str:
        return repr(words[token]) if token in words else f"token {token}"

    each = [f"{name(new)} for {name(old)} at step {step}" for step, old, new in swaps]
    return _listed(each) if each else None


def _listed(items: list[str]) -> str:
    if len(items) > _MOST_NAMED:
        items = [*items[: _MOST_NAMED - 1], f"{len(items) - _MOST_NAMED + 1} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))
