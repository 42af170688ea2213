"""Checks every certificate of a folder of results, and leaves a record of it there."""

import hashlib
import json
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import as_completed
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from hybrid_verifier.errors import ChoiceError, InputError
from hybrid_verifier.formats.expected import is_path
from hybrid_verifier.formats.files import existing_file, parsing
from hybrid_verifier.limits import CERTIFICATE_BYTES
from hybrid_verifier.network.network import Network
from hybrid_verifier.proof import checking
from hybrid_verifier.proof.certificate import Certificate, read_certificate
from hybrid_verifier.runs.checking.matching import (
    as_asked,
    differences,
    differences_from_file,
    stated,
)
from hybrid_verifier.runs.checking.outcomes import RECORD, CheckedFolder, CheckedRow, Outcome
from hybrid_verifier.runs.result import FORMAT, Result, from_line
from hybrid_verifier.runs.scheduling.cores import cores_for, one_thread
from hybrid_verifier.runs.scheduling.workers import Workers
from hybrid_verifier.runs.storing.derived import PAGE
from hybrid_verifier.runs.storing.files import replacing
from hybrid_verifier.runs.storing.store import RESULTS
from hybrid_verifier.runs.watcher import Phase, Watcher

_SECONDS_ALONE, _MOST_A_TASK = 1.0, 32


def check_folder(
    folder: Path,
    model: Any,
    reading: Mapping[str, Any],
    jobs: int | None = None,
    watcher: Watcher | None = None,
) -> CheckedFolder:
    """`model` is that of all the rows, or else None or a folder in which to look for their own."""
    cores, watcher = cores_for(jobs), watcher or Watcher()
    if not (folder / RESULTS).is_file():
        raise InputError(f"{folder} holds no results: name one .hvc file, or a folder of --out.")
    if is_path(model) and not Path(model).exists():
        raise InputError(f"{model} does not exist: name the model, or the folder of the list.")
    content = (folder / RESULTS).read_bytes()
    with parsing(folder / RESULTS, "a file of results"):
        lines = [json.loads(line) for line in content.splitlines() if line.strip()]
        if any(line["format"] > FORMAT for line in lines):
            raise InputError(f"{folder} was written by a later hybrid-verifier: upgrade this one.")
        results = [from_line(line) for line in lines]
        rows = [row for row in results if stated(row) or "certificate" in row.files]
    if not any("certificate" in row.files for row in rows):
        raise InputError(f"{folder} holds no certificate: run the command again with --certify.")
    watcher.begin(Phase.CHECK, len(rows))
    found: dict[int, CheckedRow] = {}
    checker = _Checker(folder, model, reading)
    for position, row in _shared(checker, rows, cores if model is None or is_path(model) else 1):
        found[position] = row
        watcher.defer()
    checked = tuple(found[position] for position in range(len(rows)))
    return CheckedFolder(checked, len(results) - len(rows), _record(folder, content, checked))


