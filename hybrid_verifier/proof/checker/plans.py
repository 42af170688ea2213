"""A certificate's forward steps and its cover, and their part of its file."""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from hybrid_verifier.arrays import Floats
from hybrid_verifier.proof.checker.properties import expect, real, whole

_MOST_FORWARD_STEPS = 64


class TaskKind(IntEnum):
    """What a task of a pass does. `forward.py` and `grids.py` give each its meaning."""

    SUM = 0
    CELL = 1
    LIFTED_CELL = 2
    MERGE = 3
    FORGET = 4


Plan = Sequence[tuple[int, tuple[int, ...], tuple[int, ...]]]
"""Each task's kind, operations and parts."""


class ForwardRecord(NamedTuple):
    """A pass on the region's box or, with `balls`, on its balls. `choices` are float32."""

    balls: bool
    plan: Plan
    choices: Floats


class CoverRecord(NamedTuple):
    """`tree` splits the `[2, rows, width]` box `root`, in preorder.

    A split is an input and a point, or a row and None. A leaf is a pass's choices, the number of
    points along each axis of a grid, or None for a part outside the region.
    """

    plan: Plan
    root: Floats
    tree: tuple[tuple[int, float | None] | Floats | int | None, ...]


def written_plans(
    forward: Sequence[ForwardRecord], cover: CoverRecord | None
) -> tuple[dict[str, Any], bytes]:
    """Their entries in the file's header, and all their choices."""
    tapes = [step.choices for step in forward]
    entries: dict[str, Any] = {
        "forward": [step._asdict() | {"choices": len(step.choices)} for step in forward],
    }
    if cover:
        tapes += [leaf for leaf in cover.tree if isinstance(leaf, np.ndarray)]
        tree = [{"choices": len(k)} if isinstance(k, np.ndarray) else k for k in cover.tree]
        entries["cover"] = {"plan": cover.plan, "root": cover.root.tolist(), "tree": tree}
    return entries, b"".join(tape.astype("<f4").tobytes() for tape in tapes)


def read_plans(header: dict[str, Any], content: bytes) -> dict[str, Any]:
    """A certificate's `forward` and `cover`. Raises `ValueError` or the like if ill formed."""
    choices = np.frombuffer(content, "<f4")
    expect(np.isfinite(choices).all(), "choices")
    expect(len(header["forward"]) <= _MOST_FORWARD_STEPS, "number of forward steps")

    def tape(given: dict[str, Any]) -> Floats:
        nonlocal choices
        expect((count := whole(given["choices"])) <= len(choices), "choices")
        taken, choices = choices[:count], choices[count:]
        return taken

    def entry(given: Any) -> Any:
        if isinstance(given, list):
            index, point = given
            return whole(index), None if point is None else real(point)
        if given is None:
            return None
        return tape(given) if isinstance(given, dict) else whole(given)

    expect(all(isinstance(step["balls"], bool) for step in header["forward"]), "balls")
    forward = tuple(ForwardRecord(k["balls"], _plan(k), tape(k)) for k in header["forward"])
    if (cover := header.get("cover")) is not None:
        root = np.array([[[real(x) for x in row] for row in end] for end in cover["root"]])
        cover = CoverRecord(_plan(cover), root, tuple(map(entry, cover["tree"])))
        # Every split has both its halves, and the tree ends with the last.
        waiting = 1 + np.cumsum([1 if isinstance(k, tuple) else -1 for k in cover.tree])
        expect(len(root) == 2 and len(waiting) and waiting[:-1].all() and not waiting[-1], "tree")
    expect(not len(choices), "choices")
    return {"forward": forward, "cover": cover}


def _plan(given: dict[str, Any]) -> Plan:
    return tuple(
        (TaskKind(whole(kind)), tuple(map(whole, nodes)), tuple(map(whole, parts)))
        for kind, nodes, parts in given["plan"]
    )
