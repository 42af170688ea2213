"""Which inputs are held back from training, and what the verifier says of a model on them."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hybrid_verifier.errors import InputError
from hybrid_verifier.hardening.training import PROOF_SECONDS
from hybrid_verifier.options import Options
from hybrid_verifier.runs.asking.keywords import Task
from hybrid_verifier.runs.asking.subject import Subject
from hybrid_verifier.runs.scheduling.schedule import work
from hybrid_verifier.runs.watcher import Collector, Watcher
from hybrid_verifier.verdicts import Verdict

_HELD_BACK = 5
"""One input in so many."""


class Accuracy(NamedTuple):
    """Shares of the inputs: classed rightly, with no counterexample found, and verified."""

    clean: float
    attacked: float
    proved: float


def require_classifier(subject: Subject) -> None:
    claim, network = subject.claim, subject.network
    if claim.task == Task.VALUES or claim.target is not None:
        raise InputError(
            "Hardening keeps a classifier's label against all rivals: leave out --target and "
            "--output-range."
        )
    if claim.threshold and network.squashing in ("softmax", "log_softmax"):
        raise InputError("A softmax is hardened for its top class: leave out --threshold.")
    if subject.labels is None:
        raise InputError(f"{subject.inputs_name} holds no labels: add them, as the array y.")
    if network.samples is not None:
        raise InputError("Hardening starts all inputs from one state: give just one.")


def held_back(subject: Subject, most: int, seed: int) -> tuple[Subject, Subject]:
    """The inputs to train on, and a fifth of each class, but at `most` so many, to judge by."""
    shuffled = np.random.default_rng(seed).permutation(subject.indices).tolist()
    if len(shuffled) < _HELD_BACK:
        raise InputError(
            f"There are too few inputs to hold some back: give {_HELD_BACK} or more, or "
            "--validation FILE."
        )
    by_class = sorted(shuffled, key=lambda k: subject.labels[k].tolist())
    stride = max(_HELD_BACK, -(-len(by_class) // most))
    held = sorted(by_class[stride // 2 :: stride])
    return replace(subject, indices=sorted({*shuffled} - {*held})), replace(subject, indices=held)


def accuracy(subject: Subject, eps: float, cores: int, watcher: Watcher) -> Accuracy:
    instances = subject.instances([eps], Options.of(timeout=PROOF_SECONDS))
    work(instances, collector := Collector(watcher), cores=cores)
    questions = (each.claim.pose(each.network, each.x) for each in instances)
    right = [question.margin_at(question.region.center) > 0 for question in questions]
    counts = Counter(r.verdict for r, holds in zip(collector.results, right, strict=True) if holds)
    proved = counts[Verdict.VERIFIED]
    return Accuracy(
        *(n / len(right) for n in (counts.total(), proved + counts[Verdict.UNKNOWN], proved))
    )
