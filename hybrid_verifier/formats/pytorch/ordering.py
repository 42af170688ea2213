"""Puts modules in the order in which they are applied, which a state dict does not record."""

import re
from collections.abc import Iterator
from itertools import islice

from hybrid_verifier.errors import UnsupportedModelError
from hybrid_verifier.formats.files import listed
from hybrid_verifier.formats.pytorch.parts import Part, misfit

_CHAINS_TRIED = 5_000

Chain = tuple[Part, ...]


def order(parts: list[Part], as_defined: bool) -> tuple[Chain, tuple[str, ...]]:
    """The one order that fits the shapes and the numbers in the names, and notes on it.

    Where several fit, the order of `parts` decides, if it is the order of their definition.
    """
    for earlier in (_numbered_before(parts), {part: set[Part]() for part in parts}):
        chains = list(islice(_chains((), parts, earlier), _CHAINS_TRIED))
        whole = [chain for chain in chains if len(chain) == len(parts) and _is_model(chain)]
        if whole:
            break
    exhausted = len(chains) < _CHAINS_TRIED
    if exhausted and not whole:
        best = max(filter(_is_model, chains), key=lambda chain: len(chain))
        raise misfit(key for part in parts if part not in best for key in part.keys)
    # A head is likelier than a first layer with no head, unless the definition says otherwise.
    defined = as_defined and tuple(parts) in whole
    if not (defined and parts[-1].is_recurrent):
        whole = [chain for chain in whole if not chain[-1].is_recurrent] or whole
    if exhausted and len(whole) == 1:
        return whole[0], ()
    names = listed(part.name for part in parts)
    if defined:
        return tuple(parts), (f"The layers are taken in the order of their definition: {names}.",)
    raise UnsupportedModelError(
        f"The layers {names} fit together in more than one order: define them in the order of "
        "use and save with torch.save, or export the model to ONNX."
    )


def _chains(start: Chain, rest: list[Part], earlier: dict[Part, set[Part]]) -> Iterator[Chain]:
    """Every way to go on from `start`, the file's own order first."""
    yield start
    waiting = set(rest)
    for part in rest:
        if earlier[part].isdisjoint(waiting) and (not start or _follows(start[-1], part, rest)):
            yield from _chains((*start, part), [p for p in rest if p is not part], earlier)


def _follows(previous: Part, part: Part, rest: list[Part]) -> bool:
    if part.inputs == previous.outputs:
        return True
    # A head may read the last recurrent layer's states at all steps.
    is_head = previous.is_recurrent and not any(other.is_recurrent for other in rest)
    return is_head and part.inputs % previous.outputs == 0


def _is_model(chain: Chain) -> bool:
    return any(part.is_recurrent for part in chain)


def _numbered_before(parts: list[Part]) -> dict[Part, set[Part]]:
    """For each part, those named alike with a lower number, as `fc1` is to `fc2`."""
    stem = {part: re.sub(r"\d+", "#", part.name) for part in parts}
    number = {part: [(len(n), n) for n in re.findall(r"\d+", part.name)] for part in parts}
    return {
        part: {
            other for other in parts if stem[other] == stem[part] and number[other] < number[part]
        }
        for part in parts
    }
