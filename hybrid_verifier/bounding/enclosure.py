"""Sound intervals for every value of a question, with no splitting."""

import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from hybrid_verifier.arrays import Flags
from hybrid_verifier.bounding.costs import crown_seconds, forward_pays, has_gates, level_for
from hybrid_verifier.bounding.devices import accelerator_for, with_fallback
from hybrid_verifier.bounding.engine import Engine
from hybrid_verifier.bounding.forward_choices import Heuristics
from hybrid_verifier.bounding.forward_plan import Level, forward_plan
from hybrid_verifier.bounding.problem import Problem
from hybrid_verifier.bounding.root import CrownPass, tighten
from hybrid_verifier.bounding.schedule import Effort
from hybrid_verifier.deadline import NEVER, Deadline, OutOfTimeError
from hybrid_verifier.limits import CROWN_VALUES
from hybrid_verifier.network.program import Program, Unary
from hybrid_verifier.options import Device, Method
from hybrid_verifier.question.question import Question
from hybrid_verifier.trusted.domain import Domain, forward_together
from hybrid_verifier.trusted.forward_step import body_of, frames_of
from hybrid_verifier.trusted.intervals import Box

_PASSES = {
    Method.INTERVAL: [],
    Method.FORWARD: [],
    Method.LINEAR: [CrownPass(Effort(steps=0), everything=True)],
    Method.OPTIMISED: [
        CrownPass(Effort(steps=0), everything=True),
        CrownPass(Effort(steps=20, decay=0.88), everything=True),
    ],
}
_QUICK_CROWN = 0.5
"""Seconds for one pass, of which α-CROWN takes some twenty."""
_LIST_VALUES = 1 << 24
"""In all the questions that are bounded together. The host keeps some 50 bytes for each."""


def bound_forward(domain: Domain, level: Level, deadline: Deadline) -> None:
    """Narrows the domain's intervals by one forward pass, unless that overflows."""
    program = domain.question.program
    domain.forward(forward_plan(program, level), Heuristics(program), deadline)


def bound_all_forward(domains: Sequence[Domain], level: Level, engine: Engine) -> None:
    """The same for each. On a device, those of one network and one norm are a batch."""

    def passes(batch: list[Domain], some: slice, device: Any) -> None:
        program = batch[0].question.program
        if device:
            tasks, choices = forward_plan(program, level), Heuristics(program)
            forward_together(batch[some], tasks, choices, engine.deadline, device)
        for domain in () if device else batch[some]:
            bound_forward(domain, level, engine.deadline)

    batches = defaultdict(list)
    for program, own in _by_program(domains).items():
        body = body_of(program)
        for domain in own:
            batches[body, frames_of(domain.question).dual].append(domain)
    for batch in batches.values():
        plan = forward_plan((like := batch[0].question).program, level)
        engine.forward(like, plan, len(batch), partial(passes, batch))


def at_a_time(first: Question, count: int, method: Method, device: Device) -> int:
    """How many of `count` questions like this one to `enclose` together: on the CPU, one."""
    problem, count = Problem(first), min(count, max(1, _LIST_VALUES // first.program.size))
    batched = _starts_forward(problem, method) and accelerator_for(device, [problem] * count)
    return count if batched else 1


def enclose(
    questions: Sequence[Question],
    method: Method,
    device: Device = Device.AUTO,
    deadline: Deadline = NEVER,
) -> list[Box]:
    """A box for each question. Each has an equal share of the time, and they share a device."""
    return with_fallback(lambda _: _boxes(questions, method, device, deadline))


def _boxes(
    questions: Sequence[Question], method: Method, device: Device, deadline: Deadline
) -> list[Box]:
    domains = [Domain(question) for question in questions]
    groups = [(Problem(own[0].question), own) for own in _by_program(domains).values()]
    alike = [problem for problem, own in groups for _ in own]
    engine = Engine(deadline, accelerator=accelerator_for(device, alike))
    left, levels = len(domains), defaultdict[Level, list[Domain]](list)
    for problem, own in groups:
        if _starts_forward(problem, method):
            levels[level_for(problem.question.program, deadline.remaining / left, 2)] += own
    for level, own in levels.items():
        bound_all_forward(own, level, engine)
    for problem, own in groups:
        forward = _starts_forward(problem, method)
        for domain in own:
            domain.propagate()
            share, left = Deadline.after(deadline.remaining / left), left - 1
            if _PASSES[method] and (not forward or _backward_adds(problem, share)):
                _bound_backward(domain, method, replace(engine, deadline=share), forward)
    return [domain.box for domain in domains]


def _by_program(domains: Sequence[Domain]) -> dict[Program, list[Domain]]:
    groups = defaultdict(list)
    for domain in domains:
        groups[domain.question.program].append(domain)
    return groups


def _bound_backward(domain: Domain, method: Method, engine: Engine, after_forward: bool) -> None:
    problem, size = Problem(domain.question), domain.question.program.size
    CROWN_VALUES.check(size, f"Unrolled to {size:,} values, the model")
    # What a forward pass has proved is an answer already.
    with suppress(*[OutOfTimeError] * after_forward):
        for how in _PASSES[method]:
            tighten(problem, domain, how, engine)


def _starts_forward(problem: Problem, method: Method) -> bool:
    return method == Method.FORWARD or (method == Method.OPTIMISED and forward_pays(problem))


def _backward_adds(problem: Problem, deadline: Deadline) -> bool:
    """After a forward pass, α-CROWN gains little on gates, and is run there only if it is quick."""
    program = problem.question.program
    worth = min(deadline.remaining, _QUICK_CROWN if has_gates(program) else math.inf)
    return program.size <= CROWN_VALUES.most and crown_seconds(problem) < worth


def crossing(program: Program, box: Box) -> Flags:
    """Marks, `[size]`, the activations whose operand's interval holds a kink, or zero if smooth."""
    marks = np.zeros(program.size, bool)
    for node in program.nodes:
        if isinstance(node, Unary):
            lower, upper = (side[node.run_from(node.source)] for side in (box.lower, box.upper))
            for kink in node.activation.kinks or (0,):
                marks[node.values] |= (lower < kink) & (kink < upper)
    return marks
