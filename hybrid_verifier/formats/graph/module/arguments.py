"""What `forward` takes after its sequence: lengths, a state, static features or a mask."""

import inspect
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import numpy as np
import torch
from torch import nn

from hybrid_verifier.arrays import Floats
from hybrid_verifier.errors import InputError, UnsupportedModelError
from hybrid_verifier.formats.data.stored import LENGTHS
from hybrid_verifier.formats.examples import Example, Shaped
from hybrid_verifier.formats.files import listed
from hybrid_verifier.formats.states import require_state
from hybrid_verifier.network.held import Held, StateSpec

_LENGTHS = re.compile(r"(.*_)?(seq)?(len|lens|lengths?)(_.*)?|ls?|sl|sizes", re.IGNORECASE)
_HORIZON = re.compile(r"target|tgt|trg|pred|out|future|horizon|max|forecast|dec", re.IGNORECASE)
_STATE = re.compile(
    r"(.*_)?(h|c|hc|hx|cx|hs|hn|cn|hid|hiddens?|states?|cell|mem|memory|prev)(_?\d|_.*)?"
)
_STATIC = re.compile(r"static|meta|demo|aux|extra|tabular|covariate", re.IGNORECASE)
_WIDEST_TRIED = 256


class ArgumentRole(Enum):
    LENGTHS = auto()
    STATE = auto()
    STATIC = auto()
    MASK = auto()
    """A static input that steers the reading, and is not computed with."""
    CONSTANT = auto()


@dataclass(frozen=True)
class Argument:
    """`shape` is one sequence's, and `dtype` None for reals. A state with no name is an attribute.

    A state is `stacked` if it has an axis of layers even where there is only one.
    """

    name: str | None
    role: ArgumentRole
    shape: tuple[int, ...] = ()
    dtype: torch.dtype | None = None
    specs: tuple[StateSpec, ...] = ()
    stacked: bool = False
    constant: Any = None

    def value(self, held: Held, batch: int, like: torch.Tensor) -> Any:
        """The same for each sequence of a batch. `held.length` is set."""
        match self.role:
            case ArgumentRole.CONSTANT:
                return self.constant
            case ArgumentRole.STATE:
                return self.state(held.state, batch, like)
            case ArgumentRole.LENGTHS:
                return torch.full((batch, *self.shape), held.length or 0)
        row = held.static.get(str(self.name), self._usual())
        tensor = like.new_tensor(row.reshape(1, *self.shape).repeat(batch, 0))
        if not (typed := tensor.to(self.dtype or like.dtype)).to(like.dtype).equal(tensor):
            kind = "0 or 1" if self.dtype == torch.bool else "whole numbers"
            raise InputError(f"The module's forward takes {kind} as {self.name}: give only those.")
        return typed

    def state(self, state: Mapping[str, Floats], batch: int, like: torch.Tensor) -> Any:
        """As torch's layers take it: `h` or `(h, c)`, each `[layers, batch, units]` or a cell's."""
        found = []
        for letter in "hc":
            own = [spec for spec in self.specs if spec.part == letter]
            if arrays := [state.get(s.name, np.zeros((s.layers, s.units))) for s in own]:
                array = np.concatenate(arrays)[:, None].repeat(batch, 1)
                found.append(like.new_tensor(array if self.stacked or len(array) > 1 else array[0]))
        return tuple(found) if len(found) > 1 else found[0]

    def _usual(self) -> Floats:
        """For the first reading. Half a mask leaves some steps, whichever way it is meant."""
        size = math.prod(self.shape)
        return (
            (np.arange(size) < size / 2) * 1.0 if self.role == ArgumentRole.MASK else np.ones(size)
        )


def choices_of(module: nn.Module, example: Example, initial_state: Any) -> list[list[Argument]]:
    """For each argument that is passed, the forms that it may have, the likeliest first.

    Names tell only lengths and states. Any other is static, and the user gives its values.
    """
    parameters = dict(parameters_of(module)[1:])
    shown = _shown(list(parameters), example)
    constants = {name: value for name, value in shown.items() if not isinstance(value, Shaped)}
    choices = [[Argument(name, ArgumentRole.CONSTANT, constant=v)] for name, v in constants.items()]
    has_lengths = any(re.fullmatch(LENGTHS, str(key).lower()) for key, _ in example.beside)
    free = [name for name in parameters if name not in constants]
    for name in [name for name in free if _LENGTHS.fullmatch(name) and not _HORIZON.search(name)]:
        default = parameters[name]
        if default is inspect.Parameter.empty or (
            default is None and (has_lengths or name in shown)
        ):
            choices.append([Argument(name, ArgumentRole.LENGTHS, shape) for shape in ((), (1,))])
        free.remove(name)
    needed = [name for name in free if parameters[name] is inspect.Parameter.empty]
    states = [name for name in free if _STATE.fullmatch(name.lower())]
    if initial_state is not None:
        states = states or [name for name in free if "mask" not in name][:1]
        states = [name for name in states if name in needed] or states[:2]
        choices += _states(module, states)
    elif wanted := [name for name in states if name in needed and name not in shown]:
        require_state(None, f"The module's forward also takes its state, as {listed(wanted)}")
    else:
        states = []
    if "static" in shown and "static" not in parameters:
        meant = [name for name in free if name in needed or _STATIC.search(name)]
        if len(meant := [name for name in meant if name not in (*states, *shown)]) == 1:
            shown[meant[0]] = shown["static"]
    for name in free:
        if name not in states and (name in needed or name in shown):
            choices.append(_statics(module, name, shown.get(name, Shaped()).shape, example))
    return choices


