"""What the reader of a layer is given: its arguments on the tape, each with its mask."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hybrid_verifier.arrays import Flags
from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.graph import attention, entrywise, folding
from hybrid_verifier.formats.graph.tape import Kind, Origin, Symbolic, Tape, Tensor, constant
from hybrid_verifier.formats.keras.activations import SOFTMAXES, activation_in, name_in
from hybrid_verifier.formats.keras.saved import SavedLayer
from hybrid_verifier.formats.keras.wiring import KerasNode, found_in
from hybrid_verifier.network.activations import Elu
from hybrid_verifier.network.network import Precision
from hybrid_verifier.network.signal import Signal

UNSETTLED = "unsettled"
"""The gate of what stands for a result that the file does not settle, which no output may read."""

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


@dataclass(eq=False)
class Value:
    """The tensor's first axis is the batch. `mask` is true at the steps that count."""

    tensor: Tensor
    mask: Flags | None = None


@dataclass
class Findings:
    """What one pass over the model found out. A node changed the mask of each of `remasked`.

    `unsettled` holds the refusal for each layer that has such a result.
    """

    mask_value: float | None = None
    unsettled: dict[str, InputError] = field(default_factory=dict)
    remasked: list[tuple[KerasNode, Value]] = field(default_factory=list)
    notes: dict[str, None] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class LayerCall:
    """`args` and `keywords` hold values. A reader takes out those that it knows."""

    tape: Tape
    findings: Findings
    node: KerasNode
    args: list[Any]
    keywords: dict[str, Any]
    precision: Precision

    @property
    def layer(self) -> SavedLayer:
        return self.node.layer

    @property
    def config(self) -> dict[str, Any]:
        return self.layer.config

    @property
    def x(self) -> Tensor:
        return self.tensor(self.args[0])

    @property
    def values(self) -> list[Value]:
        """Of a first argument that is a list."""
        return [v if isinstance(v, Value) else Value(self.tensor(v)) for v in self.args[0]]

    def argument(self, position: int | None, *names: str, default: Any = None) -> Any:
        if position is not None and position < len(self.args):
            given, self.args[position] = self.args[position], None
            return given
        return next((self.keywords.pop(n) for n in names if n in self.keywords), default)

    def tensor(self, given: Any) -> Tensor:
        return given.tensor if isinstance(given, Value) else self.number(given)

    def number(self, given: Any) -> NDArray[Any]:
        """Those in the model's description are rounded as the model rounds them."""
        array, wide = np.asarray(given), "float64" in (self.layer.dtype, self.precision)
        if array.dtype.kind == "b":
            return array
        return array.astype(np.float64 if wide else np.float32).astype(np.float64)

    def handed_on(self, mask: Flags | None) -> Flags | None:
        """The output's, of a layer that used `mask`. Keras 3.0 to 3.10 take the input's own."""
        is_own = (3,) < self.layer.version < (3, 11)
        return next(found_in(self.args, Value)).mask if is_own else mask

    def mask(self, given: Any, carrier: Value | None = None) -> Flags | None:
        """The one that is `given` as an argument, or else the one that comes with a value."""
        if given is None:
            return carrier.mask if carrier else None
        return folding.cast(self.tape, constant(self.tensor(given), "mask"), bool)

    @property
    def own_mask(self) -> Flags | None:
        """Of the first argument."""
        return self.mask(self.keywords.get("mask"), next(found_in(self.args, Value), None))

    def move(self, function: Callable[..., Any], x: Tensor | None = None) -> Tensor:
        """Arranges the entries of `x`, or of the first argument."""
        return self.tape.move(function, self.x if x is None else x)

    def where(self, kept: Flags, x: Tensor, other: Tensor | float = 0.0) -> Tensor:
        fill = np.array(other) if isinstance(other, float) else other
        return self.tape.move(lambda a, b: np.where(kept, a, b), x, fill)

    def settled(self, where: Flags, x: Tensor, problem: str, fix: str) -> Tensor:
        """`x`, of which the model's output may only read the entries `where`."""
        if where.all():
            return x
        self.findings.unsettled[self.tape.layer] = self.layer.refusal(problem, fix)
        self.tape.enter(origin := Origin(Kind.HIDDEN))
        stand_in = self.tape.build.store(Signal(x.shape[-1]), UNSETTLED)
        return self.where(where, x, Symbolic(self.tape.add(stand_in, origin)))

    def activated(self, x: Tensor) -> Tensor:
        """By the layer's activation."""
        if (name := name_in(self.layer)) in SOFTMAXES:
            return attention.softmax(self.tape, x, -1, SOFTMAXES[name])
        if name == "exponential":
            return entrywise.exponential(self.tape, x)
        if name == "selu":
            elu = entrywise.activate(self.tape, Elu(_SELU_ALPHA), x)
            return entrywise.multiply(self.tape, elu, self.tensor(_SELU_SCALE))
        return entrywise.activate(self.tape, activation_in(self.layer), x)

    def passed_on(self, mask: Flags | None) -> Flags | None:
        """The mask after a recurrent layer or `TimeDistributed`, which Keras 3.16 drops."""
        if mask is None or self.layer.version < (3, 16):
            return mask
        self.findings.notes[
            "Keras 3.16 drops a mask after a recurrent layer or TimeDistributed, and this file is "
            "read so. Earlier releases pass it on."
        ] = None
        return None


Returned = Tensor | Value | list[Value]
LayerReader = Callable[[LayerCall], Returned]
