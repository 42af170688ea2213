"""Which inputs are held back from training, and what the verifier says of a model on them."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hybrid_verifier.arrays import Floats, Integers
from hybrid_verifier.errors import InputError
from hybrid_verifier.network.network import squashed
from hybrid_verifier.options import Options
from hybrid_verifier.runs.asking.subject import Subject
from hybrid_verifier.runs.scheduling.schedule import work
from hybrid_verifier.runs.watcher import Collector, Watcher
from hybrid_verifier.verdicts import Verdict

PROOF_SECONDS = 2.0
"""What the verifier is given for an input."""
_HELD_BACK = 5
"""One input in so many."""


class Accuracy(NamedTuple):
    """Shares of the inputs: right when clean, with no counterexample found, and verified."""

    clean: float
    attacked: float
    proved: float


class Deviations(NamedTuple):
    """Root mean squares: of two models' outputs from those `of` the targets or the original, and
    of these from their mean."""

    of: str
    before: float
    after: float
    spread: float


def require_labels(subject: Subject) -> None:
    if not subject.claim.limits_values and subject.labels is None and subject.claim.label is None:
        raise InputError(f"{subject.inputs_name} holds no labels: add them, as the array y.")


def held_back(subject: Subject, most: int, seed: int) -> tuple[Subject, Subject]:
    """The inputs to train on, and a fifth of each class, but at `most` so many, to judge by."""
    windows, indices = subject.inputs.windows, np.array(subject.indices)
    overlap = windows and windows.stride < windows.steps
    # Windows that share rows are held back in runs, so that few are lost to both sides.
    pool = _by_class(
        subject, indices if overlap else np.random.default_rng(seed).permutation(indices)
    )
    if overlap:
        labels = np.zeros(len(pool)) if subject.labels is None else subject.labels[pool]
        runs = np.split(pool, np.flatnonzero(np.diff(labels.reshape(len(pool), -1)[:, 0])) + 1)
        pool = np.concatenate([run[len(run) - round(len(run) / _HELD_BACK) :] for run in runs])
    held = _spaced(pool, 1 if overlap else _HELD_BACK, most)
    apart = ~np.isin(indices, held)
    if windows:
        for k in held:
            apart &= abs(windows.starts[indices] - windows.starts[k]) >= windows.steps
    if len(indices) < _HELD_BACK or not held or not apart.any():
        raise InputError(
            f"There are too few inputs to hold some back: give {_HELD_BACK} or more that share no "
            "rows, or --validation FILE."
        )
    return replace(subject, indices=indices[apart].tolist()), replace(subject, indices=held)


def at_most(subject: Subject, most: int, seed: int) -> Subject:
    """With so many of its inputs, from each class its share."""
    shuffled = np.random.default_rng(seed).permutation(subject.indices)
    return replace(subject, indices=_spaced(_by_class(subject, shuffled), 1, most))


def _by_class(subject: Subject, indices: Integers) -> Integers:
    if subject.labels is None:
        return indices
    return indices[np.lexsort(subject.labels[indices].reshape(len(indices), -1).T[::-1])]


def _spaced(indices: Integers, stride: int, most: int) -> list[int]:
    count = min(most, round(len(indices) / stride))
    return sorted(indices[((np.arange(count) + 0.5) * len(indices) / count).astype(int)].tolist())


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


def deviations(before: Subject, after: Subject) -> Deviations:
    """For a question about values, which a model could meet by giving up its task."""
    old, new, targets = _outputs(before), _outputs(after), before.inputs.targets
    given = None if targets is None else targets[list(before.indices)].ravel()
    of, wanted = "the original", old
    if given is not None and given.dtype.kind == "f" and given.shape == old.shape:
        of, wanted = "the targets", given
    others = old, new, wanted.mean()
    return Deviations(of, *(float(np.sqrt(np.mean((y - wanted) ** 2))) for y in others))


def _outputs(subject: Subject) -> Floats:
    found = []
    for index in subject.indices:
        network, frames = subject.network_of(index), subject.inputs.received(index)
        logits = network.unroll(len(frames)).run(frames)
        found.append(squashed(logits, network.squashing, network.softmax_width))
    return np.concatenate(found)
