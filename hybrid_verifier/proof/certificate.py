"""A certificate, and its file: a zip of one JSON text and arrays. See docs/certificates.md."""

import io
import json
import zipfile
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hybrid_verifier.arrays import Floats
from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.files import parsing, unpack
from hybrid_verifier.formats.reading import Reading
from hybrid_verifier.limits import CERTIFICATE_BYTES, CLAIM_BYTES
from hybrid_verifier.proof.checker.plans import (
    CoverRecord,
    ForwardRecord,
    read_plans,
    written_plans,
)
from hybrid_verifier.proof.checker.properties import CheckedClaim, expect, read_claim, real, whole

FORMATS = (1, 2)

STEP = np.dtype(
    [("kind", "u1"), ("index", "<u4"), ("number", "<f8"), ("count", "<u4"), ("limits", "<u4")]
)
LINE = np.dtype([("value", "<u4"), ("first", "<f4"), ("second", "<f4")])
LIMIT = np.dtype([("value", "<u4"), ("weight", "<f8")])

_HEADER, _CHOICES = "claim.json", "choices"
_LINES_A_BLOCK = 2**18
_SEQUENCES = ("center", "scale", "floor", "ceiling", "witness")
_NUMBERS = ("first", "second")
_TABLES = {"steps": STEP, "lines": LINE, "limits": LIMIT}


class StepKind(IntEnum):
    """What a step does. `checker/tree.py` gives each its meaning."""

    PROPAGATE = 0
    LOWER = 1
    UPPER = 2
    RIVAL = 3
    SPLIT = 4
    CLOSE = 5
    CUT = 6


@dataclass(frozen=True, eq=False, kw_only=True)
class Certificate:
    """With a `witness` it refutes `claim` on the region, and otherwise it is a proof.

    The region is every `x` with `floor ≤ x ≤ ceiling` and, for each frame,
    `‖(x − center) / scale‖ ≤ eps`. Those arrays are `[frames, features]`. No `eps` is no limit.

    `change` says how the input may change, where that is not by noise. The checker works out
    `budget`, `counted` and `discrete` from it, and the file does not hold them. `cases` is a proof
    by cases: in preorder, a row's number or another certificate.
    """

    network_sha256: str
    reading: dict[str, str]
    claim: CheckedClaim
    norm: str
    eps: float | None
    center: Floats
    scale: Floats
    floor: Floats
    ceiling: Floats
    steps: NDArray[Any]
    lines: NDArray[Any]
    limits: NDArray[Any]
    forward: tuple[ForwardRecord, ...] = ()
    cover: CoverRecord | None = None
    witness: Floats | None = None
    arithmetic: str = "real"
    change: dict[str, Any] = field(default_factory=dict)
    cases: tuple[int | bytes, ...] = ()
    budget: int | None = None
    counted: int = 0
    discrete: bool = False

    def to_bytes(self) -> bytes:
        header: dict[str, Any] = {
            "format": FORMATS[-1],
            "network_sha256": self.network_sha256,
            "reading": self.reading,
            "shape": self.center.shape,
            "norm": self.norm,
            "eps": self.eps,
            "arithmetic": self.arithmetic,
            "change": self.change,
            self.claim.kind: asdict(self.claim),
        }
        plans, choices = written_plans(self.forward, self.cover)
        header["cases"] = [case if isinstance(case, int) else None for case in self.cases]
        members = {_HEADER: [json.dumps(header | plans).encode()], _CHOICES: [choices]}
        for name in (*_SEQUENCES, "steps", "limits"):
            if (array := getattr(self, name)) is not None:
                members[name] = [array.astype(_TABLES.get(name, "<f8"), copy=False).tobytes()]
        members |= {f"cases/{k}": [c] for k, c in enumerate(self.cases) if isinstance(c, bytes)}
        file = io.BytesIO()
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for name, parts in (members | {"lines": _packed(self.lines)}).items():
                with archive.open(name, "w") as member:
                    member.writelines(parts)
        return file.getvalue()


