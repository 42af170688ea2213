"""Results as a notebook shows them. Every cell is escaped, so users' text stays text."""

from collections.abc import Mapping, Sequence
from html import escape

from hybrid_verifier.notation import count, duration, label_name, shortened
from hybrid_verifier.runs import wording
from hybrid_verifier.runs.colours import COLOURS
from hybrid_verifier.runs.result import Result

_MOST_ROWS, _MOST_CLAIMS = 20, 5
_COLOURED = {str(verdict): colour for verdict, colour in COLOURS.items()}


def one(result: Result) -> str:
    cells = {heading: text for heading, text in _cells(result).items() if text}
    rows = (f"<tr><th>{heading}</th>{_cell(heading, text)}</tr>" for heading, text in cells.items())
    return _block([wording.statement(result)], "".join(rows))


def many(results: Sequence[Result]) -> str:
    """The counts and the claims, and the first rows, with those that fail first."""
    verdicts = [result.verdict for result in results]
    counts = ", ".join(f"{n:,} {verdict}" for verdict in COLOURS if (n := verdicts.count(verdict)))
    claims = list(dict.fromkeys(map(wording.statement, results)))[:_MOST_CLAIMS]
    ordered = sorted(results, key=lambda result: -list(COLOURS).index(result.verdict))
    return table([f"{counts}.", *claims], [*map(_cells, ordered[:_MOST_ROWS])], len(results))


def table(sentences: Sequence[str], rows: Sequence[Mapping[str, str]], total: int = 0) -> str:
    """Each row has its cells by heading, and there are `total` in all."""
    rows, total = rows[:_MOST_ROWS], max(total, len(rows))
    columns = [name for name in (rows[0] if rows else ()) if any(row[name] for row in rows)]
    lines = ["".join(f"<th>{escape(name)}</th>" for name in columns)]
    lines += ("".join(_cell(name, row[name]) for name in columns) for row in rows)
    more = [f"{count(total - len(rows), 'more row')} not shown."] * (total > len(rows))
    return _block([*sentences, *more], "".join(f"<tr>{line}</tr>" for line in lines))


def _block(sentences: Sequence[str], rows: str) -> str:
    words = "".join(f"<p>{escape(sentence)}</p>" for sentence in sentences if sentence)
    # A notebook would set what stands between dollar signs as a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">{words}<table>{rows}</table></div>'


def _cell(heading: str, text: str) -> str:
    colour = heading in ("verdict", "old", "new") and _COLOURED.get(text)
    mark = f'<span style="color: {colour}">■</span> ' if colour else ""
    return f'<td style="text-align: left">{mark}{escape(text)}</td>'


def _cells(result: Result) -> dict[str, str]:
    def bound(number: float | None, *, up: bool = False) -> str:
        return "" if number is None else f"{shortened(number, up=up):g}"

    change, swaps = result.change, result.question.get("synonyms")
    effect = change and " with ".join(filter(None, [wording.effect(result), change.what]))
    return {
        "input": result.id if result.index is None else str(result.index),
        "name": result.name or "",
        "label": label_name(result.question, result.label),
        "radius": "" if result.eps is None or swaps else f"{result.eps:.10g}",
        "verdict": result.verdict,
        "how": result.reason or result.stage or "",
        "proved to": bound(result.radius_lower or result.proved_eps),
        "broken at": bound(result.radius_upper, up=True),
        "margin ≥": bound(result.margin_lower),
        "counterexample": effect or "",
        "time": duration(result.seconds),
    }
