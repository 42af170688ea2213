"""A launch spread out, so that each row has its own entry for every value."""

from dataclasses import dataclass
from math import inf
from typing import NamedTuple

import torch
from torch import Tensor, where

from hybrid_verifier.accelerated.formulas import on_tensors
from hybrid_verifier.accelerated.launch import Launch
from hybrid_verifier.accelerated.minimiser import Balls
from hybrid_verifier.kernel.lanes import LANES
from hybrid_verifier.trusted.curves import FLOAT32_TERMS
from hybrid_verifier.trusted.images import image
from hybrid_verifier.trusted.packing import AFFINE, PRODUCT


class TensorTerm(NamedTuple):
    """Adds `weight @ values[sources]` to `values[rows]`. A 1-D weight is a diagonal."""

    rows: slice
    sources: slice
    weight: Tensor


class TensorNode(NamedTuple):
    """An affine node has `terms`. Any other has the operands `a` and `b`, equal if it is unary."""

    kind: int
    shape: list[float]
    values: slice
    a: slice
    b: slice
    terms: list[TensorTerm]


class Membership(NamedTuple):
    """`[rows, size]`: whether a value is a member, and its column in a table of the members."""

    holds: Tensor
    rank: Tensor

    def spread(self, table: Tensor, other: Tensor | float) -> Tensor:
        """`[rows, members]` to `[rows, size]`, with `other` for the values that are no members."""
        return where(self.holds, table.gather(1, where(self.holds, self.rank, 0)), other)

    def collect(self, by_value: Tensor, width: int) -> Tensor:
        """`[rows, size]` to `[rows, width]`. What is no member lands in a column that is cut."""
        table = by_value.new_zeros(len(by_value), width + 1)
        return table.scatter_(1, where(self.holds, self.rank, width), by_value)[:, :width]


@dataclass(frozen=True)
class Spread:
    """What stays fixed during an ascent. Tensors are `[rows, size]`.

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


def spread(launch: Launch) -> tuple[Spread, Iterate]:
    """The rows' constants, and the multipliers that they start from."""
    roots, work, region, nodes = launch.roots, launch.work, launch.region, _nodes(launch)
    job = work.job.repeat_interleave(LANES)

    def by_row(table: Tensor) -> Tensor:
        return table[job] if len(table) > 1 else table.expand(len(job), -1)

    def by_value(table: Tensor) -> Tensor:
        return by_row(table[:, :-1])

    def by_frame(table: Tensor) -> Tensor:
        frames = by_row(table[:, : launch.inputs]).unflatten(1, (region.steps, region.features))
        return frames[..., : region.width]

    def subset(rank: Tensor) -> Membership:
        return Membership(by_row(rank.diff() > 0), by_value(rank.long()))

    units, operands = subset(roots.units), subset(roots.operands)
    box_lower, box_upper = by_value(work.box_lower), by_value(work.box_upper)
    lower = operands.spread(work.lower[work.leaf], box_lower)
    upper = operands.spread(work.upper[work.leaf], box_upper)
    values = torch.arange(launch.size, device=job.device)
    is_target, is_constraint = values == work.target[:, None], values == work.constraint[:, None]
    # A limit on what is being bounded would only hand back that limit.
    free = is_target | is_constraint
    raised, lowered = (lower > box_lower) & ~free, (upper < box_upper) & ~free
    _follow_activations(nodes, units, lower, upper)
    tables = roots.center, roots.floor, roots.ceiling, roots.scale, roots.unscale
    rows = Spread(
        nodes=nodes,
        balls=Balls(region.norm, region.clipped, work.eps[job, None, None], *map(by_frame, tables)),
        features=region.features,
        live=subset(roots.live).holds,
        units=units,
        operands=operands,
        bias=by_value(roots.bias),
        slope=by_value(roots.slope),
        offset=by_value(roots.offset),
        lower=lower,
        upper=upper,
        floor=where(raised, lower, -inf),
        ceiling=where(lowered, upper, inf),
        target=is_target * work.sign[:, None],
        constraint=is_constraint.float(),
        center=by_value(roots.center),
    )
    beta = where(raised | lowered, operands.spread(work.beta[work.leaf], 0), 0)
    return rows, Iterate(units.spread(work.alpha[work.leaf], 0), beta, work.weight[:, None])


def _follow_activations(
    nodes: list[TensorNode], units: Membership, lower: Tensor, upper: Tensor
) -> None:
    """A relaxed activation's interval follows from its source's."""
    for kind, shape, v, a, _, _ in nodes:
        if kind not in (AFFINE, PRODUCT):
            ends = on_tensors(image)(kind, shape, lower[:, a], upper[:, a], FLOAT32_TERMS)
            for side, end in zip((lower, upper), ends, strict=True):
                side[:, v] = where(units.holds[:, v], end, side[:, v])


def _nodes(launch: Launch) -> list[TensorNode]:
    program, nodes = launch.program, []
    for n, (kind, start, stop, first, second) in enumerate(program.nodes.tolist()):
        packed = program.terms[first:second].tolist() if kind == AFFINE else []
        terms = [_term(launch.weights, *term) for term in packed]
        a, b = slice(first, first + stop - start), slice(second, second + stop - start)
        nodes.append(TensorNode(kind, program.shapes[n].tolist(), slice(start, stop), a, b, terms))
    return nodes


def _term(
    weights: Tensor, row: int, rows: int, source: int, sources: int, offset: int, diagonal: int
) -> TensorTerm:
    weight = weights[offset : offset + rows * (1 if diagonal else sources)]
    matrix = weight if diagonal else weight.view(rows, sources)
    return TensorTerm(slice(row, row + rows), slice(source, source + sources), matrix)
