"""The ways to complete what a state dict leaves open, for outputs or a digest to pick from."""

import heapq
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import islice, product
from operator import itemgetter

import numpy as np

from hybrid_verifier.arrays import Floats
from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.pytorch.between import (
    OPEN,
    between,
    ending,
    hidden_places,
    is_for_each,
    resolved,
)
from hybrid_verifier.formats.pytorch.forward import Forward
from hybrid_verifier.formats.pytorch.members import Members, members_of
from hybrid_verifier.formats.pytorch.ordering import Chain, last_recurrent, names
from hybrid_verifier.formats.pytorch.parts import Stack
from hybrid_verifier.formats.pytorch.questions import readouts
from hybrid_verifier.formats.pytorch.spelling import SOFTMAXES, activation_of
from hybrid_verifier.formats.pytorch.state_dict import StateDict
from hybrid_verifier.formats.reading import READOUTS, Reading, split
from hybrid_verifier.network.layers import Dense, Layer, LayeredNetwork, Normalise, Recurrent
from hybrid_verifier.network.network import Network, squashed

Sample = Callable[[Network], tuple[Floats, Floats]]
"""One input `[steps, features]` as a network takes it, and the model's own flat outputs there."""

_USUAL = ("relu", "tanh", "sigmoid")
_RARER = (
    *("gelu", "gelu_tanh", "silu", "elu", "softplus", "hard_sigmoid"),
    *("leaky_relu", "leaky_relu:0.1", "leaky_relu:0.2", "leaky_relu:0.3"),
)
_ENDINGS = ("none", "sigmoid", *SOFTMAXES, "tanh", "softplus", "hard_sigmoid")
_PATTERNS = 256
"""The most ways to place one activation that are tried. The plainest come first."""
_ORDERS = 24
_NEAREST = 32
_ROUNDING, _FAR = 2e-4, 0.03
"""Shares of the outputs' size. These only save work: the caller tests each reading that is left."""


def completions(file: StateDict, sample: Sample) -> list[tuple[Reading, Network]]:
    """The different functions that agree with the file and the user, and come nearest a sample."""
    found: list[tuple[float, Forward, str]] = []
    failures = []
    for chain in file.orders()[:_ORDERS]:
        try:
            found = heapq.nsmallest(_NEAREST, [*found, *_tried(file, chain, sample)], itemgetter(0))
        except InputError as error:
            failures.append(error)
    if not found:
        raise failures[0] if failures else InputError("The flags contradict the file: drop some.")
    limit = max(found[0][0], _ROUNDING, min(10 * found[0][0], _FAR))
    return [_shortest(file, forward, final) for error, forward, final in found if error <= limit]


def plainest(file: StateDict) -> Iterator[Network]:
    """With the last state read and no activation but the user's, wherever those are left open."""
    for chain in file.orders()[:_ORDERS]:
        with suppress(InputError):
            members, said = _members(file, chain), file.reading
            given = between(chain, members, said.head_activation)
            functions = [resolved(name, members) for name in split(said.head_activation)[:1]]
            for each in _patterns([["none", *functions] if f == OPEN else [f] for f in given]):
                reading = replace(_complete(file, chain, each), readout=said.readout or "last")
                yield file.network(reading)


def _tried(file: StateDict, chain: Chain, sample: Sample) -> Iterator[tuple[float, Forward, str]]:
    """Each forward in this order of layers, after its error and before its `--final-activation`."""
    said, members = file.reading, _members(file, chain)
    held = [f for f in members.loose.values() if f not in (*READOUTS, *SOFTMAXES)]
    fitting = (said.readout,) if said.readout else readouts(chain, distinct=True)
    open_cell = OPEN in file.activations(chain, said.activation)
    for cell in ("tanh", "relu") if open_cell else (said.activation,):
        cells, betweens = file.activations(chain, cell), _betweens(file, chain, cell, held)
        first = replace(_complete(file, chain, betweens[0]), activation=cell, readout=fitting[0])
        x, expected = sample(network := file.network(first))
        run, size = _runner(chain, network.for_sample(0), x), abs(expected).max() or 1.0
        # On positive outputs alone, a last ReLU cannot be told from none.
        finals = _finals(chain, members, said, [*_ENDINGS, *held, *["relu"] * (0 in expected)])
        for readout, each, final in product(fitting[: None if len(x) > 1 else 1], betweens, finals):
            if _is_possible(forward := Forward(chain, cells, readout, each, finals[final])):
                y = run(forward)
                error = abs(y - expected).max() / size if y.shape == expected.shape else np.inf
                yield float(error) if error < np.inf else np.inf, forward, final


