"""From a module and an example of its input to a network."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from torch import nn

from hybrid_verifier import limits
from hybrid_verifier.arrays import Floats
from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.files import shown
from hybrid_verifier.formats.graph.fitting import TRIAL_STEPS, fit
from hybrid_verifier.formats.graph.layout import FREE_BATCH, InputLayout, batched, layouts
from hybrid_verifier.formats.graph.module.arguments import specs_of
from hybrid_verifier.formats.graph.module.building import shapes
from hybrid_verifier.formats.graph.module.internals import has_hooks
from hybrid_verifier.formats.graph.module.source import ModuleSource
from hybrid_verifier.formats.graph.network import GraphNetwork, Trace, read_at
from hybrid_verifier.formats.graph.outputs import Choice
from hybrid_verifier.formats.states import starting
from hybrid_verifier.network.network import Network


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class ModuleNetwork(GraphNetwork):
    _portable: dict[int, Network] = field(default_factory=dict, init=False)

    def describe(self) -> list[str]:
        return [f"forward is given {self.layout}", *self.lines]

    def portable(self, steps: int) -> Network:
        """Another process may not be able to import the module's class."""
        if steps not in self._portable:
            self._portable[steps] = self.without_source(steps)
        return self._portable[steps]


def read_module(module: nn.Module, example: Any, output: Choice, initial_state: Any) -> Network:
    shape, module = _shape_of(example), _unwrapped(module)
    _refuse_unreadable(module)
    source = ModuleSource(module, output, specs_of(module, initial_state))
    trace = _as_flattened(source, shape) or fit(source, _layouts(shape))
    network = starting(initial_state, ModuleNetwork.of(source, _of_any_length(source, trace)))
    network.for_sample(0).unroll(trace.program.steps)  # A state that does not fit fails here.
    source.original = None
    return network


def some_example(module: nn.Module, initial_state: Any) -> Floats:
    """One sequence that `forward` runs on, alone in a batch."""
    source = ModuleSource(module, None, specs_of(module, initial_state))
    for shape in shapes(module):
        if source.takes(np.zeros((1, *shape))) or source.takes(np.zeros((shape[0], 1, shape[1]))):
            return np.zeros(shape)
    return np.zeros(next(shapes(module), (TRIAL_STEPS, 1)))


def _unwrapped(module: nn.Module) -> nn.Module:
    """Without a wrapper that only spreads a batch over devices."""
    plain = type(module) in (nn.DataParallel, nn.parallel.DistributedDataParallel)
    untouched = not has_hooks(module) and "forward" not in vars(module)
    return module.get_submodule("module" if plain and untouched else "")


def _shape_of(example: Any) -> tuple[int, ...]:
    if example is None:
        raise InputError("A live module needs an input to be traced with: add example=x.")
    try:
        shape = tuple(example.shape if hasattr(example, "shape") else np.shape(example))
    except (RuntimeError, TypeError, ValueError):
        shape = ()
    if not shape or not all(shape):
        raise InputError("The example is not one array of numbers: give an input of the module.")
    return shape


def _refuse_unreadable(module: nn.Module) -> None:
    for name, tensor in module.named_parameters():
        if nn.parameter.is_lazy(tensor) or tensor.is_meta:
            raise InputError(f"{shown(name)} holds no numbers yet: load or train the weights.")
    limits.WEIGHTS.check(sum(tensor.numel() for tensor in module.parameters()), "The module")


def _as_flattened(source: ModuleSource, shape: tuple[int, ...]) -> Trace | None:
    """As with inputs, rows that are not the model's frames are one flattened sequence each."""
    if len(shape) == 2:
        with suppress(InputError):
            trace = fit(source, batched((None, shape[1]), [0], FREE_BATCH))
            return None if trace.layout.features == shape[1] else trace
    return None


def _layouts(shape: tuple[int, ...]) -> Iterator[InputLayout]:
    """An example is the module's own input, or else one sequence without its batch axis.

    Two axes are first taken for a sequence: a `forward` written for batches often runs without
    one too, and then computes something else.
    """
    if len(shape) > 2:
        yield from _as_given(shape)
        return
    sequence = shape if len(shape) == 2 else (*shape, 1)
    for axis in (0, 1):
        yield InputLayout(sequence, axis, FREE_BATCH, any_batch=True)
    yield from _as_given(shape if len(shape) == 2 else (1, *shape))


def _as_given(shape: tuple[int, ...]) -> Iterator[InputLayout]:
    """A batch of any size if the module takes one, and otherwise of the example's size."""
    for axis in range(min(2, len(shape) - 1)):
        yield from batched((*shape[:axis], None, *shape[axis + 1 :]), [axis], FREE_BATCH)
    yield from layouts(shape)


def _of_any_length(source: ModuleSource, trace: Trace) -> Trace:
    """Frees the length if the module gives the same kind of output at another."""
    if (free := trace.layout.of_any_length()) is None:
        return trace
    steps = TRIAL_STEPS + 2 * (trace.layout.entries % TRIAL_STEPS == 0)
    with suppress(InputError):
        other, own = read_at(source, free, steps).output, trace.output
        alike = other.shape == own.shape or (other.per_step and own.per_step)
        if alike and (other.name, other.squashing) == (own.name, own.squashing):
            return replace(trace, layout=free)
    return trace
