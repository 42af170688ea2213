"""What follows each module: activations have no weights, so a state dict leaves them out."""

import math
from dataclasses import dataclass

from hybrid_verifier.errors import InputError, UnsupportedModelError
from hybrid_verifier.formats.files import listed, shown
from hybrid_verifier.formats.pytorch.checkpoint import Module
from hybrid_verifier.formats.pytorch.ordering import Chain
from hybrid_verifier.formats.pytorch.parts import Part
from hybrid_verifier.network.activations import (
    HARD_SIGMOID,
    HARD_TANH,
    RELU,
    SIGMOID,
    TANH,
    Activation,
    Ramp,
    Rectifier,
)
from hybrid_verifier.network.layers import Dense, Normalise
from hybrid_verifier.network.network import Squashing

_DEFAULT_LEAK = 0.01
_NAMED: dict[str, Activation | None] = {
    "relu": RELU,
    "tanh": TANH,
    "sigmoid": SIGMOID,
    "leakyrelu": Rectifier(_DEFAULT_LEAK),
    "hardsigmoid": HARD_SIGMOID,
    "hardtanh": HARD_TANH,
    "none": None,
}
_CHOICES = "relu, tanh, sigmoid, leaky_relu[:slope], hard_sigmoid, hard_tanh or none"
_SOFTMAXES: dict[str | None, Squashing] = {"LogSoftmax": "log_softmax", "Softmax": "softmax"}
_SQUASHING: dict[str | None, Squashing] = {**_SOFTMAXES, "Sigmoid": "sigmoid"}
_INERT = {"Dropout", "Dropout1d", "Dropout2d", "AlphaDropout", "Identity", "Flatten"}
_CONTAINERS = {"Sequential", "ModuleList", "ModuleDict"}
_AVERAGES = {"AdaptiveAvgPool1d"}


@dataclass(frozen=True)
class Between:
    """The activation after each part of a chain, and the squashing after the last."""

    activations: list[Activation | None]
    squashing: Squashing | None


def named_activation(text: str) -> Activation | None:
    name, colon, slope = text.strip().lower().replace("_", "").partition(":")
    name = name.replace("-", "").replace(" ", "")
    if name in _NAMED and not colon:
        return _NAMED[name]
    try:
        leak = float(slope) if name == "leakyrelu" else math.nan
    except ValueError:
        leak = math.nan
    if math.isnan(leak):
        raise InputError(f"The activation {shown(text)!r} is unknown: use {_CHOICES}.")
    return Rectifier(leak)


def between(chain: Chain, modules: dict[str, Module], flag: str | None) -> Between | str:
    """What follows each part, or else the flag to ask for.

    The flag holds one name for all hidden dense layers, or a name for each part.
    """
    recorded, squashing = _recorded(chain, modules)
    names = [] if flag is None else [named_activation(name) for name in flag.split(",")]
    hidden = [k for k, part in enumerate(chain[:-1]) if isinstance(part.content, Dense)]
    unknown = [k for k in hidden if not _is_recorded(chain, k, recorded)]
    loose = _loose_activations(chain, modules, have_a_place=bool(names or unknown))
    layers = listed(part.name for part in chain)
    each = f"--head-activation with {len(chain)} names, for what follows each of {layers}"
    if len(names) > 1:
        if len(names) != len(chain):
            raise InputError(f"--head-activation has {len(names)} names: give {each}.")
        given = dict(enumerate(names))
    elif names and not hidden and names != [None]:
        raise InputError(
            f"The model has no hidden dense layer: leave out the flag, or give {each}."
        )
    elif loose and len(names) < len(chain):
        return f"{each} (the module has {listed(loose)}, and does not say where it applies)"
    else:
        spots = {k: _spot(chain, k) for k in hidden}
        if any(spots[k] is None for k in unknown) and names != [None]:
            return f"{each} (such as none,none,relu,none)"
        if unknown and not names:
            after = listed(chain[k].name for k in unknown)
            return f"--head-activation for what follows {after} ({_CHOICES})"
        given = {
            spot: names[0] for k in unknown or hidden if names and (spot := spots[k]) is not None
        }
    for k in given.keys() & recorded.keys():
        if given[k] != recorded[k]:
            raise InputError(
                f"The file records {recorded[k] or 'no activation'} after "
                f"{shown(chain[k].name)}: leave out --head-activation, or make it agree."
            )
    activations = [(given | recorded).get(k) for k in range(len(chain))]
    if activations[-1] == SIGMOID and not squashing:
        return Between([*activations[:-1], None], "sigmoid")
    return Between(activations, squashing or _loose_softmax(chain, modules))


def averages(modules: dict[str, Module]) -> bool:
    """Whether a pickled module has a member that may pool the states over time."""
    return any(module.torch_class in _AVERAGES for module in modules.values())


