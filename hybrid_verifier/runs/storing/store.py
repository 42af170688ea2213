"""A folder of results, from which a run goes on where it stopped.

`results.jsonl` only ever holds lines that answer the latest run's jobs, one each. Lines that
answer other questions wait in `earlier.jsonl` until they are asked for again.
"""

import json
import math
import sqlite3
from array import array
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from hybrid_verifier.errors import InputError
from hybrid_verifier.runs.job import Job
from hybrid_verifier.runs.result import ARRAYS, FORMAT, Result, fingerprint, from_line, stamp
from hybrid_verifier.runs.storing.derived import discard_derived
from hybrid_verifier.runs.storing.files import replacing, safe_name, sole_use_of, writing_to
from hybrid_verifier.search.answer import Trust, Verdict

RESULTS = "results.jsonl"
EARLIER = "earlier.jsonl"
PLAN = "plan.json"
"""Says how many results the latest run will have, so that a report can tell if it has ended."""
CERTIFICATES = "certificates"
_FILES = {
    "counterexample": "counterexamples/{}.npy",
    "state": "counterexamples/{}.state.npz",
    "clean": "clean/{}.npy",
    "certificate": CERTIFICATES + "/{}.hvc",
}
_HASH_LENGTH = 16
_LINE_START = b'{"format":'


class Store:
    """The caller holds the folder, as `open_store` does. Its report is in it, or in `root`."""

    def __init__(self, folder: Path, root: Path | None = None) -> None:
        self.folder, self._root = folder, root or folder
        self._inputs: set[str | None] = set()
        self.set_aside = 0
        """How many results `resume` moved out, because they answer none of the jobs."""
        self.open_brackets: dict[int, Result] = {}
        """By position, the results of `radius` from which a job with more time goes on."""

    def resume(self, jobs: Sequence[Job], reuse: Callable[[int, Result], None]) -> Sequence[int]:
        """Hands each result that still stands to `reuse`, and returns the other jobs' positions."""
        # A database without a name lives in a temporary file, so memory stays flat.
        with writing_to(self.folder), closing(sqlite3.connect("")) as old:
            self.folder.mkdir(exist_ok=True)
            try:
                any_lines = self._collect(old)
                with replacing(self.folder / PLAN) as plan:
                    plan.write(json.dumps({"format": FORMAT, "instances": len(jobs)}).encode())
                if any_lines:
                    return self._sort_out(old, jobs, reuse)
            except sqlite3.OperationalError as error:
                raise OSError(f"temporary files: {error}") from None
            if len(jobs):
                self._inputs.add(jobs[0].blank.inputs)
            self.discard_derived()
            (self.folder / RESULTS).write_bytes(b"")
            return range(len(jobs))

    def add(self, result: Result) -> Result:
        """Saves the files, and then the line that names them."""
        name = f"{safe_name(result.id)}-{_key(result)[:_HASH_LENGTH]}"
        files = {}
        with writing_to(self.folder):
            for kind, pattern in _FILES.items():
                if (content := getattr(result, kind)) is not None:
                    files[kind] = pattern.format(name)
                    (self.folder / files[kind]).parent.mkdir(exist_ok=True)
                    _save(self.folder / files[kind], content)
            result = replace(result, files=files, provenance=result.provenance | stamp())
            _append(self.folder / RESULTS, _encoded(result))
        return result

    def discard_derived(self) -> None:
        """Removes what was made from other results, but no file that the jobs read."""
        with writing_to(self._root):
            discard_derived(self._root, {Path(name).resolve() for name in self._inputs if name})

    def _collect(self, old: sqlite3.Connection) -> bool:
        """Reads the lines of both files into `old`, and says whether there are any."""
        old.execute("CREATE TABLE lines (key TEXT PRIMARY KEY, line BLOB, file TEXT)")
        for file in (EARLIER, RESULTS):
            rows = (
                (_key(result), line, file)
                for line, result in _read(self.folder / file)
                if result.verdict != Verdict.ERROR
            )
            old.executemany("INSERT OR REPLACE INTO lines VALUES (?, ?, ?)", rows)
        return old.total_changes > 0

    def _sort_out(
        self, old: sqlite3.Connection, jobs: Sequence[Job], reuse: Callable[[int, Result], None]
    ) -> Sequence[int]:
        waiting, returned = array("q"), False
        # The inner file is replaced first, so at every moment each line is in one of the two.
        with replacing(self.folder / RESULTS) as results:
            for position, job in enumerate(jobs):
                self._inputs.add(job.blank.inputs)
                key, line, file = _look_up(old, job)
                result = self._standing(from_line(json.loads(line)), job) if line else None
                if result is not None and _deserves_more_time(result, job):
                    if result.radius_lower is not None:
                        self.open_brackets[position] = result
                    result = None
                if result is None:
                    waiting.append(position)
                    old.execute("UPDATE lines SET file = ? WHERE key = ?", [EARLIER, key])
                else:
                    results.write(line)
                    returned |= file == EARLIER
                    old.execute("DELETE FROM lines WHERE key = ? AND file = ?", [key, RESULTS])
                    reuse(position, result)
            with replacing(self.folder / EARLIER) as earlier:
                for line, file in old.execute("SELECT line, file FROM lines ORDER BY rowid"):
                    earlier.write(line)
                    self.set_aside += file == RESULTS
            if waiting or returned or results.tell() != _size(self.folder / RESULTS):
                self.discard_derived()
        if not _size(self.folder / EARLIER):
            (self.folder / EARLIER).unlink()
        return waiting

    def _standing(self, result: Result, job: Job) -> Result | None:
        """An old result with its files, unless they are lost or the job asks for a proof."""
        if result.trust == Trust.SOLVER_TOLERANCE and job.options.strict:
            return None
        try:
            contents = {kind: _load(self.folder / at, kind) for kind, at in result.files.items()}
        except (OSError, ValueError, EOFError, BadZipFile):
            return None
        words = {k: getattr(result, k) or getattr(job.blank, k) for k in ("claim", "label_source")}
        return replace(result, **contents, **words)


