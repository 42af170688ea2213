"""Numbers as people write them: with a decimal point or comma, and with grouped digits."""

import re
from collections.abc import Iterable

from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.files import shown

_GAP = "[ \u00a0\u2009\u202f'\u2019]"
NUMBER = re.compile(
    rf"[-+−]?(\d[\d.,]*|[.,]\d+|\d{{1,3}}({_GAP}\d{{3}})+([.,]\d+)?)([eE][-+−]?\d+)?"
    r"|[-+−]?(?i:nan|inf|infinity)"
)
QUANTITY = re.compile(r"[$€£(]?[-+−]?[\d.,]*\d[\d.,]*(?! ?[A-Z][a-z]{2})(?P<unit>[^\d:]*)")
"""A number that a currency or a unit may spoil."""
MISSING = re.compile(r"#[A-Z/0]+[!?]?|[Nn]/[Aa]|NA|NULL|null|None|\?")
"""A missing value, which is neither a comment nor a name."""

_THOUSANDS = {
    ".": re.compile(r"[-+−]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?"),
    ",": re.compile(r"[-+−]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?"),
}
"""For each decimal mark, a number whose digits the other mark groups."""


def parse_number(text: str, where: str = "A cell", decimal: str | None = None) -> float:
    """`decimal` is the file's decimal mark, where that is known."""
    text = text.strip()
    if NUMBER.fullmatch(text):
        mark = decimal or _mark_shown_by(text)
        if mark is None and "," in text:
            raise InputError(
                f"{where} holds {shown(text)!r}, whose comma may mark decimals or thousands: write "
                "it with a decimal point."
            )
        mark = mark or "."
        grouping = rf"[^{mark}\d+−-]" if _THOUSANDS[mark].fullmatch(text) else _GAP
        try:
            return float(re.sub(grouping, "", text).replace(mark, ".").replace("−", "-"))
        except ValueError:
            pass
    raise InputError(f"{where} holds {shown(text)!r}: give a number.")


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that some of the cells show and none contradicts."""
    marks = set(filter(None, map(_mark_shown_by, cells)))
    return marks.pop() if len(marks) == 1 else None


def _mark_shown_by(text: str) -> str | None:
    """The decimal mark of a number that can be read in only one way."""
    marks = re.findall("[.,]", text)
    if len(marks) > 1:
        return marks[-1] if len(set(marks)) > 1 else {".": ",", ",": "."}[marks[0]]
    return marks[0] if marks and not any(p.fullmatch(text) for p in _THOUSANDS.values()) else None
