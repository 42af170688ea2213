"""A model, the inputs chosen for it, and what is claimed of them: all but the radii."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from hybrid_verifier.arrays import Floats
from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.inputs import Inputs, as_inputs, read_inputs, read_labels, read_scale
from hybrid_verifier.network.network import Network
from hybrid_verifier.options import Options
from hybrid_verifier.question.robustness import unroll_for
from hybrid_verifier.runs.asking.claim import Claim
from hybrid_verifier.runs.asking.instance import Instance
from hybrid_verifier.runs.asking.numbers import selection, whole
from hybrid_verifier.runs.job import OnDemand


@dataclass(frozen=True, eq=False, kw_only=True)
class Subject:
    """`labels` has one entry for each of `inputs`, chosen or not. Build it with `Subject.of`."""

    network: Network
    inputs: Inputs
    indices: Sequence[int]
    labels: Sequence[int] | None
    claim: Claim
    model_name: str | None = None
    inputs_name: str | None = None
    reading: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        network: Network,
        inputs: Any,
        *,
        model_name: str | None = None,
        reading: Mapping[str, str] | None = None,
        index: Any = None,
        labels: Any = None,
        frames: Any = None,
        scale: Any = None,
        **claim: Any,
    ) -> "Subject":
        """Reads and checks it all. `inputs`, `labels` and `scale` are files or arrays."""
        read = read_inputs(Path(inputs), network) if is_path(inputs) else as_inputs(inputs, network)
        indices = range(len(read)) if index is None else selection(index, len(read), "input")
        if frames is not None:
            frames = selection(frames, max(len(read[k]) for k in indices), "frame")
        if is_path(scale):
            scale = read_scale(Path(scale), network.features)
        # The labels that an inputs file carries are no part of a claim about a range.
        unlabelled = claim.get("output_range") is not None and labels is None
        subject = cls(
            network=network,
            inputs=read,
            indices=indices,
            labels=None if unlabelled or claim.get("label") is not None else _labels(labels, read),
            claim=Claim(frames=frames, scale=scale, **claim),
            model_name=model_name,
            inputs_name=str(inputs) if is_path(inputs) else None,
            reading=reading or {},
        )
        subject._check()
        return subject

    @property
    def notes(self) -> tuple[str, ...]:
        return (*self.network.notes, *self.inputs.notes)

    def instance(self, index: int, eps: float, options: Options) -> Instance:
        label = self.claim.label if self.labels is None else int(self.labels[index])
        return Instance(
            id=f"{index}@{eps!r}",
            index=index,
            network=self.network,
            x=self.inputs[index],
            claim=replace(self.claim, eps=eps, label=label),
            options=options,
            model=self.model_name,
            inputs=self.inputs_name,
            notes=tuple(self.inputs.notes),
            reading=self.reading,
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
        x = self.inputs[self.indices[0]]
        return list(dict.fromkeys(replace(self.claim, eps=eps).region(x).eps for eps in radii))

    def _check(self) -> None:
        """Refuses now what would otherwise fail in the middle of the work."""
        x = self.inputs[self.indices[0]]
        anywhere = replace(self.claim, clip=None, frames=None)
        if self.claim.output_range is not None:
            anywhere.pose(self.network, x)
        else:
            self._check_classes(anywhere, x)
        for index in self.indices:
            try:
                unroll_for(self.network, self.claim.region(self.inputs[index]))
            except InputError as error:
                raise type(error)(str(error).replace("The input ", f"Input {index} ")) from None

    def _check_classes(self, anywhere: Claim, x: Floats) -> None:
        # Any label but the target will do to check the target and the margin.
        replace(anywhere, label=int(self.claim.target == 0)).pose(self.network, x)
        if self.labels is not None:
            given = [int(self.labels[index]) for index in self.indices]
            for label in (min(given), max(given)):
                replace(anywhere, label=label, target=None).pose(self.network, x)


def is_path(given: object) -> bool:
    return isinstance(given, str | os.PathLike)


def _labels(given: Any, inputs: Inputs) -> Any:
    if given is None:
        return inputs.labels
    if is_path(given):
        return read_labels(Path(given), len(inputs))
    entries = np.ravel(given.tolist() if hasattr(given, "tolist") else given)
    if len(entries) != len(inputs):
        raise InputError(
            f"There are {len(entries)} labels for {len(inputs)} inputs: give one label an input."
        )
    return [whole(str(entry), "label") for entry in entries]
