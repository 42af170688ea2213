"""The order in which `forward` applies the modules, which a state dict does not record."""

import re
from collections.abc import Iterator
from itertools import combinations, islice

from hybrid_verifier.errors import ChoiceError, InputError
from hybrid_verifier.formats.files import listed, shown
from hybrid_verifier.formats.pytorch.parts import Part, misfit
from hybrid_verifier.formats.reading import READOUTS, Reading, split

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
    """The order that is given, or else all that fit the shapes, the file's own first."""
    if reading.order:
        return [_named(parts, split(reading.order))]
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
    best = max(recurrent, key=lambda chain: sum(not _ATTENTION.search(p.name) for p in chain))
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
    return ",".join(name for part in chain for name in (*part.start, part.name))


def last_recurrent(chain: Chain) -> int:
    return max(k for k, part in enumerate(chain) if part.levels)


def states_read(chain: Chain) -> int | None:
    """How many of the last recurrent module's states its head takes at once, if it has a head."""
    stack, *head = chain[last_recurrent(chain) :]
    return head[0].inputs // stack.outputs if head else None


def readouts(chain: Chain, distinct: bool = False) -> list[str]:
    """Those that fit the head. If `distinct`, without those that repeat another."""
    if (states_read(chain) or 1) > 1:
        return ["all"]
    repeats = ("all", "final") if chain[last_recurrent(chain)].directions == 1 else ("all",)
    return [readout for readout in READOUTS if not (distinct and readout in repeats)]


def gap(a: Part, b: Part) -> int | None:
    """How many places `b` comes after `a`, if both are members of one `nn.Sequential`."""
    (parent, _, i), (other, _, j) = a.name.rpartition("."), b.name.rpartition(".")
    return int(j) - int(i) if parent == other and i.isdecimal() and j.isdecimal() else None


def _named(parts: list[Part], given: list[str]) -> Chain:
    by_name = {part.name: part for part in parts}
    chain = tuple(by_name[name] for name in dict.fromkeys(given) if name in by_name)
    if len(chain) < len(parts) or ",".join(given) != names(chain):
        raise InputError(f"--order must name each of {listed(split(names(tuple(parts))))} once.")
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
    as_stored = "the layer starts from just these, and from zero for any other"
    doubts = (
        ([key for part in attention for key in part.keys], "attention or a side branch", plain),
        ([key for part in decoders for key in part.keys], "a decoder", plain),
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
        if earlier[part].isdisjoint(rest) and (not start or _follows(start[-1], part, rest)):
            yield from _chains((*start, part), [p for p in rest if p is not part], earlier)


def _follows(previous: Part, part: Part, rest: list[Part]) -> bool:
    # A head may read the last recurrent layer's states at all steps.
    is_head = previous.levels and not any(other.levels for other in rest)
    return part.inputs % previous.outputs == 0 if is_head else part.inputs == previous.outputs


def _numbers_out_of_order(chain: Chain) -> bool:
    """Whether a layer named like `fc2` comes before one named like `fc1`."""
    found = [re.fullmatch(r"(.*?)(\d{1,9})", part.name) for part in chain]
    pairs = combinations(filter(None, found), 2)
    return any(a[1] == b[1] and int(a[2]) > int(b[2]) for a, b in pairs)
