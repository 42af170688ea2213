"""Two runs of the same questions, as before and after retraining."""

import math
import statistics
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NoReturn

from hybrid_verifier.errors import InputError
from hybrid_verifier.notation import count, label_name, shortened
from hybrid_verifier.reporting.folder import folder_of
from hybrid_verifier.reporting.rows import ReportRow
from hybrid_verifier.reporting.weakest import broken_at, proved_to
from hybrid_verifier.runs import notebook
from hybrid_verifier.runs.result import strict_json
from hybrid_verifier.verdicts import Verdict

_ASKED = (
    *("target", "clip", "frames", "scaled", "min_margin", "output_range", "vnnlib", "fault"),
    *("max_frames", "state_eps", "synonyms", "max_words", "max_change", "error_below"),
    *("error_above", "at", "sometime"),
)
_WHERE_RECORDED = ("task", "threshold", "scale")
_EVEN_AT_ZERO = ("target", "max_frames", "max_words")
_NOISE = 0.02
"""A share by which the proved radius may differ between two searches on one model."""


class Shift(StrEnum):
    """From the worst to the best."""

    BROKEN = "broken"
    MISSING = "not answered"
    LOST = "lost a proof"
    SHRANK = "shrank"
    OTHER = "changed"
    GREW = "grew"
    GAINED = "gained a proof"


@dataclass(frozen=True, kw_only=True)
class Difference:
    """One row's two verdicts, with None for a row that a run lacks. A radius is a bracket."""

    id: str
    old: Verdict | None
    new: Verdict | None
    outcome: Shift
    name: str | None
    old_label: Any
    new_label: Any
    old_radius: tuple[float, float] | None
    new_radius: tuple[float, float] | None

    def to_json(self) -> str:
        return strict_json(vars(self))

    def cells(self) -> dict[str, str]:
        def bracket(ends: tuple[float, float] | None, verdict: Verdict | None) -> str:
            if ends is None:
                return verdict or "none"
            return f"{shortened(ends[0]):g} to {shortened(ends[1], up=True):g}"

        labels = f"{self.old_label} → {self.new_label}"
        relabelled = (
            None not in (self.old_label, self.new_label) and self.old_label != self.new_label
        )
        return {
            "id": self.id,
            "name": self.name or "",
            "old": bracket(self.old_radius, self.old),
            "new": bracket(self.new_radius, self.new),
            "outcome": self.outcome,
            "prediction": (labels if len(labels) < 60 else "differs") * relabelled,
        }


@dataclass(frozen=True, repr=False)
class Comparison:
    """`changes` has the rows that differ, the worst first. `sentences` sum it all up."""

    changes: tuple[Difference, ...]
    sentences: tuple[str, ...]

    def having(self, outcome: Shift) -> tuple[Difference, ...]:
        return tuple(change for change in self.changes if change.outcome == outcome)

    @property
    def broken(self) -> tuple[Difference, ...]:
        """The rows in which something that was proved is now refuted."""
        return self.having(Shift.BROKEN)

    @property
    def missing(self) -> tuple[Difference, ...]:
        """The old rows that the new run lacks, or could not run."""
        return self.having(Shift.MISSING)

    def __bool__(self) -> NoReturn:
        raise TypeError("A comparison is neither true nor false: test `.broken` or `.changes`.")

    def __repr__(self) -> str:
        return f"<Comparison: {' '.join(self.sentences)}>"

    def _repr_html_(self) -> str:
        return notebook.table(self.sentences, [change.cells() for change in self.changes])


def compare(old: Any, new: Any) -> Comparison:
    """Which rows lost or gained a proof, and how the radii moved.

    Each is a folder of results, or what `verify` or `radius` returned. Rows are matched by `id`,
    and two that ask different questions raise `InputError`.
    """
    (before, first), (after, second) = _rows(old, "old"), _rows(new, "new")
    pairs = [(before[name], after[name]) for name in before if name in after]
    if not pairs:
        raise InputError(
            f"The two have no id in common, such as {min(before)!r} and {min(after)!r}: compare "
            "runs of one command, on the same inputs and radii."
        )
    for pair in pairs:
        if differing := next(_differing(*pair), None):
            raise InputError(
                f"The row {pair[0].id!r} asks another question in each, as they differ in the "
                f"{differing}: compare runs that differ only in the model or the search."
            )
    found = (_difference(before.get(name), after.get(name)) for name in before | after)
    changes = sorted(filter(None, found), key=lambda change: [*Shift].index(change.outcome))
    sentences = _summary(pairs, changes, len(before | after))
    return Comparison(tuple(changes), (*first, *second, *sentences))


def _rows(results: Any, which: str) -> tuple[dict[str, ReportRow], list[str]]:
    folder = folder_of(results, arrays=False)
    rows = {row.id: row for row in folder.rows}
    if folder.of_bounds or len(rows) < len(folder.rows):
        fault = "bounds" if folder.of_bounds else "several rows of one id"
        raise InputError(f"The {which} results hold {fault}: give one run's verdicts or radii.")
    return rows, [f"Of the {which} results: {warning}" for warning in folder.warnings]


