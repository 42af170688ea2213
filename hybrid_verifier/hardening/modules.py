"""`robust_loss`: the loss of `harden`, on a live module."""

from collections.abc import Iterable, Iterator
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.graph.module.source import copied
from hybrid_verifier.formats.graph.network import GraphNetwork
from hybrid_verifier.formats.models import load
from hybrid_verifier.hardening.live import LiveProgram, flattened, marked
from hybrid_verifier.hardening.loss import PENALTY, Objective
from hybrid_verifier.hardening.regions import Regions
from hybrid_verifier.question.robustness import finite_numbers, not_negative, region_around
from hybrid_verifier.runs.asking.numbers import selection

_TRACED: WeakKeyDictionary[nn.Module, dict[object, "_Traced"]] = WeakKeyDictionary()
_BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)


def robust_loss(
    module: nn.Module,
    x: Tensor,
    y: Tensor,
    eps: float,
    *,
    norm: str | float = "inf",
    clip: tuple[float, float] | None = None,
    scale: ArrayLike | None = None,
    frames: int | Iterable[int] | str | None = None,
    penalty: float = PENALTY,
    output: str | int | None = None,
    initial_state: Any = None,
) -> Tensor:
    """A loss that trains `module` to be provable at `eps`. At 0 it is the cross-entropy.

    `x` is a batch as the module takes it. `y` holds a class for each sequence, or a 0 or 1 for each
    output. The module is read as in eval mode. A larger `penalty` makes proofs easier.
    """
    if not isinstance(module, nn.Module):
        raise InputError(f"A {type(module).__name__} cannot be trained: give an nn.Module.")
    given, known = finite_numbers(x, "input"), _TRACED.setdefault(module, {})
    key = given.shape, output, repr(initial_state)
    if key not in known or known[key].is_stale(module):
        known[key] = _Traced(module, given, output=output, initial_state=initial_state)
    traced, flat = known[key], torch.cat([t.flatten() for t in _sources(module)])
    flat = flat.to(torch.promote_types(flat.dtype, torch.float32))
    sequences = given.ravel()[traced.order]
    movable = None if frames is None else selection(frames, sequences.shape[1], "frame")
    regions = [
        region_around(each, eps, norm, clip=clip, frames=movable, scale=scale) for each in sequences
    ]
    labels = torch.tensor(traced.labels(finite_numbers(y, "label")), device=flat.device)
    batch, tensors = Regions.of(regions, labels, flat), traced.live.tensors(flat)
    return Objective(traced.live).loss(tensors, batch, not_negative(penalty, "penalty"))


class _Traced:
    """A module, read for one shape of input. `order` takes that to `[batch, steps, features]`."""

    def __init__(self, module: nn.Module, x: np.ndarray, **reading: Any) -> None:
        copy = copied(module).eval()
        copy = copy if any(t.dtype == torch.float64 for t in copy.parameters()) else copy.float()
        own = [*copy.parameters(), *(b for k, b in copy.named_buffers() if "running_mean" in k)]
        if not own:
            raise InputError("The module has no parameters to train: give one with its layers.")
        for tensor, marks in zip(own, marked([_numbers(t) for t in own]), strict=True):
            tensor.data = tensor.new_tensor(marks)
        network = load(copy, example=x, **reading)
        assert isinstance(network, GraphNetwork)
        layout = network.layout
        batch = 1 if layout.batch_axis is None else x.shape[min(layout.batch_axis, x.ndim - 1)]
        places = np.arange(x.size).reshape(batch, -1, network.features)
        if network.per_step or layout.arrange(places).shape != x.shape:
            raise InputError(
                f"The module does not take x, of shape {list(x.shape)}, as a batch of sequences "
                "with one label each: give it a batch, and return only the step that counts."
            )
        self.order = np.argsort(layout.arrange(places).ravel()).reshape(places.shape)
        sources = [_numbers(tensor) for tensor in _sources(copy.double())]
        self.live = LiveProgram(network.unroll(places.shape[1]), flattened(sources))
        self._fixed = self._unlinked(module)

    def is_stale(self, module: nn.Module) -> bool:
        """Whether a tensor has changed that may be part of one of the program's constants."""
        return not np.array_equal(self._fixed, self._unlinked(module))

    def labels(self, y: np.ndarray) -> np.ndarray:
        batch, outputs = len(self.order), self.live.program.nodes[-1].width
        y = y[:, None] if outputs == y.ndim == 1 else y
        classes = range(outputs if y.ndim == 1 else 2)
        if y.shape not in ((batch,), (batch, outputs)) or not np.isin(y, classes).all():
            raise InputError(
                f"The labels do not fit {batch} sequences and {outputs} outputs: give a class for "
                "each sequence, counted from 0, or a 0 or 1 for each output."
            )
        return y.astype(np.int64)

    def _unlinked(self, module: nn.Module) -> np.ndarray:
        flat = flattened(map(_numbers, _sources(module)))
        return flat[~self.live.used] if len(flat) == len(self.live.used) else flat


def _sources(module: nn.Module) -> Iterator[Tensor]:
    """The tensors that a trace finds as weights, some of which are computed from others."""
    for name, part in module.named_modules():
        if "parametrizations" in name.split("."):
            continue
        yield from (getattr(part, key) for key in getattr(part, "parametrizations", ()))
        own = dict(part.named_parameters(recurse=False)) | dict(part.named_buffers(recurse=False))
        if isinstance(part, _BATCH_NORMS) and {"weight", "running_var"} <= own.keys():
            own["weight"] = own["weight"] / (own.pop("running_var") + part.eps).sqrt()
        yield from (tensor for tensor in own.values() if tensor.is_floating_point())


def _numbers(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().double().numpy()
