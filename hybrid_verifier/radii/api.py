"""`radius` in Python."""

from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from hybrid_verifier.api import File, Selection, is_one, subject_of
from hybrid_verifier.errors import VerifierError
from hybrid_verifier.network.network import Network
from hybrid_verifier.options import Options
from hybrid_verifier.radii.job import radius_jobs
from hybrid_verifier.radii.results import Radii, Radius, measure
from hybrid_verifier.runs.scheduling.cores import cores_for


def radius(
    model: Network | File,
    x: ArrayLike | File,
    *,
    tolerance: float = 0.01,
    norm: str | float = "inf",
    index: Selection | None = None,
    label: int | None = None,
    labels: ArrayLike | File | None = None,
    target: int | None = None,
    clip: tuple[float, float] | None = None,
    frames: Selection | None = None,
    scale: ArrayLike | File | None = None,
    min_margin: float = 0.0,
    timeout: float = 60.0,
    jobs: int | None = None,
    cluster: str | None = None,
    out: File | None = None,
    **search: Any,
) -> Radius | Radii:
    """Brackets the distance to the nearest counterexample: `lower` is proved, `upper` witnessed.

    It stops once `upper ≤ (1 + tolerance) · lower`, or after `timeout` seconds an input. One
    sequence gives a `Radius`, and a batch or a file `Radii`. Keywords for the `search`, such as
    `mode`, `strict` and `seed`, are those of `verify`.
    """
    options = Options.of(timeout=timeout, **search)
    question = {"norm": norm, "target": target, "clip": clip, "frames": frames, "scale": scale}
    subject = subject_of(model, x, index, label, labels, min_margin=min_margin, **question)
    radii = measure(
        radius_jobs(subject, tolerance, options),
        cores=cores_for(jobs),
        cluster=cluster,
        folder=None if out is None else Path(out),
    )
    if all(found.fault for found in radii):
        raise VerifierError(radii[0].fault)
    return radii[0] if is_one(subject, x, index, eps=0.0) else radii
