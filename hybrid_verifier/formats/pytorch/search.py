"""The ways to complete what a state dict leaves open, for the model's own outputs to pick from."""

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
from hybrid_verifier.formats.pytorch.forward import USUAL_SETTINGS, Forward
from hybrid_verifier.formats.pytorch.members import members_of
from hybrid_verifier.formats.pytorch.ordering import Chain, attends, last_recurrent, names, readouts
from hybrid_verifier.formats.pytorch.spelling import SOFTMAXES, SQUASHINGS, activation_of
from hybrid_verifier.formats.pytorch.state_dict import StateDict
from hybrid_verifier.formats.pytorch.variants import orders_to_try
from hybrid_verifier.formats.reading import READOUTS, Reading, split
from hybrid_verifier.network.activations import RELU
from hybrid_verifier.network.cells import SimpleCell
from hybrid_verifier.network.layers import LayeredNetwork, Normalise, Recurrent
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
_AFTER_CONVOLUTIONS = ("none", "relu", "tanh", "gelu", "leaky_relu")
_OVER_STEPS = ("conv", "pool", "attention")
_NEAREST = 32
_ROUNDING, _FAR = 2e-4, 0.03
"""Shares of the outputs' size. These only save work: the caller tests each reading that is left."""


def completions(file: StateDict, sample: Sample) -> list[tuple[Reading, Network]]:
    """The different functions that agree with the file and the user, and come nearest a sample."""
    found: list[tuple[float, _Search, Forward, str]] = []
    failures = []
    unsaid = sorted({part.unsaid for part in file.parts if part.unsaid})
    for values in product(*(USUAL_SETTINGS[field] for field in unsaid)):
        settings = dict(zip(unsaid, values, strict=True))
        variant = StateDict(file.checkpoint, replace(file.reading, **settings))
        for order in orders_to_try(variant):
            try:
                chain = variant.chain(replace(variant.reading, order=order))
                tried = _Search(variant, chain).tried(sample)
                found = heapq.nsmallest(_NEAREST, [*found, *tried], itemgetter(0))
            except InputError as error:
                failures.append(error)
    if not found:
        raise failures[0] if failures else InputError("The flags contradict the file: drop some.")
    limit = max(found[0][0], _ROUNDING, min(1000 * found[0][0], _FAR))
    return [search.shortest(f, final) for error, search, f, final in found if error <= limit]


class _Search:
    """Among the readouts and the activations, for one order of the layers."""

    def __init__(self, file: StateDict, chain: Chain) -> None:
        self.file, self.chain, self.said = file, chain, file.reading
        self.members = members_of(chain, file.checkpoint.modules, split(self.said.ignore))
        self.held = [f for f in self.members.loose.values() if f not in (*READOUTS, *SOFTMAXES)]

    def tried(self, sample: Sample) -> Iterator[tuple[float, "_Search", Forward, str]]:
        """Each forward, after its error and before its `--final-activation`."""
        fitting = [self.said.readout] if self.said.readout else readouts(self.chain, distinct=True)
        betweens = self._betweens()
        x, expected = sample(network := self.file.network(**self._flags(fitting[0], betweens[0])))
        run, size = _runner(self.chain, network.for_sample(0), x), abs(expected).max() or 1.0
        # On positive outputs alone, a last ReLU cannot be told from none.
        endings = self._endings([*_ENDINGS, *self.held, *["relu"] * (0 in expected)])
        for readout, each, last in product(fitting[: None if len(x) > 1 else 1], betweens, endings):
            if not (forward := Forward(self.chain, readout, each, last)).has_odd_softmax:
                y = run(forward)
                error = abs(y - expected).max() / size if y.shape == expected.shape else np.inf
                yield float(error) if error < np.inf else np.inf, self, forward, endings[last]

    def shortest(self, forward: Forward, final: str) -> tuple[Reading, Network]:
        """Its reading, without the flags that change nothing."""
        flags = self._flags(forward.readout, forward.between) | {"final_activation": final}
        network = self.file.network(**flags)
        shorter = [{"ignore": self.said.ignore}, {"order": self.said.order}]
        shorter += [{"readout": None}] * attends(self.chain)
        shorter += [{"head_activation": f} for f in (*forward.between, None)]
        for change in shorter:
            with suppress(InputError):
                if self.file.network(**flags | change).describe() == network.describe():
                    flags |= change
        return replace(self.said, **flags), network

    def _flags(self, readout: str, each: tuple[str, ...]) -> dict[str, str | None]:
        """With everything ignored that might go unused."""
        beside = [name for name in self.file.checkpoint.beside if name not in self.chain[0].keys]
        ignored = [*split(self.said.ignore), *beside, *self.members.loose]
        head = self.said.head_activation
        return {
            "readout": readout,
            "order": self.said.order or names(self.chain),
            "head_activation": head if is_for_each(self.chain, head) else ",".join([*each, "none"]),
            "ignore": ",".join(dict.fromkeys(ignored)) or None,
        }

    def _betweens(self) -> list[tuple[str, ...]]:
        """One kind of activation in any of the open places, or two where there are few places."""
        chain, members, said = self.chain, self.members, self.said.head_activation
        if said:
            given, kinds = between(chain, members, said), [resolved(split(said)[0], members)]
        else:
            given = tuple(members.after.get(k, OPEN) for k in range(len(chain) - 1))
            kinds = list(dict.fromkeys([*self.held, *_USUAL, *_RARER]))
        bare = [k for k, part in enumerate(chain) if part.kind in ("scaler", "embedding", "pool")]
        given = tuple("none" if f == OPEN and k in bare else f for k, f in enumerate(given))
        if not said and any(part.kind == "conv" for part in chain):
            return list(dict.fromkeys(_around_convolutions(chain, given)))
        families = [kinds] if given.count(OPEN) <= 2 else [*([f] for f in kinds), kinds[:3]]

        def choices(k: int, family: list[str]) -> list[str]:
            useful = [f for f in family if f.partition(":")[0] not in _redundant(chain, k)]
            return ["none", *useful] if given[k] == OPEN else [given[k]]

        found: list[tuple[str, ...]] = []
        for family in families:
            found += islice(product(*(choices(k, family) for k in range(len(given)))), _PATTERNS)
        hidden = {places[-1] for places in hidden_places(chain)}
        for kind in kinds:
            uniform = (kind if k in hidden else "none" for k in range(len(given)))
            found.append(tuple(u if f == OPEN else f for f, u in zip(given, uniform, strict=True)))
        return list(dict.fromkeys(found))

    def _endings(self, functions: list[str]) -> dict[tuple[str, ...], str]:
        """The different endings, each with the `--final-activation` that makes it."""
        said, found = self.said, {}
        functions = [*self.members.ending[-1:], *split(said.head_activation)[1:][-1:], *functions]
        for final in reversed([said.final_activation] if said.final_activation else functions):
            with suppress(InputError):
                found[ending(self.chain, self.members, replace(said, final_activation=final))] = (
                    final
                )
        return found


