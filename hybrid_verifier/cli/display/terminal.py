"""Printing. Whatever came from a user's file is shown as text: never as markup or escape codes."""

from collections.abc import Iterable, Mapping, Sequence

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from hybrid_verifier.notation import DIGITS, shortened

_BARS = "▁▂▃▄▅▆▇█"


def console(*, stderr: bool = False) -> Console:
    screen = Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)
    if not screen.is_terminal:
        screen.width = 1000  # a file or a pipe has no edge at which to cut a table
    return screen


def plain(text: object, style: str = "") -> Text:
    shown = (char if char.isprintable() else ascii(char)[1:-1] for char in str(text))
    return Text("".join(shown), style)


def complain(message: str, heading: str = "Error: ") -> None:
    console(stderr=True).print(Text.assemble((heading, "bold red"), _lines(message)))


def show_notes(screen: Console, notes: Iterable[str]) -> None:
    for note in notes:
        screen.print(Text.assemble(("Note: ", "yellow"), plain(note)))


def show_facts(screen: Console, facts: Mapping[str, object]) -> None:
    width = max(map(len, facts))
    for heading, fact in facts.items():
        screen.print(Text.assemble((f"{heading:{width}} ", "bold"), plain(fact)))


def show_details(screen: Console, details: Mapping[str, object], width: int) -> None:
    """Those that are not empty, set in under the line before."""
    for heading, detail in details.items():
        if detail:
            screen.print(Text.assemble((f"  {heading:{width}}", "dim"), plain(detail)))


def show_trace(trace: str) -> None:
    console(stderr=True).print(_lines(trace.rstrip()))


def _lines(text: str) -> Text:
    return Text("\n").join(map(plain, text.split("\n")))


def table(*columns: str, words: Sequence[str] = ()) -> Table:
    """Columns hold numbers, set to the right, unless they are among `words`."""
    made = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for column in columns:
        side = "left" if column in words else "right"
        made.add_column(column, justify=side, overflow="fold")  # type: ignore[arg-type]
    return made


def filled_table(rows: Sequence[Mapping[str, Text | str]], words: Sequence[str]) -> Table:
    """Each row has its cells by heading. A column that is empty throughout is left out."""
    columns = [heading for heading in rows[0] if any(row[heading] for row in rows)]
    made = table(*columns, words=words)
    for row in rows:
        made.add_row(*(row[heading] for heading in columns))
    return made


def show_table(screen: Console, made: Table, indent: int = 0) -> None:
    screen.print()
    screen.print(Padding.indent(made, indent), soft_wrap=False)


def figure(number: float | None) -> str:
    if number is None:
        return ""
    return str(number) if isinstance(number, int) else f"{number:.{DIGITS}g}"


def lower_figure(bound: float | None) -> str:
    return "" if bound is None else figure(shortened(bound))


def upper_figure(bound: float | None) -> str:
    return "" if bound is None else figure(shortened(bound, up=True))


def profile(values: Sequence[float], top: float, most: int = 8) -> str:
    """A few values as numbers, or many as a row of bars that are full at `top`."""
    if len(values) <= most:
        return " ".join(figure(value) for value in values)
    stride = -(-len(values) // 64)
    peaks = (max(values[start : start + stride]) for start in range(0, len(values), stride))
    return "".join(_BARS[round(7 * min(1, peak / top))] if peak > 0 else "·" for peak in peaks)
