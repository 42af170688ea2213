"""The input and the outputs that a VNN-LIB file declares, and the names of their entries."""

import math
import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hybrid_verifier import limits
from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.files import shown
from hybrid_verifier.formats.vnnlib.syntax import SExpr

DECLARATIONS = ("declare-const", "declare-fun", "declare-network", "vnnlib-version")

_NUMBERED = re.compile(r"([XY])_(0|[1-9][0-9]{0,8})")
_LIST = re.compile(r"\[\s*([0-9]{1,9}(\s*,\s*[0-9]{1,9}){0,7}\s*)?\]")
_REALS = ("real", "float16", "bfloat16", "float32", "float64")


@dataclass(frozen=True)
class DeclaredTensor:
    """`node` is its name in the ONNX file, where that is given. Version 1 has only flat ones."""

    name: str
    element: str
    shape: tuple[int, ...]
    node: str | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class Variables:
    """Entries are numbered row by row: first the input's, then each output's."""

    version: int
    input: DeclaredTensor
    outputs: tuple[DeclaredTensor, ...]

    def find(self, word: str, index: str | None) -> int | None:
        """The entry that `word` names, with the `[…]` that follows it."""
        name, place = word, _whole_numbers(index or "[]")
        if self.version == 1 and index is None and (match := _NUMBERED.fullmatch(word)):
            name, place = match[1], (int(match[2]),)
        start = 0
        for tensor in (self.input, *self.outputs):
            if name == tensor.name and place is not None and len(place) == len(tensor.shape):
                is_inside = all(map(operator.lt, place, tensor.shape))
                return start + int(np.ravel_multi_index(place, tensor.shape)) if is_inside else None
            start += tensor.size
        return None

    def name_of(self, flat: int) -> str:
        for tensor in (self.input, *self.outputs):
            if flat < tensor.size:
                break
            flat -= tensor.size
        if self.version == 1:
            return f"{tensor.name}_{flat}"
        place = ",".join(map(str, np.unravel_index(flat, tensor.shape)))
        return shown(tensor.name) + (f"[{place}]" if place else "")


def declared(forms: Sequence[SExpr], path: Path) -> Variables:
    """From the forms whose heads are in `DECLARATIONS`."""
    networks = [form for form in forms if form.head == "declare-network"]
    rest = [form for form in forms if form.head not in ("declare-network", "vnnlib-version")]
    for form in forms:
        if form.head == "vnnlib-version" and not str(form.arguments).startswith("['<2."):
            raise form.fault("names a version that is not read here: use VNN-LIB 1 or <2.0>")
    if not networks:
        return _numbered(rest, path)
    if others := networks[1:] + rest:
        raise others[0].fault("declares more than one network: verify one at a time")
    return _tensors(networks[0])


def _numbered(forms: Sequence[SExpr], path: Path) -> Variables:
    found: dict[str, set[int]] = {"X": set(), "Y": set()}
    for form in forms:
        match form.arguments:
            case [str(name), "Real"] | [str(name), SExpr(items=[]), "Real"] if (
                parts := _NUMBERED.fullmatch(name)
            ):
                found[parts[1]].add(int(parts[2]))
            case _:
                raise form.fault("declares no input or output: write (declare-const X_0 Real)")
    for name, numbers in found.items():
        if missing := set(range(len(numbers) or 1)) - numbers:
            raise InputError(
                f"{path} does not declare {name}_{min(missing)}: declare every input and output."
            )
    x, y = (DeclaredTensor(name, "Real", (len(found[name]),)) for name in "XY")
    return Variables(1, x, (y,))


def _tensors(network: SExpr) -> Variables:
    forms = [form for form in network.arguments[1:] if isinstance(form, SExpr)]
    heads = ["declare-input"] + ["declare-output"] * max(1, len(network.arguments) - 2)
    if [form.head for form in forms] != heads:
        raise network.fault("does not declare just one input and then outputs: leave out the rest")
    x, *outputs = map(_tensor, forms)
    if len({tensor.name for tensor in (x, *outputs)}) < len(forms):
        raise network.fault("gives two tensors the same name: rename one")
    return Variables(2, x, tuple(outputs))


def _tensor(form: SExpr) -> DeclaredTensor:
    match form.arguments:
        case [str(name), str(element), str(sizes), *node] if (
            (shape := _whole_numbers(sizes)) is not None
            and all(shape)
            and len(node) <= 1
            and all(isinstance(word, str) and word[0] == '"' for word in node)
        ):
            if element.lower() not in _REALS:
                raise form.fault(f"declares {shown(element)} entries: use real or float32")
            limits.PROPERTY_ENTRIES.check(math.prod(shape), form.where)
            return DeclaredTensor(name, element, shape, str(node[0]).strip('"') if node else None)
    raise form.fault(f"declares no tensor: write ({form.head} NAME float32 [1,4])")


def _whole_numbers(text: str) -> tuple[int, ...] | None:
    return tuple(map(int, re.findall("[0-9]+", text))) if _LIST.fullmatch(text) else None
