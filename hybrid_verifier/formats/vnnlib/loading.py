"""Loads those outputs of a model that a VNN-LIB file declares."""

import math
import time
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from hybrid_verifier.deadline import Deadline
from hybrid_verifier.errors import ChoiceError, InputError
from hybrid_verifier.formats.expected import load
from hybrid_verifier.formats.graph.outputs import ALL
from hybrid_verifier.formats.vnnlib.reader import OtherOutputsError, Specification, read_vnnlib
from hybrid_verifier.network.network import Network


def load_with_property(
    model: Path, vnnlib: Path, reading: Mapping[str, Any], timeout: float = math.inf
) -> tuple[Specification, list[Network], dict[str, Any]]:
    """The property, the networks that give its outputs, and the reading of the one it is about.

    The standard numbers all of a model's outputs, in order. A file may leave out final states.
    Reading the property raises `OutOfTimeError` after `timeout` seconds.
    """
    began = cache(time.monotonic)

    def read(*readings: dict[str, Any]) -> tuple[Specification, list[Network], dict[str, Any]]:
        networks = [load(model, **said) for said in readings]
        if networks[0].samples not in (None, 1):
            raise InputError("A property has one initial state: give h as [layers, units].")
        networks = [network.for_sample(0) for network in networks]
        specification = read_vnnlib(vnnlib, *networks, deadline=Deadline(began() + timeout))
        specification = replace(specification, seconds=time.monotonic() - began())
        return specification, networks, readings[specification.part]

    try:
        return read(dict(reading))
    except (ChoiceError, OtherOutputsError) as error:
        if "output" in reading or getattr(error, "option", "output") != "output":
            raise
        first = error
    try:
        try:
            return read({**reading, "output": ALL})
        except ChoiceError as error:
            if error.option != "output":
                raise
            return read(*({**reading, "output": name} for name in error.choices))
    except OtherOutputsError as error:
        if isinstance(first, ChoiceError):
            raise OtherOutputsError(f"{error} If it is about one output, give --output.") from None
        raise
