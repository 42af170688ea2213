"""A `forward` that applies its modules in turn: as a network, as Python, and as a question."""

import re
from dataclasses import dataclass, replace

from hybrid_verifier import limits
from hybrid_verifier.errors import ChoiceError, InputError, UnsupportedModelError
from hybrid_verifier.formats.files import listed, shown
from hybrid_verifier.formats.pytorch.between import OPEN, hidden_places
from hybrid_verifier.formats.pytorch.ordering import (
    Chain,
    attends,
    last_recurrent,
    readouts,
    states_read,
)
from hybrid_verifier.formats.pytorch.parts import Embedded
from hybrid_verifier.formats.pytorch.spelling import CHOICES, SOFTMAXES, SQUASHINGS, activation_of
from hybrid_verifier.formats.reading import flag
from hybrid_verifier.network.layers import Activate, Dense, Layer, LayeredNetwork, Maximum
from hybrid_verifier.options import Readout

USUAL_SETTINGS = {
    "activation": {f: f'nn.RNN(…, nonlinearity="{f}")' for f in ("tanh", "relu")},
    "norm_eps": {"1e-5": "nn.BatchNorm1d(…)", "1e-3": "nn.BatchNorm1d(…, eps=1e-3)"},
}
"""For what a part may leave unsaid: the values that are offered and tried, and their code."""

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
    readout: str
    between: tuple[str, ...]
    ending: tuple[str, ...]

    @property
    def has_odd_softmax(self) -> bool:
        """Whether it ends in a softmax over a single number."""
        return self.chain[-1].outputs == 1 and not set(self.ending).isdisjoint(SOFTMAXES)

    def network(self) -> LayeredNetwork:
        if self.has_odd_softmax:
            raise UnsupportedModelError(
                "The model ends in a softmax over a single number, which is constant: use a "
                "sigmoid."
            )
        squashing = SQUASHINGS.get(self.ending[-1]) if self.ending else None
        follows = [*self.between, *self.ending[: -1 if squashing else None], "none"]
        layers: list[Layer] = []
        for k, part in enumerate(part.with_starts() for part in self.chain):
            layers += part.layers
            if k == last_recurrent(self.chain) and self.readout == "max":
                layers.append(Maximum(f"after {layers[-1].name}"))
            elif k == last_recurrent(self.chain) and self.readout != "steps":
                layers[-1] = replace(part.levels[-1], readout=Readout(self.readout))
            if (after := activation_of(follows[k])) and isinstance(layers[-1], Dense):
                layers[-1] = replace(layers[-1], activation=after)
            elif after:
                layers.append(Activate(f"after {layers[-1].name}", after))
        limits.LAYERS.check(len(layers), "The model")
        steps = states_read(self.chain) if self.readout == "all" else None
        if steps and any(part.kind in ("conv", "pool") for part in self.chain):
            raise UnsupportedModelError(
                "The head reads all the steps, and after a convolution the file does not show how "
                "many the input has: give the model's class with --module FILE.py:NAME."
            )
        per_step = self.readout in ("steps", "all") and not (steps or attends(self.chain))
        is_tagger = per_step and self.readout == "steps" and squashing in SOFTMAXES
        return LayeredNetwork(
            embedding=layers[0].embedding if isinstance(layers[0], Embedded) else None,
            softmax_width=self.chain[-1].outputs if is_tagger else None,
            features=self.chain[0].inputs,
            steps=steps,
            squashing=squashing,
            per_step=per_step,
            states=tuple(spec for part in self.chain for spec in part.specs if not part.start),
            layers=tuple(layers),
        )

    def lines(self) -> tuple[str, str]:
        """What the last recurrent module gives, and what is returned."""
        value, body = "x", ""
        for k, part in enumerate(self.chain):
            value = re.sub(r"\.(\d+)(?![^.])", r"[\1]", shown(part.name)) + f"({value})"
            if k == last_recurrent(self.chain):
                body = f"out, {'(h_n, c_n)' if part.kind == 'lstm' else 'h_n'} = {value}"
                value = _READ[self.readout][(part.settings or {}).get("batch_first") == 0]
                if self.readout == "final" and part.directions == 2:
                    value = "torch.cat([h_n[-2], h_n[-1]], 1)"
            elif part.levels:
                value += "[0]"
            for function in self.between[k : k + 1] or self.ending:
                name, *numbers = function.split(":")
                value = value if name == "none" else f"{name}({', '.join([value, *numbers])})"
        return body, value

    def filled(self, function: str) -> "Forward":
        """With this in each `OPEN` place between the parts."""
        return replace(self, between=tuple(function if f == OPEN else f for f in self.between))


def require_complete(forward: Forward) -> None:
    """Asks for all that is open at once, with each choice as the code that it stands for."""
    chain, fitting = forward.chain, readouts(forward.chain)
    sketch, rows = forward.filled("f"), []
    if forward.readout not in fitting:
        offered = [readout for readout in fitting if readout != "all"] or fitting
        sketch = replace(sketch, readout=offered[0])
        rows += [("readout", name, replace(sketch, readout=name).lines()[1]) for name in offered]
    for option, values in USUAL_SETTINGS.items():
        if any(part.unsaid == option for part in chain):
            rows += [(option, value, code) for value, code in values.items()]
    if places := {k for k, function in enumerate(forward.between) if function == OPEN}:
        alike = places <= {spots[0] for spots in hidden_places(chain) if len(spots) == 1}
        for function in ("relu", "none"):
            filled = replace(forward.filled(function), readout=sketch.readout)
            changed = "; ".join(line for line in filled.lines() if line not in sketch.lines())
            value = function if alike else ",".join([*filled.between, "none"])
            rows.append(("head_activation", value, changed))
    if not rows:
        return
    if not forward.ending:
        rows.append(("final_activation", "sigmoid", f"sigmoid({sketch.lines()[1]})"))
    flags = [f"{flag(option)} {value}" for option, value, _ in rows]
    lines = [
        "The file holds weights, and not forward. Add one of:",
        "  --expect FILE          your model's own outputs on these inputs, to find forward from",
        "  --module FILE.py:NAME  your model's class, to read forward from",
        f"Or add the flags for what it returns, if that is exactly one of these, after "
        f"{sketch.lines()[0]}:",
        *(f"  {f:{max(map(len, flags))}}  {row[2]}" for f, row in zip(flags, rows, strict=True)),
    ]
    if places:
        lines.append(
            f"--head-activation takes one of {CHOICES}; or {len(chain)} names, for what follows "
            f"each of {listed(part.name for part in chain)}."
        )
    if forward.readout not in (OPEN, *fitting) and attends(chain):
        raise InputError("The attention in --order reads out the steps: leave out --readout.")
    if forward.readout not in (OPEN, *fitting):
        head = shown(chain[last_recurrent(chain) + 1].name)
        cause = f"{head} reads {states_read(chain)} states at once"
        raise InputError("\n".join([f"--readout {forward.readout} does not fit: {cause}.", *lines]))
    choices = tuple(value for option, value, _ in rows if option == rows[0][0])
    raise ChoiceError("\n".join(lines), rows[0][0], choices)
