"""Printing. Whatever came from a user's file is shown as text: never as markup or escape codes."""

import decimal
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

_BARS = "▁▂▃▄▅▆▇█"
_DIGITS = 4


def console(*, stderr: bool = False) -> Console:
    screen = Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)
    if not screen.is_terminal:
        screen.width = 1000  # a file or a pipe has no edge at which to cut a table
    return screen


def plain(text: object, style: str = "") -> Text:
    shown = (char if char.isprintable() else ascii(char)[1:-1] for char in str(text))
    return Text("".join(shown), style)


def complain(message: str, heading: str = "Error: ") -> None:
    console(stderr=True).print(Text.assemble((heading, "bold red"), plain(message)))


def show_notes(screen: Console, notes: Iterable[str]) -> None:
    for note in notes:
        screen.print(Text.assemble(("Note: ", "yellow"), plain(note)))


def table(*columns: str, words: Sequence[str] = ()) -> Table:
    """Columns hold numbers, set to the right, unless they are among `words`."""
    made = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for column in columns:
        side = "left" if column in words else "right"
        made.add_column(column, justify=side, overflow="fold")  # type: ignore[arg-type]
    return made


def show_table(screen: Console, made: Table, indent: int = 0) -> None:
    screen.print()
    screen.print(Padding.indent(made, indent), soft_wrap=False)


def figure(number: float | None) -> str:
    if number is None:
        return ""
    return str(number) if isinstance(number, int) else f"{number:.{_DIGITS}g}"


def lower_figure(bound: float | None) -> str:
    """Rounded down, so that what is shown is still a lower bound."""
    return _rounded(bound, decimal.ROUND_FLOOR)


def upper_figure(bound: float | None) -> str:
    return _rounded(bound, decimal.ROUND_CEILING)


def _rounded(number: float | None, way: str) -> str:
    if number is None:
        return ""
    return figure(float(decimal.Context(_DIGITS, way).create_decimal(str(number))))


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    if seconds < 1:
        return f"{max(1, round(seconds * 1000))} ms"
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def count(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def profile(values: Sequence[float], top: float, most: int = 8) -> str:
    """A few values as numbers, or many as a row of bars that are full at `top`."""
    if len(values) <= most:
        return " ".join(figure(value) for value in values)
    stride = -(-len(values) // 64)
    peaks = (max(values[start : start + stride]) for start in range(0, len(values), stride))
    return "".join(_BARS[round(7 * min(1, peak / top))] if peak > 0 else "·" for peak in peaks)
