"""The orders that a model's own outputs are asked to choose from, with the usual settings."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import permutations, product

from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.pytorch.entries import attention
from hybrid_verifier.formats.pytorch.ordering import Chain, names, orders
from hybrid_verifier.formats.pytorch.parts import Part
from hybrid_verifier.formats.pytorch.state_dict import StateDict
from hybrid_verifier.network.sliding import Convolution

_ORDERS, _ORDERS_WITH_CONVOLUTIONS, _MOST_DENSE = 24, 2, 8
_POOLS = ("max_pool:2", "avg_pool:2", "max_pool:3", "max_pool:4")


def orders_to_try(file: StateDict) -> list[str]:
    if file.reading.order:
        return [file.reading.order]
    chains, failures = [], []
    for parts in (file.parts, *_with_attention(file.parts)):
        try:
            chains += orders(parts, file.reading)[:_ORDERS]
        except InputError as error:
            failures.append(error)
    if not chains:
        raise failures[0]
    if any(part.kind == "conv" for part in file.parts):
        found = [order for c in chains[:_ORDERS_WITH_CONVOLUTIONS] for order in _with_windows(c)]
    else:
        found = [*map(names, chains)]
    fronts = [f"standardise:{mean}:{scale}," for mean, scale in file.scalers]
    return [*dict.fromkeys(front + order for front in ("", *fronts) for order in found)]


def _with_attention(parts: list[Part]) -> Iterator[list[Part]]:
    """With one or two of the dense layers as the scores of the states, and a head left over."""
    dense = [part for part in parts if part.kind == "dense"]
    widths = {part.outputs for part in parts if part.levels}
    for count in range(1, min(3, len(dense)) * (len(dense) <= _MOST_DENSE)):
        for scoring in permutations(dense, count):
            with suppress(ValueError):
                if (pooling := attention(scoring)).inputs in widths:
                    yield [pooling if p is scoring[0] else p for p in parts if p not in scoring[1:]]


def _with_windows(chain: Chain) -> Iterator[str]:
    """All convolutions have one kind of padding and one stride. All or the last are pooled."""
    ends = [k + (chain[k + 1].kind == "norm") for k, p in enumerate(chain) if p.kind == "conv"]
    poolings = [{}, *(dict.fromkeys(at, pool) for pool in _POOLS for at in (ends, ends[-1:]))]
    for padding, stride, pools in product(("0", "half", "same", "causal"), (1, 2), poolings):
        entries = []
        for k, part in enumerate(chain):
            entries.append(names((part,)))
            if isinstance(layer := part.layers[0], Convolution):
                size = layer.weight.shape[2]
                own = padding if size > 1 else "0"
                # Torch has `same` only without a stride, and for an odd size it is half.
                is_half = own == "half" or (own == "same" and (size % 2 or stride > 1))
                entries[-1] += f":padding={size // 2 if is_half else own}"
                entries[-1] += f":stride={stride}" * (stride > 1)
            entries += [pools[k]] if k in pools else []
        yield ",".join(entries)
