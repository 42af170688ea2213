"""A model's file under training: its weights as one vector, and the loss on its inputs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from scipy.special import logit
from torch import Tensor

from hybrid_verifier.errors import InputError, UnsupportedModelError
from hybrid_verifier.formats.models import load
from hybrid_verifier.formats.pytorch.beside import is_statistic
from hybrid_verifier.hardening.live import LiveProgram, flattened, marked, shaped
from hybrid_verifier.hardening.loss import Objective
from hybrid_verifier.hardening.regions import Regions
from hybrid_verifier.hardening.rewriting import rewritable
from hybrid_verifier.network.network import Network
from hybrid_verifier.question.region import Region
from hybrid_verifier.runs.asking.subject import Subject

_LARGEST_UNIT = 0.2


class Trainee:
    """`start` has the model's own weights. Each moves in its `units`; those of matrices `decay`.

    `scratch` is a file that may be overwritten, with the suffix of the one to be saved.
    """

    def __init__(self, subject: Subject, eps: float, scratch: Path) -> None:
        self.subject, self.eps, self._scratch = subject, eps, scratch
        model = Path(str(subject.model_name))
        self._file = rewritable(model, subject.reading, scratch.suffix.lower())
        self._weights = {
            name: array
            for name, array in self._file.weights.items()
            if not is_statistic(name.replace("/", ".").rpartition(".")[2].removeprefix("running"))
        }
        arrays, first = self._weights.values(), subject.inputs[subject.indices[0]]
        self.start = torch.tensor(flattened(arrays), dtype=torch.float32)
        self._require_faithful(len(first))
        self._marks = flattened(marked(arrays))
        self._marked = self.network(self._marks)
        self._objectives: dict[int, Objective] = {}
        used = self._objective(len(first)).live.used
        if not used.any():
            raise UnsupportedModelError(
                "The model stores no weight that it uses as it is: save it in float32, unquantised."
            )
        sizes = (np.full(a.size, min(_LARGEST_UNIT, np.sqrt(np.mean(a * a)))) for a in arrays)
        self.units = self.start.new_tensor(flattened(sizes))
        matrices = flattened(np.full(a.size, np.squeeze(a).ndim > 1) for a in arrays)
        self.decay = self.start.new_tensor(matrices * used)

    def dump(self, flat: np.ndarray | None) -> bytes:
        """The file with these weights, or with its own."""
        arrays = self._weights
        new = arrays.values() if flat is None else shaped(flat, arrays.values())
        return self._file.dump(
            {k: a.astype(arrays[k].dtype) for k, a in zip(arrays, new, strict=True)}
        )

    def network(self, flat: np.ndarray | None) -> Network:
        """As the verifier reads that file."""
        self._scratch.write_bytes(self.dump(flat))
        reading = self._file.reading or self.subject.reading
        x = self.subject.inputs[self.subject.indices[0]]
        return load(self._scratch, example=x if reading.module else None, **reading.given())

    def region(self, index: int, share: float = 1.0) -> Region:
        return replace(self.subject.claim, eps=self.eps * share).region(self.subject.inputs[index])

    def batches(
        self, indices: Sequence[int], share: float = 1.0
    ) -> Iterator[tuple[Objective, Regions]]:
        """One for each length, at a `share` of the radius."""
        for steps, some in self.by_length(indices).items():
            y = torch.tensor(self.subject.labels[some])
            objective = self._objective(steps)
            y = y.reshape(-1, 1) if objective.live.program.nodes[-1].width == 1 else y
            yield objective, Regions.of([self.region(k, share) for k in some], y, self.start)

    def by_length(self, indices: Sequence[int]) -> dict[int, list[int]]:
        inputs, found = self.subject.inputs, defaultdict(list)
        for k in indices:
            steps = inputs.values.shape[1] if inputs.lengths is None else int(inputs.lengths[k])
            found[steps].append(k)
        return found

    def survivors(self, flat: Tensor, indices: Sequence[int]) -> tuple[list[int], list[int]]:
        """The inputs that are classed rightly, and those that still are under attack."""
        right, robust = [], []
        groups = self.by_length(indices).values()
        for some, (objective, batch) in zip(groups, self.batches(indices), strict=True):
            tensors = objective.live.tensors(flat.detach())
            clean, attacked = (
                (objective.margins(objective.live.run(tensors, x)[0], batch.y) > 0).all(1).numpy()
                for x in (batch.x, objective.attacked(tensors, batch))
            )
            right += np.array(some)[clean].tolist()
            robust += np.array(some)[clean & attacked].tolist()
        return right, robust

    def _objective(self, steps: int) -> Objective:
        if steps not in self._objectives:
            claim, live = self.subject.claim, LiveProgram(self._marked.unroll(steps), self._marks)
            thresholds = claim.threshold or (0.0,)
            if claim.threshold and self._marked.squashing:
                thresholds = tuple(logit(thresholds).tolist())
            self._objectives[steps] = Objective(live, thresholds, claim.min_margin)
        return self._objectives[steps]

    def _require_faithful(self, steps: int) -> None:
        """A state dict or a safetensors file records less than a whole pickled module."""
        try:
            same = (
                self.network(None).unroll(steps).digest == self.subject.network.unroll(steps).digest
            )
        except InputError:
            same = False
        if not same:
            raise InputError(
                f"A {self._scratch.suffix} file of these weights would not record all that the "
                "model's own does: save in the model's format, or give its class with --module."
            )
