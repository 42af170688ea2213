"""Terms of SMT-LIB, in rationals: no number is rounded."""

import math
from collections.abc import Iterable, Iterator
from fractions import Fraction
from functools import lru_cache

Rational = float | Fraction


def between(term: str, low: Rational, high: Rational) -> Iterator[str]:
    if low != -math.inf:
        yield f"(>= {term} {number(low)})"
    if high != math.inf:
        yield f"(<= {term} {number(high)})"


def linear(terms: Iterable[tuple[Rational, str]], constant: Rational = 0) -> str:
    parts = [name if w == 1 else f"(* {number(w)} {name})" for w, name in terms if w]
    return added([*parts, number(constant)] if constant else parts)


def added(parts: list[str]) -> str:
    return f"(+ {' '.join(parts)})" if len(parts) > 1 else "".join(parts) or "0.0"


@lru_cache(maxsize=1 << 16)
def number(exact: Rational) -> str:
    top, bottom = exact.as_integer_ratio()
    size = f"{abs(top)}.0" if bottom == 1 else f"(/ {abs(top)}.0 {bottom}.0)"
    return f"(- {size})" if top < 0 else size
