"""A certificate, and its file: a zip of one JSON text and arrays. See docs/certificates.md."""

import io
import json
import math
import zipfile
from dataclasses import asdict, dataclass
from enum import IntEnum
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hybrid_verifier.arrays import Floats
from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.files import parsing, unpack
from hybrid_verifier.limits import CERTIFICATE_BYTES, CLAIM_BYTES

FORMAT = 1

STEP = np.dtype(
    [("kind", "u1"), ("index", "<u4"), ("number", "<f8"), ("count", "<u4"), ("limits", "<u4")]
)
LINE = np.dtype([("value", "<u4"), ("first", "<f4"), ("second", "<f4")])
LIMIT = np.dtype([("value", "<u4"), ("weight", "<f8")])

_HEADER = "claim.json"
_SEQUENCES = ("center", "scale", "floor", "ceiling", "witness")
_TABLES = {"steps": STEP, "lines": LINE, "limits": LIMIT}
_READING = ("activation", "head_activation", "readout")


class Kind(IntEnum):
    """What a step does. `checker/tree.py` gives each its meaning."""

    PROPAGATE = 0
    LOWER = 1
    UPPER = 2
    RIVAL = 3
    SPLIT = 4
    CLOSE = 5


@dataclass(frozen=True)
class Label:
    """This class's logit stays more than `min_margin` above `target`'s, or every other's."""

    label: int
    target: int | None
    min_margin: float


@dataclass(frozen=True)
class Conditions:
    """No rival's margins are all at most zero, with those that are `strict` below it.

    The margins are `Σ weights @ y + Σ biases`, where `y` is the logits or their `squashing`.
    """

    squashing: str | None
    weights: list[list[list[float]]]
    biases: list[list[float]]
    rivals: list[list[int]]
    strict: list[int]


@dataclass(frozen=True, eq=False, kw_only=True)
class Certificate:
    """With a `witness` it refutes `claim` on the region, and otherwise its `steps` prove it.

    The region is every `x` with `floor ≤ x ≤ ceiling` and, for each frame,
    `‖(x − center) / scale‖ ≤ eps`. Those arrays are `[frames, features]`. No `eps` is no limit.
    """

    network_sha256: str
    reading: dict[str, str]
    claim: Label | Conditions
    norm: str
    eps: float | None
    center: Floats
    scale: Floats
    floor: Floats
    ceiling: Floats
    steps: NDArray[Any]
    lines: NDArray[Any]
    limits: NDArray[Any]
    witness: Floats | None = None

    def to_bytes(self) -> bytes:
        header = {
            "format": FORMAT,
            "network_sha256": self.network_sha256,
            "reading": self.reading,
            "shape": self.center.shape,
            "norm": self.norm,
            "eps": self.eps,
            "label" if isinstance(self.claim, Label) else "conditions": asdict(self.claim),
        }
        members = {_HEADER: json.dumps(header).encode()}
        for name in (*_SEQUENCES, *_TABLES):
            if (array := getattr(self, name)) is not None:
                members[name] = array.astype(_TABLES.get(name, "<f8"), copy=False).tobytes()
        file = io.BytesIO()
        with zipfile.ZipFile(file, "w") as archive:
            for name, content in members.items():
                archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, 4)
        return file.getvalue()


def read_certificate(content: bytes, name: str) -> Certificate:
    """Checks every type and shape. Whether the numbers prove anything is the checker's matter."""
    with parsing(Path(name), "a certificate"), zipfile.ZipFile(io.BytesIO(content)) as archive:
        members = archive.infolist()
        CERTIFICATE_BYTES.check(sum(member.file_size for member in members), f"Unpacked, {name}")
        CLAIM_BYTES.check(archive.getinfo(_HEADER).file_size, name)
        packings = {member.compress_type for member in members}
        _expect(packings <= {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}, "compression")
        header = json.loads(unpack(archive, _HEADER))
        if (version := _whole(header["format"])) != FORMAT:
            raise InputError(f"{name} has format {version}: upgrade hybrid-verifier to check it.")
        frames, features = map(_whole, header["shape"])
        arrays: dict[str, Any] = {
            part: np.frombuffer(unpack(archive, part), "<f8").reshape(frames, features)
            for part in _SEQUENCES
            if part != "witness" or part in archive.namelist()
        }
        arrays |= {part: np.frombuffer(unpack(archive, part), _TABLES[part]) for part in _TABLES}
        certificate = Certificate(
            network_sha256=str(header["network_sha256"]),
            reading={flag: str(value) for flag, value in header["reading"].items()},
            claim=_label(header["label"])
            if "label" in header
            else _conditions(header["conditions"]),
            norm=header["norm"],
            eps=None if header["eps"] is None else _real(header["eps"]),
            **arrays,
        )
        _expect(set(certificate.reading) <= set(_READING), "flags")
        _check_region(certificate)
        _check_tables(certificate)
        return certificate


def _label(given: dict[str, Any]) -> Label:
    target = None if given["target"] is None else _whole(given["target"])
    _expect(given["min_margin"] >= 0, "minimum margin")
    return Label(_whole(given["label"]), target, _real(given["min_margin"]))


def _conditions(given: dict[str, Any]) -> Conditions:
    claim = Conditions(
        squashing=given["squashing"],
        weights=[[[_real(w) for w in row] for row in matrix] for matrix in given["weights"]],
        biases=[[_real(bias) for bias in vector] for vector in given["biases"]],
        rivals=[[_whole(margin) for margin in rival] for rival in given["rivals"]],
        strict=[_whole(margin) for margin in given["strict"]],
    )
    _, margins, _ = np.shape(claim.weights)
    _expect(claim.squashing in (None, "sigmoid", "softmax"), "squashing")
    _expect(np.shape(claim.biases)[1:] == (margins,), "biases")
    _expect(claim.rivals and all(r and max(r) < margins for r in claim.rivals), "rivals")
    return claim


def _check_region(given: Certificate) -> None:
    """A region holds its centre, so that no claim is true merely because its region is empty."""
    _expect(given.norm in ("inf", "2", "1"), "norm")
    _expect(given.norm == "inf" if given.eps is None else given.eps >= 0, "radius")
    _expect(given.center.size and np.isfinite(given.center).all(), "input")
    _expect((np.isfinite(given.scale) & (given.scale >= 0)).all(), "scale")
    _expect(((given.floor <= given.center) & (given.center <= given.ceiling)).all(), "limits")
    _expect(given.witness is None or np.isfinite(given.witness).all(), "counterexample")


def _check_tables(given: Certificate) -> None:
    steps, lines, limits = given.steps, given.lines, given.limits
    numbers = steps["number"], lines["first"], lines["second"], limits["weight"]
    _expect(all(np.isfinite(column).all() for column in numbers), "numbers")
    _expect((steps["kind"] <= max(Kind)).all(), "steps")
    bounds = steps[np.isin(steps["kind"], (Kind.LOWER, Kind.UPPER))]
    _expect((bounds["count"].sum(), bounds["limits"].sum()) == (len(lines), len(limits)), "counts")


def _whole(given: object) -> int:
    if type(given) is not int or not 0 <= given < 2**32:
        raise ValueError("a whole number is expected")
    return given


def _real(given: Any) -> float:
    if type(given) not in (int, float) or not math.isfinite(given) or float(given) != given:
        raise ValueError("a finite float64 is expected")
    return float(given)


def _expect(holds: object, part: str) -> None:
    if not holds:
        raise ValueError(f"invalid {part}")
