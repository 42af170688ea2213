"""Asks for what a state dict leaves open, with each choice as the `forward` that it stands for."""

from dataclasses import replace

from hybrid_verifier.errors import ChoiceError
from hybrid_verifier.formats.files import listed, shown
from hybrid_verifier.formats.pytorch.between import OPEN, hidden_places
from hybrid_verifier.formats.pytorch.forward import Forward, states_read
from hybrid_verifier.formats.pytorch.ordering import Chain, last_recurrent
from hybrid_verifier.formats.pytorch.parts import Stack
from hybrid_verifier.formats.pytorch.spelling import CHOICES
from hybrid_verifier.formats.reading import READOUTS, flag


def readouts(chain: Chain, distinct: bool) -> tuple[str, ...]:
    """Those that fit the head. If `distinct`, without those that repeat another."""
    if (states_read(chain) or 1) > 1:
        return ("all",)
    stack = chain[last_recurrent(chain)].content
    one_way = isinstance(stack, Stack) and stack.directions == 1
    repeats = ("all", "final" if one_way else "") if distinct else ()
    return tuple(readout for readout in READOUTS if readout not in repeats)


def question(forward: Forward, unfit: str = "") -> ChoiceError:
    """For a `forward` with `OPEN` places, one of which may be that of an `unfit` readout."""
    chain, fitting = forward.chain, readouts(forward.chain, distinct=False)
    fitting = tuple(readout for readout in fitting if readout != "all") or fitting
    sketch = replace(
        forward,
        readout=fitting[0] if forward.readout == OPEN else forward.readout,
        between=_filled(forward, "f"),
    )
    rows: list[tuple[str, str, str]] = []
    if forward.readout == OPEN:
        rows += [("readout", name, replace(sketch, readout=name).lines()[1]) for name in fitting]
    if OPEN in forward.activations:
        rows += [("activation", f, f'nn.RNN(…, nonlinearity="{f}")') for f in ("tanh", "relu")]
    if OPEN in forward.between:
        places = {k for k, function in enumerate(forward.between) if function == OPEN}
        alike = places <= {spots[0] for spots in hidden_places(chain) if len(spots) == 1}
        for f in ("relu", "none"):
            each = _filled(forward, f)
            value = f if alike else ",".join([*each, "none"])
            rows.append(("head_activation", value, _changed(sketch, replace(sketch, between=each))))
    if not forward.ending:
        rows += [("final_activation", "sigmoid", replace(sketch, ending=("sigmoid",)).lines()[1])]
    flags = [f"{flag(option)} {value}" for option, value, _ in rows]
    lines = [
        f"--readout {unfit} does not fit: {_head(chain)}." if unfit else "",
        "The file holds weights, and not forward. Add one of:",
        "  --expect FILE          your model's own outputs on these inputs, to find forward from",
        "  --module FILE.py:NAME  your model's class, to read forward from",
        f"Or add the flags for what it returns, if that is exactly one of these, after "
        f"{sketch.lines()[0]}:",
        *(f"  {f:{max(map(len, flags))}}  {row[2]}" for f, row in zip(flags, rows, strict=True)),
        f"--head-activation takes one of {CHOICES}; or {len(chain)} names, for what follows each "
        f"of {listed(part.name for part in chain)}." * (OPEN in forward.between),
    ]
    option = rows[0][0]
    choices = tuple(value for name, value, _ in rows if name == option)
    return ChoiceError("\n".join(filter(None, lines)), option, choices)


def _changed(sketch: Forward, filled: Forward) -> str:
    return "; ".join(
        new for old, new in zip(sketch.lines(), filled.lines(), strict=True) if old != new
    )


def _filled(forward: Forward, function: str) -> tuple[str, ...]:
    return tuple(function if name == OPEN else name for name in forward.between)


def _head(chain: Chain) -> str:
    head = chain[last_recurrent(chain) + 1]
    return f"{shown(head.name)} reads {states_read(chain)} states at once"
