"""Follows a proof's steps, and sees that they leave no rival any part of the region.

The current box holds the values of every input that is still in question: at first the whole
region, and after a `RIVAL` step the inputs at which that rival wins, on one side of each split.
"""

from dataclasses import dataclass

import numpy as np
from flint import ctx

from hybrid_verifier.arrays import Floats
from hybrid_verifier.limits import OPEN_INTERVALS
from hybrid_verifier.proof.certificate import Certificate, ForwardRecord, StepKind
from hybrid_verifier.proof.checker import forward
from hybrid_verifier.proof.checker.balls import BITS
from hybrid_verifier.proof.checker.claim import Margins, Rejected
from hybrid_verifier.proof.checker.model import Model
from hybrid_verifier.proof.checker.region import Frame
from hybrid_verifier.proof.checker.sweep import Row, proved

_BATCH_VALUES, _BATCH_ROWS = 2**19, 512


@dataclass
class Extent:
    """How much was checked."""

    passes: int = 0
    bounds: int = 0
    splits: int = 0
    leaves: int = 0

    def __str__(self) -> str:
        passes = f"forward passes {self.passes:,}, " if self.passes else ""
        return f"{passes}bounds {self.bounds:,}, splits {self.splits:,}, leaves {self.leaves:,}"


def follow(certificate: Certificate, margins: Margins) -> Extent:
    """Returns only if no input of the region violates the claim."""
    with ctx.workprec(BITS), np.errstate(all="ignore"):
        proof = _Proof(certificate, margins)
        for forward_step in certificate.forward:
            proof.narrow(forward_step)
        for step, record in enumerate(certificate.steps):
            proof.take(step, *record.tolist())
        proof.finish()
    return proof.extent


class _Proof:
    """`open` holds the boxes that are yet to be shown empty, with the current one last."""

    def __init__(self, certificate: Certificate, margins: Margins) -> None:
        self.margins, self.program, self.model = margins, margins.program, Model(margins.program)
        self.lines, self.limits = certificate.lines, certificate.limits
        self.frames = [Frame(certificate, step) for step in range(self.program.steps)]
        self.whole = np.full((self.program.size, 2), [-np.inf, np.inf])
        self.whole[: self.program.inputs, 0] = np.concatenate([f.lower for f in self.frames])
        self.whole[: self.program.inputs, 1] = np.concatenate([f.upper for f in self.frames])
        self.open: list[Floats] = []
        self.covered: set[int] = set()
        self.waiting: list[Row] = []
        self.extent = Extent()

    def narrow(self, step: ForwardRecord) -> None:
        found = forward.intervals(self.program, self.frames, step)
        self.whole[:, 0] = np.maximum(self.whole[:, 0], found[:, 0])
        self.whole[:, 1] = np.minimum(self.whole[:, 1], found[:, 1])
        self.extent.passes += sum(not isinstance(entry, tuple) for entry in step.tree)

    def take(
        self, step: int, kind: int, index: int, number: float, count: int, limits: int
    ) -> None:
        box = self.open[-1] if self.open else self.whole
        if kind == StepKind.RIVAL:
            _require(not self.open, step, "starts on a rival while a leaf is open")
            _require(index < len(self.margins.rivals), step, "names a rival that does not exist")
            self._assume(index)
        elif kind == StepKind.CLOSE:
            _require(bool(self.open) and _is_empty(box), step, "closes a leaf that is not empty")
            self.open.pop()
            self.extent.leaves += 1
        elif kind == StepKind.PROPAGATE:
            inside = self.program.inputs <= index < index + count
            inside = inside and index + count <= self.model.node_of(index).values.stop
            _require(inside, step, "names values that are not those of one operation")
            if not _is_empty(box):
                self.model.propagate(box, index, index + count)
        elif kind == StepKind.SPLIT:
            _require(bool(self.open) and index < len(box), step, "has nothing to split")
            self._split(box, index, number)
        else:
            lines, self.lines = self.lines[:count], self.lines[count:]
            used, self.limits = self.limits[:limits], self.limits[limits:]
            sign = 1 if kind == StepKind.LOWER else -1
            self._bound(Row(step, index, sign, sign * number, lines, used, box.copy()), box)

    def finish(self) -> None:
        self._prove_waiting()
        if self.open:
            raise Rejected("its leaves do not cover the region")
        if missing := len(self.margins.rivals) - len(self.covered):
            raise Rejected(f"it leaves out {missing} of the {len(self.margins.rivals)} rivals")

    def _assume(self, rival: int) -> None:
        box, values = (
            self.whole.copy(),
            self.program.outputs.start + np.array(self.margins.rivals[rival]),
        )
        box[values, 1] = np.minimum(box[values, 1], 0)
        self.open.append(box)
        self.covered.add(rival)

    def _split(self, box: Floats, value: int, point: float) -> None:
        """The half above the point waits until the half below it is closed."""
        OPEN_INTERVALS.check(len(self.open) * len(box), "The certificate")
        lower_half = box.copy()
        lower_half[value, 1], box[value, 0] = min(box[value, 1], point), max(box[value, 0], point)
        self.open.append(lower_half)
        self.extent.splits += 1

    def _bound(self, row: Row, box: Floats) -> None:
        """Uses the bound at once, and proves it later with others, from the box as it was."""
        last = max(row.target, int(row.limits["value"].max(initial=0)))
        named = max(last, int(row.lines["value"].max(initial=0)))
        _require(named < len(box), row.step, "names a value that does not exist")
        if _is_empty(box):
            return
        _require(np.isfinite(box[: last + 1]).all(), row.step, "uses an interval with no end")
        self.waiting.append(row)
        if row.sign > 0:
            box[row.target, 0] = max(box[row.target, 0], row.bound)
        else:
            box[row.target, 1] = min(box[row.target, 1], -row.bound)
        if len(self.waiting) >= min(_BATCH_ROWS, _BATCH_VALUES / len(box)):
            self._prove_waiting()

    def _prove_waiting(self) -> None:
        rows, self.waiting = self.waiting, []
        if not rows:
            return
        for row, bound in zip(rows, proved(self.model, self.frames, rows), strict=True):
            _require(bound >= row.bound, row.step, "states a bound that its multipliers miss")
        self.extent.bounds += len(rows)


def _is_empty(box: Floats) -> bool:
    return bool((box[:, 0] > box[:, 1]).any())


def _require(holds: object, step: int, fault: str) -> None:
    if not holds:
        raise Rejected(f"step {step} {fault}")
