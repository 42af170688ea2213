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
from hybrid_verifier.kernel.packing import PackedProgram, PackedRegion, pack_program, pack_region
from hybrid_verifier.network.program import Affine, Program, Term
from hybrid_verifier.question.region import Norm, Region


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


def fast_problem(program: Program, region: Region) -> FastProblem:
    round_balls = region.norm == Norm.L2 and not region.is_clipped
    reduced = _reduce(program, region.scale.tobytes()) if round_balls else None
    if reduced is None:
        return FastProblem(_single(program), pack_region(region, np.float32), region)
    packed, bases = reduced
    bias, center = pack_program(program).bias.copy(), region.center.ravel()
    for readers in _readers(program) or ():
        for node, term in readers:
            bias[node.values][term.rows] += term.weight @ center[term.sources]
    zero = np.zeros_like(region.center)
    ball = Region(zero, Norm.L2, region.eps, zero + 1, zero - np.inf, zero + np.inf)
    width = max(basis.shape[1] for basis in bases)
    with np.errstate(over="ignore"):
        packed = packed._replace(bias=bias.astype(np.float32))
    return FastProblem(packed, pack_region(ball, np.float32)._replace(width=width), region, bases)


@lru_cache(maxsize=32)
def _single(program: Program) -> PackedProgram:
    return pack_program(program).single()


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
    return pack_program(replace(program, nodes=nodes)).single(), tuple(bases)
