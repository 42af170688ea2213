"""Reads a VNN-LIB file for one model. The file asserts the unsafe case."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import numpy as np

from hybrid_verifier import limits
from hybrid_verifier.arrays import Integers
from hybrid_verifier.deadline import NEVER, Deadline
from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.files import Location, content_of, existing_file, listed, shown
from hybrid_verifier.formats.graph.network import GraphNetwork
from hybrid_verifier.formats.vnnlib.boxes import DecimalBox, box_of
from hybrid_verifier.formats.vnnlib.logic import Conjunction, Logic
from hybrid_verifier.formats.vnnlib.syntax import read_forms
from hybrid_verifier.formats.vnnlib.variables import DECLARATIONS, Variables, declared
from hybrid_verifier.network.network import Network
from hybrid_verifier.question.conditions import Condition, Unsafe
from hybrid_verifier.question.robustness import region_around, unroll_for

_FOR_SOLVERS = ("set-logic", "set-info", "set-option", "check-sat", "get-model", "exit")
_CERTAIN = Condition((), Fraction(-1))
_CONDITIONS_NAMED = 4


class OtherOutputsError(InputError):
    """The file declares other outputs than those of the model that were read."""


@dataclass(frozen=True, eq=False)
class BoxCase:
    box: DecimalBox
    unsafe: Unsafe


@dataclass(frozen=True, eq=False)
class Specification:
    """Violated if any case is. `entries` is `[steps, features]`: each one's number in the file.

    `outputs` has each declared output's place among those of the networks, joined. The cases are
    about the network at `part`.
    """

    path: Path
    digest: str
    variables: Variables
    entries: Integers
    cases: tuple[BoxCase, ...]
    outputs: Integers
    part: int
    seconds: float = 0.0
    """That the file took to read. They count against the timeout."""


def read_vnnlib(
    location: Location, *networks: Network, deadline: Deadline = NEVER
) -> Specification:
    """Several `networks` are the outputs of one model, in order, where they cannot be joined."""
    path = existing_file(location, limits.PROPERTY_BYTES)
    content = content_of(path, limits.PROPERTY_BYTES)
    forms = read_forms(content, path, deadline)
    is_over = False
    for form in forms:
        if is_over and form.head not in _FOR_SOLVERS:
            raise form.fault("comes after (check-sat) or (exit): move it above them, or delete it")
        is_over |= form.head in ("check-sat", "exit")
        if form.head not in ("assert", *DECLARATIONS, *_FOR_SOLVERS):
            raise form.fault(f"holds ({shown(form.head)} …): use declarations and assertions")
    variables = declared([form for form in forms if form.head in DECLARATIONS], path)
    entries = _entries(variables, networks[0], path)
    nowhere = region_around(np.zeros(entries.shape), 0)
    widths = [unroll_for(network, nowhere).nodes[-1].width for network in networks]
    outputs = _outputs(variables, networks, sum(widths), path)
    formula = Logic(variables, deadline).asserted(form for form in forms if form.head == "assert")
    limits.BOXES.check(len(formula), str(path))
    limits.ALTERNATIVES.check(sum(len(ways) for _, ways in formula), str(path))
    used = {k for _, ways in formula for way in ways for c in way for k, _ in c.weights}
    part, *others = {*np.searchsorted(np.cumsum(widths), outputs[[*used]], "right").tolist()} or {0}
    if others:
        raise InputError(
            f"{path} is about several outputs, which a softmax or a Keras file keeps apart: give a "
            "file for each output, or export the model to ONNX without any softmax."
        )
    places = (outputs - sum(widths[:part])).tolist()

    def named(way: Conjunction) -> tuple[str, Conjunction]:
        deadline.check()
        return _name(way, variables), _moved(way, places) or (_CERTAIN,)

    cases = [
        BoxCase(box, list(map(named, ways)))
        for bounds, ways in formula
        if (box := box_of(bounds, entries, variables.name_of, deadline))
    ]
    if not cases:
        raise InputError(f"The assertions of {path} contradict one another: check their bounds.")
    if not any(way for _, ways in formula for way in ways):
        raise InputError(f"{path} says nothing of the outputs: assert what would be unsafe.")
    digest = hashlib.sha256(content).hexdigest()
    return Specification(path, digest, variables, entries, tuple(cases), outputs, part)


def _entries(variables: Variables, network: Network, path: Path) -> Integers:
    """The file numbers the entries of the tensor that the model takes, which may be transposed."""
    tensor, features = variables.input, network.features
    steps, rest = divmod(tensor.size, features)
    if rest or network.steps not in (None, steps):
        raise InputError(
            f"{path} declares {tensor.size} inputs, and the model reads "
            f"{network.steps or 'some'} steps of {features}: give a property of this model."
        )
    ours = np.arange(tensor.size).reshape(1, steps, features)
    if isinstance(network, GraphNetwork):
        if network.layout.batch > 1 and not network.layout.any_batch:
            raise InputError("The model takes several sequences at once: export it for one.")
        ours = network.layout.arrange(ours)
    declared_sizes, sizes = ([n for n in shape if n > 1] for shape in (tensor.shape, ours.shape))
    if len(declared_sizes) > 1 and declared_sizes != sizes:
        raise InputError(
            f"{path} declares an input of shape {list(tensor.shape)}, and the model takes "
            f"{list(ours.shape)}: declare that shape."
        )
    return np.argsort(ours.ravel()).reshape(steps, features)


def _outputs(variables: Variables, networks: Sequence[Network], width: int, path: Path) -> Integers:
    """The file declares the outputs in the model's order, or else by their names in the model."""
    tensors = variables.outputs
    sizes = {name: math.prod(shape) for network in networks for name, shape in network.outputs}
    if len(sizes) < 2 or sum(sizes.values()) != width:
        sizes = {", ".join(sizes): width}
    places = dict(
        zip(sizes, np.split(np.arange(width), np.cumsum([*sizes.values()])), strict=False)
    )
    found = list(places.values())
    if all(tensor.node for tensor in tensors) and isinstance(networks[0], GraphNetwork):
        found = [places.get(tensor.node or "", np.arange(0)) for tensor in tensors]
    elif len(tensors) == 1 and not (tensors[0].node and len(sizes) > 1):
        found = [np.arange(width)]
    elif any(tensor.node not in (None, name) for tensor, name in zip(tensors, sizes, strict=False)):
        found = []
    if [tensor.size for tensor in tensors] != [len(place) for place in found]:
        declares = listed(f"{t.size} outputs" + f" in {t.node}" * bool(t.node) for t in tensors)
        has = listed(f"{size}" + f" in {name}" * bool(name) for name, size in sizes.items())
        raise OtherOutputsError(
            f"{path} declares {declares}, and the model has {has}: give a property of this model."
        )
    return np.concatenate(found)


