"""Turns what a user asks about a classifier into a question, refusing what makes no sense."""

import math
import operator
from collections.abc import Iterable

import numpy as np
from flint import arb
from numpy.typing import ArrayLike

from hybrid_verifier.arrays import Floats
from hybrid_verifier.errors import InputError
from hybrid_verifier.limits import BOUNDED_VALUES
from hybrid_verifier.network.network import Network
from hybrid_verifier.network.program import Program
from hybrid_verifier.question.question import Question, Rival, with_margins
from hybrid_verifier.question.region import Norm, Region
from hybrid_verifier.question.replay import replay

_NORM_NAMES = {
    Norm.INF: ("inf", "infinity", "∞"),
    Norm.L2: ("2", "2.0"),
    Norm.L1: ("1", "1.0"),
}
_CLOSE_CALL = 1e-4
"""Logits this close, relative to their size or to float32's error, are compared exactly."""


def parse_norm(norm: str | float) -> Norm:
    name = str(norm).strip().lower().removeprefix("l").removeprefix("_")
    for known, names in _NORM_NAMES.items():
        if name in names:
            return known
    raise InputError(f"The norm {norm!r} is unknown: use inf, 2 or 1.")


def region_around(
    x: ArrayLike,
    eps: float,
    norm: str | float = Norm.INF,
    *,
    clip: tuple[float, float] | None = None,
    frames: Iterable[int] | None = None,
    scale: ArrayLike | None = None,
) -> Region:
    """One ball around each frame of `x`, `[steps, features]`. `scale` is `[features]`."""
    center = _numbers(x, "input")
    if center.ndim != 2 or not center.size:
        raise InputError(
            f"The input has shape {list(center.shape)}: give one [steps, features] sequence."
        )
    radius = _numbers(eps, "radius")
    if radius.ndim or radius < 0:
        raise InputError(f"The radius is {eps}: give one number that is zero or more.")
    factors = np.ones_like(center)
    if scale is not None:
        given = _numbers(scale, "scale").ravel()
        if len(given) != center.shape[1] or (given < 0).any():
            raise InputError(
                f"The scale must hold {center.shape[1]} factors, one a feature and none negative."
            )
        factors *= given
    if frames is not None:
        movable = [_index(frame, len(center), "frame") for frame in frames]
        factors[np.setdiff1d(np.arange(len(center)), movable)] = 0
    floor, ceiling = (np.full_like(center, limit) for limit in _clip_range(clip, center))
    return Region(center, parse_norm(norm), float(radius), factors, floor, ceiling)


def robustness(
    network: Network,
    region: Region,
    *,
    label: int | None = None,
    target: int | None = None,
    min_margin: float = 0.0,
) -> Question:
    """Does the label's logit stay more than `min_margin` above each rival's?"""
    program = unroll_for(network, region)
    outputs = program.nodes[-1].width
    # A single output is the logit of class 1, against a constant zero for class 0.
    scores = np.eye(outputs) if outputs > 1 else np.array([[0.0], [1.0]])
    demand = _numbers(min_margin, "minimum margin")
    if demand.ndim or demand < 0:
        raise InputError(f"The minimum margin is {min_margin}: give one number, zero or more.")
    classes = len(scores)
    label = predict(program, region.center) if label is None else _index(label, classes, "label")
    rivals = [rival for rival in range(classes) if rival != label]
    if target is not None:
        rivals = [_index(target, classes, "target")]
        if rivals == [label]:
            raise InputError(f"The target {target} is the input's own label: name another class.")
    return Question(
        program=with_margins(
            program, scores[label] - scores[rivals], np.full(len(rivals), -demand)
        ),
        region=region,
        rivals=tuple(Rival(str(rival), (k,)) for k, rival in enumerate(rivals)),
        label=label,
        min_margin=float(demand),
    )


def unroll_for(network: Network, region: Region) -> Program:
    steps, features = region.center.shape
    if features != network.features:
        raise InputError(
            f"The input has {features} features a frame and the model reads {network.features}: "
            f"give sequences of shape [steps, {network.features}]."
        )
    if size := network.expected_size(steps):
        BOUNDED_VALUES.check(size, f"Unrolled to about {size:,} values, the model")
    return network.unroll(steps)


def predict(program: Program, x: Floats) -> int:
    """The class with the largest logit, and the first such class in a tie."""
    logits = program.run(x)
    with np.errstate(all="ignore"):
        doubt = (
            np.abs(logits).max() * _CLOSE_CALL + np.abs(logits - program.run(x, np.float32)).max()
        )
        gap = abs(logits[0]) if len(logits) == 1 else np.diff(np.sort(logits))[-1]
    scores = list(logits)
    if not gap > doubt:
        *_, values = replay(program, x)
        scores = [y.mid() if isinstance(y, arb) else y for y in values[program.outputs]]
    return int(scores[0] > 0) if len(scores) == 1 else scores.index(max(scores))


def _numbers(given: ArrayLike, name: str) -> Floats:
    if hasattr(given, "detach"):
        given = given.detach().cpu().double()
    try:
        if np.iscomplexobj(given):
            raise TypeError
        numbers = np.array(given, np.float64)
    except (TypeError, ValueError):
        raise InputError(f"The {name} is not made of real numbers: give numbers.") from None
    if not np.isfinite(numbers).all():
        raise InputError(f"The {name} holds NaN or infinity: give finite numbers.")
    return numbers


def _index(given: int, count: int, name: str) -> int:
    try:
        index = operator.index(given)
    except TypeError:
        index = -1
    if not 0 <= index < count:
        raise InputError(f"There is no {name} {given}: give a whole number from 0 to {count - 1}.")
    return index


def _clip_range(clip: tuple[float, float] | None, center: Floats) -> tuple[float, float]:
    try:
        low, high = (-math.inf, math.inf) if clip is None else map(float, clip)
    except (TypeError, ValueError):
        low = high = math.nan
    if not low <= high:
        raise InputError(f"The clip range {clip} is not a range: give its low end, then its high.")
    if center.min() < low or center.max() > high:
        raise InputError(
            f"The input spans [{center.min():.9g}, {center.max():.9g}], outside the clip range "
            f"[{low:.9g}, {high:.9g}]: widen the range or rescale the input."
        )
    return low, high
