"""What the check of a folder found."""

from collections import Counter
from dataclasses import dataclass
from enum import StrEnum

from hybrid_verifier.formats.files import listed
from hybrid_verifier.notation import count
from hybrid_verifier.verdicts import Verdict

RECORD = "checked.json"
_ROWS_SHOWN = 20


class Outcome(StrEnum):
    ACCEPTED = "accepted"
    REJECTED = "rejected"
    UNREAD = "not checked"
    UNCERTIFIED = "without a certificate"


@dataclass(frozen=True)
class CheckedRow:
    """`verdict` is what the row states. `certificate` is its file, within the folder."""

    id: str
    verdict: Verdict | None
    outcome: Outcome
    reason: str | None = None
    certificate: str | None = None
    sha256: str | None = None


@dataclass(frozen=True, repr=False)
class CheckedFolder:
    """One of `rows` for each verdict. It is true if a certificate establishes every one of them.

    That includes those that are `falsified`. `undecided` more results state nothing to check.
    """

    rows: tuple[CheckedRow, ...]
    undecided: int
    notes: tuple[str, ...] = ()

    @property
    def accepted(self) -> bool:
        return all(row.outcome == Outcome.ACCEPTED for row in self.rows)

    @property
    def lines(self) -> tuple[str, ...]:
        outcomes = Counter(row.outcome for row in self.rows)
        verdicts = Counter(row.verdict for row in self.rows if row.outcome == Outcome.ACCEPTED)
        parts = [f"{outcomes[outcome]:,} {outcome}" for outcome in Outcome if outcomes[outcome]]
        if verdicts:
            parts[0] += f" ({', '.join(f'{n:,} {verdict}' for verdict, n in verdicts.items())})"
        ids: dict[tuple[Outcome, str | None], list[str]] = {}
        for row in sorted(self.rows, key=lambda row: list(Outcome).index(row.outcome)):
            if row.outcome != Outcome.ACCEPTED:
                ids.setdefault((row.outcome, row.reason), []).append(row.id)
        faults = [f"{kind.capitalize()}: {listed(ids[kind, why])}: {why}" for kind, why in ids]
        return (
            f"Of {count(len(self.rows), 'verdict')}: {', '.join(parts)}.",
            *faults[:_ROWS_SHOWN],
            *[f"{RECORD} has the rest."] * (len(faults) > _ROWS_SHOWN),
            *[f"Undecided, with nothing to check: {self.undecided:,}."] * bool(self.undecided),
            *self.notes,
        )

    def __bool__(self) -> bool:
        return self.accepted

    def __str__(self) -> str:
        return "\n".join(self.lines)

    def __repr__(self) -> str:
        return f"<CheckedFolder: {self.lines[0]}>"
