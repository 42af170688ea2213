"""What a pickled module records: its Sequentials, and members that only `forward` can place."""

from dataclasses import dataclass, field

from hybrid_verifier.errors import UnsupportedModelError
from hybrid_verifier.formats.files import shown
from hybrid_verifier.formats.pytorch.checkpoint import Module, is_among
from hybrid_verifier.formats.pytorch.ordering import Chain
from hybrid_verifier.formats.pytorch.parts import Part
from hybrid_verifier.formats.pytorch.spelling import name_of

_INERT = {"Dropout", "Dropout1d", "Dropout2d", "AlphaDropout", "Identity", "Flatten"}
_CONTAINERS = {"Sequential", "ModuleList", "ModuleDict"}
_POOLS = {"AdaptiveAvgPool1d": "mean", "AdaptiveMaxPool1d": "max"}
_POOLINGS = {"mean": "mean", "avg": "mean", "average": "mean", "max": "max"}


@dataclass(frozen=True)
class Members:
    """Functions are named as `spelling` does, and poolings as readouts."""

    after: dict[int, str] = field(default_factory=dict)
    """What follows a part, by its place in the chain. The last part has `ending`."""
    ending: tuple[str, ...] = ()
    loose: dict[str, str] = field(default_factory=dict)
    """What each member that has no known place is, by the member's name."""


def members_of(chain: Chain, modules: dict[str, Module], ignored: list[str]) -> Members:
    rows = [_neighbours(part, modules) for part in chain]
    for name in rows[0][0]:
        if modules[name].torch_class not in _INERT:
            raise _unsupported(modules[name])
    after = {}
    for k, successor in enumerate(chain[1:]):
        row = rows[k][1]
        closed = successor.name in row
        between = row[: row.index(successor.name)] if closed else row + rows[k + 1][0]
        functions = _functions([modules[name] for name in between], most=1)
        if functions or closed:
            after[k] = functions[0] if functions else "none"
    ending = _functions([modules[name] for name in rows[-1][1]], most=2)
    placed = {name for row in rows for side in row for name in side}
    placed |= {key.rpartition(".")[0] for part in chain for key in part.keys}
    loose: dict[str, str] = {}
    for name, module in modules.items():
        if name in placed or is_among(name, ignored):
            continue
        if module.members:
            loose |= _poolings(name, module, ignored)
        elif not (module.torch_class in _INERT | _CONTAINERS or module.is_for_training):
            loose[name] = _POOLS.get(module.torch_class or "") or _function(module)
    return Members(after, ending, loose)


def _poolings(name: str, module: Module, ignored: list[str]) -> dict[str, str]:
    """Attributes such as `self.pooling = "mean"`."""
    found = {
        f"{name}.{key}".removeprefix("."): _POOLINGS[str(value).lower()]
        for key, value in module.settings.items()
        if str(value).lower() in _POOLINGS and ("pool" in key or "readout" in key)
    }
    return {key: value for key, value in found.items() if key not in ignored}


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


def _functions(row: list[Module], most: int) -> tuple[str, ...]:
    active = [module for module in row if module.torch_class not in _INERT]
    if len(active) > most:
        raise _unsupported(active[most])
    return tuple(map(_function, active))


def _function(module: Module) -> str:
    try:
        return name_of(module.torch_class or "", module.settings)
    except ValueError:
        raise _unsupported(module) from None


def _unsupported(module: Module) -> UnsupportedModelError:
    return UnsupportedModelError(
        f"The model holds {shown(module.kind)}, which flags cannot express as it stands: give the "
        "model's class with --module FILE.py:NAME, or save it with torch.export."
    )
