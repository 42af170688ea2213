"""The order in which `forward` applies the modules, which a state dict does not record."""

import re
from collections.abc import Iterator, Mapping
from itertools import combinations, islice
from typing import Any

from numpy.typing import NDArray

from hybrid_verifier.errors import ChoiceError, InputError
from hybrid_verifier.formats.files import listed, shown
from hybrid_verifier.formats.pytorch.entries import FORMS, part_of
from hybrid_verifier.formats.pytorch.parts import Part, misfit
from hybrid_verifier.formats.reading import READOUTS, Reading, split
from hybrid_verifier.network.norms import LayerNorm

Chain = tuple[Part, ...]

_CHAINS_TRIED = 5_000
_ORDERS_SHOWN = 6
# Such layers can have the shapes of a stack, and are not applied as one.
_ATTENTION = re.compile(
    r"attn|attention|score|query|energy|align|context|gate|skip|shortcut|residual|"
    r"(?<![a-z])(att|key|pool|[qkv])(?![a-z])",
    re.IGNORECASE,
)
_SIDE_BRANCH = re.compile(r"decod|(?<![a-z])dec(?![a-z])|backward|bwd|reverse", re.IGNORECASE)


def orders(parts: list[Part], reading: Reading) -> list[Chain]:
    """All that fit the shapes, the file's own first."""
    earlier = {b: {a for a in parts if (gap(a, b) or 0) > 0} for b in parts}
    chains = list(islice(_chains((), parts, earlier), _CHAINS_TRIED))
    if len(chains) == _CHAINS_TRIED:
        raise ChoiceError(
            f"The layers {names(tuple(parts))} fit in many ways: add --order.", "order"
        )
    if whole := [chain for chain in chains if len(chain) == len(parts)]:
        flat = reading.readout == "all"
        fitting = [chain for chain in whole if (readouts(chain) == ["all"]) == flat]
        return fitting if reading.readout and fitting else whole
    recurrent = (chain for chain in chains if any(part.levels for part in chain))
    best = max(recurrent, key=lambda c: sum(not _ATTENTION.search(p.name) for p in c), default=())
    raise misfit(key for part in parts if part not in best for key in part.keys)


def only_order(chains: list[Chain], defined: Chain | None, readout: str | None) -> Chain:
    """The order, if the file leaves no doubt of it, or of its being a plain stack.

    Orders that start from another number of features are no rivals: the inputs refute the wrong
    ones. Nor is one with no head, unless the layers were `defined` in that order.
    """
    chains = [c for c in chains if c == defined or not c[-1].levels] or chains
    chain = min(chains, key=lambda chain: (_numbers_out_of_order(chain), chain != defined))
    _require_plain(chain, readout)
    if len(rivals := [names(c) for c in chains if c[0].inputs == chain[0].inputs]) > 1:
        choices = "".join(f"\n  --order {shown(rival)}" for rival in rivals[:_ORDERS_SHOWN])
        raise ChoiceError(
            "The layers fit together in more than one order. Let --expect FILE find it from your "
            f"model's own outputs, give its class with --module FILE.py:NAME, or say it:{choices}",
            "order",
            tuple(rivals),
        )
    return chain


def names(chain: Chain) -> str:
    """As `--order` lists them. A stored initial state stands before its module."""
    return ",".join(name for part in chain for name in (*part.start, part.entry or part.name))


def last_recurrent(chain: Chain) -> int:
    return max(k for k, part in enumerate(chain) if part.levels)


def attends(chain: Chain) -> bool:
    """Whether attention pools the steps, in place of a readout."""
    return any(part.kind == "attention" for part in chain)


def states_read(chain: Chain) -> int | None:
    """How many of the last recurrent module's states its head takes at once, if it has a head."""
    stack, *head = chain[last_recurrent(chain) :]
    return head[0].inputs // stack.outputs if head else None


def readouts(chain: Chain, distinct: bool = False) -> list[str]:
    """Those that fit the head. If `distinct`, without those that repeat another."""
    if attends(chain):
        return ["steps"]
    if (states_read(chain) or 1) > 1:
        return ["all"]
    repeats = ("all", "final") if chain[last_recurrent(chain)].directions == 1 else ("all",)
    return [readout for readout in READOUTS if not (distinct and readout in repeats)]


def gap(a: Part, b: Part) -> int | None:
    """How many places `b` comes after `a`, if both are members of one `nn.Sequential`."""
    (parent, _, i), (other, _, j) = a.name.rpartition("."), b.name.rpartition(".")
    return int(j) - int(i) if parent == other and i.isdecimal() and j.isdecimal() else None


