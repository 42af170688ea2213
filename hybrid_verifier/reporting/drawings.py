"""The counterexamples in a compact form, from which the page draws one at a time."""

import base64
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hybrid_verifier.arrays import Floats
from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.files import listed
from hybrid_verifier.reporting.folder import Folder
from hybrid_verifier.reporting.rows import ReportRow
from hybrid_verifier.runs.wording import class_name, effect

MOST_BYTES = 20_000_000
"""Of sequences in one page, so that it can still be sent by mail."""
_HUGE = 1e308
_CHANNELS = (1, 3)


@dataclass(frozen=True)
class ImageShape:
    """A sequence's values fill the image row by row: with `planar`, one channel after another."""

    height: int
    width: int
    channels: int
    planar: bool = False

    @classmethod
    def of(cls, first: int, second: int, last: int) -> "ImageShape":
        """From `H W C` or `C H W`."""
        if min(first, second, last) >= 1:
            if last in _CHANNELS:
                return cls(first, second, last)
            if first in _CHANNELS:
                return cls(second, last, first, planar=True)
        raise InputError(
            f"No image is {first} × {second} × {last}: give a height and a width from 1 up, and "
            "1 or 3 channels after or before them."
        )

    def pixels(self, values: Floats) -> Floats:
        """The values with each pixel's channels side by side, as the page draws them."""
        return values.reshape(self.channels, -1).T if self.planar else values

    def __str__(self) -> str:
        return f"{self.height} × {self.width} × {self.channels}"

    @property
    def size(self) -> int:
        return self.height * self.width * self.channels


@dataclass
class Drawings:
    """`cases` is for the page's script. Each names its clean input's place in `cleans`."""

    cases: list[dict[str, Any]] = field(default_factory=list)
    cleans: list[dict[str, Any]] = field(default_factory=list)
    past_the_cap: int = 0


def drawings_of(folder: Folder, shape: ImageShape | None) -> Drawings:
    """The smallest changes come first, and inputs that fail unchanged come last."""
    sizes = {pair.changed.size for pair in folder.pairs.values()}
    if shape and sizes and shape.size not in sizes:
        raise InputError(
            f"An image of {shape} has {shape.size} values and the counterexamples have "
            f"{listed(map(str, sorted(sizes)))}: give --image-shape H W [C] with that product."
        )
    drawings, bytes_left = Drawings(), MOST_BYTES
    known: dict[tuple[tuple[int, ...], bytes], int] = {}
    found = [(at, row) for at, row in enumerate(folder.rows) if row.change and row in folder.pairs]
    for at, row in sorted(found, key=lambda entry: _farthest(entry[1]) or math.inf):
        pair = folder.pairs[row]
        if pair.clean is None:
            continue
        if pair.clean.ndim == 1:
            tokens = {"tokens": [pair.clean.tolist(), pair.changed.tolist()]}
            drawings.cases.append({"row": at} | tokens | _effect(row))
            continue
        is_image = shape is not None and shape.size == pair.clean.size
        # An image has 256 shades anyway. Lines may zoom in on one small feature.
        dtype = np.dtype("u1" if is_image else "<u2")
        key = (pair.clean.shape, pair.clean.tobytes())
        needed = pair.clean.size * dtype.itemsize * (1 if key in known else 2) * 4 // 3
        if needed > bytes_left:
            drawings.past_the_cap += 1
            continue
        bytes_left -= needed
        clean = pair.clean
        moves: Floats = pair.changed.astype(np.float64) - clean
        if shape and is_image:
            clean, moves = shape.pixels(clean), shape.pixels(moves)
        if key not in known:
            known[key] = len(drawings.cleans)
            drawings.cleans.append(_packed(clean, dtype) | {"shape": pair.clean.shape})
            drawings.cleans[-1]["names"] = row.features.titles()
        move = _packed(moves, dtype, signed=True)
        case = {"row": at, "clean": known[key], "move": move, "image": is_image}
        drawings.cases.append(case | _effect(row))
    return drawings


def _farthest(row: ReportRow) -> float:
    return max(row.change.distances, default=0.0) if row.change else 0.0


def _packed(values: Floats, dtype: np.dtype[Any], *, signed: bool = False) -> dict[str, Any]:
    """`values ≈ low + step × codes`. With `signed`, zero is kept exactly."""
    top = np.iinfo(dtype).max - signed
    high = float(np.abs(values).max() if signed else values.max())
    low = -high if signed else float(values.min())
    step = high / top - low / top
    codes = np.rint(values / step - low / step) if step else np.zeros(values.shape)
    text = base64.b64encode(codes.clip(0, top).astype(dtype).tobytes()).decode()
    return {"low": low, "step": step, "bytes": dtype.itemsize, "codes": text}


def _effect(row: ReportRow) -> dict[str, Any]:
    change = row.change
    assert change
    outputs = change.clean_logits, change.logits
    told = effect(row) if change.effect or row.label is not None else ""
    return {
        "title": told[:1].upper() + told[1:] or f"The property fails: {change.rival}",
        "what": change.what,
        "label": row.label,
        "classes": row.class_names,
        "steps": _by_step(row),
        "claim": (row.claim or "").replace(
            f"class {row.label} ", f"{class_name(row, row.label or 0)} "
        ),
        "rival": change.rival,
        "margins": rounded([change.clean_margin, change.margin]),
        "distances": rounded(change.distances),
        "logits": None if row.layout and row.layout.steps > 1 else [*map(rounded, outputs)],
        "confirmed": row.float32_confirms,
    }


def _by_step(row: ReportRow) -> dict[str, Any] | None:
    """For outputs at each step: each label's lead, or else the output that moves the most."""
    if row.layout is None or row.layout.steps == 1 or row.change is None:
        return None
    both = np.array([row.change.clean_logits, row.change.logits])[:, row.layout.places[row.steps]]
    k = int(np.nan_to_num(np.abs(both[1] - both[0])).max(0).argmax())
    name, lines = f"Output {k}" if row.layout.width > 1 else "Output", both[..., k]
    if np.ndim(row.question.get("step_labels", 0)) == 1 and row.layout.width > 1:
        own = np.arange(row.layout.width) == np.reshape(row.question["step_labels"], (-1, 1))
        leads = (np.where(which, both, -np.inf).max(-1) for which in (own, ~own))
        name, lines = "The label's lead", np.subtract(*leads)
    return {"name": name, "at": row.steps, "lines": [*map(rounded, lines)]}


def rounded(values: Iterable[float]) -> list[float | None]:
    """To about the digits that the page shows. JSON has no word for an overflow."""
    return [float(f"{value:.6g}") if abs(value) < _HUGE else None for value in values]
