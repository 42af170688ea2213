"""What `forward` may do with tokens: look them up, and tell the padding from the others."""

from collections.abc import Callable
from typing import Any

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
