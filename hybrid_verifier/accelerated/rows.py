"""Jobs on a device, spread out so that each row has its own entry for every value."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf
from typing import NamedTuple

import torch
from torch import Tensor, where

from hybrid_verifier.accelerated.formulas import on_tensors
from hybrid_verifier.accelerated.launch import TensorNode, nodes_on, tables_on
from hybrid_verifier.accelerated.minimiser import Balls
from hybrid_verifier.bounding.problem import BoundJob
from hybrid_verifier.trusted.curves import FLOAT32_TERMS
from hybrid_verifier.trusted.images import image
from hybrid_verifier.trusted.packing import AFFINE, PRODUCT


class Membership(NamedTuple):
    """`[rows, size]`: whether a value is a member, and its column in a table of `width`."""

    holds: Tensor
    rank: Tensor
    width: int

    def spread(self, table: Tensor, other: Tensor | float) -> Tensor:
        """`[rows, members]` to `[rows, size]`, with `other` for the values that are no members."""
        return where(self.holds, table.gather(1, where(self.holds, self.rank, 0)), other)

    def collect(self, by_value: Tensor) -> Tensor:
        """`[rows, size]` to `[rows, width]`. What is no member lands in a column that is cut."""
        table = by_value.new_zeros(len(by_value), self.width + 1)
        return table.scatter_(1, where(self.holds, self.rank, self.width), by_value)[:, :-1]


@dataclass(frozen=True)
class Spread:
    """What stays fixed during an ascent. Tensors are `[rows, size]`, but `goal` is `[rows, 1]`.

    `target` holds the row's sign at its target, and `constraint` a one at its margin. `floor` and
    `ceiling` are the limits that the row's leaf adds to the root's box, or else infinite.
    """

    nodes: list[TensorNode]
    balls: Balls
    features: int
    live: Tensor
    units: Membership
    operands: Membership
    bias: Tensor
    slope: Tensor
    offset: Tensor
    lower: Tensor
    upper: Tensor
    floor: Tensor
    ceiling: Tensor
    target: Tensor
    constraint: Tensor
    goal: Tensor
    center: Tensor

    @property
    def inputs(self) -> slice:
        return slice(self.nodes[0].values.start)

    def frames(self, by_value: Tensor) -> Tensor:
        """A view of the inputs in use, `[rows, steps, width]`."""
        frames = by_value[:, self.inputs].unflatten(1, (-1, self.features))
        return frames[..., : self.balls.center.shape[-1]]


class Iterate(NamedTuple):
    """`alpha` and `beta` are `[rows, size]`, and zero where unused. `weight` is `[rows, 1]`."""

    alpha: Tensor
    beta: Tensor
    weight: Tensor


def spread(jobs: Sequence[BoundJob], device: torch.device) -> tuple[Spread, Iterate]:
    """The rows' constants, and the multipliers that they start from. The jobs share a launch."""
    fast = jobs[0].problem.fast
    region, nodes = fast.region, nodes_on(device, fast)[: jobs[0].layout.nodes]
    size, inputs = nodes[-1].values.stop, nodes[0].values.start
    tables = tables_on(device, jobs, size)
    job, leaf = tables["job"][:, 0], tables["leaf"][:, 0]

    def by_row(table: Tensor) -> Tensor:
        return table[job] if len(table) > 1 else table.expand(len(job), -1)

    def by_frame(name: str) -> Tensor:
        frames = by_row(tables[name][:, :inputs]).unflatten(1, (region.steps, region.features))
        return frames[..., : region.width]

    def subset(rank: Tensor, width: int) -> Membership:
        return Membership(by_row(rank.diff() > 0), by_row(rank[:, :-1].long()), width)

    units = subset(tables["units"], tables["alpha"].shape[1])
    operands = subset(tables["operands"], tables["beta"].shape[1])
    box_lower, box_upper = by_row(tables["box_lower"]), by_row(tables["box_upper"])
    lower = operands.spread(tables["lower"][leaf], box_lower)
    upper = operands.spread(tables["upper"][leaf], box_upper)
    values = torch.arange(size, device=device)
    is_target, is_constraint = values == tables["target"], values == tables["constraint"]
    # A limit on what is being bounded would only hand back that limit.
    free = is_target | is_constraint
    raised, lowered = (lower > box_lower) & ~free, (upper < box_upper) & ~free
    _follow_activations(nodes, units, lower, upper)
    frames = map(by_frame, ("center", "floor", "ceiling", "scale", "unscale"))
    rows = Spread(
        nodes=nodes,
        balls=Balls(region.norm, region.clipped, tables["eps"][job, None], *frames),
        features=region.features,
        live=by_row(tables["live"].diff() > 0),
        units=units,
        operands=operands,
        lower=lower,
        upper=upper,
        floor=where(raised, lower, -inf),
        ceiling=where(lowered, upper, inf),
        target=is_target * tables["sign"],
        constraint=is_constraint.float(),
        goal=tables["goal"],
        **{name: by_row(tables[name]) for name in ("bias", "slope", "offset", "center")},
    )
    beta = where(raised | lowered, operands.spread(tables["beta"][leaf], 0), 0)
    return rows, Iterate(units.spread(tables["alpha"][leaf], 0), beta, tables["weight"])


def _follow_activations(
    nodes: list[TensorNode], units: Membership, lower: Tensor, upper: Tensor
) -> None:
    """A relaxed activation's interval follows from its source's."""
    for kind, shape, v, a, _, _ in nodes:
        if kind not in (AFFINE, PRODUCT):
            ends = on_tensors(image)(kind, shape, lower[:, a], upper[:, a], FLOAT32_TERMS)
            for side, end in zip((lower, upper), ends, strict=True):
                side[:, v] = where(units.holds[:, v], end, side[:, v])