@dataclass(frozen=True)
class _Checker:
    """`networks` has each model that was read so far."""

    folder: Path
    model: Any
    reading: Mapping[str, Any]
    networks: dict[object, Network] = field(default_factory=dict)

    def all(self, rows: Sequence[tuple[int, Result]]) -> list[tuple[int, CheckedRow]]:
        return [(position, self.one(row)) for position, row in rows]

    def one(self, row: Result) -> CheckedRow:
        def found(outcome: Outcome, reason: str | None = None) -> CheckedRow:
            return CheckedRow(row.id, stated(row), outcome, reason, name, digest)

        name, digest = row.files.get("certificate"), None
        if name is None:
            return found(Outcome.UNCERTIFIED, "run the command again with --certify.")
        try:
            if not (path := self.folder / name).resolve().is_relative_to(self.folder.resolve()):
                raise InputError(f"{name} is outside the folder.")
            content = existing_file(path, CERTIFICATE_BYTES).read_bytes()
            digest = hashlib.sha256(content).hexdigest()
            given = read_certificate(content, name)
        except InputError as error:
            return found(Outcome.REJECTED, str(error))
        try:
            reason = self._fault(row, given)
        except InputError as error:
            return found(Outcome.UNREAD, str(error))
        return found(Outcome.REJECTED, f"{reason}.") if reason else found(Outcome.ACCEPTED)

    def _fault(self, row: Result, given: Certificate) -> str | None:
        model = self.model
        if model is None or (is_path(model) and Path(model).is_dir()):
            model = self._located(row.model, row.provenance.get("list"))
        key = row.model, given.network_sha256, json.dumps(given.reading), row.claim is None
        if key in self.networks:
            checked = checking.check(given, self.networks[key])
        else:
            checked = checking.check(given, model, **self.reading)
        if (network := checked.network) is None or not checked.accepted:
            return checked.reason
        if key not in self.networks:
            self.networks[key] = network = as_asked(row, network)
        try:
            if "vnnlib" in row.question:
                parts = differences_from_file(row, given, network, model, self._located(row.inputs))
            else:
                parts = differences(row, given, network)
        except (IndexError, KeyError, TypeError, ValueError) as error:
            if isinstance(error, InputError if "vnnlib" in row.question else ChoiceError):
                raise
            parts = ["question"]
        return f"the certificate differs from its row in its {', '.join(parts)}" if parts else None

    def _located(self, name: str | None, listing: object = None) -> Path:
        """A row names a file as the user did, from wherever the command or its list was."""
        given = [Path(self.model)] if is_path(self.model) else []
        bases = [*(path if path.is_dir() else path.parent for path in given), Path()]
        bases += [self.folder, *self.folder.resolve().parents]
        listed = Path(str(listing or "")).parent
        for base in (*bases[: len(given)], *(base / listed for base in bases), *bases):
            if name and (base / name).exists():
                return base / name
        raise InputError(
            f"{name or 'The model'} is not found: after the folder, name the model or the folder "
            "that this path starts from."
        )


def _shared(
    checker: _Checker, rows: Sequence[Result], cores: int
) -> Iterator[tuple[int, CheckedRow]]:
    """The small ones here, for as long as workers would take to start, and the rest on those."""

    def size(item: tuple[int, Result]) -> int:
        path = checker.folder / item[1].files.get("certificate", "")
        return path.stat().st_size if path.is_file() else 0

    waiting, until = (
        sorted(enumerate(rows), key=size, reverse=True),
        time.monotonic() + _SECONDS_ALONE,
    )
    with one_thread():
        while waiting and (cores == 1 or len(waiting) == 1 or time.monotonic() < until):
            yield from checker.all([waiting.pop()])
    if not waiting:
        return
    tasks = max(min(len(waiting), 4 * cores), len(waiting) // _MOST_A_TASK)
    workers, fresh = Workers(cores), replace(checker, networks={})
    try:
        for done in as_completed(
            [workers.submit(fresh.all, waiting[k::tasks]) for k in range(tasks)]
        ):
            yield from done.result()
    finally:
        workers.shutdown()


def _record(folder: Path, results: bytes, rows: Sequence[CheckedRow]) -> tuple[str, ...]:
    """Returns what there is to say of it. A folder that cannot be written to is checked too."""
    record = {
        "version": version("hybrid-verifier"),
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "results": hashlib.sha256(results).hexdigest(),
        "uncertified": [row.id for row in rows if row.outcome == Outcome.UNCERTIFIED],
        "certificates": {
            row.certificate: {
                "id": row.id,
                "sha256": row.sha256,
                "verdict": row.verdict if row.outcome == Outcome.ACCEPTED else None,
                "reason": row.reason,
            }
            # Of two rows that name one file, the one that fails stands.
            for row in sorted(rows, key=lambda row: row.outcome != Outcome.ACCEPTED)
            if row.certificate and row.outcome != Outcome.UNREAD
        },
    }
    try:
        with replacing(folder / RECORD) as file:
            file.write(json.dumps(record, indent=1).encode())
    except InputError as error:
        return (f"No record is kept. {error}",)
    again = ": run `report` again to show it" * (folder / PAGE).is_file()
    return (f"Recorded in {folder / RECORD}{again}.",)
