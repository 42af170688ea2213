"""What the page says first, in words."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from hybrid_verifier.notation import count
from hybrid_verifier.reporting.folder import Folder
from hybrid_verifier.reporting.overview import RowGroup, grouped, radius_range
from hybrid_verifier.reporting.rows import ReportRow
from hybrid_verifier.reporting.sentences import RADIUS
from hybrid_verifier.search.answer import Trust, Verdict


def headline(folder: Folder) -> str:
    if folder.of_bounds:
        claim = f"Proved bounds on the outputs of {count(len(folder.rows), 'instance')}"
    elif folder.baseline:
        claim = _of_sweep(folder)
    elif RowGroup("", folder.rows).is_radius:
        claim = _of_radii([row for row in folder.rows if row.is_radius])
    else:
        claim = _of_verdicts(folder.rows, whole=folder.whole)
    return claim if folder.whole else f"{claim} so far"


def _of_verdicts(rows: Sequence[ReportRow], *, whole: bool) -> str:
    if whole and len(rows) == 1 and rows[0].verdict != Verdict.ERROR:
        return f"The instance is {rows[0].verdict}"
    verified = sum(row.verdict == Verdict.VERIFIED for row in rows)
    if whole and verified == len(rows):
        return f"All {verified:,} instances verified"
    return f"{verified:,} of {count(len(rows), 'instance')} verified"


def _of_radii(rows: Sequence[ReportRow]) -> str:
    radius = RowGroup("", rows).median_radius
    if len(rows) == 1:
        return f"The input is proved safe to radius {radius:g}" if radius else "No radius is proved"
    return f"The median proved radius of {count(len(rows), 'input')} is {radius:g}"


def _of_sweep(folder: Folder) -> str:
    failed = {
        row.index for row in folder.baseline if row.verdict in (Verdict.UNKNOWN, Verdict.FALSIFIED)
    }
    if not failed:
        held = sum(row.verdict == Verdict.VERIFIED for row in folder.baseline)
        inputs = count(len(folder.baseline), "input")
        return f"Plain bounds verify {held:,} of {inputs} at every radius"
    recovered = failed & {row.index for row in folder.rows if row.verdict == Verdict.VERIFIED}
    return f"{len(recovered):,} of {count(len(failed), 'input')} recovered where plain bounds fail"


def caveats(rows: Sequence[ReportRow]) -> Iterator[str]:
    """What a reader must know to weigh the verdicts."""
    if tolerant := sum(row.trust == Trust.SOLVER_TOLERANCE for row in rows):
        yield f"In {count(tolerant, 'instance')} the proof rests on a solver's tolerances."
    if unchanged := sum(bool(row.change and row.change.clean_margin <= 0) for row in rows):
        yield f"In {count(unchanged, 'instance')} the clean input fails already, with no change."
    if unconfirmed := sum(row.float32_confirms is False for row in rows):
        yield (
            f"A float32 run does not confirm {count(unconfirmed, 'counterexample')}, though exact "
            "arithmetic does."
        )
    yield from _counted((text for row in rows for text in (*row.conditions, *row.notes)), len(rows))


def claims(rows: Sequence[ReportRow]) -> list[str]:
    """What the verdicts are about, and whose the labels are. The commonest comes first."""
    groups = grouped((row for row in rows if row.sentence), lambda row: row.sentence)
    sentences = []
    for sentence, own in sorted(groups.items(), key=lambda pair: -len(pair[1])):
        ends = [f"{eps:.10g}" for eps in radius_range(own)]
        radius = ends[0] if len(ends) == 1 else "the radius"
        times = f" ({count(len(own), 'instance')})" * (len(own) < len(rows))
        sentences.append(sentence.replace(RADIUS, radius) + times)
    return sentences


def _counted(sentences: Iterable[str], rows: int) -> list[str]:
    return [
        text if times == rows else f"{text} ({count(times, 'instance')})"
        for text, times in Counter(sentences).most_common()
    ]
