"""How time and memory grow with the steps and the leaves, and what a second core adds."""

from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import numpy as np

import lists
from hybrid_verifier.network.activations import RELU
from hybrid_verifier.network.cells import SimpleCell, Weights
from hybrid_verifier.network.layers import Dense, LayeredNetwork, Recurrent
from hybrid_verifier.options import Options, Readout
from hybrid_verifier.question.question import Question
from hybrid_verifier.question.robustness import region_around, robustness
from hybrid_verifier.search.decide import decide, prepare

UNITS, FEATURES, CLASSES = 32, 8, 10
NEVER_DECIDED = "mnist_relu_m28_h32-6-linf"
SLOWLY_DECIDED = (
    "(cifar_relu_m32_h128-3|mnist_lstm_m4_h16-3|mnist_tanh_m7_h32-2|strokes_relu_m35_h32-4"
    "|strokes_relu_m45_h64-2|strokes_tanh_m30_h16-2)-linf"
)
"""Of each model, the first L∞ row that is decided in more than 2 s."""
PATIENCE = 200
"""Seconds. Near its timeout a search takes all the time that is left, on any number of cores."""
REPEATS = 3


class Measured(NamedTuple):
    verdict: str
    seconds: float
    leaves: int


def random_question(steps: int, eps: float) -> Question:
    rng = np.random.default_rng(0)
    w, u, out = (
        rng.normal(size=(rows, columns)) / columns**0.5
        for rows, columns in ((UNITS, FEATURES), (UNITS, UNITS), (CLASSES, UNITS))
    )
    cell = SimpleCell(Weights(w, u / 2, np.zeros(UNITS), np.zeros(UNITS)), RELU)
    layers = Recurrent("rnn", cell, readout=Readout.LAST), Dense("out", out, np.zeros(CLASSES))
    # Every length ends in the same frames, and so is about as hard.
    x = rng.normal(size=(steps, FEATURES))[::-1]
    return robustness(
        LayeredNetwork(features=FEATURES, layers=layers), region_around(x, eps, "inf")
    )


def listed(suite: Path, only: str) -> dict[str, Question]:
    jobs = lists.instances(suite / "hard.csv", Options(), only)
    return {job.id: job.claim.pose(job.network, job.x) for job in jobs}


def measure(question: Question, options: Options) -> Measured:
    prepare(options)
    answer = decide(question, options)
    return Measured(answer.verdict, answer.seconds, answer.statistics.leaves)


def show(name: str, question: Question, options: Options) -> None:
    found, peak = lists.with_peak_megabytes(measure, question, options)
    lists.row(name, found.verdict, f"{found.seconds:.2f}", found.leaves, f"{peak:.0f}")


def second_core(question: Question, options: Options) -> tuple[float, float, float]:
    """Seconds on one core, the gain from two, and the machine's own: two copies at once."""
    one, two = (measure(question, replace(options, threads=count)) for count in (1, 2))
    with ProcessPoolExecutor(2, get_context("forkserver")) as pool:
        copies = list(pool.map(measure, [question] * 2, [options] * 2))
    if any(run.verdict not in lists.DECIDED for run in (one, two, *copies)):
        return np.nan, np.nan, np.nan
    return one.seconds, one.seconds / two.seconds, sum(one.seconds / run.seconds for run in copies)


def main() -> None:
    given = lists.parser(__doc__, timeout=20).parse_args()
    options = lists.on_one_core(timeout=given.timeout)
    lists.header("Question", "Verdict", "Seconds", "Leaves", "Peak MB")
    for steps, eps in ((50, 0.002), (500, 0.002), (500, 0.2)):
        name = f"{steps} steps, {UNITS} units, radius {eps}"
        show(name, random_question(steps, eps), replace(options, attack=False))
    ((name, question),) = listed(given.suite, NEVER_DECIDED).items()
    for timeout in (given.timeout / 10, given.timeout):
        show(name, question, replace(options, timeout=timeout))
    print()
    lists.header("Instance", "Seconds on one core", "Times sooner on two", "Two copies' rate")
    medians, options = [], replace(options, timeout=PATIENCE)
    for name, question in listed(given.suite, given.only or SLOWLY_DECIDED).items():
        medians.append(np.median([second_core(question, options) for _ in range(REPEATS)], axis=0))
        lists.row(name, *(f"{figure:.2f}" for figure in medians[-1]))
    lists.row("Median", *(f"{figure:.2f}" for figure in np.median(medians, axis=0)))


if __name__ == "__main__":
    main()
