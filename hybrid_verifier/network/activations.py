"""The operator table: one record for each elementwise function that a program can apply.

Bounds, splits, the attack, replay and the encodings read these records. The certificate checker
keeps a table of its own. A record's class name and fields are part of a program's digest.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from flint import arb

from hybrid_verifier.arrays import Array, Floats, namespace
from hybrid_verifier.errors import UnsupportedModelError

Number = Any
"""An `fmpq` or an `arb`. A comparison of balls is true only if it holds for all their points."""
Exactly = Callable[[float], Number]

RELATIVE_ERROR = 2.0**-46
GELU_CUBIC = 0.044715
_LEAST_EPS = 5e-51


@dataclass(frozen=True)
class Activation(ABC):
    """A continuous function that is convex on one interval and concave on each side of it.

    Irrational points are rounded to the nearest float64. `rounding_error` covers the difference.
    """

    name: ClassVar[str]
    piecewise_linear: ClassVar[bool] = False
    valley: ClassVar[float] = -math.inf
    """The function falls up to this point and rises after it. Minus infinity if it never falls."""
    stretch: ClassVar[float] = 1.0
    """The function bends where `|stretch · y|` is about 1."""

    @abstractmethod
    def __call__(self, y: Array) -> Array:
        """On a NumPy array, or on a tensor, with torch's gradients."""

    @abstractmethod
    def derivative(self, y: Floats) -> Floats:
        """At a kink, the slope on one of its sides."""

    @abstractmethod
    def exact(self, y: Number, number: Exactly = arb) -> Number:
        """On a ball, or on a rational if it is piecewise linear. `number` converts constants."""

    @property
    @abstractmethod
    def float_error(self) -> tuple[float, float, float]:
        """A framework's `f(y)` is within `a + b·|y| + c·|f(y)|` unit roundoffs, with `y`'s cast."""

    @property
    def cutoff_error(self) -> float:
        """What a framework loses by switching to a simpler formula far from 0."""
        return 0.0

    @property
    def float_limit(self) -> float:
        """Where `|f(y)|` may reach this, nothing is known of a framework's `f(y)`."""
        return math.inf

    @property
    def kinks(self) -> tuple[float, ...]:
        """Where the slope jumps."""
        return ()

    @property
    def convex_part(self) -> tuple[float, float]:
        """Its finite ends are inflection points or kinks."""
        return -math.inf, math.inf

    @property
    def max_curvature(self) -> float:
        """At least |f''|, between the kinks."""
        return 0.0

    @property
    def magnitude(self) -> float:
        """Times `1 + |y|`, at least every term that goes into `f(y)` or `y·f'(y)`."""
        return 1.0

    def rounding_error(self, y: Floats) -> Floats:
        """At least the error of `f(y)`, and of `y·f'(y)`, in float64."""
        return RELATIVE_ERROR * self.magnitude * (1 + abs(y))

    def on_interval(self, center: Array, reach: Array) -> tuple[Array, Array]:
        """At least |f''|, and the error of `f(y)` at a rounded `y`, within `reach` of `center`."""
        return self.max_curvature, self.rounding_error(abs(center) + reach)

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Rectifier(Activation):
    """`y` above zero and `leak · y` below."""

    leak: float = 0.0
    name, piecewise_linear, kinks, float_error = "relu", True, (0.0,), (0, 0, 4)

    def __post_init__(self) -> None:
        if not 0 <= self.leak <= 1:
            raise UnsupportedModelError(
                f"A leaky ReLU's slope must lie between 0 and 1, and this one is {self.leak}."
            )

    def __call__(self, y: Array) -> Array:
        return namespace(y).maximum(y, self.leak * y) if self.leak else y.clip(min=0)

    def derivative(self, y: Floats) -> Floats:
        return np.where(y > 0, 1.0, self.leak)

    def exact(self, y: Number, number: Exactly = arb) -> Number:
        return _larger(y, y * number(self.leak))

    def __str__(self) -> str:
        return f"leaky_relu({self.leak:g})" if self.leak else self.name


@dataclass(frozen=True)
class Ramp(Activation):
    """`low` up to `left`, `high` from `right` on, and the straight line between them."""

    left: float
    right: float
    low: float
    high: float
    name, piecewise_linear = "ramp", True

    def __post_init__(self) -> None:
        corners = (self.left, self.right, self.low, self.high)
        if not (np.isfinite(corners).all() and self.left < self.right and self.low < self.high):
            raise UnsupportedModelError(f"A clipped activation must rise, and {self} does not.")

    @property
    def slope(self) -> float:
        """Rounded. Exact code divides the corners itself."""
        return (self.high - self.low) / (self.right - self.left)

    @property
    def kinks(self) -> tuple[float, ...]:
        return self.left, self.right

    @property
    def convex_part(self) -> tuple[float, float]:
        return -math.inf, self.right

    @property
    def magnitude(self) -> float:
        return abs(self.low) + abs(self.high) + self.slope * (1 + abs(self.left) + abs(self.right))

    @property
    def float_error(self) -> tuple[float, float, float]:
        return 6 * (self.magnitude - self.slope), 6 * self.slope, 0

    def __call__(self, y: Array) -> Array:
        return (y * self.slope + (self.low - self.left * self.slope)).clip(self.low, self.high)

    def derivative(self, y: Floats) -> Floats:
        return np.where((y > self.left) & (y <= self.right), self.slope, 0.0)

    def exact(self, y: Number, number: Exactly = arb) -> Number:
        left, right, low, high = map(number, vars(self).values())
        return -_larger(-_larger(low + (y - left) * (high - low) / (right - left), low), -high)

    def __str__(self) -> str:
        return f"ramp([{self.left:g}, {self.right:g}] to [{self.low:g}, {self.high:g}])"


