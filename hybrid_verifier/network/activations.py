"""The elementwise functions that a program can apply. Each is continuous and never decreases."""

from dataclasses import dataclass

import numpy as np

from hybrid_verifier.arrays import Floats
from hybrid_verifier.errors import UnsupportedModelError


@dataclass(frozen=True)
class Rectifier:
    """`y` above zero and `leak · y` below."""

    leak: float = 0.0

    def __post_init__(self) -> None:
        if not 0 <= self.leak <= 1:
            raise UnsupportedModelError(
                f"A leaky ReLU's slope must lie between 0 and 1, and this one is {self.leak}."
            )

    def __call__(self, y: Floats) -> Floats:
        return np.maximum(y, self.leak * y if self.leak else 0)

    def __str__(self) -> str:
        return f"leaky_relu({self.leak:g})" if self.leak else "relu"


@dataclass(frozen=True)
class Ramp:
    """`low` up to `left`, `high` from `right` on, and the straight line between them."""

    left: float
    right: float
    low: float
    high: float

    def __post_init__(self) -> None:
        corners = (self.left, self.right, self.low, self.high)
        if not (np.isfinite(corners).all() and self.left < self.right and self.low < self.high):
            raise UnsupportedModelError(f"A clipped activation must rise, and {self} does not.")

    @property
    def slope(self) -> float:
        """Rounded. Exact code divides the corners itself."""
        return (self.high - self.low) / (self.right - self.left)

    def __call__(self, y: Floats) -> Floats:
        return np.clip(y * self.slope + (self.low - self.left * self.slope), self.low, self.high)

    def __str__(self) -> str:
        return f"ramp([{self.left:g}, {self.right:g}] to [{self.low:g}, {self.high:g}])"


@dataclass(frozen=True)
class Tanh:
    def __call__(self, y: Floats) -> Floats:
        return np.tanh(y)

    def __str__(self) -> str:
        return "tanh"


@dataclass(frozen=True)
class Sigmoid:
    def __call__(self, y: Floats) -> Floats:
        return (1 + np.tanh(y / 2)) / 2

    def __str__(self) -> str:
        return "sigmoid"


Activation = Rectifier | Ramp | Tanh | Sigmoid

RELU = Rectifier()
TANH = Tanh()
SIGMOID = Sigmoid()
HARD_TANH = Ramp(-1, 1, -1, 1)
HARD_SIGMOID = Ramp(-3, 3, 0, 1)
"""As torch and Keras 3 define it. Keras 2 rises from −2.5 to 2.5."""