def _packed(lines: NDArray[Any]) -> Iterator[bytes]:
    """In blocks of three columns. Sorted by value, like numbers stand together and deflate well."""
    for start in range(0, len(lines), _LINES_A_BLOCK):
        block = lines[start : start + _LINES_A_BLOCK]
        order = block["value"].astype(np.uint16).argsort(kind="stable")
        yield from (block["value"].tobytes(), *(block[k][order].tobytes() for k in _NUMBERS))


def _unpacked(packed: NDArray[Any]) -> NDArray[Any]:
    lines = np.empty(len(packed), LINE)
    for start in range(0, len(lines), _LINES_A_BLOCK):
        block, columns = (table[start : start + _LINES_A_BLOCK] for table in (lines, packed))
        block["value"], *numbers = columns.view("<u4").reshape(3, -1)
        order = block["value"].astype(np.uint16).argsort(kind="stable")
        for name, column in zip(_NUMBERS, numbers, strict=True):
            block[name][order] = column.view("<f4")
    return lines


def read_certificate(content: bytes, name: str) -> Certificate:
    """Checks every type and shape. Whether the numbers prove anything is the checker's matter."""
    with parsing(Path(name), "a certificate"), zipfile.ZipFile(io.BytesIO(content)) as archive:
        members = archive.infolist()
        CERTIFICATE_BYTES.check(sum(member.file_size for member in members), f"Unpacked, {name}")
        CLAIM_BYTES.check(archive.getinfo(_HEADER).file_size, name)
        packings = {member.compress_type for member in members}
        expect(packings <= {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}, "compression")
        header = json.loads(unpack(archive, _HEADER))
        if (version := whole(header["format"])) not in FORMATS:
            raise InputError(f"{name} has format {version}: upgrade hybrid-verifier to check it.")
        frames, features = map(whole, header["shape"])
        arrays: dict[str, Any] = {
            part: np.frombuffer(unpack(archive, part), "<f8").reshape(frames, features)
            for part in _SEQUENCES
            if part != "witness" or part in archive.namelist()
        }
        arrays |= {part: np.frombuffer(unpack(archive, part), _TABLES[part]) for part in _TABLES}
        if version > 1:
            arrays["lines"] = _unpacked(arrays["lines"])
            arrays["cases"] = tuple(
                unpack(archive, f"cases/{k}") if case is None else whole(case)
                for k, case in enumerate(header["cases"])
            )
            arrays |= read_plans(header, unpack(archive, _CHOICES))
            arrays["change"] = dict(header["change"])
            arrays["arithmetic"] = header["arithmetic"]
            expect(arrays["arithmetic"] in ("real", "float32", "float64"), "arithmetic")
        certificate = Certificate(
            network_sha256=str(header["network_sha256"]),
            reading={flag: str(value) for flag, value in header["reading"].items()},
            claim=read_claim(header),
            norm=header["norm"],
            eps=None if header["eps"] is None else real(header["eps"]),
            **arrays,
        )
        flags = {flag: value for flag, value in certificate.reading.items() if flag != "held"}
        state = Reading(**flags).initial_state or "zero"
        expect(state == "zero" or isinstance(json.loads(state), dict), "initial state")
        _check_region(certificate)
        _check_tables(certificate)
        return certificate


def _check_region(given: Certificate) -> None:
    """A region holds its centre, so that no claim is true merely because its region is empty."""
    expect(given.norm in ("inf", "2", "1"), "norm")
    expect(given.norm == "inf" if given.eps is None else given.eps >= 0, "radius")
    expect(given.center.size and np.isfinite(given.center).all(), "input")
    expect((np.isfinite(given.scale) & (given.scale >= 0)).all(), "scale")
    expect(((given.floor <= given.center) & (given.center <= given.ceiling)).all(), "limits")
    expect(given.witness is None or np.isfinite(given.witness).all(), "counterexample")


def _check_tables(given: Certificate) -> None:
    steps, lines, limits = given.steps, given.lines, given.limits
    numbers = steps["number"], lines["first"], lines["second"], limits["weight"]
    expect(all(np.isfinite(column).all() for column in numbers), "numbers")
    expect((steps["kind"] <= max(StepKind)).all(), "steps")
    bounds = steps[np.isin(steps["kind"], (StepKind.LOWER, StepKind.UPPER))]
    expect((bounds["count"].sum(), bounds["limits"].sum()) == (len(lines), len(limits)), "counts")
