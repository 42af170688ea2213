"""What follows each module: activations have no weights, so a state dict leaves them out."""

from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.files import listed, shown
from hybrid_verifier.formats.pytorch.members import Members
from hybrid_verifier.formats.pytorch.ordering import Chain, gap
from hybrid_verifier.formats.pytorch.spelling import SOFTMAXES, SQUASHINGS, spelled
from hybrid_verifier.formats.reading import Reading, split

OPEN = "?"


def between(chain: Chain, members: Members, flag: str | None) -> tuple[str, ...]:
    """What follows each part but the last, and `OPEN` where that is still to be said.

    The flag holds one name for all hidden dense layers, or a name for each part.
    """
    names = [resolved(name, members) for name in split(flag)]
    each = f"{len(chain)} names, for what follows each of {listed(part.name for part in chain)}"
    if is_for_each(chain, flag):
        given = dict(enumerate(names[:-1]))
    elif len(names) > 1:
        raise InputError(f"--head-activation has {len(names)} names: give {each}.")
    elif names in ([], ["none"]) or hidden_places(chain):
        given = _placed(chain, members, names[0] if names else OPEN)
    else:
        raise InputError(
            f"The model has no hidden dense layer: leave out --head-activation, or give {each}."
        )
    for k in given.keys() & members.after.keys():
        if given[k] != members.after[k]:
            raise InputError(
                f"The file records {members.after[k]} after {shown(chain[k].name)}: leave out "
                "--head-activation, or make it agree."
            )
    return tuple((given | members.after).get(k, "none") for k in range(len(chain) - 1))


def _placed(chain: Chain, members: Members, name: str) -> dict[int, str]:
    """One name after each hidden dense layer where its place is certain, and `OPEN` in any gap."""
    gaps = [k for k in range(len(chain) - 1) if chain[k].settings is None and _skips(chain, k)]
    given, hidden = dict.fromkeys(gaps, OPEN), hidden_places(chain)
    # Where the file records them all, the name is placed only to be compared with that.
    for spots in [spots for spots in hidden if not members.after.keys() >= set(spots)] or hidden:
        no_room = gaps and gap(chain[spots[0]], chain[spots[0] + 1]) == 1
        certain = name == "none" or (len(spots) == 1 and not no_room)
        given |= dict.fromkeys(spots, name if certain else OPEN)
    return {k: f for k, f in given.items() if f != OPEN or k not in members.after}


def ending(chain: Chain, members: Members, reading: Reading) -> tuple[str, ...]:
    """What follows the last part: nothing, an activation, a squashing, or those two."""
    said = split(reading.head_activation)[-1:] * is_for_each(chain, reading.head_activation)
    final = [resolved(name, members) for name in split(reading.final_activation)]
    new = dict.fromkeys([*(resolved(name, members) for name in said), *final])
    found = (*members.ending, *(name for name in new if name not in ("none", *members.ending)))
    valid = len(found) < 2 or (len(found) == 2 and found[1] in SQUASHINGS.keys() - {found[0]})
    if not valid or set(found[:-1]) & set(SOFTMAXES) or (found and final == ["none"]):
        source = "The file records" if members.ending else "--head-activation gives"
        raise InputError(
            f"{source} {' and '.join(members.ending or said or final)} after the last layer: leave "
            "out --final-activation, or make it agree."
        )
    return found


def is_for_each(chain: Chain, flag: str | None) -> bool:
    return len(split(flag)) == len(chain) > 1


def resolved(text: str, members: Members) -> str:
    """A bare `leaky_relu` or `gelu` is the one that the file holds, with its attributes."""
    name = spelled(text)
    held = {*members.after.values(), *members.ending, *members.loose.values()}
    alike = {other for other in held if other.partition(":")[0] == name}
    alike |= held & {"gelu_tanh"} if name == "gelu" else set()
    return alike.pop() if len(alike) == 1 and ":" not in text else name


def hidden_places(chain: Chain) -> list[tuple[int, ...]]:
    """For each hidden dense layer, the parts that its activation may follow."""
    found: list[tuple[int, ...]] = []
    for k, part in enumerate(chain[:-1]):
        if part.kind in ("dense", "conv"):
            if chain[k + 1].kind != "norm" or k + 2 == len(chain):
                found.append((k,))
            else:
                found.append((k + 1,) if gap(part, chain[k + 1]) == 1 else (k, k + 1))
    return found


def _skips(chain: Chain, k: int) -> bool:
    """Whether a Sequential has something without weights after this part, as before `fc.1`."""
    index = chain[k + 1].name.rpartition(".")[2]
    return index.isdecimal() and index != "0" and gap(chain[k], chain[k + 1]) != 1
