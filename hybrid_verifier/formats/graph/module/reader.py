"""From a module and an example of its input to a network."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from torch import nn

from hybrid_verifier import limits
from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.files import shown
from hybrid_verifier.formats.graph.fitting import TRIAL_STEPS, fit
from hybrid_verifier.formats.graph.layout import FREE_BATCH, Layout, batched, layouts
from hybrid_verifier.formats.graph.module.source import ModuleSource
from hybrid_verifier.formats.graph.network import GraphNetwork, Reading, read_at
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


def read_module(module: nn.Module, example: Any) -> Network:
    shape = _shape_of(example)
    _refuse_unreadable(module)
    source = ModuleSource(module)
    reading = _as_flattened(source, shape) or fit(source, _layouts(shape))
    return ModuleNetwork.of(source, _of_any_length(source, reading))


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


def _as_flattened(source: ModuleSource, shape: tuple[int, ...]) -> Reading | None:
    """As with inputs, rows that are not the model's frames are one flattened sequence each."""
    if len(shape) == 2:
        with suppress(InputError):
            reading = fit(source, batched((None, shape[1]), [0], FREE_BATCH))
            return None if reading.layout.features == shape[1] else reading
    return None


def _layouts(shape: tuple[int, ...]) -> Iterator[Layout]:
    """An example is the module's own input, or else one sequence without its batch axis.

    Two axes are first taken for a sequence: a `forward` written for batches often runs without
    one too, and then computes something else.
    """
    if len(shape) > 2:
        yield from _as_given(shape)
        return
    sequence = shape if len(shape) == 2 else (*shape, 1)
    for axis in (0, 1):
        yield Layout(sequence, axis, FREE_BATCH, any_batch=True)
    yield from _as_given(shape if len(shape) == 2 else (1, *shape))


def _as_given(shape: tuple[int, ...]) -> Iterator[Layout]:
    """A batch of any size if the module takes one, and otherwise of the example's size."""
    for axis in range(min(2, len(shape) - 1)):
        yield from batched((*shape[:axis], None, *shape[axis + 1 :]), [axis], FREE_BATCH)
    yield from layouts(shape)


def _of_any_length(source: ModuleSource, reading: Reading) -> Reading:
    """Frees the length if the module gives the same kind of output at another."""
    if (free := reading.layout.of_any_length()) is None:
        return reading
    steps = TRIAL_STEPS + 2 * (reading.layout.entries % TRIAL_STEPS == 0)
    with suppress(InputError):
        other, own = read_at(source, free, steps).output, reading.output
        if (other.name, other.squashing, other.shape) == (own.name, own.squashing, own.shape):
            return replace(reading, layout=free)
    return reading
