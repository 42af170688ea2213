"""The float32 problem that the fast kernels work on, with an L2 frame cut to the part that matters.

With L2 and no clipping, a frame counts only through `W δ`. Stacking the matrices that read it and
factoring `Wᵀ = QR` leaves `Rᵀ z` over a ball in far fewer dimensions. Values keep their indices,
so multipliers found here apply to the original program, on which they are then checked.
"""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from hybrid_verifier.arrays import Floats
from hybrid_verifier.network.program import Affine, Program, Term
from hybrid_verifier.question.region import Region
from hybrid_verifier.trusted.packing import (
    PackedProgram,
    PackedRegion,
    pack_program,
    pack_region,
    read_only,
)


@dataclass(frozen=True, eq=False)
class FastProblem:
    """`bases[t]` is frame t's `[features, width]` matrix Q. There are none without a reduction."""

    program: PackedProgram
    region: PackedRegion
    original: Region
    bases: tuple[Floats, ...] = ()

    def lift(self, points: Floats) -> Floats:
        """The kernels' `[count, steps · features]` points as `[count, steps, features]` inputs."""
        frames = points.astype(np.float64).reshape(len(points), *self.original.center.shape)
        if not self.bases:
            return frames
        moves = [frames[:, t, : basis.shape[1]] @ basis.T for t, basis in enumerate(self.bases)]
        return self.original.center + np.stack(moves, axis=1) * self.original.scale

    def lower(self, inputs: Floats) -> Floats:
        """The inverse of `lift`, up to directions that the network does not see."""
        if self.bases:
            scale = self.original.scale
            moves = (inputs - self.original.center) / np.where(scale > 0, scale, 1)
            inputs = np.zeros_like(moves)
            for t, basis in enumerate(self.bases):
                inputs[:, t, : basis.shape[1]] = moves[:, t] @ basis
        return inputs.reshape(len(inputs), -1).astype(np.float32)

    @np.errstate(all="ignore")
    def scatter(self, count: int, rng: np.random.Generator) -> Floats:
        """`count` random points of the region, as the kernels take them."""
        region = self.region
        moves = rng.random((count, region.steps, region.features), np.float32) * 2 - 1
        moves[..., region.width :] = 0
        reach: Floats = (region.upper - region.lower) / 2
        if not self.original.is_box:
            moves /= self.original.norm.of(moves)[..., None]
            reach = region.scale * np.float32(region.eps)
        return np.clip(region.center + moves.reshape(count, -1) * reach, region.lower, region.upper)


def fast_problem(program: Program, region: Region) -> FastProblem:
    reduced = _reduce(program, region.scale.tobytes()) if region.is_round else None
    if reduced is None:
        return FastProblem(_single(program), pack_region(region, np.float32), region)
    packed, bases = reduced
    bias, center = pack_program(program).bias.copy(), region.center.ravel()
    for readers in _readers(program) or ():
        for node, term in readers:
            bias[node.values][term.rows] += term.weight @ center[term.sources]
    zero = np.zeros_like(region.center)
    ball = replace(region, center=zero, scale=zero + 1, floor=zero - np.inf, ceiling=zero + np.inf)
    width = max(basis.shape[1] for basis in bases)
    with np.errstate(over="ignore"):
        packed = packed._replace(bias=read_only(bias.astype(np.float32)))
    return FastProblem(packed, pack_region(ball, np.float32)._replace(width=width), region, bases)


@lru_cache(maxsize=32)
@np.errstate(over="ignore")
def _single(program: Program) -> PackedProgram:
    packed = pack_program(program)
    arrays = packed.shapes, packed.weights, packed.bias
    shapes, weights, bias = (read_only(array.astype(np.float32)) for array in arrays)
    return packed._replace(shapes=shapes, weights=weights, bias=bias)


@lru_cache(maxsize=32)
def _readers(program: Program) -> list[list[tuple[Affine, Term]]] | None:
    """For each frame the terms that read it, if all are matrices that read one whole frame."""
    if pack_program(program).is_operand[: program.inputs].any():
        return None
    readers = defaultdict(list)
    for node in (node for node in program.nodes if isinstance(node, Affine)):
        for term in node.terms:
            if term.source < program.inputs:
                step, inside = divmod(term.source, program.features)
                if inside or term.weight.shape[1:] != (program.features,):
                    return None
                readers[step].append((node, term))
    return [readers[step] for step in range(program.steps)]


@lru_cache(maxsize=32)
def _reduce(program: Program, scale: bytes) -> tuple[PackedProgram, tuple[Floats, ...]] | None:
    readers = _readers(program)
    if not readers or any(sum(len(t.weight) for _, t in r) >= program.features for r in readers):
        return None
    factored: dict[object, tuple[Floats, list[Floats]]] = {}
    narrow, bases = {}, []
    for pairs, factors in zip(readers, np.frombuffer(scale).reshape(len(readers), -1), strict=True):
        weights = [term.weight for _, term in pairs]
        key = (*map(id, weights), factors.tobytes())
        if key not in factored:
            q, r = np.linalg.qr(
                (np.concatenate([np.zeros((0, len(factors))), *weights]) * factors).T
            )
            factored[key] = q, np.split(r.T.copy(), np.cumsum([len(w) for w in weights])[:-1])
        bases.append(factored[key][0])
        for (_, term), weight in zip(pairs, factored[key][1], strict=False):
            narrow[term] = replace(term, weight=weight)
    nodes = tuple(
        replace(node, terms=tuple(narrow.get(term, term) for term in node.terms))
        if isinstance(node, Affine)
        else node
        for node in program.nodes
    )
    return _single(replace(program, nodes=nodes)), tuple(bases)
