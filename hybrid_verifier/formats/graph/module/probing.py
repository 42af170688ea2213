"""Finds how `forward` is called by calling it: on tokens or frames, and with which arguments."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice, product
from typing import Any

import numpy as np
import torch
from torch import nn

from hybrid_verifier.formats.examples import Example
from hybrid_verifier.formats.graph.fitting import TRIAL_STEPS
from hybrid_verifier.formats.graph.layout import FREE_BATCH, InputLayout, batched, layouts
from hybrid_verifier.formats.graph.module.arguments import Argument, ArgumentRole, parameters_of
from hybrid_verifier.formats.graph.module.internals import DispatchMode, tensors_in
from hybrid_verifier.formats.graph.module.source import ModuleSource
from hybrid_verifier.formats.graph.module.tokens import table_of

_MOST_CALLS = 12_000
_LONGEST_TRIED = 256


def settle(
    source: ModuleSource, example: Example, choices: list[list[Argument]]
) -> list[InputLayout]:
    """Sets the source's `table` and `arguments`, and gives the layouts that are worth reading.

    If no call runs, they are the likeliest, whose reading says what is wrong.
    """
    for paired in (False, True)[: 1 + (len(parameters_of(source.module)) == 1)]:
        source.paired = paired
        if found := _running(source, example, choices):
            return [*_alone(source, found), *found]
    source.paired = False
    source.table = _table(source, example, choices)
    source.arguments = next(product(*choices))
    if example.shape and source.table is None:
        return list(_usual(example.shape))
    return next(_groups(source, example))[:2]


def _running(
    source: ModuleSource, example: Example, choices: list[list[Argument]]
) -> list[InputLayout]:
    source.table = _table(source, example, choices)
    calls = (
        (group, layout, arguments)
        for group in _groups(source, example)
        for arguments in product(*choices)
        for layout in group
    )
    for group, layout, source.arguments in islice(calls, _MOST_CALLS):
        if source.takes(layout):
            return [layout, *filter(source.takes, group[group.index(layout) + 1 :])]
    return []


def _groups(source: ModuleSource, example: Example) -> Iterator[list[InputLayout]]:
    """The layouts for the example's shape or, for want of one, for each that may fit."""
    shape, lengths = example.shape, [TRIAL_STEPS, *range(1, _LONGEST_TRIED + 1)]
    if source.table is not None:
        shown = [example.steps] if example.steps else [*(shape or ())[::-1]]
        column = [shown[1:]] * (shown[:1] == [1])  # one text with the steps first
        for sizes in [*column, shown, *([] if shape else ([n] for n in lengths))]:
            sequences = [(steps, source.table.shape[1]) for steps in sizes]
            if found := [_free(s, axis) for k, s in enumerate(sequences) for axis in (0, 1)[k:]]:
                yield [*found, *_of_fixed_batch(shape or (), source.table.shape[1])]
            if sizes is shown and sizes:  # for a `forward` that takes no batch at all
                yield [InputLayout(sequences[0])]
    elif shape:
        yield [*_usual(shape), *(_rearranged(*shape[-2:]) if len(shape) in (2, 3) else ())]
    else:
        for steps in [example.steps] * bool(example.steps) + lengths:
            for features in _features(source.module):
                sequence = steps or 0, features
                yield [_free(sequence, 0), _free(sequence, 1), *_rearranged(*sequence)]


def _of_fixed_batch(shape: tuple[int, ...], features: int) -> Iterator[InputLayout]:
    """For tokens, if the module takes only as many sequences as the example has."""
    for axis in range(2 * (len(shape) == 2)):
        yield InputLayout((shape[1 - axis], features), axis, shape[axis])


def _features(module: nn.Module) -> list[int]:
    """The widths that a frame may have, the likeliest first."""
    layers = (part for part in module.modules() if isinstance(part, nn.RNNBase | nn.RNNCellBase))
    tensors = list(module.parameters())
    channels = [tensor.shape[1] for tensor in tensors if tensor.ndim == 3][:1]
    widths = [size for tensor in tensors for size in tensor.shape[::-1]]
    return [*dict.fromkeys([*channels, *(layer.input_size for layer in layers), *widths, 1])][:8]


def _free(shape: tuple[int, ...], axis: int, **more: Any) -> InputLayout:
    return InputLayout(shape, axis, FREE_BATCH, any_batch=True, **more)


def _usual(shape: tuple[int, ...]) -> Iterator[InputLayout]:
    """An example is the module's own input, or else one sequence without its batch axis.

    Two axes are first taken for a sequence: a `forward` written for batches often runs without
    one too, and then computes something else.
    """
    if len(shape) <= 2:
        yield from (_free(shape if len(shape) == 2 else (*shape, 1), axis) for axis in (0, 1))
        shape = shape if len(shape) == 2 else (1, *shape)
    # A batch of any size if the module takes one, and otherwise of the example's size.
    for axis in range(min(2, len(shape) - 1)):
        yield from batched((*shape[:axis], None, *shape[axis + 1 :]), [axis], FREE_BATCH)
    yield from layouts(shape)


def _rearranged(steps: int, features: int) -> Iterator[InputLayout]:
    """As convolutions take a sequence: with the channels first, or as an image."""
    yield _free((features, steps), 0, width=features, transposed=True)
    yield _free((1, steps, features), 0)
    yield _free((1, features, steps), 0, width=features, transposed=True)


def _alone(source: ModuleSource, found: Iterable[InputLayout]) -> Iterator[InputLayout]:
    """Batches of one, for a loss that is the mean or the sum of each sequence's own."""
    for layout in found:
        if not layout.any_batch or source.table is not None:
            continue
        x = np.random.default_rng(0).normal(size=(FREE_BATCH, layout.steps or 1, layout.features))
        one = replace(layout, batch=1, any_batch=False)
        if len(both := source.tried(layout, x) or []) == 1 and not both[0].ndim:
            total = sum(y.sum().item() for row in x for y in source.tried(one, row[None]) or [])
            if np.isclose(both[0].item(), [total, total / len(x)], 1e-5, 0).any():
                yield one


def _table(source: ModuleSource, example: Example, choices: list[list[Argument]]) -> Any:
    """The table in which `forward` looks up its input, if it does."""
    if len(example.shape or ()) > 2:
        return None
    steps = example.steps or (example.shape or [TRIAL_STEPS])[-1]
    shape = example.shape if len(example.shape or ()) == 2 and not example.steps else None
    has_statics = any(forms[0].role == ArgumentRole.STATIC for forms in choices)
    tries = 2 * _LONGEST_TRIED * has_statics + 1
    for source.arguments in islice(product(*choices), tries):
        tokens = torch.ones(shape or (FREE_BATCH, steps), dtype=torch.int64, device=source.device)
        source.called(tokens, len(tokens), min(tokens.shape), watch := _Lookup(tokens))
        if watch.table is not None:
            return watch.table
    return None


class _Lookup(DispatchMode):
    """Follows the tokens, and all that is made of them, to their first lookup."""

    def __init__(self, tokens: torch.Tensor) -> None:
        super().__init__()
        self.table: Any = None
        self._reached = {tokens.untyped_storage()}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        reached = [t for t in tensors_in(args) if t.untyped_storage() in self._reached]
        if reached and self.table is None:
            found = table_of(func.overloadpacket.__name__, args, reached[0])
            self.table = None if found is None else found.double().numpy(force=True)
        result = func(*args, **(kwargs or {}))
        if reached and "new_" not in str(func) and "_like" not in str(func):
            self._reached.update(t.untyped_storage() for t in tensors_in(result))
        return result