@dataclass(frozen=True)
class Tanh(Activation):
    name, convex_part, max_curvature, float_error = "tanh", (-math.inf, 0.0), 0.77, (16, 0, 0)

    def __call__(self, y: Array) -> Array:
        return namespace(y).tanh(y)

    def derivative(self, y: Floats) -> Floats:
        return 1 - np.tanh(y) ** 2

    def exact(self, y: Number, number: Exactly = arb) -> Number:
        return y.tanh()


@dataclass(frozen=True)
class Sigmoid(Activation):
    name, convex_part, max_curvature, stretch = "sigmoid", (-math.inf, 0.0), 0.0963, 0.5
    float_error = (16, 0, 0)

    def __call__(self, y: Array) -> Array:
        return (1 + TANH(y / 2)) / 2

    def derivative(self, y: Floats) -> Floats:
        return TANH.derivative(y / 2) / 4

    def exact(self, y: Number, number: Exactly = arb) -> Number:
        return (1 + (y / 2).tanh()) / 2


@dataclass(frozen=True)
class Softplus(Activation):
    """`log(1 + exp(beta · y)) / beta`."""

    beta: float = 1.0
    name = "softplus"

    def __post_init__(self) -> None:
        _check_positive(self.beta, "A softplus's beta")

    @property
    def max_curvature(self) -> float:
        return self.beta / 4

    @property
    def magnitude(self) -> float:
        return 1 + 1 / self.beta

    @property
    def float_error(self) -> tuple[float, float, float]:
        return 16 / self.beta, 0, 8

    @property
    def cutoff_error(self) -> float:
        return 2.1e-9 / self.beta

    def __call__(self, y: Array) -> Array:
        xp = namespace(y)
        return xp.logaddexp(xp.zeros_like(y), self.beta * y) / self.beta

    def derivative(self, y: Floats) -> Floats:
        return SIGMOID(self.beta * y)

    def exact(self, y: Number, number: Exactly = arb) -> Number:
        return y.max(0) + (-abs(y) * self.beta).exp().log1p() / self.beta

    def __str__(self) -> str:
        return self.name if self.beta == 1 else f"softplus({self.beta:g})"


@dataclass(frozen=True)
class Elu(Activation):
    """`y` above zero and `alpha · (exp(y) − 1)` below."""

    alpha: float = 1.0
    name, convex_part = "elu", (-math.inf, 0.0)

    def __post_init__(self) -> None:
        _check_positive(self.alpha, "An ELU's alpha")

    @property
    def kinks(self) -> tuple[float, ...]:
        return () if self.alpha == 1 else (0.0,)

    @property
    def max_curvature(self) -> float:
        return self.alpha

    @property
    def magnitude(self) -> float:
        return 1 + self.alpha

    @property
    def float_error(self) -> tuple[float, float, float]:
        return 8 * self.alpha, 0, 4

    def __call__(self, y: Array) -> Array:
        xp = namespace(y)
        return xp.where(y > 0, y, self.alpha * xp.expm1(y.clip(max=0)))

    def derivative(self, y: Floats) -> Floats:
        return np.where(y > 0, 1.0, self.alpha * np.exp(np.minimum(y, 0)))

    def exact(self, y: Number, number: Exactly = arb) -> Number:
        return y.max(0) + y.min(0).expm1() * self.alpha

    def __str__(self) -> str:
        return self.name if self.alpha == 1 else f"elu({self.alpha:g})"


@dataclass(frozen=True)
class Gelu(Activation):
    """`y · Φ(y)`, with the normal distribution's Φ."""

    name, valley, convex_part = "gelu", -0.7517915246935645, (-math.sqrt(2), math.sqrt(2))
    max_curvature, magnitude, float_error = 0.8, 16.0, (8, 16, 0)

    def __call__(self, y: Array) -> Array:
        return y * _normal_cdf(y)

    def derivative(self, y: Floats) -> Floats:
        near = np.clip(y, -40, 40)
        return _normal_cdf(y) + near * np.exp(-near * near / 2) / math.sqrt(2 * math.pi)

    def exact(self, y: Number, number: Exactly = arb) -> Number:
        return y * (-y / arb(2).sqrt()).erfc() / 2