def named(parts: list[Part], order: str, arrays: Mapping[str, NDArray[Any]]) -> Chain:
    """The order that the user gives. `arrays` are those that may be a mean or a scale."""
    by_name, given = {part.name: part for part in parts}, split(order)
    starts, found = {key for part in parts for key in part.start}, list[Part]()
    scales = given[0].startswith("standardise:") if given else False
    for entry in (entry for entry in given[scales:] if entry not in starts):
        if entry in by_name and by_name[entry].kind != "conv":
            found.append(by_name[entry])
        elif entry in by_name or ":" in entry:
            found.append(part_of(entry, by_name, {}, found[-1].outputs if found else 0))
    if scales and found:
        found.insert(0, part_of(given[0], {}, arrays, found[0].inputs))
    chain = tuple(found)
    keys = sorted(key for part in chain if part.kind != "scaler" for key in part.keys)
    if keys != sorted(key for part in parts for key in part.keys) or ",".join(given) != names(
        chain
    ):
        raise InputError(f"--order must name each of {listed(split(names(tuple(parts))))} once.")
    kinds = [part.kind for part in chain]
    head = kinds[last_recurrent(chain) :]
    if {"conv", "pool"} & {*head} or kinds.count("attention") > min(1, head.count("attention")):
        raise InputError(
            "--order takes convolutions and pooling before the last recurrent layer, and one "
            "attention after it: give any other model's class with --module FILE.py:NAME."
        )
    for k, part in enumerate(chain[1:], 1):
        if not _follows(chain[k - 1], part, list(chain[k:])):
            raise InputError(
                f"{shown(part.name)} reads {part.inputs} values, and {shown(chain[k - 1].name)} "
                f"gives {chain[k - 1].outputs}: correct --order."
            )
    return chain


def _require_plain(chain: Chain, readout: str | None) -> None:
    """Names and shapes only raise doubts here. They never settle one."""
    dense, later = [p for p in chain if not p.levels], [p for p in chain if p.levels][1:]
    each_step = readout in ("steps", "all") or chain[-1].levels
    rebuilds = each_step and chain[-1].outputs == chain[0].inputs
    # A lone head is the head, whatever it is called.
    attention = [p for p in dense if dense != [chain[-1]] and _ATTENTION.search(p.name)]
    decoders = [part for part in later if rebuilds or _SIDE_BRANCH.search(part.name)]
    plain = "each layer does just read the one before"
    if convolutions := [key for part in chain if part.kind == "conv" for key in part.keys]:
        raise ChoiceError(
            f"The weights {listed(convolutions)} are a convolution's, and the file does not hold "
            "its padding, its stride or any pooling. Let --expect FILE find them from your model's "
            "own outputs, give its class with --module FILE.py:NAME, or add them to --order "
            f"{shown(names(chain), 200)}, as {FORMS}.",
            "order",
        )
    norms = [p for p in chain if isinstance(p.layers[0], LayerNorm) and p.settings is None]
    as_stored = "the layer starts from just these, and from zero for any other"
    doubts = (
        ([key for part in attention for key in part.keys], "attention or a side branch", plain),
        ([key for part in decoders for key in part.keys], "a decoder", plain),
        ([key for p in norms for key in p.keys], "a normalisation", "that is an nn.LayerNorm"),
        ([key for part in chain for key in part.start], "an initial state", as_stored),
    )
    for keys, what, condition in doubts:
        if keys:
            raise ChoiceError(
                f"The weights {listed(keys)} look like {what}, and the file does not say how they "
                f"are used: give the model's class with --module FILE.py:NAME. If {condition}, "
                f"show it with --expect FILE, or say so with --order {shown(names(chain))}.",
                "order",
                (names(chain),),
            )


def _chains(start: Chain, rest: list[Part], earlier: dict[Part, set[Part]]) -> Iterator[Chain]:
    yield start
    for part in rest:
        fits = _follows(start[-1], part, rest) if start else part.kind != "attention"
        if fits and earlier[part].isdisjoint(rest):
            yield from _chains((*start, part), [p for p in rest if p is not part], earlier)


def _follows(previous: Part, part: Part, rest: list[Part]) -> bool:
    # A head may read the last recurrent layer's states at all steps.
    is_after = not any(other.levels for other in rest)
    if part.kind == "embedding" or (part.kind == "conv" and is_after):
        return False
    if part.kind == "attention" and not is_after:
        return False
    is_head = previous.levels and is_after and part.kind != "attention"
    return part.inputs % previous.outputs == 0 if is_head else part.inputs == previous.outputs


def _numbers_out_of_order(chain: Chain) -> bool:
    """Whether a layer named like `fc2` comes before one named like `fc1`."""
    found = [re.fullmatch(r"(.*?)(\d{1,9})", part.name) for part in chain]
    pairs = combinations(filter(None, found), 2)
    return any(a[1] == b[1] and int(a[2]) > int(b[2]) for a, b in pairs)
