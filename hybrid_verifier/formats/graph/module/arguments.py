"""The initial state of a `forward` that takes one after its input, or keeps one between calls."""

import inspect
from typing import Any

import numpy as np
import torch
from torch import nn

from hybrid_verifier.formats.states import InitialState, require_state
from hybrid_verifier.network.held import StateSpec


def specs_of(module: nn.Module, initial_state: Any) -> list[StateSpec]:
    """Those of the module's recurrent layers if a state is given, and otherwise none."""
    specs = [spec for name, part in module.named_modules() for spec in _specs(name, part)]
    second = second_parameter(module)
    if specs and second and second.default is inspect.Parameter.empty:
        cause = f"The module's forward also takes {second.name}. If that is its state, it needs one"
        require_state(initial_state, cause)
    return [] if initial_state is None else specs


def state_argument(
    module: nn.Module, specs: list[StateSpec], state: InitialState, batch: int, like: torch.Tensor
) -> Any:
    """As torch's layers take it: `h` or `(h, c)`, each `[layers, batch, units]`, or a cell's."""
    layers = any(isinstance(part, nn.RNNBase) for part in module.modules())
    found = []
    for letter in "hc":
        own = [spec for spec in specs if spec.part == letter]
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
