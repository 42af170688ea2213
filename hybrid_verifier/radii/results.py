"""Results that know their bracket, and the run that makes them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import numpy as np
from numpy.typing import ArrayLike

from hybrid_verifier.arrays import Floats
from hybrid_verifier.errors import InputError
from hybrid_verifier.radii import curve
from hybrid_verifier.radii.job import RadiusJob
from hybrid_verifier.runs import notebook
from hybrid_verifier.runs.result import Result
from hybrid_verifier.runs.scheduling.schedule import work
from hybrid_verifier.runs.storing.store import open_store
from hybrid_verifier.runs.watcher import Collector, Watcher
from hybrid_verifier.search.answer import Verdict


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Radius(Result):
    """The distance from one input to its nearest counterexample is from `lower` to `upper`."""

    @property
    def lower(self) -> float:
        """Infinite if the whole clip range is proved safe."""
        return math.inf if self.statistics.get("whole_range") else self.radius_lower or 0.0

    @property
    def upper(self) -> float:
        """Infinite if no counterexample is known."""
        return math.inf if self.radius_upper is None else self.radius_upper

    def __repr__(self) -> str:
        why = f" ({self.reason})" if self.reason else ""
        return f"<Radius of input {self.index}: {self.lower:.10g} to {self.upper:.10g}{why}>"


class Radii(tuple[Radius, ...]):
    """One `Radius` for each input. The arrays have an entry for each."""

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "Radii are neither true nor false: compare their `lower`, "
            "as in `(radii.lower >= 0.01).all()`."
        )

    def _repr_html_(self) -> str:
        return notebook.many(self)

    @property
    def lower(self) -> Floats:
        return np.array([radius.lower for radius in self])

    @property
    def upper(self) -> Floats:
        return np.array([radius.upper for radius in self])

    def curve(self, radii: ArrayLike | None = None) -> curve.Curve:
        """The certified accuracy at these radii, or at all where it changes."""
        return curve.certified_accuracy(self.lower, self.upper, radii)


def measure(
    jobs: Sequence[RadiusJob],
    *,
    cores: int,
    cluster: str | None,
    folder: Path | None,
    watcher: Watcher | None = None,
) -> Radii:
    """Does the jobs. A `folder` gets their results and, if there are several, their curve."""
    collector = Collector(watcher)
    with open_store(folder) as store:
        work(jobs, collector, cores=cores, store=store, cluster=cluster)
        radii = Radii(Radius(**vars(result)) for result in collector.results)
        if all(radius.verdict == Verdict.ERROR and not radius.fault for radius in radii):
            raise InputError(radii[0].reason)
        if folder and len(radii) > 1:
            curve.save(folder, radii.lower, radii.upper)
    return radii
