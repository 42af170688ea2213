"""How far a framework's own constants can be from ours, where a graph computes them from others.

Ours are worked out in float64, and a framework's in the model's precision. In `1 − sigmoid(w)` or
in the sine of a position, that is far more than one rounding.
"""

from collections.abc import Callable, Sequence
from math import ceil
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hybrid_verifier.arrays import Floats

_OF_A_RESULT, _OF_A_CURVE = 8, 16
"""An operation's own error: relative, and for these curves also absolute."""
_CURVES = ("cos", "elu", "erf", "gelu", "sigmoid", "silu", "sin", "softplus", "swish", "tanh")
_STEP = 2.0**-24


class ConstantErrors:
    """In unit roundoffs, and to first order.

    A constant is known by its size, wherever it is moved to.
    """

    def __init__(self) -> None:
        self._sizes, self._errors = np.array([np.inf]), np.zeros(1)

    def __bool__(self) -> bool:
        return len(self._sizes) > 1

    def of(self, numbers: NDArray[Any]) -> Floats:
        at = np.searchsorted(self._sizes, np.abs(numbers)).clip(max=len(self._sizes) - 1)
        return np.where(self._sizes[at] == np.abs(numbers), self._errors[at], 0.0)

    def relative(self, numbers: Floats) -> int:
        """As a number of roundings of each factor, or of each row of a matrix as a whole.

        Entry by entry, the smallest of an orthogonal matrix would leave nothing to prove.
        """
        errors, sizes = (a.reshape(len(a), -1).sum(1) for a in (self.of(numbers), np.abs(numbers)))
        return ceil(np.max(errors[errors > 0] / sizes[errors > 0], initial=0))

    def record(
        self,
        name: str,
        result: Floats,
        compute: Callable[..., Any],
        operands: Sequence[Floats],
        run: Floats | None = None,
    ) -> None:
        """`result` is `compute(*operands)`, for the operation of this name.

        The framework's own `run` shows what a long sum or an iteration loses within itself.
        """
        # Round numbers, such as 0 and 1, are everywhere in a program.
        new = np.isfinite(result) & (result.astype(np.float16) != result) & (self.of(result) == 0)
        if not new.any():
            return
        own = _OF_A_RESULT * np.abs(result) + _OF_A_CURVE * name.lower().endswith(_CURVES)
        errors = np.where(result.astype(np.float32) == result, 0.0, own)
        for k, operand in enumerate(operands):
            if (inherited := self.of(operand)).any():
                nudged = np.asarray(operand + _STEP * inherited)
                moved = compute(*operands[:k], nudged, *operands[k + 1 :])
                errors += np.nan_to_num(np.abs(moved - result), posinf=0) / _STEP
        if run is not None:
            errors = np.fmax(errors, 2 * np.nan_to_num(np.abs(run - result), posinf=0) / _STEP)
        if (new := new & (errors > 0)).any():
            sizes = np.concatenate([self._sizes, np.abs(result[new])])
            self._sizes, first = np.unique(sizes, return_index=True)
            self._errors = np.concatenate([self._errors, errors[new]])[first]
