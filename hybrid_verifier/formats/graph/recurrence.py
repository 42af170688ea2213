"""A recurrent cell, run over a sequence on the tape."""

from collections.abc import Sequence

import numpy as np

from hybrid_verifier.arrays import Flags, Integers
from hybrid_verifier.formats.graph.limits import check_shape
from hybrid_verifier.formats.graph.tape import FINAL_STATE, Kind, Origin, Symbolic, Tape, Tensor
from hybrid_verifier.network.cells import Cell


def recur(
    tape: Tape,
    cell: Cell,
    x: Tensor,
    initial: Sequence[Tensor],
    backwards: bool = False,
    live: Flags | None = None,
) -> list[Symbolic]:
    """Each part of the state at each step, `[steps, batch, width]`.

    `x` is `[steps, batch, features]`, and each part of the initial state `[batch, width]`. Where
    `live`, which is `[steps, batch]`, is false, the step is skipped and the state stays.
    """
    steps, batch, _ = x.shape
    if [part.shape for part in initial] != [(batch, width) for width in cell.state_widths]:
        raise ValueError(f"its initial state does not fit a batch of {batch}")
    check_shape((steps, batch, sum(cell.state_widths)))
    frames, starts = tape.ids(x), [tape.ids(part) for part in initial]
    live = np.ones((steps, batch), bool) if live is None else live
    known: dict[bytes, list[Integers]] = {}
    rows = []
    for row in range(batch):
        sequence, start = frames[:: -1 if backwards else 1, row], [part[row] for part in starts]
        taken = live[:: -1 if backwards else 1, row]
        key = b"".join(ids.tobytes() for ids in (sequence, taken, *start))
        if key not in known:
            known[key] = [
                part[np.cumsum(taken)] for part in _unroll(tape, cell, sequence[taken], start)
            ]
        rows.append(known[key])
    tape.describe(str(cell))
    parts = (np.stack(part, axis=1) for part in zip(*rows, strict=True))
    return [Symbolic(part[::-1] if backwards else part) for part in parts]


def _unroll(tape: Tape, cell: Cell, frames: Integers, start: list[Integers]) -> list[Integers]:
    """Each part of the state, `[1 + steps, width]`, from the start on."""
    state, states = tuple(map(tape.read, start)), [start]
    for frame in frames:
        driven, earlier = tape.origin([frame]), tape.origin(states[-1][:1])
        origin = Origin(Kind.HIDDEN, driven.step, max(driven.depth, earlier.depth) + 1)
        tape.budget.spend(operations=4 * len(state))
        inputs = tape.weigh(frame)
        tape.enter(origin)
        state = cell.step(tape.build, inputs, state)
        recipe = FINAL_STATE if len(states) == len(frames) else ""
        states.append([tape.add(part, origin, recipe) for part in state])
    return [np.stack(part) for part in zip(*states, strict=True)]
