"""What a result says in words, the same on screen and in the report."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from hybrid_verifier import notation
from hybrid_verifier.notation import NORMS, count, shortened
from hybrid_verifier.runs.result import Result
from hybrid_verifier.search.answer import Reason, Verdict

_LABELS = {
    "given": "The labels are yours.",
    "predicted": "The labels are the model's own predictions, which may be wrong.",
    "not recorded": "It was not recorded whether the labels are yours or the model's predictions.",
    None: "",
}
_REMEDIES: dict[str | None, str] = {
    Reason.MASKING: "A frame can reach the mask value, and be skipped, in {}: try a smaller --eps.",
    Reason.TIMEOUT: "A longer --timeout may decide {}.",
    Reason.DEPTH: "The depth budget ran out in {}: try --mode complete, or a larger --depth.",
    Reason.MEMORY: "The search outgrew its memory in {}: try a smaller radius.",
    Reason.PRECISION: "The margin is too near zero to settle in {}: try a slightly smaller radius.",
}


def claim_of(result: Result) -> str | None:
    """What must hold, as a clause. A line that does not record it has the question's parts."""
    if result.claim or result.verdict == Verdict.ERROR:
        return result.claim
    if result.question.get("vnnlib"):
        return "no input meets the VNN-LIB file's assertions"
    if ends := result.question.get("output_range"):
        return "every output stays strictly between {:g} and {:g}".format(*interval(ends))
    if (target := result.question.get("target")) is not None:
        return f"class {result.label} stays ahead of class {target}"
    return f"class {result.label} stays the top class"


def label_source(result: Result) -> str | None:
    return result.label_source or (None if result.label is None else "not recorded")


def statement(result: Result) -> str:
    """The claim and whose the labels are, as sentences that hold for every class alike."""
    if (claim := claim_of(result)) is None:
        return ""
    if result.label is not None and claim.startswith(own := f"class {result.label} "):
        claim = claim.replace(own, "the label ", 1)
    elif "summary" in result.question:
        claim = result.question["summary"]
    elif result.label is None and result.label_source:
        claim = "each output stays on its label's side of its threshold"
    return f"Claim: {claim}. {_LABELS.get(label_source(result), '')}".rstrip()


def claims_differ(results: Iterable[Result]) -> bool:
    """Whether one `statement` and each row's label leave some row's claim unsaid."""
    posed = [result for result in results if result.verdict != Verdict.ERROR]
    multi_label = any(
        r.label is None and r.label_source and r.question.get("summary") != r.claim for r in posed
    )
    return multi_label or len(set(map(statement, posed))) > 1


def class_name(result: Result, k: int | str) -> str:
    names = result.question.get("class_names")
    return notation.class_name(names, int(k)) if str(k).isdecimal() else f"class {k}"


def effect(result: Result) -> str:
    """What its counterexample does to the answer."""
    change = result.change
    assert change
    if change.effect:
        return change.effect
    if result.label is None:
        return f"reaches {'within the minimum margin of ' * (change.margin > 0)}{change.rival}"
    label, rival = class_name(result, result.label), class_name(result, change.rival)
    if change.margin > 0:
        return f"{label} leads {rival} by no more than the minimum margin"
    if change.margin == 0:
        return f"{rival} ties with {label}"
    if change.clean_margin < 0:
        return f"{rival} beats the label {label.removeprefix('class ')}"
    return f"{label} becomes {rival}"


def changes(question: Mapping[str, Any], norm: str | None = None) -> str:
    """What may change, from a result's `question` or from `Claim.described`."""
    ball, most = f"an {NORMS[norm]} ball" if norm else "a ball", question.get("max_frames")
    if question.get("synonyms"):
        most = question.get("max_words")
        moves = "any words" if most is None else f"up to {count(most, 'word')}"
        moves += " swapped for synonyms"
    elif fault := question.get("fault"):
        moves = f"one {fault} for each feature, in {ball}"
    else:
        moves = f"{'each frame' if most is None else 'any ' + count(most, 'frame')} in {ball}"
    if radius := question.get("state_eps"):
        moves += f", and the initial state within {radius:g}"
    return moves


class Unknowns:
    """Gathers the undecided results, to say what is known of them and what to try next."""

    def __init__(self, results: Iterable[Result] = ()) -> None:
        self._reasons: Counter[str | None] = Counter()
        self._at_a_radius, self._proved, self._least = 0, 0, math.inf
        self._rounding, self._flag = 0, "--eps"
        for result in results:
            self.add(result)

    def add(self, result: Result) -> None:
        if result.verdict == Verdict.UNKNOWN:
            self._reasons[None if result.real_holds else result.reason] += 1
            self._rounding += result.real_holds
            self._flag = "--max-words" if result.question.get("synonyms") else "--eps"
            self._at_a_radius += result.eps is not None
            if result.proved_eps:
                self._proved, self._least = self._proved + 1, min(self._least, result.proved_eps)

    def advice(self) -> Iterator[str]:
        if self._proved:
            which = f"{self._proved:,} of {count(self._reasons.total(), 'unknown instance')}"
            which = "the unknown instance" if self._reasons.total() == 1 else which
            yield f"At {self._flag} {shortened(self._least):g}, the claim is proved for {which}."
        for reason, remedy in _REMEDIES.items():
            if self._reasons[reason]:
                yield remedy.format(count(self._reasons[reason], "instance"))
        if self._rounding:
            yield (
                f"In {count(self._rounding, 'instance')} the claim holds for the real-valued "
                "model, but rounding could change the answer: --arithmetic real proves that alone."
            )
        if self._at_a_radius:
            yield "`radius` finds the largest radius that can be proved for each input."


def conditions(question: Mapping[str, Any]) -> Iterator[str]:
    """What qualifies a question, beside its claim and what may change."""
    if question.get("vnnlib"):
        yield "A VNN-LIB property's clean input is the middle of its box."
    if question.get("standardise"):
        yield "The model receives standardised inputs, and all numbers here are in raw units."
    if (clip := question.get("clip")) and any(isinstance(end, list) for end in clip):
        yield "Each feature stays in a range of its own."
    elif clip:
        yield "Inputs stay between {:g} and {:g}.".format(*interval(clip))


def interval(ends: Iterable[float | None]) -> tuple[float, float]:
    """A line holds null for an infinite end."""
    low, high = ends
    return -math.inf if low is None else low, math.inf if high is None else high
