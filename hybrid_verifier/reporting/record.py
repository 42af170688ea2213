"""What a reader needs in order to rely on the page without the files that it came from."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from hybrid_verifier.formats.reading import flag
from hybrid_verifier.notation import count
from hybrid_verifier.reporting.folder import Folder, inside
from hybrid_verifier.reporting.overview import grouped
from hybrid_verifier.reporting.rows import ReportRow
from hybrid_verifier.runs.storing.derived import CHECKED
from hybrid_verifier.runs.storing.store import RESULTS
from hybrid_verifier.verdicts import Trust, Verdict

_MOST_FILES, _MOST_FEATURES = 8, 64
_UNRECORDED = "not recorded"
_CORE = "and on the verifier's own reading of the model and its proof steps, but not on its search"
_COVERED = {"real": "the real-valued model alone: a rounded run of it may differ"}
_TRUSTED: dict[Trust | None, str] = {
    Trust.EXACT: "exact rational arithmetic",
    Trust.ROUNDING_SAFE: "bounds with their own rounding error added",
    Trust.SOLVER_TOLERANCE: "a solver's word, within its tolerances",
}


class Fact(NamedTuple):
    """`details` are set small, and in a face for hashes and flags."""

    text: str
    details: tuple[str, ...] = ()


def record_of(folder: Folder) -> dict[str, list[Fact]]:
    rows = [row for row in folder.rows if row.verdict != Verdict.ERROR]
    facts = {
        "Model": _few(list(_models(rows)), "model"),
        "Data": _few(list(_data(rows)), "file"),
        "Classes": [Fact(", ".join(n)) for n in dict.fromkeys(r.class_names for r in rows) if n],
        "Proofs cover": _shares(_covered(row.arithmetic) for row in rows),
        "Proofs rest on": _shares(_TRUSTED[row.trust] for row in rows if row.trust)
        + [Fact(_CORE)] * any(row.trust for row in rows),
        "Counterexamples": [Fact("each was replayed without rounding error")]
        * any(row.change for row in rows),
        "Certificates": [] if folder.of_bounds else list(map(Fact, _certificates(folder))),
        "Run": [Fact(_run(rows))] * bool(rows and folder.path),
    }
    return {heading: found for heading, found in facts.items() if found}


def _few(facts: list[Fact], noun: str) -> list[Fact]:
    more = len(facts) - _MOST_FILES
    return facts[:_MOST_FILES] + [Fact(f"and {count(more, f'more {noun}')}")] * (more > 0)


def _shares(texts: Iterable[str]) -> list[Fact]:
    counts = Counter(texts).most_common()
    return [Fact(text + f" ({count(n, 'instance')})" * (len(counts) > 1)) for text, n in counts]


def _covered(arithmetic: str) -> str:
    return _COVERED.get(arithmetic, f"the real-valued model, and every {arithmetic} run of it")


def _flags(options: Iterable[tuple[str, str]]) -> tuple[str, ...]:
    text = " ".join(f"{flag(name)} {value}" for name, value in options)
    return (text,) * bool(text)


def _models(rows: Sequence[ReportRow]) -> Iterator[Fact]:
    """A model's digest is of the function that was read, and differs from length to length."""
    models = grouped(rows, lambda row: (row.model, row.origin.model_sha256, row.origin.reading))
    for (name, file, reading), own in models.items():
        digests = {row.network_sha256 for row in own} - {None}
        hashes = [f"file SHA-256 {file or _UNRECORDED}"] * bool(name)
        hashes += [f"SHA-256 as read {digest}" for digest in digests if len(digests) == 1]
        yield Fact(name or "a model held in Python", (*hashes, *_flags(reading)))


def _data(rows: Sequence[ReportRow]) -> Iterator[Fact]:
    files = grouped(rows, lambda row: (row.inputs, row.origin.inputs_sha256, row.origin.data))
    for (name, file, options), own in files.items():
        inputs = count(len({row.index for row in own}), "input")
        if own[0].question.get("vnnlib"):
            inputs, file = "a VNN-LIB property", own[0].input_sha256 or ""
        hashes = [f"file SHA-256 {file or _UNRECORDED}"] * bool(name)
        yield Fact(f"{name or 'arrays held in Python'}: {inputs}", (*hashes, *_flags(options)))


def _run(rows: Sequence[ReportRow]) -> str:
    dates = sorted({row.origin.date for row in rows} - {""})
    versions = sorted({row.origin.version for row in rows} - {""})
    if not dates:
        return f"its date and version are {_UNRECORDED}"
    when = f"on {dates[0]}" if len(dates) == 1 else f"from {dates[0]} to {dates[-1]}"
    rest = sum(not row.origin.date for row in rows)
    unknown = f"; {_UNRECORDED} for {count(rest, 'instance')}" * bool(rest)
    return f"{when} (UTC), by hybrid-verifier {' and '.join(versions)}{unknown}"


def _certificates(folder: Folder) -> Iterator[str]:
    decided = [r for r in folder.rows if r.verdict in (Verdict.VERIFIED, Verdict.FALSIFIED)]
    saved = [row for row in folder.rows if row.has_certificate]
    if not saved:
        yield "none were saved, so no verdict was checked independently of the search"
        return
    date, outcomes = _checked(folder.path, saved) if folder.path else ("", [])
    if accepted := sum(outcomes):
        which = f"all {accepted:,}" if accepted == len(saved) else f"{accepted:,} of {len(saved):,}"
        yield f"{which} checked and accepted on {date}, independently of the search"
    if rejected := len(outcomes) - accepted:
        yield f"{rejected:,} REJECTED by the checker on {date}: do not rely on those verdicts"
    if unchecked := len(saved) - len(outcomes):
        yield f"{unchecked:,} saved, and not checked"
    if lacking := sum(not row.has_certificate for row in decided):
        yield f"none saved for {count(lacking, 'verdict')}"


def _checked(path: Path, rows: Sequence[ReportRow]) -> tuple[str, list[bool]]:
    """When `check` ran, and whether it accepted each certificate that has not changed since."""
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        found, outcomes = json.loads((path / CHECKED).read_bytes()), []
        if found["results"] != _sha256(path / RESULTS):
            return "", []
        for name in (row.files["certificate"] for row in rows):
            entry, file = found["certificates"].get(name), inside(path.resolve(), name)
            if entry and file and entry["sha256"] == _sha256(file):
                outcomes.append(entry["verdict"] in (Verdict.VERIFIED, Verdict.FALSIFIED))
        return str(found["date"])[:10], outcomes
    return "", []


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def feature_tables(rows: Sequence[ReportRow]) -> list[dict[str, Any]]:
    """One for each set of features of which anything is known. Every factor is listed."""
    tables = []
    for features, own in grouped(rows, lambda row: row.features).items():
        if columns := features.columns():
            lines = list(zip(*columns.values(), strict=True))
            table = {"headings": list(columns), "lines": lines, "instances": len(own)}
            tables.append(table | {"folded": len(lines) > _MOST_FEATURES})
    return tables
