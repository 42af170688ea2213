"""A model, the inputs chosen for it, and what is claimed of them: all but the radii."""

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.expected import is_cut, is_path, load_with_inputs
from hybrid_verifier.formats.inputs import DataOptions, Inputs, clip_for, scale_for
from hybrid_verifier.formats.reading import Reading
from hybrid_verifier.formats.states import recorded
from hybrid_verifier.formats.synonyms import read_synonyms
from hybrid_verifier.network.network import Network
from hybrid_verifier.network.program import Program
from hybrid_verifier.options import Options
from hybrid_verifier.runs.asking.carried import carried_claim, carries_states
from hybrid_verifier.runs.asking.claim import Claim
from hybrid_verifier.runs.asking.instance import Instance
from hybrid_verifier.runs.asking.keywords import among
from hybrid_verifier.runs.asking.numbers import selection
from hybrid_verifier.runs.asking.provenance import provenance
from hybrid_verifier.runs.asking.task import refuse_classes_of_values, settled
from hybrid_verifier.runs.job import OnDemand

Purpose = Literal["verdicts", "bounds", "logits"]
"""Verdicts need a property. Bounds need only a task, and logits not even that."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Subject:
    """`labels` has one entry for each of `inputs`, chosen or not. Build it with `Subject.of`."""

    network: Network
    reading: Reading
    inputs: Inputs
    indices: Sequence[int]
    claim: Claim
    labels: Any = None
    model_name: str | None = None
    inputs_name: str | None = None
    provenance: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        model: Any,
        x: Any,
        purpose: Purpose = "verdicts",
        once: Callable[..., Any] = operator.call,
        /,
        **given: Any,
    ) -> "Subject":
        """Reads and checks it all, from files or objects. `given` holds `QuestionKeywords`."""
        if given.get("label") is not None and given.get("labels") is not None:
            raise InputError("Both label and labels are given: give one of them.")
        refuse_classes_of_values(given)
        if is_path(x) and once(carries_states, Path(x)):
            given["initial_state"] = x
        said, data = Reading(**among(Reading, given)), DataOptions(**among(DataOptions, given))
        reading, network, inputs = load_with_inputs(
            model, x, said, data, given.get("labels"), given.get("expect"), once
        )
        index, asked = given.get("index"), among(Claim, given)
        indices = range(len(inputs)) if index is None else selection(index, len(inputs), "input")
        if is_path(x) and purpose == "verdicts":
            asked = among(Claim, carried_claim(Path(x), asked))
        if "frames" in asked:
            longest = max(map(inputs.steps, indices))
            asked["frames"] = selection(asked["frames"], longest, "frame")
        if "scale" in asked:
            asked["scale"] = once(scale_for, inputs, asked["scale"])
        if "clip" in asked and given.get("clip_file") is not None:
            raise InputError("Both --clip and --clip-file are given: give one of them.")
        if (clip := asked.get("clip", given.get("clip_file"))) is not None:
            asked["clip"] = (
                once(clip_for, inputs, clip) if is_path(clip) else clip_for(inputs, clip)
            )
        if is_path(asked.get("synonyms")):
            asked["synonyms"] = once(read_synonyms, asked["synonyms"])
        asked |= {"standardise": inputs.standardise, "features": inputs.feature_names or None}
        subject = cls(
            network=network,
            reading=reading,
            inputs=inputs,
            indices=indices,
            claim=Claim(**asked),
            model_name=str(model) if is_path(model) else None,
            inputs_name=str(x) if is_path(x) else None,
            provenance=provenance(model, x, reading.given(), given, inputs.units),
        )
        return subject._with_task(given | asked, purpose)

    @property
    def notes(self) -> tuple[str, ...]:
        return (*self.network.notes, *self.inputs.notes)

    @property
    def words(self) -> str:
        """What is claimed of every input, and whose the labels are."""
        claim, first = self.claim, self.indices[0]
        if not claim.says_anything:
            return "none: the outputs are values, and are only bounded"
        words = claim.prop(self.network, self._unrolled(first)).words()
        words += "; each input is run without its padding" * bool(is_cut(self.inputs))
        if self.labels is not None:
            return f"{words}; the labels are yours, from {self.inputs.targets_source}"
        whose = {
            "given": "the label is yours",
            "predicted": "the labels are the model's own predictions",
        }
        return f"{words}; {whose[claim.label_source]}" if claim.label_source else words

    def network_of(self, index: int) -> Network:
        """The network that holds this input's padding, static features and initial state."""
        return self.inputs.network_for(self.network, index)

    def claim_of(self, index: int, eps: float = 0.0) -> Claim:
        label = self.claim.label if self.labels is None else self.labels[index].tolist()
        return replace(self.claim, eps=eps, label=tuple(label) if np.ndim(label) else label)

    def instance(self, index: int, eps: float, options: Options) -> Instance:
        reading, network = self.reading.given(), self.network_of(index)
        if held := network.held.recorded():
            reading["held"] = held
        if "initial_state" in reading:
            reading["initial_state"] = (
                recorded(reading["initial_state"], index) if options.certify else ""
            )
        return Instance(
            id=f"{index}@{eps!r}",
            index=index,
            network=network,
            x=self.inputs[index],
            claim=self.claim_of(index, eps),
            options=options,
            model=self.model_name,
            inputs=self.inputs_name,
            name=self.inputs.ids[index] if self.inputs.ids else None,
            provenance=self.provenance,
            notes=tuple(self.inputs.notes),
            reading={name: str(value) for name, value in reading.items()},
        )

    def instances(self, radii: Sequence[float], options: Options) -> Sequence[Instance]:
        """Each chosen input at each radius, input by input."""
        radii = self.checked_radii(radii)

        def make(position: int) -> Instance:
            row, column = divmod(position, len(radii))
            return self.instance(self.indices[row], radii[column], options)

        return OnDemand(len(self.indices) * len(radii), make)

    def checked_radii(self, radii: Sequence[float]) -> list[float]:
        if not len(radii):
            raise InputError("No radius is given: give at least one, such as 0.02.")
        return list(dict.fromkeys(map(self.claim.checked_radius, radii)))

    def _unrolled(self, index: int) -> Program:
        with _naming(index):
            return self.claim.unrolled(self.network_of(index), self.inputs[index])

    def _check_inputs(self) -> None:
        """What an input holds changes no shape, so one program of each length stands for all."""
        windows, lengths = self.inputs.windows, set()
        are_all = len(self.indices) == len(self.inputs)
        for index in windows.covering() if windows and are_all else self.indices:
            with _naming(index):
                self.claim.source(self.network_of(index), self.inputs[index])
            if (steps := self.inputs.steps(index)) not in lengths:
                lengths.add(steps)
                self._unrolled(index)

    def _with_task(self, given: dict[str, Any], purpose: Purpose) -> "Subject":
        """Settles the task, and refuses now what would otherwise fail in the middle of the work."""
        network, claim = self.network, self.claim
        if purpose == "logits" and network.steps:
            self.network_of(self.indices[0]).unroll(network.steps)  # even if too large to bound
        self._check_inputs()
        program = self._unrolled(self.indices[0])
        claim, labels = settled(claim, network, program, self.inputs, purpose, given)
        return replace(self, claim=claim, labels=labels)


@contextmanager
def _naming(index: int) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise type(error)(str(error).replace("The input ", f"Input {index} ")) from None
