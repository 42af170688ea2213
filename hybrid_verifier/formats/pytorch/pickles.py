"""Reads a pickle as data. Nothing that it names is imported or called: calls are only recorded."""

import pickletools
from dataclasses import dataclass, field
from typing import IO, Any

from hybrid_verifier import limits

_LITERALS = {
    *("INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "FLOAT", "BINFLOAT", "NONE"),
    *("STRING", "BINSTRING", "SHORT_BINSTRING", "BINBYTES", "SHORT_BINBYTES", "BINBYTES8"),
    *("UNICODE", "BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8", "BYTEARRAY8"),
}
_LONGEST_NAME = 1000


@dataclass(eq=False, repr=False)
class PickledCall:
    """An object that the pickle would have made, as `name(*arguments)`, and then filled."""

    name: str
    arguments: list[Any]
    state: Any = None
    items: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False, repr=False)
class Reference:
    """Something that is stored outside the pickle."""

    fields: list[Any]


def read_pickle(file: IO[bytes]) -> tuple[Any, list[Reference]]:
    """The next pickle in `file`, and its references.

    Tuples and sets come as lists, and keys and the names of classes as strings, so that no nested
    value is ever hashed.
    """
    machine = _Machine()
    for count, (opcode, argument, _) in enumerate(pickletools.genops(file)):
        limits.PICKLE_INSTRUCTIONS.check(count, "The file")
        machine.step(opcode.name, argument)
    return machine.stack.pop(), machine.references


def entries(value: Any) -> dict[str, Any]:
    """What a mapping of any class holds. Other values hold nothing."""
    return (
        value.items if isinstance(value, PickledCall) else value if isinstance(value, dict) else {}
    )


class _Machine:
    def __init__(self) -> None:
        self.stack: list[Any] = []
        self.references: list[Reference] = []
        self._marks: list[int] = []
        self._memo: dict[int, Any] = {}

    def step(self, opcode: str, argument: Any) -> None:
        stack = self.stack
        match opcode:
            case "PROTO" | "FRAME" | "STOP":
                pass
            case "MARK":
                self._marks.append(len(stack))
            case "PUT" | "BINPUT" | "LONG_BINPUT":
                self._memo[argument] = stack[-1]
            case "MEMOIZE":
                self._memo[len(self._memo)] = stack[-1]
            case "POP" | "POP_MARK":
                self._take(1 if opcode == "POP" else None)
            case "APPEND" | "APPENDS" | "ADDITEMS":
                values = self._take(1 if opcode == "APPEND" else None)
                (stack[-1].arguments if isinstance(stack[-1], PickledCall) else stack[-1]).extend(
                    values
                )
            case "SETITEM" | "SETITEMS":
                values = self._take(2 if opcode == "SETITEM" else None)
                _fill(entries(stack[-1]), values)
            case "BUILD":
                state = stack.pop()
                stack[-1].state = state
            case _:
                stack.append(argument if opcode in _LITERALS else self._make(opcode, argument))

    def _make(self, opcode: str, argument: Any) -> Any:
        match opcode:
            case "GET" | "BINGET" | "LONG_BINGET":
                return self._memo[argument]
            case "NEWTRUE" | "NEWFALSE":
                return opcode == "NEWTRUE"
            case "EMPTY_LIST" | "EMPTY_TUPLE" | "EMPTY_SET":
                return []
            case "EMPTY_DICT":
                return {}
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                return self._take(int(opcode[-1]))
            case "TUPLE" | "LIST" | "FROZENSET":
                return self._take(None)
            case "GLOBAL":
                return argument.replace(" ", ".")
            case "STACK_GLOBAL":
                return ".".join(map(_short, self._take(2)))
            case "REDUCE" | "NEWOBJ" | "NEWOBJ_EX":
                return _call(*self._take(3 if opcode == "NEWOBJ_EX" else 2)[:2])
            case "BINPERSID":
                fields = self.stack.pop()
                # The legacy format stores a module's class with its source text.
                if fields[0] == "module":
                    return fields[1]
                self.references.append(Reference(fields))
                return self.references[-1]
        raise ValueError(f"pickle instruction {opcode}")

    def _take(self, count: int | None) -> list[Any]:
        """Pops `count` values, or all since the last mark."""
        start = self._marks.pop() if count is None else len(self.stack) - count
        values = self.stack[start:]
        del self.stack[start:]
        return values


def _call(name: Any, arguments: list[Any]) -> PickledCall:
    call = PickledCall(_short(name), arguments)
    # Python 2 wrote an ordered dictionary's pairs as its argument.
    if name == "collections.OrderedDict" and arguments and isinstance(arguments[0], list):
        while arguments[0]:
            _fill(call.items, arguments[0].pop(0)[:2])
    return call


def _fill(mapping: dict[str, Any], keys_and_values: list[Any]) -> None:
    for key, value in zip(keys_and_values[::2], keys_and_values[1::2], strict=True):
        mapping[_short(key)] = value


def _short(name: Any) -> str:
    return str(name)[:_LONGEST_NAME] if isinstance(name, str | int) else f"<{id(name):x}>"
