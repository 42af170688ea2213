"""The point of the region at which a linear function is least, as on the CPU."""

from typing import NamedTuple

import torch
from torch import Tensor, where

from hybrid_verifier.trusted.input_sets import ACTIVE_SET_ROUNDS, BISECTIONS, TINY
from hybrid_verifier.trusted.packing import L2, LINF


class Balls(NamedTuple):
    """Each row's region. Tensors are `[rows, steps, width]`, but `eps` is `[rows, 1, 1]`."""

    norm: int
    clipped: bool
    eps: Tensor
    center: Tensor
    floor: Tensor
    ceiling: Tensor
    scale: Tensor
    unscale: Tensor


def minimiser(balls: Balls, c: Tensor) -> Tensor:
    if balls.norm == LINF:
        return where(c > 0, balls.floor, balls.ceiling)
    to_box = where(c > 0, balls.center - balls.floor, balls.ceiling - balls.center)
    # In the unit of `eps`: what a move earns, and how far it can go before it meets the box.
    g, reach = abs(c) * balls.scale, to_box * balls.unscale
    move = _along_the_gradient if balls.norm == L2 else _steepest_entries_first
    distance = torch.minimum(to_box, move(balls, g, reach) * balls.scale)
    return balls.center + where(c > 0, -distance, distance)


def _along_the_gradient(balls: Balls, g: Tensor, reach: Tensor) -> Tensor:
    multiplier = _by_frame(g * g).sqrt() / (balls.eps + TINY)
    for _ in range(ACTIVE_SET_ROUNDS if balls.clipped else 0):
        stopped = g > multiplier * reach
        free = _by_frame(where(stopped, 0, g * g))
        left = balls.eps**2 - _by_frame(where(stopped, reach * reach, 0))
        multiplier = torch.fmin(multiplier, (free / left.clamp(min=TINY)).sqrt())
    return g / (multiplier + TINY)


def _steepest_entries_first(balls: Balls, g: Tensor, reach: Tensor) -> Tensor:
    high = g.amax(-1, keepdim=True)
    low = torch.zeros_like(high) if balls.clipped else high
    for _ in range(BISECTIONS if balls.clipped else 0):
        middle = (low + high) * 0.5
        fits = _by_frame(where(g > middle, reach, 0)) < balls.eps
        low, high = where(fits, low, middle), where(fits, middle, high)
    steep, level = g > high, (g >= low) & (g <= high)
    asked = where(level, reach, 0)
    left = balls.eps - _by_frame(where(steep, reach, 0)) - (asked.cumsum(-1) - asked)
    return where(steep, reach, where(level, left.clamp(min=0), 0))


def _by_frame(terms: Tensor) -> Tensor:
    return terms.sum(-1, keepdim=True)
