"""What `forward` may do with tokens: look them up, and tell the padding from the others.

Padding may also be told by a whole frame's value.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

from hybrid_verifier.formats.graph import tokens
from hybrid_verifier.formats.graph.limits import check_shape
from hybrid_verifier.formats.graph.tape import Symbolic, Tape, Tensor

COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "eq": np.equal,
    "ne": np.not_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "lt": np.less,
    "le": np.less_equal,
    "sign": np.greater,
    "logical_not": np.equal,
}
"""The last two compare with zero."""

DEPENDS = (
    "what the module does then depends on the input's values; a mask may come from lengths, a "
    "padding token, an argument, or (x != 0).any(-1)"
)
LOOKUPS = ("embedding", "index", "index_select", "one_hot")


def table_of(name: str, args: Any, indices: torch.Tensor) -> torch.Tensor | None:
    """The `[tokens, features]` table, if the operation looks these indices up in one."""
    match name, args:
        case "one_hot", [_, int(classes)] if classes > 0:
            check_shape((classes, classes))
            return torch.eye(classes)
        case (
            ("embedding", [table, given, *_])
            | ("index", [table, [given]])
            | ("index_select", [table, 0, given])
        ) if given is indices and table.ndim == 2 and table.is_floating_point():
            return table
    return None


def compared(tape: Tape, name: str, given: Symbolic, other: Any = 0) -> Tensor:
    limit = other if isinstance(other, Symbolic) else np.asarray(other)
    return tokens.compare(tape, COMPARISONS[name], given, limit)


class FrameTest(NamedTuple):
    """`frames != value` if it `differs`, and otherwise `frames == value`, entry by entry."""

    frames: Symbolic
    value: float
    differs: bool

    def of_whole_frames(self, tape: Tape, name: str, named: dict[str, Any]) -> Tensor:
        """`(x != value).any(-1)` or `(x == value).all(-1)`."""
        if name != ("any" if self.differs else "all") or not isinstance(named.get("dim"), int):
            raise ValueError(DEPENDS)
        frames = Symbolic(np.moveaxis(self.frames.ids, named["dim"], -1))
        flags = tokens.unmasked(tape, frames, self.value) == self.differs
        return np.expand_dims(flags, named["dim"]) if named["keepdim"] else flags


def of_sizes(tape: Tape, name: str, sums: Symbolic, other: Any) -> Tensor | None:
    """`x.abs().sum(-1) > 0` and its like, which tell the frames that are all zero."""
    found = [tape.reductions.get(entry, ("", sums.ids)) for entry in sums.ids.ravel().tolist()]
    if name not in ("eq", "ne", "gt") or other != 0 or any(how != "sum" for how, _ in found):
        return None
    if not (under := tape.operands(np.stack([terms for _, terms in found]), "absolute")):
        return None
    return tokens.unmasked(tape, Symbolic(under[0]), 0.0).reshape(sums.shape) == (name != "eq")
