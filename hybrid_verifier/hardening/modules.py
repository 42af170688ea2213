"""`robust_loss`: the loss of `harden`, on a live module."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, Unpack
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn

from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.graph.module.source import copied
from hybrid_verifier.formats.graph.network import GraphNetwork
from hybrid_verifier.formats.models import load
from hybrid_verifier.formats.reading import Reading
from hybrid_verifier.hardening.batches import Batches, MarkedModel
from hybrid_verifier.hardening.loss import PENALTY, Objective
from hybrid_verifier.hardening.marks import Marks, flattened, marked
from hybrid_verifier.question.robustness import finite_numbers, not_negative
from hybrid_verifier.runs.asking.keywords import QuestionKeywords, Task, among, refuse_unknown
from hybrid_verifier.runs.asking.requirement import OF_VALUES
from hybrid_verifier.runs.asking.subject import Subject

_TRACED: WeakKeyDictionary[nn.Module, dict[object, "_Traced"]] = WeakKeyDictionary()
_BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)


def robust_loss(  # type: ignore[misc]  # `module` is also a keyword for files
    module: nn.Module,
    x: Tensor,
    y: Tensor,
    eps: float = 0.0,
    *,
    penalty: float = PENALTY,
    bounded: int = 4,
    **question: Unpack[QuestionKeywords],
) -> Tensor:
    """A loss that trains `module` to be provable at `eps`. At 0 it is the cross-entropy.

    `x` is a batch as the module takes it, and `y` has its labels or, where the question limits
    values, its targets. The module is read as in eval mode. The first `bounded` sequences go
    through the verifier's forward pass. A larger `penalty` makes proofs easier.
    """
    refuse_unknown(QuestionKeywords, question)
    if not isinstance(module, nn.Module):
        raise InputError(f"A {type(module).__name__} cannot be trained: give an nn.Module.")
    objective = Objective(
        penalty=not_negative(penalty, "penalty"), bounded=int(not_negative(bounded, "bounded"))
    )
    given, targets = finite_numbers(x, "input"), finite_numbers(y, "label")
    given = given if torch.as_tensor(x).is_floating_point() else given.astype(np.int64)
    reading, known = among(Reading, question), _TRACED.setdefault(module, {})
    # A state that is given is one of the program's constants.
    has_state = str(reading.get("initial_state", "zero")) != "zero"
    beside = _beside(question)
    key = given.shape, has_state or repr(reading), *beside
    if has_state or key not in known or known[key].is_stale(module):
        known[key] = _Traced(module, given, beside, **reading)
    model, sequences = known[key].model, known[key].sequences(given)
    asked: dict[str, Any] = {k: v for k, v in question.items() if k not in reading}
    if not any(asked.get(name) is not None for name in OF_VALUES):
        several = targets.ndim > 1 + model.network.per_step and targets.shape[-1] > 1
        sides = several or asked.get("threshold") is not None
        asked = {"task": Task.LABELS if sides else Task.CLASSES, "labels": targets} | asked
    subject = Subject.of(model.network, sequences, **asked)
    batches = Batches(subject, subject.claim.checked_radius(eps), model)
    weights = torch.cat([tensor.flatten() for tensor in _sources(module)])
    weights = weights.to(torch.promote_types(weights.dtype, torch.float32))
    batches.spread, total = float(targets.std()) or 1.0, weights.new_zeros(())
    for group in batches.groups(subject.indices):
        for batch in batches.of(group, weights):
            kept = None
            if subject.claim.limits_values:
                wanted = _targets(targets, len(sequences), batch.live.program.nodes[-1].width)
                kept = weights.new_tensor(wanted[batch.indices])
            total = total + objective(batch, kept)[0] * len(batch.indices) / len(subject.indices)
            objective = replace(objective, bounded=0)
    return total


def _beside(question: Mapping[str, Any]) -> dict[str, Any]:
    """What `forward` may take after the sequence."""
    given: dict[str, Any] = {name: question.get(name) for name in ("lengths", "static")}
    if isinstance(given["static"], Mapping):
        given |= given.pop("static")
    return {name: values for name, values in given.items() if values is not None}


def _targets(y: np.ndarray, count: int, outputs: int) -> np.ndarray:
    if y.shape[:1] != (count,) or y.size != count * outputs:
        raise InputError(
            f"The targets have shape {list(y.shape)}: give the {outputs} outputs that each of the "
            f"{count} sequences should have, sequence by sequence."
        )
    return y.reshape(count, outputs)


class _Traced:
    """A module, read for one shape of input."""

    def __init__(self, module: nn.Module, x: np.ndarray, beside: Any, **reading: Any) -> None:
        copy = copied(module).eval()
        copy = copy if any(t.dtype == torch.float64 for t in copy.parameters()) else copy.float()
        own = [*copy.parameters(), *(b for k, b in copy.named_buffers() if "running_mean" in k)]
        if not own:
            raise InputError("The module has no parameters to train: give one with its layers.")
        for tensor, marks in zip(own, marked([_numbers(t) for t in own]), strict=True):
            tensor.data = tensor.new_tensor(marks)
        network = load(copy, example={**beside, "x": x}, **reading)
        assert isinstance(network, GraphNetwork)
        layout, tokens = network.layout, bool(network.embedding)
        batch = 1 if layout.batch_axis is None else x.shape[min(layout.batch_axis, x.ndim - 1)]
        shape = (*x.shape, network.features) if tokens else x.shape
        places = np.arange(np.prod(shape)).reshape(batch, -1, network.features)
        if layout.arrange(places).shape != shape:
            raise InputError(
                f"The module does not take x, of shape {list(x.shape)}, as a batch of sequences: "
                "give it a batch."
            )
        order = np.argsort(layout.arrange(places).ravel()).reshape(places.shape)
        self._order = order[..., 0] // network.features if tokens else order
        self.model = MarkedModel(network, Marks(flattened(map(_numbers, _sources(copy.double())))))
        self._flat = flattened(map(_numbers, _sources(module)))

    def sequences(self, x: np.ndarray) -> np.ndarray:
        """`[batch, steps, features]`, or `[batch, steps]` tokens."""
        return np.asarray(x.ravel()[self._order], None if self._order.ndim == 2 else float)

    def is_stale(self, module: nn.Module) -> bool:
        """Whether a tensor has changed that may be part of one of the program's constants."""
        flat = flattened(map(_numbers, _sources(module)))
        return len(flat) != len(self._flat) or (flat != self._flat)[~self.model.marks.used].any()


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