@contextmanager
def open_store(folder: Path | None) -> Iterator[Store | None]:
    """The folder's store, which no other run may use meanwhile. No folder, no store."""
    with sole_use_of(folder):
        yield Store(folder) if folder else None


def _deserves_more_time(result: Result, job: Job) -> bool:
    allowed = result.options.get("timeout") or math.inf
    return result.verdict == Verdict.UNKNOWN and job.options.timeout > allowed


def _key(result: Result) -> str:
    return fingerprint(result.id, result.fingerprint)


def _look_up(old: sqlite3.Connection, job: Any) -> tuple[str, bytes, str]:
    """A job's key, line and file. A strict job may use what a run that was not strict proved."""
    query = "SELECT key, line, file FROM lines WHERE key = ?"
    row = old.execute(query, [key := _key(job.blank)]).fetchone()
    if row is None and job.options.strict:
        lenient = replace(job, options=replace(job.options, strict=False))
        row = old.execute(query, [_key(lenient.blank)]).fetchone()
    return row or (key, b"", "")


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _save(path: Path, content: Any) -> None:
    if isinstance(content, bytes):
        path.write_bytes(content)
    elif isinstance(content, dict):
        np.savez(path, **content)
    else:
        np.save(path, content)


def _load(path: Path, kind: str) -> Any:
    if kind == "state":
        with np.load(path) as arrays:
            return dict(arrays)
    return np.load(path) if kind in ARRAYS else path.read_bytes()


def _encoded(result: Result) -> bytes:
    return result.to_json().encode() + b"\n"


def _append(path: Path, line: bytes) -> None:
    """Adds the whole line or, when the disk is full, none of it."""
    with path.open("ab", buffering=0) as file:
        end = file.tell()
        try:
            while line:
                line = line[file.write(line) :]
        except OSError:
            file.truncate(end)
            raise


def _starts_as_ours(line: bytes) -> bool:
    """A power cut may leave zeros in place of part of a line."""
    return _LINE_START.startswith(line.strip(b"\0 \r\n")[: len(_LINE_START)])


def _read(path: Path) -> Iterator[tuple[bytes, Result]]:
    """Each line and its result. A line that a crash cut short is left out, and so is run again."""
    if not path.exists():
        return
    with path.open("rb") as file:
        for number, line in enumerate(file, start=1):
            try:
                if (parsed := json.loads(line.decode()))["format"] != FORMAT:
                    raise KeyError
                result = from_line(parsed)
            except (KeyError, TypeError, ValueError) as error:
                if isinstance(error, json.JSONDecodeError) and _starts_as_ours(line):
                    continue
                raise InputError(
                    f"Line {number} of {path} was not written by this version of hybrid-verifier: "
                    "name another folder."
                ) from None
            yield line.rstrip() + b"\n", result
