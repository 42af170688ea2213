"""What a user gets for one instance, and its form as a line of JSON."""

import hashlib
import json
import traceback
from dataclasses import dataclass, field, fields, replace
from datetime import UTC, datetime
from functools import cache
from importlib import metadata
from typing import Any, NoReturn

from hybrid_verifier.arrays import Floats
from hybrid_verifier.errors import InputError
from hybrid_verifier.search.answer import Stage, Trust, Verdict

FORMAT = 1
ARRAYS = ("counterexample", "clean")
FILES = (*ARRAYS, "state", "certificate")
"""The fields that a line gives as paths: to `.npy` files, an `.npz` file and a `.hvc` file."""
_version = cache(metadata.version)
_LENIENT = json.JSONEncoder(default=lambda array: array.tolist())
_STRICT = json.JSONEncoder(allow_nan=False, default=_LENIENT.default)


@dataclass(frozen=True)
class Change:
    """What a counterexample is and does. docs/results.md describes each field."""

    rival: str
    clean_margin: float
    margin: float
    distances: list[float]
    clean_logits: list[float]
    logits: list[float]
    effect: str | None = None
    what: str | None = None
    steps: list[int] | None = None
    fault: dict[str, float] | None = None
    swaps: list[list[int]] | None = None


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Result:
    """The verdict on one input at one radius. docs/results.md describes each field.

    `counterexample` and `clean` are `[steps, features]`, or `[steps]` tokens for word swaps.
    `files` says where they, the counterexample's initial `state` and the `certificate` were saved.
    """

    id: str
    index: int | None = None
    name: str | None = None
    label: int | None = None
    label_source: str | None = None
    claim: str | None = None
    norm: str | None = None
    eps: float | None = None
    arithmetic: str = "real"
    verdict: Verdict = Verdict.UNKNOWN
    reason: str | None = None
    real_holds: bool = False
    stage: Stage | None = None
    trust: Trust | None = None
    margin_lower: float | None = None
    margin_upper: float | None = None
    proved_eps: float | None = None
    radius_lower: float | None = None
    radius_upper: float | None = None
    seconds: float = 0.0
    counterexample: Floats | None = None
    clean: Floats | None = None
    state: dict[str, Floats] | None = None
    certificate: bytes | None = None
    float32_confirms: bool | None = None
    change: Change | None = None
    statistics: dict[str, Any] = field(default_factory=dict)
    solver: str | None = None
    device: str | None = None
    notes: tuple[str, ...] = ()
    model: str | None = None
    inputs: str | None = None
    question: dict[str, Any] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)
    provenance: dict[str, Any] = field(default_factory=dict)
    input_sha256: str | None = None
    network_sha256: str | None = None
    fingerprint: str | None = None
    fault: str | None = None
    files: dict[str, str] = field(default_factory=dict)

    def to_json(self) -> str:
        """The result's line in `results.jsonl`."""
        line = {"format": FORMAT} | vars(self)
        del line["files"]
        line |= {name: self.files.get(name) for name in FILES}
        line["change"] = self.change and vars(self.change)
        return strict_json(line)

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "A result is neither true nor false: compare its verdict, as in `result.verdict == "
            '"verified"`.'
        )

    def _repr_html_(self) -> str:
        from hybrid_verifier.runs.notebook import one

        return one(self)

    def __repr__(self) -> str:
        how = f"({self.reason})" if self.reason else f"by {self.stage}"
        return f"<Result {self.id}: {self.verdict} {how}>"


def from_line(line: dict[str, Any]) -> Result:
    """The result that a parsed line stands for, without what its files hold."""
    known = {item.name for item in fields(Result)}.difference(FILES)
    given = {name: value for name, value in line.items() if name in known and value is not None}
    for name, kind in (("verdict", Verdict), ("stage", Stage), ("trust", Trust), ("notes", tuple)):
        if name in given:
            given[name] = kind(given[name])
    if "change" in given:
        given["change"] = Change(**given["change"])
    return Result(**given, files={name: line[name] for name in FILES if line.get(name)})


def failed(blank: Result, error: Exception) -> Result:
    """`blank` as an `error` row. Anything but bad input is a fault of ours, and keeps its trace."""
    if isinstance(error, InputError):
        return replace(blank, verdict=Verdict.ERROR, reason=str(error))
    reason = f"A fault in hybrid-verifier: {type(error).__name__}: {error}"
    trace = "".join(traceback.format_exception(error))
    return replace(blank, verdict=Verdict.ERROR, reason=reason, fault=trace)


def stamp() -> dict[str, str]:
    """What a `provenance` gains when it is saved."""
    return {"date": datetime.now(UTC).date().isoformat(), "version": _version("hybrid-verifier")}


def fingerprint(*parts: object) -> str:
    return hashlib.sha256(strict_json(parts).encode()).hexdigest()


def strict_json(value: object) -> str:
    """One line of JSON that any parser takes: NaN and the infinities become null."""
    try:
        return _STRICT.encode(value)
    except ValueError:
        return _STRICT.encode(json.loads(_LENIENT.encode(value), parse_constant=lambda _: None))