def _around_convolutions(chain: Chain, given: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    """One activation after each convolution, before or after its norm, and one in the head."""
    for front, side, in_head in product(_AFTER_CONVOLUTIONS, (-1, 0), (None, "relu", "none")):
        found = {}
        for places in hidden_places(chain):
            is_head = places[0] > last_recurrent(chain)
            found[places[side]] = in_head or front if is_head else front
        yield tuple(found.get(k, "none") if f == OPEN else f for k, f in enumerate(given))


def _redundant(chain: Chain, k: int) -> tuple[str, ...]:
    """The activations which, after this part, give the same function as another reading."""
    match chain[k].layers[-1], chain[k + 1].layers[0]:
        case Recurrent(forward=SimpleCell(activation=own)), _ if own == RELU:
            return "relu", "leaky_relu", "elu"
        case _, Normalise(mean=mean, factor=factor, shift=shift) if k + 2 < len(chain):
            only_scales = not (mean.any() or shift.any()) and (factor > 0).all()
            return ("relu", "leaky_relu") if only_scales else ()
    return ()


def _runner(chain: Chain, network: Network, x: Floats) -> Callable[[Forward], Floats]:
    """Evaluates forwards that differ from the network's only in readout and activations."""
    assert isinstance(network, LayeredNetwork)
    network.check_steps(len(x))
    # The network's own recurrent layers know where their initial state is.
    levels = (replace(r, readout=None) for r in network.layers if isinstance(r, Recurrent))
    alone = [
        LayeredNetwork(
            features=p.inputs,
            held=network.held,
            layers=tuple(islice(levels, len(p.levels))) or p.layers,
        )
        for p in chain
    ]
    last, function = last_recurrent(chain), cache(activation_of)

    def apply(name: str, values: Floats) -> Floats:
        if name in SOFTMAXES:
            return squashed(values, SQUASHINGS[name])
        return f(values) if (f := function(name)) else values

    @cache
    def after(each: tuple[str, ...], readout: str) -> Floats:
        """The vectors `[steps, width]` that the part after these activations gives."""
        if (k := len(each)) == last and readout:
            return _read(after(each, ""), readout, chain[k].directions)
        values = apply(each[-1], after(each[:-1], readout if k > last else "")) if k else x
        sequences = values if chain[k].levels or chain[k].kind in _OVER_STEPS else values[:, None]
        return alone[k].logits(sequences).reshape(-1, chain[k].outputs)

    def run(forward: Forward) -> Floats:
        with np.errstate(all="ignore"):
            values = after(forward.between, forward.readout)
            for name in forward.ending:
                values = apply(name, values)
        return values.ravel()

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
