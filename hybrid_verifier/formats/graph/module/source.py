"""A user's module, to be traced and run."""

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from hybrid_verifier.arrays import Floats
from hybrid_verifier.errors import InputError, UnsupportedModelError, VerifierError
from hybrid_verifier.formats.files import listed, shown
from hybrid_verifier.formats.graph.module.arguments import second_parameter, state_argument
from hybrid_verifier.formats.graph.module.internals import eagerly, tensors_in, tree_map_only
from hybrid_verifier.formats.graph.module.tracer import Tracer
from hybrid_verifier.formats.graph.outputs import Choice
from hybrid_verifier.formats.graph.source import Extras
from hybrid_verifier.formats.graph.tape import Symbolic, Tape, Tensor
from hybrid_verifier.formats.states import require_state
from hybrid_verifier.network.held import Held, StateSpec

_OF_TORCH = {*vars(nn.Module()), "_flat_weights"}


class ModuleSource:
    """Traces a private copy, and runs the `original` until that is set to None.

    After that it runs the copy too, as the user may go on to train theirs.
    """

    framework = "the module"

    def __init__(self, module: nn.Module, output: Choice, specs: list[StateSpec]) -> None:
        self.original: nn.Module | None = module
        self.output, self._specs = output, specs
        self._module = copied(module).eval()
        first = next((t for _, t in _weights(self._module)), torch.zeros(()))
        double = first.dtype == torch.float64
        self.precision: type[np.floating] = np.float64 if double else np.float32
        if first.dtype in (torch.float16, torch.bfloat16):
            self._module.float()
        self._device = first.device
        self._unused: list[str] = []

    def extras(self, batch: int) -> Extras:
        return Extras(tuple(self._specs))

    def takes(self, x: Floats) -> bool:
        """Whether `forward` runs on this batch of one."""
        with suppress(UnsupportedModelError), _running(x.shape), _borrowed(self._module):
            self._prepared(self._module, self._tensor(x), self._start({}, 1))()
            return True
        return False

    def trace(self, tape: Tape, x: Symbolic, batch: int) -> Mapping[str, Tensor]:
        module, tracer = copied(self._module), Tracer(tape, self.precision)
        weights = [(name, tensor.untyped_storage()) for name, tensor in _weights(module)]
        given = self._tensor(np.full(x.shape, np.nan))
        tracer.shadows.put(given, x)
        with _running(x.shape):
            call = self._prepared(module, given, start := self._traced_start(tracer, batch))
            _track_scopes(module, tracer.scopes)
            with tracer.watching():
                result = call()
            outputs = {name: tracer.shadows.get(tensor) for name, tensor in _outputs(result)}
        if tape.state and tracer.used.isdisjoint(t.untyped_storage() for t in tensors_in(start)):
            raise InputError("The module's forward reads no state: leave out --initial-state.")
        self._unused = [name for name, storage in weights if storage not in tracer.used]
        return outputs

    def run(self, inputs: list[Floats], batch: int, output: str, held: Held) -> list[Floats]:
        module = self._module if self.original is None else self.original
        with _running(inputs[0].shape), torch.no_grad(), _borrowed(module):
            given = map(self._tensor, [*inputs, inputs[0]])
            calls = (self._prepared(module, x, self._start(held.state, batch)) for x in given)
            returned = (dict(_outputs(call()))[output] for call in calls)
            *results, again = (np.array(y.double().numpy(force=True)) for y in returned)
        if not np.array_equal(results[0], again, equal_nan=True):
            require_state(self._specs or None, "The module keeps its state between calls")
            raise UnsupportedModelError(
                "The module gives two outputs for one input: keep its state in one attribute, as "
                "its layers take it, or make forward take it as an argument."
            )
        return results

    def notes(self, output: str) -> list[str]:
        unused = listed(self._unused)
        return [f"The output does not use these weights: {unused}."] if unused else []

    def _start(self, state: Mapping[str, Floats], batch: int) -> Any:
        like = self._tensor(np.zeros(0))
        return state_argument(self._module, self._specs, dict(state), batch, like)

    def _traced_start(self, tracer: Tracer, batch: int) -> Any:
        """A state that may move is first made of its entries' positions, to see where they go."""
        state = tracer.tape.state
        if not any(isinstance(part, Symbolic) for part in state.values()):
            return self._start(tracer.tape.held.state, batch)
        ids = np.concatenate([tracer.tape.ids(part).ravel() for part in state.values()])
        places = {name: np.searchsorted(ids, tracer.tape.ids(part)) for name, part in state.items()}
        start = self._start({name: at.astype(np.float64) for name, at in places.items()}, batch)
        for tensor in tensors_in(start):
            tracer.shadows.put(tensor, Symbolic(ids[tensor.long().numpy(force=True)]))
        for tensor in tensors_in(start):
            tensor.fill_(np.nan)
        return start

    def _prepared(self, module: nn.Module, x: torch.Tensor, start: Any) -> Callable[[], Any]:
        """The call of `forward` from this state, which is an argument or else an attribute."""
        if start is not None and second_parameter(module):
            return partial(module, x, start)
        if start is not None and (keeper := _keeper(module, torch.ones_like(x), start)):
            setattr(*keeper, start)
        return partial(module, x)

    def _tensor(self, x: Floats) -> torch.Tensor:
        return torch.from_numpy(np.array(x, self.precision, order="C")).to(self._device)


