"""A model's file under training: its weights as one vector, and its questions as batches."""

from pathlib import Path

import numpy as np
import torch

from hybrid_verifier.errors import InputError, UnsupportedModelError
from hybrid_verifier.formats.examples import of_record
from hybrid_verifier.formats.models import load
from hybrid_verifier.formats.pytorch.beside import is_statistic
from hybrid_verifier.hardening.batches import Batches, MarkedModel
from hybrid_verifier.hardening.marks import Marks, flattened, marked, shaped
from hybrid_verifier.hardening.rewriting import rewritable
from hybrid_verifier.network.network import Network
from hybrid_verifier.runs.asking.subject import Subject

_LARGEST_UNIT = 0.2


class Trainee:
    """`start` has the model's own weights. Each moves in its `units`; those of matrices `decay`.

    `scratch` is a file that may be overwritten, with the name of the one to be saved.
    """

    def __init__(self, subject: Subject, eps: float, scratch: Path) -> None:
        self.subject, self._scratch = subject, scratch
        self._file = rewritable(Path(str(subject.model_name)), subject.reading, scratch)
        self._weights = {
            name: array
            for name, array in self._file.weights.items()
            if not is_statistic(name.replace("/", ".").rpartition(".")[2].removeprefix("running"))
        }
        arrays = self._weights.values()
        self.start = torch.tensor(flattened(arrays), dtype=torch.float32)
        self._require_faithful()
        marks = Marks(flattened(marked(arrays)))
        model = MarkedModel(self.network(marks.flat), marks)
        self.batches = Batches(subject, eps, model)
        numbers = model.live(subject, subject.indices[0]).numbers
        if not numbers.signs.any():
            raise UnsupportedModelError(
                "The model stores no weight that it uses as it is: save it in float32, unquantised."
            )
        sizes = (np.full(a.size, min(_LARGEST_UNIT, np.sqrt(np.mean(a * a)))) for a in arrays)
        self.units = self.start.new_tensor(flattened(sizes))
        matrices = flattened(np.full(a.size, np.squeeze(a).ndim > 1) for a in arrays)
        self.decay = self.start.new_tensor(matrices * marks.used)
        if model.table:
            # Rare words would wither, and a table that grew would only make the radius mean less.
            words = model.table.places[model.table.signs != 0]
            self.decay[words] = 0
            self.units[words] *= bool(subject.claim.synonyms)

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
        inputs, first = self.subject.inputs, self.subject.indices[0]
        own = self.subject.network_of(first)
        example = of_record(inputs.received(first).shape, own.held, own.takes_lengths)
        return load(self._scratch, example=example if reading.module else None, **reading.given())

    def _require_faithful(self) -> None:
        """A state dict or a safetensors file records less than a whole pickled module."""
        inputs, first = self.subject.inputs, self.subject.indices[0]
        try:
            networks = (
                inputs.network_for(n, first) for n in (self.network(None), self.subject.network)
            )
            same = len({network.unroll(inputs.steps(first)).digest for network in networks}) == 1
        except InputError:
            same = False
        if not same:
            raise InputError(
                f"A {self._scratch.suffix} file of these weights would not record all that the "
                "model's own does: save in the model's format, or give its class with --module."
            )