def unplaced(chain: Chain, modules: dict[str, Module]) -> dict[str, Module]:
    """A pickled module's weightless members that only its `forward` could place."""
    placed = {name for part in chain for row in _neighbours(part, modules) for name in row}
    placed |= {part.name for part in chain}
    harmless = _INERT | _CONTAINERS | _AVERAGES
    return {
        name: module
        for name, module in modules.items()
        if not (module.members or name in placed or module.torch_class in harmless)
        and not module.kind.endswith("Loss")
        and not module.kind.startswith("torchmetrics.")
    }


def _loose_activations(chain: Chain, modules: dict[str, Module], have_a_place: bool) -> list[str]:
    """The names of those whose place is open. A loose member of an unknown kind is refused.

    A sigmoid's place is open even if hidden layers could take it, since it may well be last.
    """
    loose = unplaced(chain, modules).items()
    found = {name: _activation_of(m) for name, m in loose if m.torch_class not in _SOFTMAXES}
    return [name for name, f in found.items() if f == SIGMOID or not have_a_place]


def _loose_softmax(chain: Chain, modules: dict[str, Module]) -> Squashing | None:
    """A softmax can only be last."""
    kinds = {module.torch_class for module in unplaced(chain, modules).values()}
    return next((name for kind, name in _SOFTMAXES.items() if kind in kinds), None)


def _is_recorded(chain: Chain, dense: int, recorded: dict[int, Activation | None]) -> bool:
    normalised = isinstance(chain[dense + 1].content, Normalise) and dense + 2 < len(chain)
    return dense in recorded and (not normalised or dense + 1 in recorded)


def _spot(chain: Chain, dense: int) -> int | None:
    """Which part a dense layer's activation follows. Around a batch normalisation it is open."""
    if not isinstance(chain[dense + 1].content, Normalise):
        return dense
    (parent, _, a), (other, _, b) = (part.name.rpartition(".") for part in chain[dense : dense + 2])
    adjacent = parent == other and a.isdecimal() and b.isdecimal() and int(a) + 1 == int(b)
    return dense + 1 if adjacent and dense + 2 < len(chain) else None


def _recorded(
    chain: Chain, modules: dict[str, Module]
) -> tuple[dict[int, Activation | None], Squashing | None]:
    """What a pickled module's `nn.Sequential`s say follows each part, by its place in the chain."""
    recorded: dict[int, Activation | None] = {}
    squashing = None
    for name in _neighbours(chain[0], modules)[0]:
        if modules[name].torch_class not in _INERT:
            raise _unsupported(modules[name])
    for k, part in enumerate(chain):
        successor = chain[k + 1] if k + 1 < len(chain) else None
        members, closed = _members_between(part, successor, modules)
        if not successor and members and members[-1].torch_class in _SQUASHING:
            squashing = _SQUASHING[members.pop().torch_class]
        if len(members) > 1:
            raise _unsupported(members[1])
        if members or closed:
            recorded[k] = _activation_of(members[0]) if members else None
    return recorded, squashing


def _members_between(
    part: Part, successor: Part | None, modules: dict[str, Module]
) -> tuple[list[Module], bool]:
    """The modules that Sequentials apply between two parts, and whether that is all there is."""
    _, after = _neighbours(part, modules)
    before = _neighbours(successor, modules)[0] if successor else []
    closed = successor is not None and successor.name in after
    names = after[: after.index(successor.name)] if successor and closed else after + before
    members = [modules[name] for name in names]
    return [module for module in members if module.torch_class not in _INERT], closed


def _neighbours(part: Part, modules: dict[str, Module]) -> tuple[list[str], list[str]]:
    """The leaves before and after `part` in the outermost Sequential that applies it."""

    def leaves(name: str) -> list[str]:
        if modules[name].torch_class != "Sequential":
            return [name]
        inside = (f"{name}.{member}".removeprefix(".") for member in modules[name].members)
        return [leaf for member in inside if member in modules for leaf in leaves(member)]

    for name in modules:
        if part.name.startswith(name) and part.name in (row := leaves(name)):
            return row[: row.index(part.name)], row[row.index(part.name) + 1 :]
    return [], []


def _activation_of(module: Module) -> Activation | None:
    match module.torch_class, module.settings:
        case "LeakyReLU", {"negative_slope": float(leak)}:
            return Rectifier(leak)
        case "Hardtanh" | "ReLU6", {"min_val": float(low), "max_val": float(high)}:
            return Ramp(low, high, low, high)
        case ("ReLU" | "Tanh" | "Sigmoid" | "Hardsigmoid") as name, _:
            return named_activation(name)
    raise _unsupported(module)


def _unsupported(module: Module) -> UnsupportedModelError:
    return UnsupportedModelError(
        f"The model applies {shown(module.kind)} where a file cannot express it: pass the live "
        "module to hv.load, or export it to ONNX."
    )
