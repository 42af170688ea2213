"""The paper's protocol: the first radius where plain bounds fail, and what is recovered there."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from math import isfinite
from pathlib import Path

from hybrid_verifier.errors import InputError
from hybrid_verifier.options import Mode, Options
from hybrid_verifier.runs.asking.instance import Instance
from hybrid_verifier.runs.asking.subject import Subject
from hybrid_verifier.runs.job import Job, OnDemand
from hybrid_verifier.runs.result import Result, fingerprint
from hybrid_verifier.runs.scheduling.schedule import work
from hybrid_verifier.runs.storing.files import sole_use_of
from hybrid_verifier.runs.storing.store import Store
from hybrid_verifier.runs.sweep.recovery import Sweep
from hybrid_verifier.runs.watcher import Collector, Watcher
from hybrid_verifier.search.answer import Verdict

MOST_RADII = 100_000


def grid(first: float, last: float, step: float) -> tuple[float, ...]:
    """`first`, `first + step`, … up to `last`, counted in decimals so that no error builds up."""
    if not (0 <= first <= last and step > 0 and isfinite(last) and isfinite(step)):
        raise InputError(
            f"There are no radii from {first:g} to {last:g} in steps of {step:g}: "
            "give 0 ≤ --from ≤ --to, and a --step above 0."
        )
    start, stop, stride = (Decimal(str(number)) for number in (first, last, step))
    if (count := int((stop - start) / stride) + 1) > MOST_RADII:
        raise InputError(f"The grid has over {MOST_RADII:,} radii: give a larger --step.")
    return tuple(float(start + k * stride) for k in range(count))


def plain_bounds(options: Options) -> Options:
    """What `options` prove with no splits and no attack: the paper's bounds, under its preset."""
    kept = ("preset", "timeout", "device", "seed")
    return Options.of(mode=Mode.BOUNDS, attack=False, **{k: getattr(options, k) for k in kept})


def sweep(
    subject: Subject,
    radii: Sequence[float],
    baseline: Options,
    contenders: Mapping[str, Options],
    cores: int = 1,
    cluster: str | None = None,
    folder: Path | None = None,
    watcher: Watcher | None = None,
) -> Sweep:
    """Climbs `radii` with `baseline` for each input, then tries each contender where it failed.

    With a `folder`, the work is saved there and resumed.
    """
    radii = tuple(subject.checked_radii(radii))
    firsts, names = subject.instances(radii[:1], baseline), list(contenders)

    def run(jobs: Sequence[Job], place: Path | None) -> list[Result]:
        collector, store = Collector(watcher), Store(place, folder) if place else None
        work(jobs, collector, cores=cores, store=store, cluster=cluster)
        return collector.results

    def contend(position: int) -> Job:
        failure, name = failures[position // len(names)], names[position % len(names)]
        assert failure.index is not None
        assert failure.eps is not None
        instance = subject.instance(failure.index, failure.eps, contenders[name])
        return replace(instance, id=f"{instance.id}:{name}")

    with sole_use_of(folder):
        jobs = OnDemand(len(firsts), lambda k: _Climb(**vars(firsts[k]), radii=radii))
        climbs = run(jobs, folder and folder / "baseline")
        failures = Sweep(radii, climbs, {}).failures
        results = run(OnDemand(len(failures) * len(names), contend), folder)
        found = Sweep(radii, climbs, {n: results[k :: len(names)] for k, n in enumerate(names)})
        if folder:
            found.save(folder)
    return found


@dataclass(frozen=True, eq=False, kw_only=True)
class _Climb(Instance):
    """One input up the grid. The result is that of the first radius not verified, or the last.

    Bounds need not worsen as the radius grows, so no radius is skipped. Each has the full timeout.
    """

    radii: tuple[float, ...]

    @cached_property
    def blank(self) -> Result:
        blank = super().blank
        whole_grid = fingerprint(blank.fingerprint, self.radii)
        return replace(blank, id=f"{blank.index}:bounds", fingerprint=whole_grid)

    def triage(self) -> None:
        return None

    def decide(self, options: Options) -> Result:
        for eps in self.radii:
            result = Instance.decide(replace(self, claim=replace(self.claim, eps=eps)), options)
            if result.verdict != Verdict.VERIFIED:
                break
        return replace(result, id=self.blank.id, fingerprint=self.blank.fingerprint)
