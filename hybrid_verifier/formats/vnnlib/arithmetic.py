"""VNN-LIB's terms as linear functions with rational coefficients."""

from collections.abc import Iterable
from fractions import Fraction

from hybrid_verifier import limits
from hybrid_verifier.deadline import Deadline
from hybrid_verifier.formats.files import shown
from hybrid_verifier.formats.vnnlib.syntax import SExpr, number
from hybrid_verifier.formats.vnnlib.variables import Variables

Linear = dict[int, Fraction]
"""The coefficient of each variable's entry, and of `ONE`. None is zero."""

ONE = -1


def operands(form: SExpr, variables: Variables, deadline: Deadline) -> list[Linear]:
    """The values of the form's arguments."""
    words, values = form.arguments[::-1], []
    while words:
        deadline.check()
        word = words.pop()
        if isinstance(word, SExpr):
            values.append(_term(word, variables, deadline))
        elif (constant := number(word, form)) is not None:
            values.append({ONE: constant} if constant else {})
        else:
            indexed = words and isinstance(words[-1], str) and words[-1][0] == "["
            index = str(words.pop()) if indexed else None
            if (entry := variables.find(word, index)) is None:
                name = shown(word + (index or ""))
                raise form.fault(f"holds {name!r}: give a number or a declared variable")
            values.append({entry: Fraction(1)})
    return values


def combined(form: SExpr, parts: Iterable[tuple[Fraction | int, Linear]]) -> Linear:
    """The sum of each factor times its function."""
    total: Linear = {}
    for factor, part in parts:
        for entry, coefficient in part.items():
            total[entry] = value = total.get(entry, 0) + factor * coefficient
            bits = max(value.numerator.bit_length(), value.denominator.bit_length())
            limits.DIGITS.check(bits * 3 // 10, form.where)
    return {entry: value for entry, value in total.items() if value}


def _term(form: SExpr, variables: Variables, deadline: Deadline) -> Linear:
    if form.head not in ("+", "-", "*", "/") or not form.arguments:
        raise form.fault(f"holds ({shown(form.head)} …) as a number: use +, -, * or /")
    first, *rest = operands(form, variables, deadline)
    if form.head == "+":
        return combined(form, ((1, part) for part in (first, *rest)))
    if form.head == "-":
        return combined(form, [(1, first), *((-1, p) for p in rest)] if rest else [(-1, first)])
    # The numbers are multiplied first, so that a long sum is scaled only once.
    if form.head == "*":
        first, *rest = sorted((first, *rest), key=_is_constant)
    if not all(map(_is_constant, rest)) or (form.head == "/" and not (rest and all(rest))):
        raise form.fault("is not linear: multiply by numbers, and divide by numbers other than 0")
    factor = {ONE: Fraction(1)}
    for part in rest:
        value = part.get(ONE, Fraction(0))
        factor = combined(form, [(value if form.head == "*" else 1 / value, factor)])
    return combined(form, [(factor.get(ONE, 0), first)])


def _is_constant(function: Linear) -> bool:
    return function.keys() <= {ONE}
