"""The region around an input, and the property that a classifier keeps its class there."""

import math
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from flint import arb
from numpy.typing import ArrayLike

from hybrid_verifier.arrays import Floats
from hybrid_verifier.errors import InputError
from hybrid_verifier.limits import BOUNDED_VALUES
from hybrid_verifier.network.network import Network, Squashing
from hybrid_verifier.network.program import Program
from hybrid_verifier.question.question import Property, Question, Rival, with_margins
from hybrid_verifier.question.region import Norm, Region
from hybrid_verifier.question.replay import replay

_NORM_SPELLINGS = {"infinity": "inf", "∞": "inf", "2.0": "2", "1.0": "1"}
_CLOSE_CALL = 1e-4
"""Logits this close, relative to their size or to float32's error, are compared exactly."""


def parse_norm(norm: str | float) -> Norm:
    name = str(norm).strip().lower().removeprefix("l").removeprefix("_")
    try:
        return Norm(_NORM_SPELLINGS.get(name, name))
    except ValueError:
        raise InputError(f"The norm {norm!r} is unknown: use inf, 2 or 1.") from None


def region_around(
    x: ArrayLike,
    eps: float,
    norm: str | float = Norm.INF,
    *,
    clip: tuple[ArrayLike, ArrayLike] | None = None,
    frames: Iterable[int] | None = None,
    scale: ArrayLike | None = None,
) -> Region:
    """One ball around each frame of `x`, `[steps, features]`.

    `scale` is `[features]`, and so may each end of `clip` be.
    """
    center = finite_numbers(x, "input")
    if center.ndim != 2 or not center.size:
        raise InputError(
            f"The input has shape {list(center.shape)}: give one [steps, features] sequence."
        )
    radius, factors = not_negative(eps, "radius"), np.ones_like(center)
    if scale is not None:
        given = finite_numbers(scale, "scale").ravel()
        if len(given) != center.shape[1] or (given < 0).any():
            raise InputError(
                f"The scale must hold {center.shape[1]} factors, one a feature and none negative."
            )
        factors *= given
    if frames is not None:
        movable = [check_index(frame, len(center), "frame") for frame in frames]
        factors[np.setdiff1d(np.arange(len(center)), movable)] = 0
    floor, ceiling = (np.full_like(center, limit) for limit in _clip_range(clip, center))
    return Region(center, parse_norm(norm), radius, factors, floor, ceiling)


@dataclass(frozen=True, eq=False, kw_only=True)
class TopClass(Property):
    """The label's logit stays more than `min_margin` above `target`'s, or every other class's.

    A single output is the logit of class 1, against a constant zero for class 0. With no label,
    the class is the predicted one. `final` follows the logits in the user's model.
    """

    target: int | None = None
    final: Squashing | None = None

    @property
    def ending(self) -> float:
        return ending_of(self.final, squashed=False, mass=min(self.outputs, 2))

    def __post_init__(self) -> None:
        not_negative(self.min_margin, "minimum margin")
        check_classes(self.label, self.target, max(self.outputs, 2))

    def at(self, x: Floats) -> "TopClass":
        return self if self.label is not None else replace(self, label=predict(self.network, x))

    def margins(self) -> tuple[Program, tuple[Rival, ...]]:
        check_rival(self.label, self.target)
        scores = np.eye(self.outputs) if self.outputs > 1 else np.array([[0.0], [1.0]])
        others = [k for k in range(len(scores)) if k != self.label and self.target in (None, k)]
        bias = np.full(len(others), -float(self.min_margin))
        program = with_margins(self.network, scores[self.label] - scores[others], bias)
        return program, tuple(Rival(str(rival), (k,)) for k, rival in enumerate(others))

    def words(self) -> str:
        by = by_more_than(self.min_margin)
        if self.outputs == 1 and self.label is None:
            return f"the logit stays on its label's side of 0{by}"
        if self.outputs == 1:
            side = "above" if self.label else "below"
            return f"the logit stays {side} 0{by}, which is class {self.label}"
        kept = "the label" if self.label is None else f"class {self.label}"
        place = "the top class" if self.target is None else f"above class {self.target}"
        return f"{kept} stays {place}{by}"

    def entry(self) -> dict[str, Any]:
        label, target = (None if k is None else int(k) for k in (self.label, self.target))
        return {"label": {"label": label, "target": target, "min_margin": float(self.min_margin)}}


def robustness(network: Network, region: Region, **asked: Any) -> Question:
    """Does the class stay on top? The keywords are `label`, `target` and `min_margin`."""
    return TopClass(network=unroll_for(network, region), final=network.squashing, **asked).on(
        region
    )


