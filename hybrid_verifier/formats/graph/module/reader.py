"""From a module and an example of its input to a network."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from torch import nn

from hybrid_verifier import limits
from hybrid_verifier.errors import InputError, UnsupportedModelError
from hybrid_verifier.formats.examples import Example
from hybrid_verifier.formats.files import shown
from hybrid_verifier.formats.graph.fitting import TRIAL_STEPS, fit
from hybrid_verifier.formats.graph.layout import FREE_BATCH, InputLayout, batched
from hybrid_verifier.formats.graph.limits import LimitError
from hybrid_verifier.formats.graph.module.arguments import choices_of
from hybrid_verifier.formats.graph.module.internals import has_hooks
from hybrid_verifier.formats.graph.module.probing import settle
from hybrid_verifier.formats.graph.module.source import ModuleSource
from hybrid_verifier.formats.graph.network import GraphNetwork, Trace, read_at
from hybrid_verifier.formats.graph.outputs import LayoutError, OutputChoice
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


def read_module(
    module: nn.Module, example: Example, output: OutputChoice, initial_state: Any
) -> Network:
    module = _unwrapped(module)
    _refuse_unreadable(module)
    source = ModuleSource(module, output, initial_state)
    layouts = settle(source, example, choices_of(module, example, initial_state))
    trace = _as_flattened(source, example.shape or ()) or _fitted(source, layouts)
    network = starting(initial_state, ModuleNetwork.of(source, _of_any_length(source, trace)))
    network.for_sample(0).unroll(trace.program.steps)  # A state that does not fit fails here.
    source.original = None
    return network


def _fitted(source: ModuleSource, layouts: list[InputLayout]) -> Trace:
    """A loop over the batch makes each row's nodes anew, unless the tracer looks for repeats."""
    try:
        return fit(source, layouts)
    except LimitError:
        raise
    except UnsupportedModelError as error:
        if isinstance(error, LayoutError):  # A state left over from training differs by row.
            source.refuse_kept_state(layouts[0])
        source.loops_over_batch = True
        with suppress(InputError):
            return fit(source, layouts[:2])
        raise


def _unwrapped(module: nn.Module) -> nn.Module:
    """Without a wrapper that only spreads a batch over devices."""
    plain = type(module) in (nn.DataParallel, nn.parallel.DistributedDataParallel)
    untouched = not has_hooks(module) and "forward" not in vars(module)
    return module.get_submodule("module" if plain and untouched else "")


def _refuse_unreadable(module: nn.Module) -> None:
    for name, tensor in module.named_parameters():
        if nn.parameter.is_lazy(tensor) or tensor.is_meta:
            raise InputError(f"{shown(name)} holds no numbers yet: load or train the weights.")
    limits.WEIGHTS.check(sum(tensor.numel() for tensor in module.parameters()), "The module")


def _as_flattened(source: ModuleSource, shape: tuple[int, ...]) -> Trace | None:
    """As with inputs, rows that are not the model's frames are one flattened sequence each."""
    if len(shape) == 2 and source.table is None:
        with suppress(InputError):
            trace = fit(source, batched((None, shape[1]), [0], FREE_BATCH))
            return None if trace.layout.features == shape[1] else trace
    return None


def _of_any_length(source: ModuleSource, trace: Trace) -> Trace:
    """Frees the length if the module gives the same kind of output at another."""
    if (free := trace.layout.of_any_length()) is None:
        return trace
    # Windows may need more steps, and a stride may hide a few more from a head that reads them all.
    short, given = TRIAL_STEPS + 2 * (trace.layout.entries % TRIAL_STEPS == 0), trace.program.steps
    longer = [n for n in (21, 81, 321) if 2 * n < given] + [2 * given + 1]
    if not (steps := next((n for n in (short, *longer) if source.takes(free, n)), None)):
        return trace
    with suppress(InputError):
        other, own = read_at(source, free, steps).output, trace.output
        alike = other.shape == own.shape or (other.per_step and own.per_step)
        if alike and (other.name, other.squashing) == (own.name, own.squashing):
            return replace(trace, layout=free)
    return trace
