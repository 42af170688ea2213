"""The Python functions. Their keywords mirror the command line's options: see docs/python.md."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from hybrid_verifier.errors import InputError, VerifierError
from hybrid_verifier.formats import models
from hybrid_verifier.network.network import Network
from hybrid_verifier.options import Method, Options, choose
from hybrid_verifier.runs.asking.subject import Subject, is_path
from hybrid_verifier.runs.batches import BoundsBatch, Results
from hybrid_verifier.runs.intervals import Bounds, bound_each
from hybrid_verifier.runs.result import Result
from hybrid_verifier.runs.scheduling.cores import cores_for, one_thread
from hybrid_verifier.runs.scheduling.schedule import work
from hybrid_verifier.runs.storing.store import open_store
from hybrid_verifier.runs.watcher import Collector
from hybrid_verifier.search.answer import Verdict

File: TypeAlias = str | os.PathLike[str]
Selection: TypeAlias = int | Iterable[int] | str
DeviceName: TypeAlias = Literal["auto", "cpu", "cuda"]


def load(
    source: Any,
    *,
    example: ArrayLike | None = None,
    activation: str | None = None,
    head_activation: str | None = None,
    readout: Literal["last", "final", "mean", "all"] | None = None,
) -> Network:
    """Reads a model from a file, or from an `nn.Module` and an `example` of its input.

    The other keywords say what a bare state dict does not record.
    """
    return models.load(
        source,
        example=example,
        activation=activation,
        head_activation=head_activation,
        readout=readout,
    )


def verify(
    model: Network | File,
    x: ArrayLike | File,
    eps: float | Iterable[float],
    *,
    norm: str | float = "inf",
    index: Selection | None = None,
    label: int | None = None,
    labels: ArrayLike | File | None = None,
    target: int | None = None,
    clip: tuple[float, float] | None = None,
    frames: Selection | None = None,
    scale: ArrayLike | File | None = None,
    min_margin: float = 0.0,
    output_range: tuple[float, float] | None = None,
    mode: Literal["bounds", "refine", "complete", "solver"] = "complete",
    preset: Literal["paper"] | None = None,
    depth: int | None = None,
    branching: Literal["shap-gain", "gain", "shap", "random"] | None = None,
    select_ratio: float | None = None,
    solver: Literal["auto", "scip", "gurobi", "z3"] = "auto",
    attack: bool | None = None,
    certify: bool = False,
    strict: bool = False,
    timeout: float = 60.0,
    device: DeviceName = "auto",
    jobs: int | None = None,
    cluster: str | None = None,
    seed: int = 0,
    out: File | None = None,
) -> Result | Results:
    """Proves that no change of at most `eps` a frame alters the label, or finds one that does.

    One `[steps, features]` sequence at one radius gives a `Result`. A batch, a file or several
    radii give `Results`, input by input. Both have `verdict` and `counterexample`.
    With `out`, results are saved in that folder, and those already there are not worked out again.
    """
    options = Options.of(
        mode=mode,
        preset=preset,
        depth=depth,
        branching=branching,
        select_ratio=select_ratio,
        solver=solver,
        attack=attack,
        certify=certify,
        strict=strict,
        timeout=timeout,
        device=device,
        seed=seed,
    )
    question = {"norm": norm, "target": target, "clip": clip, "frames": frames, "scale": scale}
    question |= {"min_margin": min_margin, "output_range": output_range}
    subject = subject_of(model, x, index, label, labels, **question)
    instances = subject.instances(_radii(eps), options)
    cores, collector = cores_for(jobs), Collector()
    with open_store(None if out is None else Path(out)) as store:
        work(instances, collector, cores=cores, store=store, cluster=cluster)
    results = Results(collector.results)
    if all(result.verdict == Verdict.ERROR for result in results):
        first = results[0]
        raise VerifierError(first.fault) if first.fault else InputError(first.reason)
    return results[0] if is_one(subject, x, index, eps) else results


def bounds(
    model: Network | File,
    x: ArrayLike | File,
    eps: float | Iterable[float],
    *,
    method: Literal["interval", "linear", "optimised"] = "optimised",
    norm: str | float = "inf",
    index: Selection | None = None,
    label: int | None = None,
    labels: ArrayLike | File | None = None,
    target: int | None = None,
    clip: tuple[float, float] | None = None,
    frames: Selection | None = None,
    scale: ArrayLike | File | None = None,
    timeout: float = 60.0,
    device: DeviceName = "auto",
) -> Bounds | BoundsBatch:
    """Sound intervals for the logits and the margins, over every change of at most `eps` a frame.

    One sequence at one radius gives `Bounds`, and anything more a `BoundsBatch`, as in `verify`.
    """
    options = Options.of(mode="bounds", attack=False, timeout=timeout, device=device)
    question = {"norm": norm, "target": target, "clip": clip, "frames": frames, "scale": scale}
    subject = subject_of(model, x, index, label, labels, **question)
    instances = subject.instances(_radii(eps), options)
    with one_thread():
        batch = BoundsBatch(bound_each(instances, choose(Method, method, "method")))
    return batch[0] if is_one(subject, x, index, eps) else batch


def subject_of(model: Any, x: Any, index: Any, label: Any, labels: Any, **claim: Any) -> Subject:
    if label is not None and labels is not None:
        raise InputError("Both label and labels are given: give one of them.")
    name = str(model) if is_path(model) else None
    if not isinstance(model, Network):
        model = load(model, example=None if is_path(model) or is_path(x) else x)
    return Subject.of(model, x, model_name=name, index=index, labels=labels, label=label, **claim)


def _radii(eps: Any) -> list[float]:
    return [eps] if _is_scalar(eps) else list(eps)


def _is_scalar(given: Any) -> bool:
    return isinstance(given, str) or getattr(given, "ndim", isinstance(given, Iterable)) == 0


def is_one(subject: Subject, x: Any, index: Any, eps: Any) -> bool:
    """Whether the call's form names one instance. A batch that happens to hold one does not."""
    if not _is_scalar(eps):
        return False
    if index is not None:
        return not isinstance(index, str) and _is_scalar(index)
    if is_path(x) or len(subject.inputs) > 1:
        return False
    shape = tuple(x.shape if hasattr(x, "shape") else np.shape(x))
    return len(shape) == 1 or shape == subject.inputs[0].shape
