"""Times the compiled CPU kernel beside torch autograd, and beside a float32 matrix product.

Every ascent takes 20 steps on random leaves of a question from the suite's `hard.csv`. Times are
CPU seconds on one thread, and the best of a few runs.
"""

import argparse
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor, where

import hybrid_verifier as hv
import lists
from hybrid_verifier.accelerated.ascent import placed
from hybrid_verifier.accelerated.minimiser import minimiser
from hybrid_verifier.bounding.ascent import ascend
from hybrid_verifier.bounding.lines import line_ends, rectifier_line, unary_line
from hybrid_verifier.bounding.problem import BoundJob
from hybrid_verifier.bounding.schedule import MEAN_DECAY, SQUARE_DECAY, Effort
from hybrid_verifier.question.question import Question
from hybrid_verifier.question.robustness import region_around, robustness
from hybrid_verifier.trusted.backward import LeafIntervals
from hybrid_verifier.trusted.device_formulas import on_tensors
from hybrid_verifier.trusted.packing import AFFINE, RECTIFIER
from samples import leaf_job

EFFORT, CPU = Effort(steps=20, decay=0.88), torch.device("cpu")
BESIDE_AUTOGRAD = (
    "mnist_relu_m7_h16",
    "mnist_relu_m28_h32",
    "cifar_relu_m8_h64",
    "mnist_tanh_m7_h32",
)
HIDDEN_64 = "cifar_relu_m8_h64", "strokes_relu_m45_h64", "cifar_tanh_m24_h64"


def hard_question(suite: Path, model: str) -> Question:
    """The model's first L∞ row."""
    rows = (row for row in lists.records(suite / "hard.csv") if Path(row["model"]).stem == model)
    row = next(row for row in rows if row["norm"] == "inf")
    x = np.load(suite / row["inputs"])[int(row["index"])]
    return robustness(hv.load(suite / row["model"]), region_around(x, float(row["eps"])))


def seconds(work: Callable[[], object], clock: Callable[[], float] = time.process_time) -> float:
    """The best of two runs, or of as many as fit in half a second."""
    times: list[float] = []
    while len(times) < 2 or sum(times) < 0.5:
        started = clock()
        work()
        times.append(clock() - started)
    return min(times)


def differentiable_bound(job: BoundJob, ends: Tensor, multipliers: list[Tensor]) -> Tensor:
    """A plain RNN's backward sweep, with `β` for each affine node and `α` for each other.

    The GPU path writes into one wide tensor, which would slow autograd down unfairly.
    """
    program, region = placed(job.problem.fast, CPU)
    packed, (lower, upper), last = program.packed, ends, program.nodes[-1].values
    c: dict[int, Tensor] = defaultdict(lambda: torch.zeros(()))
    c[last.start] = program.numbers(np.arange(last.start, last.stop)[:, None] == job.rows.target)
    total, bias = torch.zeros(()), program.numbers(packed.bias)
    for n, own in reversed(list(enumerate(multipliers))):
        (v, terms, operands, _), kind = program.nodes[n], int(packed.nodes["kind"][n])
        if kind == AFFINE:
            mine, limit = c[v.start] - own, where(own > 0, lower[v], upper[v])
            total = total + bias[v] @ mine + (own * limit).sum(0)
            for _, sources, weight in terms:
                c[sources.start] = c[sources.start] + weight.T @ mine
        else:
            (a,), shape = operands, packed.shapes[n].tolist()
            mine, low, high = c[v.start], lower[a], upper[a]
            if kind == RECTIFIER:
                slope, offset = on_tensors(rectifier_line)(shape, mine, low, high, own)
            else:
                hull = on_tensors(line_ends)(kind, shape, low, high)
                slope, offset, _ = on_tensors(unary_line)(kind, shape, mine, low, high, own, hull)
            total, c[a.start] = total + (mine * offset).sum(0), mine * slope
    frames = torch.stack([c[i] for i in range(0, region.inputs, region.packed.features)])
    return total + (frames * minimiser(region, frames.detach())).sum((0, 1))