def _betweens(
    file: StateDict, chain: Chain, cell: str | None, held: list[str]
) -> list[tuple[str, ...]]:
    """One kind of activation in any of the open places, or two where there are few places."""
    members, said = _members(file, chain), file.reading.head_activation
    given = between(chain, members, said)
    if not said:
        given = [members.after.get(k, OPEN) for k in range(len(given))]
    rectified = [f == "relu" for f in file.activations(chain, cell)]
    kinds = [resolved(said, members)] if len(split(said)) == 1 and said else []
    kinds = kinds or list(dict.fromkeys([*held, *_USUAL, *_RARER]))
    families = [kinds] if given.count(OPEN) <= 2 else [[f] for f in kinds] + [[*kinds[:3]]]

    def choices(k: int, family: list[str]) -> list[str]:
        # These would leave a ReLU's outputs as they are.
        idle = ("relu", "leaky_relu", "elu") if rectified[k] else ()
        return ["none", *(f for f in family if f.partition(":")[0] not in idle)]

    rows = ([choices(k, fs) if f == OPEN else [f] for k, f in enumerate(given)] for fs in families)
    found = [each for row in rows for each in _patterns(row)]
    hidden = {places[-1] for places in hidden_places(chain)}
    for kind in kinds:
        uniform = (kind if k in hidden else "none" for k in range(len(given)))
        found.append(tuple(u if f == OPEN else f for f, u in zip(given, uniform, strict=True)))
    return list(dict.fromkeys(found))


def _patterns(choices: list[list[str]]) -> Iterator[tuple[str, ...]]:
    return islice(product(*choices), _PATTERNS)


def _finals(
    chain: Chain, members: Members, said: Reading, functions: list[str]
) -> dict[str, tuple[str, ...]]:
    """Values of `--final-activation`, and the different endings that they make."""
    found: dict[tuple[str, ...], str] = {}
    functions = [*members.ending[-1:], *split(said.head_activation)[1:][-1:], *functions]
    for final in [said.final_activation] if said.final_activation else functions:
        with suppress(InputError):
            found.setdefault(ending(chain, members, replace(said, final_activation=final)), final)
    return {final: last for last, final in found.items()}


def _is_possible(forward: Forward) -> bool:
    one_softmax = forward.readout != "steps" and forward.chain[-1].outputs > 1
    return one_softmax or set(forward.ending).isdisjoint(SOFTMAXES)


def _members(file: StateDict, chain: Chain) -> Members:
    return members_of(chain, file.checkpoint.modules, split(file.reading.ignore))


def _complete(file: StateDict, chain: Chain, each: tuple[str, ...]) -> Reading:
    """With everything ignored that might go unused."""
    said = file.reading
    ignored = [*split(said.ignore), *file.checkpoint.beside, *_members(file, chain).loose]
    listed = said.head_activation if is_for_each(chain, said.head_activation) else None
    return replace(
        said,
        order=said.order or names(chain),
        head_activation=listed or ",".join([*each, "none"]),
        ignore=",".join(dict.fromkeys(ignored)) or None,
    )


def _shortest(file: StateDict, forward: Forward, final: str) -> tuple[Reading, Network]:
    """Its reading, without the flags that change nothing."""
    reading = _complete(file, forward.chain, forward.between)
    reading = replace(reading, readout=forward.readout, final_activation=final)
    if OPEN in (recorded := file.activations(forward.chain, reading.activation)):
        reading = replace(reading, activation=forward.activations[recorded.index(OPEN)])
    network = file.network(reading)
    plain = set(split(reading.head_activation)) - {"none"}
    shorter = [{"ignore": file.reading.ignore}, {"order": file.reading.order}]
    shorter += [{"head_activation": f} for f in (*plain, "none", None)]
    for change in shorter:
        with suppress(InputError):
            if file.network(other := replace(reading, **change)).describe() == network.describe():
                reading = other
    return reading, network


def _runner(chain: Chain, network: Network, x: Floats) -> Callable[[Forward], Floats]:
    """Evaluates forwards that differ from the network's only in readout and activations."""
    assert isinstance(network, LayeredNetwork)
    network.check_steps(len(x))
    layers = iter(layer for layer in network.layers if isinstance(layer, Recurrent))
    stacks: list[tuple[Layer, ...]] = [
        tuple(replace(next(layers), readout=None) for _ in part.content.levels)
        if isinstance(part.content, Stack)
        else ()
        for part in chain
    ]
    last, function = last_recurrent(chain), cache(activation_of)

    def apply(name: str, values: Floats) -> Floats:
        if name in SOFTMAXES:
            return squashed(values, "softmax" if name == "softmax" else "log_softmax")
        return f(values) if (f := function(name)) else values

    @cache
    def after(each: tuple[str, ...], readout: str) -> Floats:
        """The vectors `[steps, width]` that the part after these activations gives."""
        k, content = len(each), chain[len(each)].content
        if k == last and readout:
            assert isinstance(content, Stack)
            return _read(after(each, ""), readout, content.directions)
        values = apply(each[-1], after(each[:-1], readout if k > last else "")) if k else x
        if isinstance(content, Dense):
            return values @ content.weight.T + content.bias
        if isinstance(content, Normalise):
            return (values - content.mean) * content.factor + content.shift
        body = LayeredNetwork(features=chain[k].inputs, layers=stacks[k])
        return body.logits(values).reshape(len(values), -1)

    def run(forward: Forward) -> Floats:
        with np.errstate(all="ignore"):
            values = after(forward.between, forward.readout).ravel()
            for name in forward.ending:
                values = apply(name, values)
        return values

    return run


def _read(states: Floats, readout: str, directions: int) -> Floats:
    match readout:
        case "final" if directions == 2:
            forwards, backwards = np.split(states, 2, axis=1)
            return np.hstack([forwards[-1:], backwards[:1]])
        case "last" | "final":
            return states[-1:]
        case "mean":
            return states.mean(0, keepdims=True)
        case "max":
            return states.max(0, keepdims=True)
    return states.reshape(1, -1) if readout == "all" else states
