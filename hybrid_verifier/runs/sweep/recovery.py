"""What a sweep found: the paper's measures, and their files."""

import csv
import io
import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hybrid_verifier.runs.result import FORMAT, Result, strict_json
from hybrid_verifier.runs.storing.files import replacing
from hybrid_verifier.search.answer import Verdict

_COLUMNS = ("index", "label", "eps", "verdict", "reason", "stage", "seconds", "margin_lower")


@dataclass(frozen=True)
class Recovery:
    """One contender on the inputs where the baseline failed. Rates and times are None for none."""

    tried: int
    recovered: int
    falsified: int
    unknown: int
    errors: int
    recovery_rate: float | None
    mean_seconds: float | None
    median_seconds: float | None
    splits: int
    splits_by_step: dict[str, int]
    splits_by_gate: dict[str, int]

    @classmethod
    def of(cls, results: Sequence[Result]) -> "Recovery":
        verdicts = Counter(result.verdict for result in results)
        seconds = [result.seconds for result in results]
        steps: Counter[int | None] = Counter()
        gates: Counter[str] = Counter()
        for result in results:
            for place in result.statistics.get("splits_at", ()):
                count = sum(place["units"].values())
                steps[place["step"]] += count
                gates[f"{place['layer']} {place['gate']}".strip()] += count
        in_order = sorted(steps, key=lambda step: (step is None, step))
        return cls(
            tried=len(results),
            recovered=verdicts[Verdict.VERIFIED],
            falsified=verdicts[Verdict.FALSIFIED],
            unknown=verdicts[Verdict.UNKNOWN],
            errors=verdicts[Verdict.ERROR],
            recovery_rate=verdicts[Verdict.VERIFIED] / len(results) if results else None,
            mean_seconds=statistics.fmean(seconds) if results else None,
            median_seconds=statistics.median(seconds) if results else None,
            splits=sum(result.statistics.get("splits", 0) for result in results),
            splits_by_step={"head" if k is None else str(k): steps[k] for k in in_order},
            splits_by_gate=dict(gates.most_common()),
        )


@dataclass(frozen=True)
class Sweep:
    """`baseline` has each input's result at the first radius not verified, or at the last.

    Its `seconds` cover the whole climb. Each contender has a result for each input that failed.
    """

    radii: Sequence[float]
    baseline: Sequence[Result]
    contenders: Mapping[str, Sequence[Result]]

    @property
    def results(self) -> list[Result]:
        return [result for part in (self.baseline, *self.contenders.values()) for result in part]

    @property
    def baseline_seconds(self) -> float:
        return statistics.fmean(result.seconds for result in self.baseline)

    @property
    def failures(self) -> list[Result]:
        return [r for r in self.baseline if r.verdict in (Verdict.UNKNOWN, Verdict.FALSIFIED)]

    @property
    def recoveries(self) -> dict[str, Recovery]:
        return {name: Recovery.of(results) for name, results in self.contenders.items()}

    def summary(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "radii": {"from": self.radii[0], "to": self.radii[-1], "count": len(self.radii)},
            "inputs": len(self.baseline),
            "failed": len(self.failures),
            "baseline_mean_seconds": self.baseline_seconds,
            "modes": {name: vars(recovery) for name, recovery in self.recoveries.items()},
            "rows": self.rows(),
        }

    def rows(self) -> list[dict[str, Any]]:
        """One for each input's baseline, and one for each of its contenders."""
        rows = [
            {"mode": name}
            | {column: getattr(result, column) for column in _COLUMNS}
            | {"splits": result.statistics.get("splits")}
            for name, results in [("baseline", self.baseline), *self.contenders.items()]
            for result in results
        ]
        return sorted(rows, key=lambda row: row["index"])

    def save(self, folder: Path) -> None:
        with replacing(folder / "sweep.json") as file:
            file.write(strict_json(self.summary()).encode() + b"\n")
        table = io.StringIO()
        writer = csv.DictWriter(table, ["mode", *_COLUMNS, "splits"])
        writer.writeheader()
        writer.writerows(self.rows())
        with replacing(folder / "sweep.csv") as file:
            file.write(table.getvalue().encode())