def _keeper(module: nn.Module, x: torch.Tensor, start: Any) -> tuple[nn.Module, str] | None:
    """The attribute that `forward` accepts a state in, and leaves the next one in."""
    before = tensors_in(start)
    for part in module.modules():
        for key, value in [*vars(part).items(), *part.named_buffers(recurse=False)]:
            if key in _OF_TORCH or not (value is None or tensors_in(value)):
                continue
            with suppress(Exception), torch.no_grad(), _borrowed(module):
                setattr(part, key, tree_map_only(torch.Tensor, torch.clone, start))
                module(x)
                pairs = zip(before, tensors_in(getattr(part, key)), strict=True)
                if all(old.shape == new.shape and not old.equal(new) for old, new in pairs):
                    return part, key
    return None


@contextmanager
def _borrowed(module: nn.Module) -> Iterator[None]:
    """In eval mode and at least float32. Whatever `forward` does to it is undone afterwards."""
    attributes = [(part, dict(vars(part)), part.training) for part in module.modules()]
    numbers = [(tensor, tensor.data) for tensor in (*module.parameters(), *module.buffers())]
    try:
        for part, own, _ in attributes:
            vars(part).update({key: _own_copy(value) for key, value in own.items()})
        for tensor, data in numbers:
            half = data.dtype in (torch.float16, torch.bfloat16)
            tensor.data = data.float() if half else data.clone()
        module.eval()
        yield
    finally:
        for tensor, data in numbers:
            tensor.data = data
        for part, own, training in attributes:
            vars(part).clear()
            vars(part).update(own)
            part.training = training


def _own_copy(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.detach().clone()
    return copy.copy(value) if isinstance(value, dict | list | set) else value


def copied(module: nn.Module) -> nn.Module:
    """Torch will not copy a tensor that has a history, such as a state left over from training."""
    derived = [t for t in tensors_in([vars(part) for part in module.modules()]) if not t.is_leaf]
    try:
        return copy.deepcopy(module, {id(tensor): tensor.detach().clone() for tensor in derived})
    except Exception as error:  # a module can hold anything
        raise UnsupportedModelError(
            f"The module cannot be copied ({shown(str(error))}): load one that holds only its "
            "layers."
        ) from error


def _weights(module: nn.Module) -> list[tuple[str, torch.Tensor]]:
    stored = [*module.named_parameters(), *module.named_buffers()]
    return [(name, tensor) for name, tensor in stored if tensor.is_floating_point()]


def _track_scopes(module: nn.Module, scopes: list[str]) -> None:
    def leave(*_: object) -> None:
        scopes.pop()

    for name, part in module.named_modules():
        if not isinstance(part, torch.jit.ScriptModule):  # which takes no hooks
            part.register_forward_pre_hook(lambda *_, name=name: scopes.append(name), prepend=True)
            part.register_forward_hook(leave)


def _outputs(result: Any, name: str = "output") -> Iterator[tuple[str, torch.Tensor]]:
    """The tensors in what `forward` returned, named as Python would index them."""
    if isinstance(result, torch.Tensor):
        yield name, result
    elif isinstance(result, Mapping | tuple | list):
        for key, part in result.items() if isinstance(result, Mapping) else enumerate(result):
            yield from _outputs(part, f"{name}[{key}]")


@contextmanager
def _running(shape: tuple[int, ...]) -> Iterator[None]:
    """Without torch's compiler, and without cuDNN, whose TF32 would look like a misreading."""
    try:
        with eagerly(), torch.backends.cudnn.flags(enabled=False):
            yield
    except VerifierError:
        raise
    except Exception as error:  # `forward` is the user's code
        raise UnsupportedModelError(
            f"The module fails on an input of shape {list(shape)} "
            f"({type(error).__name__}: {shown(str(error))}): give an example that its forward "
            "takes as its only argument. If it keeps a state between calls, add --initial-state."
        ) from error
