"""A user's module, to be traced and run."""

import copy
import math
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import (
    AbstractContextManager,
    contextmanager,
    nullcontext,
    redirect_stdout,
)
from dataclasses import replace
from functools import partial
from io import StringIO
from typing import Any

import numpy as np
import torch
from torch import nn

from hybrid_verifier.arrays import Floats
from hybrid_verifier.errors import InputError, UnsupportedModelError, VerifierError
from hybrid_verifier.formats.files import listed, shown
from hybrid_verifier.formats.graph.layout import InputLayout
from hybrid_verifier.formats.graph.limits import LimitError
from hybrid_verifier.formats.graph.module.arguments import Argument, ArgumentRole, left_out
from hybrid_verifier.formats.graph.module.borrowing import borrowed, keeper
from hybrid_verifier.formats.graph.module.internals import eagerly, tensors_in
from hybrid_verifier.formats.graph.module.tracer import Tracer
from hybrid_verifier.formats.graph.outputs import OutputChoice
from hybrid_verifier.formats.graph.source import Extras
from hybrid_verifier.formats.graph.tape import Symbolic, Tape, Tensor
from hybrid_verifier.formats.states import require_state
from hybrid_verifier.network.held import Held


class ModuleSource:
    """Traces a private copy, and runs the `original` until that is set to None.

    After that it runs the copy too, as the user may go on to train theirs. `arguments` follow the
    sequence, which is tokens if there is a `table`.
    """

    framework = "the module"

    def __init__(self, module: nn.Module, output: OutputChoice, initial_state: Any) -> None:
        self.original: nn.Module | None = module
        self.output, self.module = output, copied(module).eval()
        self._has_state = initial_state is not None
        self.arguments: tuple[Argument, ...] = ()
        self.table: Floats | None = None
        self.loops_over_batch = False
        self.paired = False
        """Whether `forward` takes a data loader's pair, of which it reads only the first."""
        tensors = [tensor for _, tensor in _weights(self.module)] or [torch.zeros(())]
        double = tensors[0].dtype == torch.float64
        self.precision: type[np.floating] = np.float64 if double else np.float32
        self._halves = {t.dtype for t in tensors} & {torch.float16, torch.bfloat16}
        if self._halves and not double:
            self.module.float()
        self.device = tensors[0].device
        self._unused: list[str] = []

    def extras(self, batch: int) -> Extras:
        statics = self._of(ArgumentRole.STATIC, ArgumentRole.MASK)
        return Extras(
            tuple(spec for argument in self.arguments for spec in argument.specs),
            tuple((str(argument.name), math.prod(argument.shape)) for argument in statics),
            bool(self._of(ArgumentRole.LENGTHS)),
            self.table,
        )

    def takes(self, layout: InputLayout, steps: int | None = None) -> bool:
        x = np.ones((layout.batch, steps or layout.steps or 1, layout.features))
        return self.tried(layout, x) is not None

    def tried(self, layout: InputLayout, x: Floats) -> list[torch.Tensor] | None:
        """What `forward` returns for `[batch, steps, features]`, unless it fails."""
        given = layout.arrange(x)
        sequence = self._sequence(given if self.table is None else given[..., 0])
        return self.called(sequence, len(x), x.shape[1], nullcontext())

    def refuse_kept_state(self, layout: InputLayout) -> None:
        steps = layout.steps or 1
        x = layout.arrange(np.ones((layout.batch, steps, layout.features)))
        self.run([x if self.table is None else x[..., 0]], layout.batch, "", Held(length=steps))

    def called(
        self, x: torch.Tensor, batch: int, length: int, watch: AbstractContextManager[Any]
    ) -> list[torch.Tensor] | None:
        try:
            with self._running(x.shape), borrowed(self.module):
                call = self._prepared(self.module, x, self._values(Held(length=length), batch))
                with torch.inference_mode(), warnings.catch_warnings(action="ignore"), watch:
                    return [tensor for _, tensor in _outputs(call())]
        except LimitError:
            raise
        except UnsupportedModelError:
            return None

    def trace(self, tape: Tape, x: Symbolic, batch: int) -> Mapping[str, Tensor]:
        module, tracer = copied(self.module), Tracer(tape, self.precision)
        tracer.shared = {} if self.loops_over_batch else None
        weights = [(name, tensor.untyped_storage()) for name, tensor in _weights(module)]
        given = self._sequence(np.full(x.shape, np.nan if self.table is None else 0))
        tracer.shadows.put(given, x)
        with self._running(x.shape):
            call = self._prepared(module, given, values := self._traced_values(tracer, batch))
            _track_scopes(module, tracer.scopes)
            with tracer.watching():
                result = call()
            outputs = {
                name: tracer.shadows.get(tensor)
                for name, tensor in _outputs(result)
                if tensor.untyped_storage() not in tracer.shadows.unknown
            }
        start = tensors_in([values[argument] for argument in self._of(ArgumentRole.STATE)])
        if tape.state and tracer.used.isdisjoint(tensor.untyped_storage() for tensor in start):
            raise InputError("The module's forward reads no state: leave out --initial-state.")
        if tape.padding is None:
            tape.padding = tracer.padding_idx
        self._unused = [name for name, storage in weights if storage not in tracer.used]
        return outputs

    def run(self, inputs: list[Floats], batch: int, output: str, held: Held) -> list[Floats]:
        module = self.module if self.original is None else self.original
        with self._running(inputs[0].shape), torch.no_grad(), borrowed(module):
            given = map(self._sequence, [*inputs, inputs[0]])
            calls = (self._prepared(module, x, self._values(held, batch)) for x in given)
            named = (dict(_outputs(call())) for call in calls)
            returned = (each[output or next(iter(each))] for each in named)
            *results, again = (np.array(y.double().numpy(force=True)) for y in returned)
        if not np.array_equal(results[0], again, equal_nan=True):
            require_state(self._has_state or None, "The module keeps its state between calls")
            raise UnsupportedModelError(
                "The module gives two outputs for one input: keep its state in one attribute, as "
                "its layers take it, or make forward take it as an argument."
            )
        return results

    def notes(self, output: str) -> list[str]:
        unused = listed(self._unused)
        halves = listed(sorted(str(dtype).removeprefix("torch.") for dtype in self._halves))
        optional = listed(left_out(self.module, self.arguments))
        lengths = listed(str(argument.name) for argument in self._of(ArgumentRole.LENGTHS))
        notes = {
            f"The output does not use these weights: {unused}.": unused,
            f"The model computes in {halves}. Proofs cover its weights run in float32.": halves,
            f"forward is not given {optional}, as the inputs hold no such array.": optional,
            f"forward is given each input's number of steps as {lengths}.": lengths,
        }
        return [note for note, applies in notes.items() if applies]

    def _of(self, *roles: ArgumentRole) -> list[Argument]:
        return [argument for argument in self.arguments if argument.role in roles]

    def _values(self, held: Held, batch: int) -> dict[Argument, Any]:
        like = self._tensor(np.zeros(0))
        return {argument: argument.value(held, batch, like) for argument in self.arguments}

    def _traced_values(self, tracer: Tracer, batch: int) -> dict[Argument, Any]:
        tape = tracer.tape
        values = self._values(
            replace(tape.held, length=tape.held.length or len(tape.frames)), batch
        )
        for argument in self._of(ArgumentRole.STATIC):
            if (tensor := values[argument]).is_floating_point():
                rows = tape.ids(tensor.double().numpy(force=True).reshape(batch, -1))
                tracer.shadows.put(tensor, Symbolic(rows.reshape(tensor.shape)))
                tracer.shadows.static.add(tensor.untyped_storage())
            tracer.has_categories = True
        if any(isinstance(part, Symbolic) for part in tape.state.values()):
            values |= self._moving_state(tracer, batch)
        return values

    def _moving_state(self, tracer: Tracer, batch: int) -> dict[Argument, Any]:
        """It is first made of its entries' positions, to see where they go."""
        state = {name: tracer.tape.ids(part) for name, part in tracer.tape.state.items()}
        ids = np.concatenate([part.ravel() for part in state.values()])
        places = {name: np.searchsorted(ids, part) * 1.0 for name, part in state.items()}
        start = {
            a: a.state(places, batch, self._tensor(np.zeros(0)))
            for a in self._of(ArgumentRole.STATE)
        }
        for tensor in tensors_in([*start.values()]):
            tracer.shadows.put(tensor, Symbolic(ids[tensor.long().numpy(force=True)]))
            tensor.fill_(np.nan)
        return start

    def _prepared(
        self, module: nn.Module, x: torch.Tensor, values: Mapping[Argument, Any]
    ) -> Callable[[], Any]:
        """The call of `forward`. A state that is no argument is set as an attribute."""
        call = partial(module, **{a.name: value for a, value in values.items() if a.name})
        for start in (value for argument, value in values.items() if not argument.name):
            if place := keeper(module, partial(call, torch.ones_like(x)), start):
                setattr(*place, start)
        return partial(call, (x, _Unread()) if self.paired else x)

    def _sequence(self, x: Floats) -> torch.Tensor:
        return self._tensor(x, self.precision if self.table is None else np.int64)

    def _tensor(self, x: Floats, dtype: Any = None) -> torch.Tensor:
        return torch.from_numpy(np.array(x, dtype or self.precision, order="C")).to(self.device)

    @contextmanager
    def _running(self, shape: tuple[int, ...]) -> Iterator[None]:
        """Without torch's compiler, and without cuDNN, whose TF32 would look like a misreading.

        What `forward` prints stays out of our output.
        """
        try:
            with eagerly(), torch.backends.cudnn.flags(enabled=False), redirect_stdout(StringIO()):
                yield
        except VerifierError:
            raise
        except Exception as error:  # `forward` is the user's code
            beside = listed(argument.name for argument in self.arguments if argument.name)
            raise UnsupportedModelError(
                f"The module fails on an input of shape {list(shape)}"
                f"{f', with {beside}' if beside else ''} ({type(error).__name__}: "
                f"{shown(str(error), 160)}): give inputs, or an example, that its forward takes. "
                "If it takes a state, or keeps one between calls, add --initial-state."
            ) from error


class _Unread:
    """Any use of it fails."""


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
