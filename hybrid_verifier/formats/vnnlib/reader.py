"""Reads a VNN-LIB file for one model. The file asserts the unsafe case."""

import hashlib
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from functools import partial
from pathlib import Path

import numpy as np

from hybrid_verifier import limits
from hybrid_verifier.arrays import Integers
from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.files import Location, existing_file, shown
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


@dataclass(frozen=True, eq=False)
class Case:
    box: DecimalBox
    unsafe: Unsafe


@dataclass(frozen=True, eq=False)
class Specification:
    """Violated if any case is. `entries` is `[steps, features]`: each one's number in the file."""

    path: Path
    digest: str
    variables: Variables
    entries: Integers
    cases: tuple[Case, ...]


def read_vnnlib(location: Location, network: Network) -> Specification:
    path = existing_file(location, limits.PROPERTY_BYTES)
    forms = read_forms(path)
    for form in forms:
        if form.head not in ("assert", *DECLARATIONS, *_FOR_SOLVERS):
            raise form.fault(f"holds ({shown(form.head)} …): use declarations and assertions")
    variables = declared([form for form in forms if form.head in DECLARATIONS], path)
    entries = _entries(variables, network, path)
    _check_output(variables, network, entries, path)
    formula = Logic(variables).asserted(form for form in forms if form.head == "assert")
    limits.BOXES.check(len(formula), str(path))
    limits.ALTERNATIVES.check(sum(len(ways) for _, ways in formula), str(path))
    cases = [
        Case(box, [(_name(way, variables), way or (_CERTAIN,)) for way in ways])
        for bounds, ways in formula
        if (box := box_of(bounds, entries, partial(variables.name_of, variables.input)))
    ]
    if not cases:
        raise InputError(f"The assertions of {path} contradict one another: check their bounds.")
    if not any(way for _, ways in formula for way in ways):
        raise InputError(f"{path} says nothing of the outputs: assert what would be unsafe.")
    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    return Specification(path, digest, variables, entries, tuple(cases))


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


def _check_output(variables: Variables, network: Network, entries: Integers, path: Path) -> None:
    program = unroll_for(network, region_around(np.zeros(entries.shape), 0))
    tensor, outputs = variables.output, program.nodes[-1].width
    if tensor.size != outputs:
        raise InputError(
            f"{path} declares {tensor.size} outputs, and the model has {outputs}: give a "
            "property of this model."
        )
    if isinstance(network, GraphNetwork) and tensor.node not in (None, network.output):
        raise InputError(
            f"{path} is about the output {shown(tensor.node or '')!r}, and "
            f"{shown(network.output)!r} is read: export the model with only the first."
        )


def _name(way: Conjunction, variables: Variables) -> str:
    """For the reader only: its numbers are rounded."""
    names = [_inequality(condition, variables) for condition in way[:_CONDITIONS_NAMED]]
    return " and ".join(names + ["…"] * (len(way) > len(names))) or "any output"


def _inequality(condition: Condition, variables: Variables) -> str:
    sides: tuple[list[str], list[str]] = [], []
    for entry, weight in condition.weights:
        factor = "" if abs(weight) == 1 else f"{_rounded(abs(weight))} "
        sides[weight < 0].append(factor + variables.name_of(variables.output, entry))
    (left, right), sign, constant = sides, "<" if condition.strict else "≤", -condition.constant
    if not left:
        left, right, sign, constant = right, left, ">" if condition.strict else "≥", -constant
    right += [_rounded(constant)] * bool(constant or not right)
    return f"{' + '.join(left)} {sign} {' + '.join(right)}".replace("+ -", "- ")


def _rounded(number: Fraction) -> str:
    return f"{Decimal(number.numerator) / number.denominator:.9g}"
