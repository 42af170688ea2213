"""Every mode and solver against enumeration in rationals, on seeded random tiny networks.

usage: python benchmarks/differential.py [--start 0] [--count 10000]

Each network's bias is set so that its least margin is zero, or just to one side of it. Prints a
line for each disagreement, then a table, and exits 1 if there was any, or after Ctrl-C.
"""

import argparse
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec

import numpy as np

import lists
from enumeration import KINKS, Case, Minimum, Oracle, exact
from hybrid_verifier.network.activations import HARD_SIGMOID, HARD_TANH, RELU, Rectifier
from hybrid_verifier.network.cells import SimpleCell, Weights
from hybrid_verifier.network.layers import Dense, LayeredNetwork, Recurrent
from hybrid_verifier.options import Mode, Options, Readout
from hybrid_verifier.question.question import Question
from hybrid_verifier.question.robustness import region_around, robustness
from hybrid_verifier.search.answer import Answer
from hybrid_verifier.search.decide import decide, prepare
from hybrid_verifier.verdicts import Reason, Trust, Verdict

_ACTIVATIONS = dict(zip(KINKS, (RELU, Rectifier(1 / 8), HARD_TANH, HARD_SIGMOID), strict=True))
_SHAPES = [(1, 2, 3), (1, 3, 1), (2, 1, 2), (2, 2, 1), (2, 2, 2), (3, 1, 1), (3, 1, 2)]
"""Steps, features and units."""
STYLES = ["plain", "ties", "scaled units", "scaled weights", "narrow box"]
_GAPS = [0, 0, 1e-15, 1e-11, 1e-7, 1e-4, 1e-2, 1e-2, 0.1, 0.3]
"""How far the least margin is put from zero, as a share of the margin's range."""
_L2_GAP = 1e-3
"""The oracle only brackets the least margin on L2 balls, so there the gap is at least this."""

SETTINGS = {
    "bounds": {"mode": "bounds"},
    "refine": {"mode": "refine"},
    "complete": {"mode": "complete", "solver": "scip"},
    "solver, SCIP": {"mode": "solver", "solver": "scip"},
    "solver, Z3": {"mode": "solver", "solver": "z3"},
}
if find_spec("gurobipy"):
    SETTINGS["solver, Gurobi"] = {"mode": "solver", "solver": "gurobi"}


def random_case(rng: np.random.Generator, style: str) -> Case:
    steps, features, units = _SHAPES[rng.integers(len(_SHAPES))]
    classes = 2 + (rng.random() < 0.15)
    shapes = (units, features), (units, units), (units,), (classes, units), (classes,)
    w, u, b, head, bias = (rng.normal(size=shape).astype(np.float32) * 1.0 for shape in shapes)
    x, eps = rng.uniform(-1, 1, (steps, features)), rng.uniform(0.1, 1.5)
    activation = rng.choice(["relu", *KINKS])
    # Kinks near the clean input, so that units are unstable.
    b = b / 2 - w @ x.mean(0) + rng.choice(KINKS[activation], units)
    if style == "ties":
        w, u, b, head, bias, x, eps = (np.round(2 * a) / 2 for a in (w, u, b, head, bias, x, eps))
        if rng.random() < 0.5:
            w[0], u[0], b[0] = w[-1], u[-1], b[-1]
    elif style == "scaled units":
        size, overall = 10.0 ** rng.integers(-8, 9, units), 10.0 ** rng.integers(-20, 21)
        w, u, b = w * size[:, None], u * size[:, None] / size, b * size
        head, bias = head * overall / size, bias * overall
    elif style == "scaled weights":
        w, u, b, head = (a * 10.0 ** rng.integers(-6, 7, a.shape) for a in (w, u, b, head))
    elif style == "narrow box":
        width, offset = 10.0 ** -rng.integers(4, 12), rng.choice([0.0, 1.0])
        w, x, eps = w / width, x * width + offset, eps * width
        b = b - w.sum(1) * offset
    clip = (x.min() - eps / 4, x.max() + eps / 2) if rng.random() < 0.3 else None
    w, u, b, head, bias = (np.array(a, np.float64) for a in (w, u, b, head, bias))
    return Case(activation, w, u, b, head, bias, x, rng.choice(["inf", "2", "1"]), float(eps), clip)


def near_zero(case: Case, gap: float, safe: bool) -> tuple[Case, Minimum]:
    """The case with its least margin moved to `gap` above or below zero, and that margin."""
    case = replace(case, bias=np.array([0.0, *case.bias[1:]]))
    low, high, at, top = Oracle(case).minimum()
    gap = max(gap, _L2_GAP * (low < high)) * (float(top - low) or 1.0)
    bias = np.array([-float(low) + gap if safe else -float(high) - gap, *case.bias[1:]])
    shift = exact(bias[0])
    return replace(case, bias=bias), Minimum(low + shift, high + shift, at, top + shift)


