"""VNN-LIB's text as nested forms, and its numbers as the rationals that they spell."""

import io
import re
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path

from hybrid_verifier import limits
from hybrid_verifier.deadline import Deadline
from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.files import shown

# A list in square brackets, a shape or an index, is one word.
_TOKEN = re.compile(r';.*|"[^"\n]*"|\[[^][();]*\]|[^][\s();"]+|\S|\n')
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,3})?")


@dataclass(frozen=True, eq=False, slots=True)
class SExpr:
    """What stands between a pair of parentheses that opens on `line` of `path`."""

    path: Path
    line: int
    items: "list[SExpr | str]" = field(default_factory=list)

    @property
    def head(self) -> str:
        return self.items[0] if self.items and isinstance(self.items[0], str) else ""

    @property
    def arguments(self) -> "list[SExpr | str]":
        return self.items[1:]

    @property
    def where(self) -> str:
        return f"Line {self.line} of {self.path}"

    def fault(self, problem: str) -> InputError:
        return InputError(f"{self.where} {problem}.")


def read_forms(content: bytes, path: Path, deadline: Deadline) -> list[SExpr]:
    try:
        text = io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()
    except UnicodeDecodeError:
        raise InputError(
            f"{path} is not UTF-8 text: save it as UTF-8, packed as .gz if at all."
        ) from None
    line, forms, unclosed = 1, list[SExpr](), list[SExpr]()
    for match in _TOKEN.finditer(text):
        deadline.check()
        token = match[0]
        if token == "(":
            form = SExpr(path, line)
            (unclosed[-1].items if unclosed else forms).append(form)
            unclosed.append(form)
            limits.PROPERTY_NESTING.check(len(unclosed), form.where)
        elif token[0] in ";\n":
            pass
        elif not unclosed:
            raise SExpr(path, line).fault(f"has a stray {shown(token)!r}: give a VNN-LIB file")
        elif token == ")":
            unclosed.pop()
        else:
            unclosed[-1].items.append(token)
        line += token.count("\n")
    if unclosed:
        raise unclosed[0].fault("opens a parenthesis that is never closed: give the whole file")
    return forms


def number(word: str, form: SExpr) -> Fraction | None:
    """The word's exact value, if it is a number."""
    limits.DIGITS.check(len(word), form.where)
    return Fraction(word) if _NUMBER.fullmatch(word) else None