def _differing(old: ReportRow, new: ReportRow) -> Iterator[str]:
    """What makes two rows' questions differ. The standardisation counts as part of the model."""
    if Verdict.ERROR in (old.verdict, new.verdict):
        return
    # Tokens are hashed as the model embeds them, so the same file and row are the same input too.
    files = {(row.origin.inputs_sha256, row.origin.data, row.index) for row in (old, new)}
    same_file = len(files) == 1 and old.origin.inputs_sha256
    if old.input_sha256 != new.input_sha256 and not (same_file or old.question.get("synonyms")):
        yield "input"
    if (old.norm, old.eps) != (new.norm, new.eps):
        yield "norm or the radius"
    sources = {old.label_source, new.label_source}
    if sources >= {"given", "predicted"} or (sources == {"given"} and _label(old) != _label(new)):
        yield "label"
    for name in (*_ASKED, *(k for k in _WHERE_RECORDED if k in old.question and k in new.question)):
        if _said(old, name) != _said(new, name):
            yield f"option {name}"
    if len({row.layout.steps if row.layout else 1 for row in (old, new)}) > 1:
        yield "steps at which there are outputs"


def _said(row: ReportRow, name: str) -> str:
    """An option as text. Most are off at 0, but class 0 is a target, and no frames are a limit."""
    value = row.question.get(name)
    return strict_json(value if value or name in _EVEN_AT_ZERO else None)


def _label(row: ReportRow) -> Any:
    if row.label is not None:
        return row.label
    question = row.question
    return question["step_labels"].tolist() if "step_labels" in question else question.get("labels")


def _outcome(old: ReportRow | None, new: ReportRow | None) -> Shift | None:
    if old is None or old.verdict == Verdict.ERROR:
        return (
            None
            if old is not None and new is not None and new.verdict == old.verdict
            else Shift.OTHER
        )
    if new is None or new.verdict == Verdict.ERROR:
        return Shift.MISSING
    # Another prediction refutes the old claim at the clean input, whatever is proved of the new.
    relabelled = None not in (_label(old), _label(new)) and _label(old) != _label(new)
    if old.is_radius:
        before, after = proved_to(old), proved_to(new)
        refuted = broken_at(new) <= before and math.isfinite(broken_at(new))
        if before and (relabelled or refuted):
            return Shift.BROKEN
        if not math.isclose(before, after, rel_tol=_NOISE):
            return Shift.GREW if after > before else Shift.SHRANK
        return Shift.OTHER if relabelled or old.verdict != new.verdict else None
    if old.verdict == Verdict.VERIFIED and (relabelled or new.verdict == Verdict.FALSIFIED):
        return Shift.BROKEN
    if old.verdict == new.verdict:
        return Shift.OTHER if relabelled else None
    if Verdict.VERIFIED in (old.verdict, new.verdict):
        return Shift.LOST if old.verdict == Verdict.VERIFIED else Shift.GAINED
    return Shift.OTHER


def _difference(old: ReportRow | None, new: ReportRow | None) -> Difference | None:
    if (outcome := _outcome(old, new)) is None:
        return None
    known = [row for row in (new, old) if row is not None]
    sides: dict[str, Any] = {}
    for side, row in (("old", old), ("new", new)):
        sides |= {side: None, f"{side}_label": None, f"{side}_radius": None}
        if row is not None:
            named = row.class_names and label_name(row.question, row.label)
            sides |= {side: row.verdict, f"{side}_label": named or _label(row)}
            sides[f"{side}_radius"] = (proved_to(row), broken_at(row)) if row.is_radius else None
    return Difference(id=known[0].id, name=known[0].name, outcome=outcome, **sides)


def _summary(
    pairs: list[tuple[ReportRow, ReportRow]], changes: list[Difference], total: int
) -> Iterator[str]:
    tally = Counter(change.outcome for change in changes)
    parts = [
        *(f"{n:,} {outcome}" for outcome, n in tally.items()),
        f"{total - len(changes):,} the same",
    ]
    yield f"Of {count(total, 'row')}: {', '.join(parts)}."
    sides = list(zip(*pairs, strict=True))
    if any(row.is_radius for row in sides[0]):
        old, new = (shortened(statistics.median_low(map(proved_to, side))) for side in sides)
        factor = (
            f", {new / old:.3g} times as far" if 0 < old * new < math.inf and new != old else ""
        )
        yield f"The median proved radius goes from {old:g} to {new:g}{factor}."
    else:
        old, new = (sum(row.verdict == Verdict.VERIFIED for row in side) for side in sides)
        yield f"Verified: {old:,} before, {new:,} now, of the {len(pairs):,} that both ask."
    covered = ({r.arithmetic for r in side if r.verdict != Verdict.ERROR} for side in sides)
    first, second = ("/".join(sorted(own)) for own in covered)
    if first and second and first != second:
        yield f"The old proofs are in {first} arithmetic, and the new in {second}."