@dataclass(frozen=True)
class GeluTanh(Activation):
    """GELU's tanh form, `y · (1 + tanh(√(2/π) · (y + 0.044715 y³))) / 2`."""

    name, valley, float_error = "gelu_tanh", -0.7524614220710163, (8, 16, 0)
    convex_part, max_curvature, magnitude = (-1.4185040087908283, 1.4185040087908283), 0.8, 16.0

    def __call__(self, y: Array) -> Array:
        return y * (1 + TANH(self._inner(y.clip(-10, 10)))) / 2

    def derivative(self, y: Floats) -> Floats:
        y = np.clip(y, -10, 10)
        t, rise = np.tanh(self._inner(y)), math.sqrt(2 / math.pi) * (1 + 3 * GELU_CUBIC * y * y)
        return (1 + t + y * (1 - t * t) * rise) / 2

    def exact(self, y: Number, number: Exactly = arb) -> Number:
        return y * (1 + ((2 / arb.pi()).sqrt() * (y + y * y * y * GELU_CUBIC)).tanh()) / 2

    @staticmethod
    def _inner(y: Array) -> Array:
        return math.sqrt(2 / math.pi) * (y + GELU_CUBIC * y * y * y)


@dataclass(frozen=True)
class Silu(Activation):
    """`y · sigmoid(y)`, also called swish."""

    name, valley = "silu", -1.2784645427610737
    convex_part, max_curvature, magnitude = (-2.3993572805154675, 2.3993572805154675), 0.5, 16.0
    stretch, float_error = 0.5, (8, 16, 0)

    def __call__(self, y: Array) -> Array:
        return y * SIGMOID(y)

    def derivative(self, y: Floats) -> Floats:
        return SIGMOID(y) + y * SIGMOID.derivative(y)

    def exact(self, y: Number, number: Exactly = arb) -> Number:
        return y * SIGMOID.exact(y)


@dataclass(frozen=True)
class Square(Activation):
    name, valley, max_curvature, float_error = "square", 0.0, 2.0, (0, 0, 4)

    def rounding_error(self, y: Floats) -> Floats:
        """Relative, but for underflow, since a variance may be far below 1."""
        return RELATIVE_ERROR * y * y + 2.0**-900

    def __call__(self, y: Array) -> Array:
        return y * y

    def derivative(self, y: Floats) -> Floats:
        return 2 * y

    def exact(self, y: Number, number: Exactly = arb) -> Number:
        return y * y


@dataclass(frozen=True)
class InverseRoot(Activation):
    """`1 / √(max(y, 0) + eps)`. Frameworks take no maximum, so their runs need `y > 0`."""

    eps: float
    name, valley, kinks, convex_part = "inverse_root", math.inf, (0.0,), (0.0, math.inf)
    float_error = (0, 0, 16)

    def __post_init__(self) -> None:
        if not _LEAST_EPS <= self.eps < math.inf:
            raise UnsupportedModelError(
                f"A normalisation's epsilon must be at least {2 * _LEAST_EPS:g}, "
                "or it can divide by zero: give the layer a larger one."
            )

    @property
    def max_curvature(self) -> float:
        return float(self.on_interval(np.zeros(()), 0)[0])

    @property
    def magnitude(self) -> float:
        return (1 + 1 / self.eps) / math.sqrt(self.eps)

    @property
    def float_limit(self) -> float:
        return 0.999 / math.sqrt(self.eps)

    def on_interval(self, center: Array, reach: Array) -> tuple[Array, Array]:
        """Both are greatest at the lower end, and `|y·f'(y)| ≤ f(y)`."""
        most = self(center - reach)
        return 0.76 * most**5, RELATIVE_ERROR * most

    def __call__(self, y: Array) -> Array:
        return 1 / namespace(y).sqrt(y.clip(min=0) + self.eps)

    def derivative(self, y: Floats) -> Floats:
        return np.where(y < 0, 0.0, self(y) ** 3 / -2)

    def exact(self, y: Number, number: Exactly = arb) -> Number:
        return (y.max(0) + self.eps).rsqrt()


def _larger(a: Number, b: Number) -> Number:
    return a.max(b) if isinstance(a, arb) else max(a, b)


def _normal_cdf(y: Array) -> Array:
    if (xp := namespace(y)) is not np:
        return xp.special.ndtr(y)
    from scipy.special import ndtr  # slow to import, and few models need it

    return ndtr(y)


def _check_positive(number: float, what: str) -> None:
    if not 0 < number < math.inf:
        raise UnsupportedModelError(f"{what} must be positive, and this one is {number}.")


CURVES = (Softplus, Elu, Gelu, GeluTanh, Silu, Square, InverseRoot)
"""The records that share their bounds' code. Each has its case in `trusted/curves.py: curve`."""

RELU, TANH, SIGMOID, SQUARE = Rectifier(), Tanh(), Sigmoid(), Square()
SOFTPLUS, ELU, GELU, GELU_TANH, SILU = Softplus(), Elu(), Gelu(), GeluTanh(), Silu()
HARD_TANH = Ramp(-1, 1, -1, 1)
HARD_SIGMOID = Ramp(-3, 3, 0, 1)
"""As torch and Keras 3 define it. Keras 2 rises from −2.5 to 2.5."""
