"""The sizes at which an export is its model. At others its graph may run, and compute another."""

import ast
import math
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any

_Shapes = Mapping[str, Sequence[int]]
_SYMBOL = re.compile(r"Symbol\('(\w+)'[^()]*\)")
_SIZE = re.compile(r"L\['(\w+)'\]\.size\(\)\[(\d+)\]")
_OPERATORS: dict[type[ast.AST], Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


class Guards:
    """`inputs` has each input's sizes, as the export records them, and `shapes` their examples."""

    def __init__(self, export: Mapping[str, Any], inputs: Mapping[str, list[Any]]) -> None:
        self.shapes = {name: [*map(_example, sizes)] for name, sizes in inputs.items()}
        self._ranges = {
            name: [_range(size, export["range_constraints"]) for size in sizes]
            for name, sizes in inputs.items()
        }
        self._conditions: list[str] = export.get("guards_code", [])

    def require(self, shapes: _Shapes) -> None:
        for name, ranges in self._ranges.items():
            if not all(a <= size <= b for size, (a, b) in zip(shapes[name], ranges, strict=True)):
                sizes = (str(a) if a == b else f"{a} to {b}" for a, b in ranges)
                raise RuntimeError(f"{name} was exported as [{', '.join(sizes)}]")
        for condition in self._conditions if shapes != self.shapes else ():
            text = _SIZE.sub(lambda size: str(shapes[size[1]][int(size[2])]), condition)
            if not _value(ast.parse(text, mode="eval").body):
                raise RuntimeError(f"it was exported for {condition}")


def _example(size: Mapping[str, Any]) -> int:
    return int((size if "as_int" in size else size["as_expr"]["hint"])["as_int"])


def _range(size: Mapping[str, Any], ranges: Mapping[str, Any]) -> tuple[float, float]:
    """Torch writes 2 for no lower limit. A size that is derived from another is taken as fixed."""
    if "as_int" in size or not (symbol := _SYMBOL.fullmatch(size["as_expr"]["expr_str"])):
        return _example(size), _example(size)
    least, most = (ranges[symbol[1]][end] for end in ("min_val", "max_val"))
    return least if (least or 0) > 2 else 1, most or math.inf


def _value(node: ast.AST) -> Any:
    match node:
        case ast.Constant(value=int(number)):
            return number
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -_value(operand)
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_value(left), _value(right))
        case ast.Compare(left=left, ops=ops, comparators=others):
            pairs = zip(ops, pairwise(map(_value, [left, *others])), strict=True)
            return all(_OPERATORS[type(op)](*sides) for op, sides in pairs)
        case ast.BoolOp(op=op, values=values):
            return (all if isinstance(op, ast.And) else any)(map(_value, values))
        case ast.Call(func=ast.Name(id="min" | "max" as name), args=values):
            return (min if name == "min" else max)(map(_value, values))
    raise RuntimeError(f"it was exported with a condition on {ast.unparse(node)}")