def close_call(seed: int) -> tuple[Case, Minimum]:
    rng = np.random.default_rng(seed)
    case = random_case(rng, STYLES[seed % len(STYLES)])
    return near_zero(case, rng.choice(_GAPS), rng.random() < 0.5)


def network_of(case: Case) -> LayeredNetwork:
    cell = SimpleCell(Weights(case.w, case.u, case.b, 0 * case.b), _ACTIVATIONS[case.activation])
    layers = Recurrent("rnn", cell, readout=Readout.LAST), Dense("out", case.head, case.bias)
    return LayeredNetwork(features=case.x.shape[1], layers=layers)


def question_of(case: Case) -> Question:
    region = region_around(case.x, case.eps, case.norm, clip=case.clip)
    return robustness(network_of(case), region, label=0)


def options_for(setting: str, seed: int, timeout: float) -> Options:
    """The setting's mode and solver. The seed draws the other options."""
    rng = np.random.default_rng([seed, 1])
    drawn = {"attack": rng.random() < 0.3, "trust_solver": rng.random() < 0.1}
    drawn["depth"] = rng.choice([None, None, None, 0, 2])
    if rng.random() < 0.1:
        drawn |= {"preset": "paper", "branching": "random"}
    return Options.of(device="cpu", timeout=timeout, seed=seed, **drawn, **SETTINGS[setting])


def faults(case: Case, least: Minimum, options: Options, answer: Answer) -> Iterator[str]:
    """Each way in which an answer disagrees with the oracle."""
    oracle, verdict = Oracle(case), answer.verdict
    if verdict == Verdict.VERIFIED and least.high <= 0:
        yield "verified, but a counterexample exists"
    if answer.witness and not oracle.is_counterexample(answer.witness.x):
        yield "the witness is no counterexample"
    if answer.margin_lower is not None and exact(answer.margin_lower) > least.high:
        yield f"the lower bound {answer.margin_lower} is above the least margin"
    if answer.margin_upper is not None and exact(answer.margin_upper) < least.low:
        yield f"the upper bound {answer.margin_upper} is below the least margin"
    if options.strict and answer.trust == Trust.SOLVER_TOLERANCE:
        yield "a strict proof rests on a solver's tolerance"
    if verdict == Verdict.UNKNOWN and options.mode in (Mode.COMPLETE, Mode.SOLVER):
        # The one excuse: violations so few that rounding the worst to floats loses it.
        rounded = np.array([float(entry) for entry in least.at])
        near = rounded, np.nextafter(rounded, case.x.ravel())
        excused = least.low <= 0 and not any(map(oracle.is_counterexample, near))
        if not (excused and answer.reason == Reason.PRECISION):
            yield f"unknown ({answer.reason}), in a mode that must decide"


def trial(seed: int, timeout: float = 60.0) -> Counter[tuple[str, str]]:
    """Counts by setting, of each verdict and of `disagreements`, which it also prints."""
    counts: Counter[tuple[str, str]] = Counter()
    case, least = close_call(seed)
    question = question_of(case)
    for name in SETTINGS:
        try:
            answer = decide(question, options := options_for(name, seed, timeout))
            counts[name, answer.verdict] += 1
            found = list(faults(case, least, options, answer))
        except Exception as error:
            found = [f"raised {error!r}"]
        for fault in found:
            counts[name, "disagreements"] += 1
            print(f"seed {seed}, {name}: {fault}", flush=True)
    return counts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--start", type=int, default=0, help="the first network's seed")
    parser.add_argument("--count", type=int, default=10_000, help="how many networks")
    parser.add_argument("--timeout", type=float, default=60.0, help="seconds for each answer")
    given = parser.parse_args()
    prepare(Options.of(device="cpu"))
    counts, done = Counter[tuple[str, str]](), 0
    with suppress(KeyboardInterrupt):
        while done < given.count:
            counts, done = counts + trial(given.start + done, given.timeout), done + 1
            if done % 500 == 0:
                print(f"{done:,} of {given.count:,} networks", file=sys.stderr)
    columns = Verdict.VERIFIED, Verdict.FALSIFIED, Verdict.UNKNOWN, "disagreements"
    lists.header(f"{done:,} networks", *columns)
    for name in SETTINGS:
        lists.row(name, *(f"{counts[name, column]:,}" for column in columns))
    return int(done < given.count or any(counts[name, "disagreements"] for name in SETTINGS))


if __name__ == "__main__":
    sys.exit(main())