def ending_of(squashing: Squashing | None, *, squashed: bool, mass: float) -> float:
    """How many unit roundoffs a run's final `squashing` can take from a margin.

    `mass` is the total size of a margin's weights, which are on the logits unless `squashed`. A
    sigmoid that is a node has its own allowance, and one that is not is only compared with a half.
    """
    if squashing == "sigmoid":
        return 0.0 if squashed else 128.0 * mass
    return 32.0 * mass if squashing else 0.0


def by_more_than(min_margin: float) -> str:
    return f" by more than {min_margin:.10g}" if min_margin else ""


def not_negative(given: float, name: str) -> float:
    number = finite_numbers(given, name)
    if number.ndim or number < 0:
        raise InputError(f"The {name} is {given}: give one number that is zero or more.")
    return float(number)


def check_classes(label: int | None, target: int | None, classes: int) -> None:
    for name, given in (("label", label), ("target", target)):
        if given is not None:
            check_index(given, classes, name)


def check_rival(label: int | None, target: int | None) -> None:
    if target is not None and target == label:
        raise InputError(f"The target {target} is the input's own label: name another class.")


def unroll_for(network: Network, region: Region) -> Program:
    steps, features = region.center.shape
    if features != network.features:
        raise InputError(
            f"The input has {features} features a frame and the model reads {network.features}: "
            f"give sequences of shape [steps, {network.features}]."
        )
    if size := network.expected_size(steps):
        BOUNDED_VALUES.check(size, f"Unrolled to about {size:,} values, the model")
    program = network.unroll(steps)
    BOUNDED_VALUES.check(program.size, f"Unrolled to {program.size:,} values, the model")
    return program


def predict(program: Program, x: Floats) -> int:
    """The class with the largest logit, and the first such class in a tie."""
    scores = outputs_at(program, x, lambda y: abs(y[0]) if len(y) == 1 else np.diff(np.sort(y))[-1])
    return int(scores[0] > 0) if len(scores) == 1 else scores.index(max(scores))


def outputs_at(program: Program, x: Floats, gap: Callable[[Floats], Any]) -> list[Any]:
    """The outputs in float64, or without rounding error where their deciding `gap` is too small."""
    outputs = program.run(x)
    with np.errstate(all="ignore"):
        error = np.abs(outputs - program.run(x, np.float32)).max()
        if gap(outputs) > np.abs(outputs).max() * _CLOSE_CALL + error:
            return list(outputs)
    *_, values = replay(program, x)
    return [y.mid() if isinstance(y, arb) else y for y in values[program.outputs]]


def finite_numbers(given: ArrayLike, name: str) -> Floats:
    if hasattr(given, "detach"):
        given = given.detach().cpu().double().numpy()
    try:
        if np.iscomplexobj(given):
            raise TypeError
        numbers = np.array(given, np.float64)
    except (TypeError, ValueError):
        raise InputError(f"The {name} is not made of real numbers: give numbers.") from None
    if not np.isfinite(numbers).all():
        raise InputError(f"The {name} holds NaN or infinity: give finite numbers.")
    return numbers


def check_index(given: int, count: int, name: str) -> int:
    try:
        index = operator.index(given)
    except TypeError:
        index = -1
    if not 0 <= index < count:
        raise InputError(f"There is no {name} {given}: give a whole number from 0 to {count - 1}.")
    return index


def two_ends(given: Iterable[float]) -> tuple[float, float]:
    """NaN for what is not two numbers, so that they are in no order."""
    try:
        low, high = map(float, given)
    except (TypeError, ValueError):
        return math.nan, math.nan
    return low, high


def clip_ends(clip: Iterable[ArrayLike]) -> tuple[Floats, Floats]:
    """Each is one number, or one for each feature."""
    try:
        low, high = (np.array(end, np.float64) for end in clip)
        if max(low.ndim, high.ndim) <= 1 and (low <= high).all():
            return low, high
    except (TypeError, ValueError):
        pass
    raise InputError(f"The clip range {clip} is not a range: give its low end, then its high.")


def _clip_range(clip: Iterable[ArrayLike] | None, center: Floats) -> tuple[Floats, Floats]:
    low, high = clip_ends((-math.inf, math.inf) if clip is None else clip)
    features = center.shape[1]
    if wrong := {low.size, high.size} - {1, features}:
        raise InputError(
            f"The clip range is for {max(wrong)} features and the input has {features}: give one "
            "range, or one for each feature."
        )
    if (outside := ((center < low) | (center > high)).any(axis=0)).any():
        k, each = int(outside.argmax()), max(low.size, high.size) > 1
        values, where = (center[:, k], f" in feature {k}") if each else (center, "")
        raise InputError(
            f"The input spans [{values.min():.9g}, {values.max():.9g}]{where}, outside the clip "
            f"range [{low.flat[k % low.size]:.9g}, {high.flat[k % high.size]:.9g}]: widen the "
            "range or rescale the input."
        )
    return low, high