def by_autograd(job: BoundJob, effort: Effort) -> np.ndarray:
    """Each row's best bound under projected Adam."""
    (program, _), layout, leaf = placed(job.problem.fast, CPU), job.layout, job.rows.leaf
    leaves = LeafIntervals(layout.operands.members, job.leaves.lower, job.leaves.upper)
    ends = torch.stack(program.intervals(job.box, len(job.box.lower), leaves, leaf, leaf[:0]))
    split = ends != program.numbers(np.array(job.box[:2])[..., None])
    split[:, job.rows.target, np.arange(len(leaf))] = False
    start = torch.zeros_like(ends[0])
    start[layout.operands.members] = program.by_row(job.leaves.beta, leaf)
    start *= split.any(0)
    start[layout.units.members] = program.by_row(job.leaves.alpha, leaf)
    multipliers = [start[node.values].clone().requires_grad_() for node in program.nodes]
    ranges = [
        (0, 1) if operands else (-1e9 * split[1, v], 1e9 * split[0, v])
        for v, _, operands, _ in program.nodes
    ]
    adam = torch.optim.Adam(multipliers, 0.1, (MEAN_DECAY, SQUARE_DECAY), maximize=True)
    bound = differentiable_bound(job, ends, multipliers)
    best = bound.detach()
    for _ in range(effort.steps):
        adam.zero_grad()
        bound.sum().backward()
        adam.step()
        for own, allowed in zip(multipliers, ranges, strict=True):
            own.data.clamp_(*allowed)
        bound = differentiable_bound(job, ends, multipliers)
        best = best.maximum(bound.detach())
    return best.numpy()


def beside_autograd(suite: Path) -> None:
    lists.header("Model", "Rows", "Kernel, ms", "Autograd, ms", "Times as fast")
    for model in BESIDE_AUTOGRAD:
        for count in (16, 1024):
            job = leaf_job(hard_question(suite, model), count)
            if not np.allclose(
                by_autograd(job, Effort(0)), ascend(job, Effort(0)).estimate, 0.01, 0.01
            ):
                raise SystemExit(f"On {model} the two do not start from the same bounds.")
            ours, theirs = (seconds(partial(run, job, EFFORT)) for run in (ascend, by_autograd))
            times = f"{1e3 * ours:.2f}", f"{1e3 * theirs:.0f}", f"{theirs / ours:.1f}"
            lists.row(model, f"{count:,}", *times)


def matrix_operations(job: BoundJob, effort: Effort) -> int:
    """Two for each multiplication by a weight that the kernel really does: dead units get none."""
    rank, terms = job.layout.live.rank, job.problem.fast.program.terms
    rows = rank[terms["row"] + terms["rows"]] - rank[terms["row"]]
    sources = rank[terms["source"] + terms["sources"]] - rank[terms["source"]]
    in_a_sweep = int((rows * np.where(terms["diagonal"], 1, sources)).sum())
    return 2 * in_a_sweep * (2 * effort.steps + 1) * len(job.rows.leaf)


def beside_a_matrix_product(suite: Path) -> None:
    square = np.random.default_rng(0).random((1024, 1024), np.float32)
    lists.header("Model, 1,024 rows", "Kernel, GFLOP/s", "1,024³ product, GFLOP/s", "Share")
    for model in HIDDEN_64:
        job = leaf_job(hard_question(suite, model), 1024)
        ours = matrix_operations(job, EFFORT) / seconds(partial(ascend, job, EFFORT))
        peak = 2 * len(square) ** 3 / seconds(partial(np.matmul, square, square))
        lists.row(model, f"{ours / 1e9:.1f}", f"{peak / 1e9:.1f}", f"{ours / peak:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", type=Path)
    suite = parser.parse_args().suite
    torch.set_num_threads(1)
    with threadpool_limits(1):
        beside_autograd(suite)
        print()
        beside_a_matrix_product(suite)


if __name__ == "__main__":
    main()
