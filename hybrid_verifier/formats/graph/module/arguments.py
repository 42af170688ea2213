"""The initial state of a `forward` that takes one after its input, or keeps one between calls."""

import inspect
from typing import Any

import numpy as np
import torch
from torch import nn

from hybrid_verifier.formats.states import Slot, State, require_state


def slots_of(module: nn.Module, initial_state: Any) -> list[Slot]:
    """Those of the module's recurrent layers if a state is given, and otherwise none."""
    slots = [slot for name, part in module.named_modules() for slot in _slots(name, part)]
    second = second_parameter(module)
    if slots and second and second.default is inspect.Parameter.empty:
        cause = f"The module's forward also takes {second.name}. If that is its state, it needs one"
        require_state(initial_state, cause)
    return [] if initial_state is None else slots


def state_argument(
    module: nn.Module, slots: list[Slot], state: State, batch: int, like: torch.Tensor
) -> Any:
    """As torch's layers take it: `h` or `(h, c)`, each `[layers, batch, units]`, or a cell's."""
    layers = any(isinstance(part, nn.RNNBase) for part in module.modules())
    found = []
    for letter in "hc":
        own = [slot for slot in slots if slot.part == letter]
        if arrays := [state.get(s.name, np.zeros((s.layers, s.units))) for s in own]:
            array = np.concatenate(arrays)[:, None].repeat(batch, 1)
            found.append(like.new_tensor(array if layers or len(array) > 1 else array[0]))
    return tuple(found) if len(found) > 1 else next(iter(found), None)


def second_parameter(module: nn.Module) -> inspect.Parameter | None:
    if isinstance(module, torch.jit.ScriptModule):  # which has no signature
        return None
    parameters = inspect.signature(module.forward).parameters.values()
    positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return positional[1] if len(positional) > 1 else None


def _slots(name: str, part: nn.Module) -> list[Slot]:
    if isinstance(part, nn.RNNBase):
        layers, hidden = part.num_layers * (1 + part.bidirectional), part.proj_size
    elif isinstance(part, nn.RNNCellBase):
        layers, hidden = 1, 0
    else:
        return []
    memory = [Slot(f"{name}.c", "c", layers, part.hidden_size)]
    h = Slot(f"{name}.h", "h", layers, hidden or part.hidden_size)
    return [h, *memory * isinstance(part, nn.LSTM | nn.LSTMCell)]
