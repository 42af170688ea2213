"""Copies jobs on one network to a device: the network once, and all the rest in one buffer."""

from collections.abc import Hashable, Mapping, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from hybrid_verifier.bounding.problem import BoundJob
from hybrid_verifier.bounding.reduction import FastProblem
from hybrid_verifier.kernel.lanes import LANES
from hybrid_verifier.trusted.packing import AFFINE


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


def launch_key(job: BoundJob) -> Hashable:
    """Jobs with equal keys can share a launch: their sweeps use the same weights and norm."""
    question, fast = job.problem.question, job.problem.fast
    folded_scale = question.region.hull.scale.tobytes() if fast.bases else None
    last = question.program.nodes[job.layout.nodes - 1]
    return last, fast.region.norm, fast.region.clipped, folded_scale


@lru_cache(maxsize=16)
def nodes_on(device: torch.device, fast: FastProblem) -> list[TensorNode]:
    program, nodes = fast.program, []
    weights = torch.tensor(program.weights, device=device)
    for n, (kind, start, stop, first, second) in enumerate(program.nodes.tolist()):
        packed = program.terms[first:second].tolist() if kind == AFFINE else []
        terms = [_term(weights, *term) for term in packed]
        a, b = slice(first, first + stop - start), slice(second, second + stop - start)
        nodes.append(TensorNode(kind, program.shapes[n].tolist(), slice(start, stop), a, b, terms))
    return nodes


def _term(
    weights: Tensor, row: int, rows: int, source: int, sources: int, offset: int, diagonal: int
) -> TensorTerm:
    weight = weights[offset : offset + rows * (1 if diagonal else sources)]
    matrix = weight if diagonal else weight.view(rows, sources)
    return TensorTerm(slice(row, row + rows), slice(source, source + sources), matrix)


def tables_on(device: torch.device, jobs: Sequence[BoundJob], size: int) -> dict[str, Tensor]:
    """The jobs' numbers by name, as tables with a line for each job, each leaf or each row.

    Leaves and rows keep their fields' names, and a row's `job` and `leaf` are lines of the other
    tables. Each job's rows are padded to whole tiles by repeating the last.
    """
    each, first_leaf = [], 0
    for number, job in enumerate(jobs):
        used = slice(job.rows.leaf.min(), job.rows.leaf.max() + 1)
        rows = job.rows.take(np.arange(job.rows.tiles * LANES).clip(max=len(job.rows.leaf) - 1))
        lines = {
            "job": np.full_like(rows.leaf, number),
            "leaf": rows.leaf - used.start + first_leaf,
        }
        each.append(
            {name: vector[None] for name, vector in _by_value(job, size).items()}
            | job.leaves.take(used)._asdict()
            | {name: column[:, None] for name, column in (rows._asdict() | lines).items()}
        )
        first_leaf += used.stop - used.start
    return _upload({name: _stacked([own[name] for own in each]) for name in each[0]}, device)


def _by_value(job: BoundJob, size: int) -> dict[str, np.ndarray]:
    """What a job says of each of the first `size` values, or of each input."""
    fast, layout, region = job.problem.fast, job.layout, job.problem.fast.region
    return {
        "bias": fast.program.bias[:size],
        "slope": layout.slope[:size],
        "offset": layout.offset[:size],
        "box_lower": job.box.lower[:size],
        "box_upper": job.box.upper[:size],
        "live": layout.live.rank[: size + 1],
        "units": layout.units.rank[: size + 1],
        "operands": layout.operands.rank[: size + 1],
        "eps": np.array([region.eps]),
        "center": np.pad(region.center, (0, size - len(region.center))),
        "floor": region.lower,
        "ceiling": region.upper,
        "scale": region.scale,
        "unscale": region.unscale,
    }


def _stacked(tables: Sequence[np.ndarray]) -> np.ndarray:
    """The tables one below another, with zeros to the right of the narrower or empty ones."""
    width = max(1, *(table.shape[1] for table in tables))
    if len(tables) == 1 and tables[0].shape[1] == width:
        return tables[0]
    stack = np.zeros((sum(map(len, tables)), width), tables[0].dtype)
    for table, stop in zip(tables, accumulate(map(len, tables)), strict=True):
        stack[stop - len(table) : stop, : table.shape[1]] = table
    return stack


@np.errstate(over="ignore")  # an infinite float32 only spoils a proposal
def _upload(arrays: Mapping[str, np.ndarray], device: torch.device) -> dict[str, Tensor]:
    """The arrays as float32 and int32 tensors, in one copy that the host does not wait for."""
    *starts, total = accumulate((array.size for array in arrays.values()), initial=0)
    staged = torch.empty(total, dtype=torch.float32, pin_memory=device.type == "cuda")

    def places(buffer: Tensor) -> dict[str, Tensor]:
        typed = {"f": buffer, "i": buffer.view(torch.int32)}
        return {
            name: typed[array.dtype.kind][start : start + array.size].view(array.shape)
            for (name, array), start in zip(arrays.items(), starts, strict=True)
        }

    for name, place in places(staged).items():
        place.numpy()[...] = arrays[name]
    return places(staged.to(device, non_blocking=True))