def _moved(way: Conjunction, places: list[int]) -> Conjunction:
    return tuple(
        replace(condition, weights=tuple(sorted((places[k], w) for k, w in condition.weights)))
        for condition in way
    )


def _name(way: Conjunction, variables: Variables) -> str:
    """For the reader only: its numbers are rounded."""
    names = [_inequality(condition, variables) for condition in way[:_CONDITIONS_NAMED]]
    return " and ".join(names + ["…"] * (len(way) > len(names))) or "any output"


def _inequality(condition: Condition, variables: Variables) -> str:
    sides: tuple[list[str], list[str]] = [], []
    for entry, weight in condition.weights:
        factor = "" if abs(weight) == 1 else f"{_rounded(abs(weight))} "
        sides[weight < 0].append(factor + variables.name_of(variables.input.size + entry))
    (left, right), sign, constant = sides, "<" if condition.strict else "≤", -condition.constant
    if not left:
        left, right, sign, constant = right, left, ">" if condition.strict else "≥", -constant
    right += [_rounded(constant)] * bool(constant or not right)
    return f"{' + '.join(left)} {sign} {' + '.join(right)}".replace("+ -", "- ")


def _rounded(number: Fraction) -> str:
    return f"{Decimal(number.numerator) / number.denominator:.9g}"