def left_out(module: nn.Module, passed: Iterable[Argument]) -> list[str]:
    """The masks and lengths that `forward` could be given, and is not."""
    names = {name for name, default in parameters_of(module)[1:] if default is None}
    names -= {argument.name for argument in passed}
    return sorted(name for name in names if "mask" in name or _LENGTHS.fullmatch(name))


def parameters_of(module: nn.Module) -> list[tuple[str, Any]]:
    """The names that `forward` takes, with their defaults."""
    if own := getattr(type(module), "forward_parameters", None):  # of an archive
        return list(own.fget(module))
    if schema := getattr(module.forward, "schema", None):  # TorchScript has no signature
        empty, given = inspect.Parameter.empty, schema.arguments[1:]
        return [(a.name, a.default_value if a.has_default_value() else empty) for a in given]
    found = inspect.signature(module.forward).parameters.values()
    return [(p.name, p.default) for p in found if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]


def _shown(names: list[str], example: Example) -> dict[str, Any]:
    """What the example holds for each parameter, and under `static`."""
    found = {}
    by_key = {name.lower(): name for name in ("static", *names)} | dict(enumerate(names, 1))
    for key, value in example.beside:
        if name := by_key.get(key.lower() if isinstance(key, str) else key):
            found[name] = value
        elif isinstance(key, int):
            raise InputError(
                f"The example is not one array, and forward takes only {len(names)} more: give an "
                "input of the module, or a tuple of its arguments."
            )
    # An array named y or outputs lies beside the inputs for us, and not for `forward`.
    return {k: v for k, v in found.items() if k.lower() not in ("y", "labels", "outputs")}


def _states(module: nn.Module, names: list[str]) -> list[list[Argument]]:
    """That of all the recurrent layers, or of the first. A cell written by hand shows a width."""
    each = [specs for name, part in module.named_modules() if (specs := _specs(name, part))]
    stacked = [any(isinstance(part, nn.RNNBase) for part in module.modules())]
    groups = [tuple(spec for specs in each for spec in specs), tuple(each[0])] if each else []
    if not each and names:
        stacked = [False, True]
        for letters in ("h", "hc")[len(names) > 1 :]:
            for layers in range(1, 7):
                groups += [
                    tuple(StateSpec(letter, letter, layers, units) for letter in letters)
                    for units in _widths(module)
                ]
    if not groups:
        return []
    parts = "hc" if len(names) > 1 and any(s.part == "c" for s in groups[0]) else ["hc"]
    # Of two arguments, the cell's memory is the one that is named so, or else the second.
    names = sorted(names, key=lambda name: bool(re.search(r"(^|_)c", name)))
    return [
        list(
            dict.fromkeys(
                Argument(name, ArgumentRole.STATE, specs=own, stacked=how)
                for group in groups
                for how in stacked
                if (own := tuple(spec for spec in group if str(spec.part) in letters))
            )
        )
        for name, letters in zip([*names, None], parts, strict=False)
    ]


def _statics(
    module: nn.Module, name: str, shape: tuple[int, ...] | None, example: Example
) -> list[Argument]:
    """One number comes last, since it may be broadcast to any width."""
    if shape is None and _HORIZON.search(name) and "mask" not in name.lower():
        raise UnsupportedModelError(
            f"The module's forward also takes {name}: give it a default, or its value in a tuple "
            f"as example, or, if it is an array, as the array {name} of an .npz."
        )
    if shape is not None:
        # A certificate records an array flat.
        size = math.prod(shape)
        shapes = [shape, (size,), *[()] * (size == 1)]
        shapes += [(size // k, k) for k in range(1, min(size, _WIDEST_TRIED) + 1) if not size % k]
    else:
        lengths = [*(example.shape or ())[::-1], example.steps or 0] * ("mask" in name.lower())
        widths = (*lengths, *_widths(module), *range(2, _WIDEST_TRIED + 1))
        shapes = [*((width,) for width in widths if width > 1), (1,), ()]
    if "mask" in name.lower():
        role, dtypes = ArgumentRole.MASK, [None, torch.bool]
    else:
        role, dtypes = ArgumentRole.STATIC, [None, torch.int64]
    forms = [(s, dtypes[0]) for s in shapes] + [(s, dtypes[1]) for s in shapes]
    if role == ArgumentRole.MASK:
        forms = [(s, dtype) for s in shapes for dtype in dtypes[::-1]]
    return [Argument(name, role, *form) for form in dict.fromkeys(forms)]


def _widths(module: nn.Module) -> list[int]:
    sizes = (size for tensor in module.parameters() for size in tensor.shape[::-1])
    return [size for size in dict.fromkeys(sizes) if size > 1][:16]


def _specs(name: str, part: nn.Module) -> list[StateSpec]:
    if isinstance(part, nn.RNNBase):
        layers, hidden = part.num_layers * (1 + part.bidirectional), part.proj_size
    elif isinstance(part, nn.RNNCellBase):
        layers, hidden = 1, 0
    else:
        return []
    memory = [StateSpec(f"{name}.c", "c", layers, part.hidden_size)]
    h = StateSpec(f"{name}.h", "h", layers, hidden or part.hidden_size)
    return [h, *memory * isinstance(part, nn.LSTM | nn.LSTMCell)]
