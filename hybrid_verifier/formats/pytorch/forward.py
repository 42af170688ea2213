"""A `forward` that applies its modules in turn: as a line of Python, and as a network."""

import re
from dataclasses import dataclass, replace

from hybrid_verifier import limits
from hybrid_verifier.arrays import Floats
from hybrid_verifier.errors import UnsupportedModelError
from hybrid_verifier.formats.files import shown
from hybrid_verifier.formats.pytorch.ordering import Chain, last_recurrent
from hybrid_verifier.formats.pytorch.parts import Part, Stack
from hybrid_verifier.formats.pytorch.spelling import SOFTMAXES, SQUASHINGS, activation_of
from hybrid_verifier.network.cells import Cell, GruCell, LstmCell, SimpleCell
from hybrid_verifier.network.layers import (
    Activate,
    Dense,
    Layer,
    LayeredNetwork,
    Maximum,
    Recurrent,
)
from hybrid_verifier.options import Readout

States = dict[Part, list[tuple[Floats, ...]]]
"""For a recurrent module, the initial state of each direction of each layer, in torch's order."""

# With the batch first, and with the steps first.
_READ = {
    "last": ("out[:, -1]", "out[-1]"),
    "final": ("h_n[-1]", "h_n[-1]"),
    "mean": ("out.mean(1)", "out.mean(0)"),
    "max": ("out.amax(1)", "out.amax(0)"),
    "all": ("out.flatten(1)", "out.transpose(0, 1).flatten(1)"),
    "steps": ("out", "out"),
}


@dataclass(frozen=True)
class Forward:
    """Functions are named as `spelling` does. The readout comes before what follows its layer."""

    chain: Chain
    activations: tuple[str, ...]
    """Of each part's cell, if it is a plain RNN."""
    readout: str
    between: tuple[str, ...]
    ending: tuple[str, ...]

    def lines(self) -> tuple[str, str]:
        """What the last recurrent module gives, and what is returned."""
        last, value, body = last_recurrent(self.chain), "x", ""
        for k, part in enumerate(self.chain):
            value = re.sub(r"\.(\d+)(?![^.])", r"[\1]", shown(part.name)) + f"({value})"
            if isinstance(part.content, Stack) and k == last:
                body = f"out, {'(h_n, c_n)' if part.content.kind == 'lstm' else 'h_n'} = {value}"
                both = self.readout == "final" and part.content.directions == 2
                steps_first = bool(part.module and part.module.settings.get("batch_first") == 0)
                value = _READ[self.readout][steps_first]
                value = "torch.cat([h_n[-2], h_n[-1]], 1)" if both else value
            elif part.is_recurrent:
                value += "[0]"
            for function in self.between[k : k + 1] or self.ending:
                name, *numbers = function.split(":")
                value = value if name == "none" else f"{name}({', '.join([value, *numbers])})"
        return body, value

    def network(self, states: States) -> LayeredNetwork:
        squashing = SQUASHINGS.get(self.ending[-1]) if self.ending else None
        if squashing in SOFTMAXES and (self.readout == "steps" or self.chain[-1].outputs == 1):
            what = "at each step" if self.readout == "steps" else "over a single number"
            raise UnsupportedModelError(
                f"The model ends in a softmax {what}, which cannot be verified: leave it out."
            )
        follows = [*self.between, *self.ending[: -1 if squashing else None], "none"]
        last = last_recurrent(self.chain)
        layers: list[Layer] = []
        for k, (part, after) in enumerate(
            zip(self.chain, map(activation_of, follows), strict=False)
        ):
            if isinstance(part.content, Dense):
                layers.append(replace(part.content, activation=after))
                continue
            if isinstance(part.content, Stack):
                *lower, top = recurrent_layers(part, self.activations[k], states)
                layers += [*lower, *(self._read(top) if k == last else [top])]
            else:
                layers.append(part.content)
            layers += [Activate(f"after {layers[-1].name}", after)] if after else []
        limits.LAYERS.check(len(layers), "The model")
        return LayeredNetwork(
            features=self.chain[0].inputs,
            steps=states_read(self.chain) if self.readout == "all" else None,
            squashing=squashing,
            per_step=self.readout == "steps"
            or (self.readout == "all" and not states_read(self.chain)),
            layers=tuple(layers),
        )

    def _read(self, top: Recurrent) -> list[Layer]:
        if self.readout == "max":
            return [top, Maximum(f"after {top.name}")]
        return [top if self.readout == "steps" else replace(top, readout=Readout(self.readout))]


def states_read(chain: Chain) -> int | None:
    """How many of the last recurrent module's states its head takes at once, if it has a head."""
    stack, *head = chain[last_recurrent(chain) :]
    return head[0].inputs // stack.outputs if head else None


def cells_of(stack: Stack, activation: str) -> list[list[Cell]]:
    return [
        [
            LstmCell(direction.weights, direction.projection)
            if stack.kind == "lstm"
            else GruCell(direction.weights)
            if stack.kind == "gru"
            else SimpleCell(direction.weights, activation_of(activation))
            for direction in level
        ]
        for level in stack.levels
    ]


def recurrent_layers(part: Part, activation: str, states: States) -> list[Recurrent]:
    assert isinstance(part.content, Stack)
    name, levels = shown(part.name), cells_of(part.content, activation)
    return [
        Recurrent(
            f"{name}[{k}]" if len(levels) > 1 else name,
            level[0],
            level[1] if len(level) > 1 else None,
            initial=tuple(states.get(part, [])[k * len(level) : (k + 1) * len(level)]),
        )
        for k, level in enumerate(levels)
    ]
