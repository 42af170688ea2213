"""The Python functions. Their keywords mirror the command line's options: see docs/python.md."""

from collections.abc import Iterable, Mapping, Sized
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, Unpack

import numpy as np
from numpy.typing import ArrayLike

from hybrid_verifier.errors import InputError, VerifierError
from hybrid_verifier.formats import expected
from hybrid_verifier.formats.expected import is_path
from hybrid_verifier.network.network import Network
from hybrid_verifier.options import Method, Options, choose
from hybrid_verifier.radii.job import radius_jobs
from hybrid_verifier.radii.results import Radii, Radius, measure
from hybrid_verifier.runs.asking.keywords import (
    BoundsKeywords,
    File,
    Keywords,
    LimitKeywords,
    ModelKeywords,
    SearchKeywords,
    among,
    refuse_unknown,
)
from hybrid_verifier.runs.asking.numbers import numbers
from hybrid_verifier.runs.asking.subject import Subject
from hybrid_verifier.runs.batches import BoundsBatch, Results
from hybrid_verifier.runs.intervals import Bounds, bound_each
from hybrid_verifier.runs.result import Result
from hybrid_verifier.runs.scheduling.cores import cores_for, one_thread
from hybrid_verifier.runs.scheduling.schedule import work
from hybrid_verifier.runs.storing.store import open_store
from hybrid_verifier.runs.watcher import Collector
from hybrid_verifier.verdicts import Verdict

Sequences = ArrayLike | File
Eps = float | Iterable[float] | str


def load(source: Any, *, example: Any = None, **reading: Unpack[ModelKeywords]) -> Network:
    """Reads a model from a file, or from an `nn.Module` and an `example` of its input.

    The keywords say what a file does not record. `expect` holds the framework's outputs on
    `example`, or is an `.npz` with both `x` and `outputs`.
    """
    refuse_unknown(ModelKeywords, reading)
    return expected.load(source, example, **reading)


def verify(
    model: Any, x: Sequences, eps: Eps | None = None, **keywords: Unpack[Keywords]
) -> Result | Results:
    """Proves that no change of at most `eps` a frame alters the label, or finds one that does.

    One `[steps, features]` sequence at one radius gives a `Result`. A batch, a file or several
    radii give `Results`, input by input. Both have `verdict` and `counterexample`.
    With `out`, results are saved in that folder, and those already there are not worked out again.
    """
    refuse_unknown(Keywords, keywords)
    options = Options.of(**among(SearchKeywords, keywords))
    subject = Subject.of(model, x, **keywords)
    instances = subject.instances(_radii(eps, subject), options)
    cores, collector = cores_for(keywords.get("jobs")), Collector()
    with open_store(_folder(keywords)) as store:
        work(instances, collector, cores=cores, store=store, cluster=keywords.get("cluster"))
    results = Results(collector.results)
    if all(result.verdict == Verdict.ERROR for result in results):
        first = results[0]
        raise VerifierError(first.fault) if first.fault else InputError(first.reason)
    return results[0] if _is_one(results, subject, x, keywords, eps) else results


def bounds(
    model: Any,
    x: Sequences,
    eps: Eps | None = None,
    *,
    method: Literal["interval", "forward", "linear", "optimised"] = "optimised",
    **keywords: Unpack[BoundsKeywords],
) -> Bounds | BoundsBatch:
    """Sound intervals for the logits and the margins, over every change of at most `eps` a frame.

    One sequence at one radius gives `Bounds`, and anything more a `BoundsBatch`, as in `verify`.
    """
    refuse_unknown(BoundsKeywords, keywords)
    options = Options.of(mode="bounds", attack=False, **among(LimitKeywords, keywords))
    subject = Subject.of(model, x, "bounds", **keywords)
    instances = subject.instances(_radii(eps, subject), options)
    with one_thread():
        batch = BoundsBatch(bound_each(instances, choose(Method, method, "method")))
    return batch[0] if _is_one(batch, subject, x, keywords, eps) else batch


def radius(
    model: Any, x: Sequences, *, tolerance: float = 0.01, **keywords: Unpack[Keywords]
) -> Radius | Radii:
    """Brackets the distance to the nearest counterexample: `lower` is proved, `upper` witnessed.

    It stops once `upper ≤ (1 + tolerance) · lower`, or after `timeout` seconds an input. One
    sequence gives a `Radius`, and a batch or a file `Radii`. The keywords are those of `verify`.
    """
    refuse_unknown(Keywords, keywords)
    options = Options.of(**among(SearchKeywords, keywords))
    subject = Subject.of(model, x, **keywords)
    jobs, cores = radius_jobs(subject, tolerance, options), cores_for(keywords.get("jobs"))
    radii = measure(jobs, cores=cores, cluster=keywords.get("cluster"), folder=_folder(keywords))
    if all(found.fault for found in radii):
        raise VerifierError(radii[0].fault)
    return radii[0] if _is_one(radii, subject, x, keywords) else radii


def _folder(keywords: Keywords) -> Path | None:
    return None if (out := keywords.get("out")) is None else Path(out)


def _radii(eps: Any, subject: Subject) -> list[float]:
    """Several radii are several questions, and must not be taken for one a feature or a frame."""
    if eps is None:
        if not (subject.claim.synonyms or subject.claim.state_eps):
            raise InputError("No radius is given: give eps, such as 0.02.")
        return [0.0]
    if isinstance(eps, str):
        return numbers(eps, "radius")
    if _is_scalar(eps):
        return [eps]
    radii = list(eps)
    steps, features = len(subject.inputs[subject.indices[0]]), subject.network.features
    sizes = {features, steps, steps * features}
    if isinstance(eps, Mapping) or not all(map(_is_scalar, radii)):
        doubtful = True
    else:
        ladder = not hasattr(eps, "shape") and all(a < b for a, b in pairwise(radii))
        doubtful = len(radii) > 1 and len(radii) in ({features} if ladder else sizes)
    if doubtful:
        raise InputError(
            "This eps looks like a radius for each feature or frame: for the features, give "
            "eps=1 and scale=those radii. For several questions, write them as eps='0.01,0.02'."
        )
    return radii


def _is_scalar(given: Any) -> bool:
    return isinstance(given, str) or getattr(given, "ndim", isinstance(given, Iterable)) == 0


def _is_one(
    found: Sized, subject: Subject, x: Any, keywords: Mapping[str, Any], eps: Any = 0.0
) -> bool:
    """Whether the call's form names one instance. A batch that happens to hold one does not."""
    if len(found) > 1 or not _is_scalar(eps):
        return False
    if (index := keywords.get("index")) is not None:
        return not isinstance(index, str) and _is_scalar(index)
    if is_path(x) or isinstance(x, Mapping):
        return False
    if len(subject.inputs) > 1 or keywords.get("window"):
        return False
    shape = tuple(np.shape(x)) if hasattr(x, "shape") or isinstance(x, list | tuple) else ()
    return len(shape) == 1 or shape == subject.inputs[0].shape or hasattr(x, "columns")
