"""Triage of a test set's inputs, whose first forward passes are one batch on a GPU."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import zip_longest

import numpy as np

from hybrid_verifier.bounding.devices import accelerator_for, may_have_gpu, with_fallback
from hybrid_verifier.bounding.enclosure import at_a_time, bound_all_forward
from hybrid_verifier.bounding.engine import Engine
from hybrid_verifier.bounding.problem import Problem
from hybrid_verifier.deadline import Deadline
from hybrid_verifier.options import Device, Method
from hybrid_verifier.question.question import Question
from hybrid_verifier.runs.asking.instance import TRIAGE_SECONDS, Instance
from hybrid_verifier.runs.result import Result
from hybrid_verifier.search.answer import Verdict
from hybrid_verifier.search.decide import Search
from hybrid_verifier.search.strategies import first_level, forward, strategy_for
from hybrid_verifier.trusted.state import ProofState

_FEWEST, _MOST = 4, 256
_POOLED_SHARE = 0.25
"""Of their timeouts, which a batch's passes may take together."""


def batch_size(job: object, count: int) -> int:
    """How many of `count` jobs like this one to triage together: on the CPU, one."""
    if count >= _FEWEST and type(job) is Instance and may_have_gpu(job.options.device):
        with suppress(Exception):  # its own triage reports that
            question = _posed(job)
            cheap = strategy_for(job.options, Problem(question)).cheap
            if forward in cheap and first_level(question, job.options).whole:
                return at_a_time(question, min(count, _MOST), Method.FORWARD, job.options.device)
    return 1


def triage_together(jobs: Sequence[object]) -> Iterator[tuple[int, tuple[Result | None, float]]]:
    """The position of each job that was in a batch, with its result, if any, and its seconds."""
    alike = defaultdict(list)
    for position, job in enumerate(jobs):
        if type(job) is Instance and may_have_gpu(job.options.device):
            alike[job.network, np.shape(job.x), job.options].append((position, job))
    for group in alike.values():
        while group and (size := batch_size(group[0][1], len(group))) > 1:
            (positions, batch), group = zip(*group[:size], strict=True), group[size:]
            started, results = time.monotonic(), []
            with suppress(Exception):  # each is left to its full search, which reports that
                results = with_fallback(partial(_triaged, batch, [*map(_posed, batch)]))
            seconds = (time.monotonic() - started) / size
            yield from ((k, (result, seconds)) for k, result in zip_longest(positions, results))


def _posed(job: Instance) -> Question:
    return job.claim.pose(job.network, job.x, Deadline.after(TRIAGE_SECONDS))


@np.errstate(all="ignore")
def _triaged(jobs: Sequence[Instance], questions: list[Question], _: float) -> list[Result | None]:
    options = replace(jobs[0].options, device=Device.CUDA)
    if not (accelerator := accelerator_for(options.device, [])):  # it has just been retired
        return []
    states, level = [ProofState(q, options) for q in questions], first_level(questions[0], options)
    deadline = Deadline.after(_POOLED_SHARE * len(jobs) * options.timeout)
    bound_all_forward([state.root for state in states], level, Engine(deadline, 1, accelerator))
    results = []
    for job, question, state in zip(jobs, questions, states, strict=True):
        state.close_rivals()
        hurried = Deadline.after(min(TRIAGE_SECONDS, options.timeout))
        search = Search(question, options, state, hurried)
        search.context.levels.add(level)
        answer = search.answer(thorough=False)
        results.append(None if answer.verdict == Verdict.UNKNOWN else job._result(question, answer))
    return results
