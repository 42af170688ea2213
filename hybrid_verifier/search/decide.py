"""One question from start to finish, with the cheap steps first."""

import math
import time
from contextlib import suppress
from dataclasses import replace

import numpy as np

from hybrid_verifier.bounding.costs import probe_seconds
from hybrid_verifier.bounding.devices import accelerator_for
from hybrid_verifier.bounding.engine import Engine
from hybrid_verifier.bounding.layout import Layout, plan
from hybrid_verifier.bounding.problem import Problem
from hybrid_verifier.deadline import Deadline, OutOfTimeError
from hybrid_verifier.network.roundoff import in_arithmetic
from hybrid_verifier.options import Arithmetic, Branching, Device, Mode, Options
from hybrid_verifier.question.question import Question
from hybrid_verifier.search.answer import Answer
from hybrid_verifier.search.bounder import Bounder
from hybrid_verifier.search.branch_and_bound import BranchAndBound
from hybrid_verifier.search.branching import by_gain, make_rule
from hybrid_verifier.search.cases import has_cases, search_cases
from hybrid_verifier.search.context import Context
from hybrid_verifier.search.exact import ExactLeaves
from hybrid_verifier.search.falsifier import Falsified, Falsifier
from hybrid_verifier.search.frontier import LeafBatch
from hybrid_verifier.search.lower_end import Bisection
from hybrid_verifier.search.precision import TooFine
from hybrid_verifier.search.strategies import (
    attack_harder,
    forward,
    forward_on_the_hull,
    may_take_turns,
    strategy_for,
)
from hybrid_verifier.search.tally import Tally
from hybrid_verifier.search.turns import turns
from hybrid_verifier.search.warming import warm_kernels
from hybrid_verifier.solving.leaf import require
from hybrid_verifier.trusted.state import ProofState
from hybrid_verifier.verdicts import Reason, Verdict

_TRIAGE_SECONDS = 0.25
_GRACE_SECONDS = 0.2
"""For working out the margin reached, once the search has ended."""

_PROBES, _MOST_HELD = 6, 0.3
"""Time for so many probes is held back, up to this share of the timeout."""
_FIRST_SHARE, _SMALLEST_SHARE = 0.25, 1e-9
"""Of the question's radius: the first and the least that are probed."""
_NEAR_ENOUGH = 0.1
"""Probing ends once a radius this share above the proved one has failed."""


def prepare(options: Options) -> None:
    """Does what a clock should not count: imports, and loading or compiling the kernels."""
    require(options.solver)
    accelerator_for(options.device, [])
    warm_kernels()
    if options.branching == Branching.SHAP and options.mode in (Mode.REFINE, Mode.COMPLETE):
        import hybrid_verifier.search.explainer  # noqa: F401


def decide(question: Question, options: Options, begun: "Search | None" = None) -> Answer:
    """An `unknown` comes with a smaller radius that is proved, for which time is held back.

    It goes on from a search that `triage` has `begun`.
    """
    started, held = time.perf_counter(), _held_back(question, options)
    timeout = options.timeout - max(0, held - _GRACE_SECONDS)
    shortened = replace(options, timeout=timeout)
    search = begun.resumed(shortened) if begun else Search(question, shortened)
    answer = search.answer(thorough=True)
    if answer.verdict != Verdict.UNKNOWN or not held:
        return answer
    left = max(_GRACE_SECONDS, started + options.timeout - time.perf_counter())
    proved = _smaller_radius(question, replace(options, certify=False, timeout=left))
    return replace(answer, proved_eps=proved, seconds=time.perf_counter() - started)


def _held_back(question: Question, options: Options) -> float:
    """Seconds for `_smaller_radius`, or 0 where none is sought."""
    if options.mode != Mode.COMPLETE or not 0 < question.region.eps < math.inf:
        return 0.0
    if not strategy_for(options, problem := Problem(question)).probe:
        return 0.0
    return min(_PROBES * probe_seconds(problem), _MOST_HELD * options.timeout)


def _smaller_radius(question: Question, options: Options) -> float | None:
    """About the largest radius that one pass of bounds proves, if any does."""
    eps, deadline = question.region.eps, Deadline.after(options.timeout)
    bisection = Bisection(guess=_FIRST_SHARE * eps, failed=eps)
    while deadline.remaining and not bisection.is_within(_NEAR_ENOUGH):
        if (radius := bisection.next_radius()) <= max(bisection.proved, _SMALLEST_SHARE * eps):
            break
        found = probe(question.at(radius), options, deadline)
        bisection.note(radius, found.verdict == Verdict.VERIFIED)
    return bisection.proved or None


def probe(question: Question, options: Options, deadline: Deadline) -> Answer:
    """What one quick pass of bounds proves. Its effort is set by `options.timeout`."""
    return Search(question, options, deadline=deadline).probe()


def triage(question: Question, options: Options) -> "Answer | Search | None":
    """The answer that `decide` would give, if its first few milliseconds find it.

    Else the search so far, unless haste may have weakened a step of it, or a GPU took part.
    """
    hurried = replace(options, timeout=min(options.timeout, _TRIAGE_SECONDS))
    answer = (search := Search(question, hurried)).answer(thorough=False)
    if answer.verdict != Verdict.UNKNOWN:
        return answer
    context = search.context
    whole = not (context.tally.reasons or context.falsifier.hurried)
    unhurried = whole and answer.seconds < hurried.timeout / 2
    return search if unhurried and answer.device == Device.CPU else None


class _OverBudget(Exception):
    """A leaf stays open in a mode without a solver, so no splitting can verify the question."""


class Search:
    """One question's search. It starts from nothing, or from the `state` that is given for it."""

    def __init__(
        self,
        question: Question,
        options: Options,
        state: ProofState | None = None,
        deadline: Deadline | None = None,
    ) -> None:
        state = state or ProofState(question, options)
        if state.root.question is not question:
            raise ValueError("that is the proof state of another question")
        problem, rng = Problem(question), np.random.default_rng(options.seed)
        # Before the clock starts: this may start the GPU, which is to count no more than an import.
        accelerator = accelerator_for(options.device, [problem])
        self._started, deadline = time.perf_counter(), deadline or Deadline.after(options.timeout)
        engine = Engine(deadline, options.threads, accelerator)
        falsifier = Falsifier(problem, options.attack, rng, deadline, engine.device)
        self.context = Context(problem, options, state, engine, falsifier, Tally(question))
        self._strategy = strategy_for(options, problem)
        self._layout: Layout | None = None

    def resumed(self, options: Options) -> "Search":
        """This search on a new clock. Only the timeout and the threads of `options` may differ."""
        context, self._started = self.context, time.perf_counter()
        context.options, context.engine = (
            options,
            Engine(Deadline.after(options.timeout), options.threads),
        )
        context.falsifier.deadline = context.engine.deadline
        context.done -= {forward, forward_on_the_hull}  # with more time, their level may be higher
        return self

    def shrunk(self, eps: float, options: Options, *, keep_tree: bool) -> "Search":
        """A search at a radius no larger, that starts from what this undecided one has proved."""
        state = self.context.state.shrunk(eps, keep_leaves=keep_tree)
        later = Search(state.root.question, options, state)
        if not options.certify:
            later.context.tally.stages |= self.context.tally.stages
            later._layout = self._layout if keep_tree else None
        return later

    @np.errstate(all="ignore")  # overflow costs proofs, and is no fault
    def answer(self, thorough: bool) -> Answer:
        context, strategy, found, reached = self.context, self._strategy, None, None
        try:
            for step in strategy.cheap + (_check_precision, *strategy.costly) * thorough:
                context.take(step)
            if thorough and len(context.state.open_rivals):
                finite = has_cases(context.problem.question)
                (self._search_cases if finite else self._search_leaves)()
        except Falsified as falsified:
            found = falsified
        except OutOfTimeError:
            context.tally.reasons.add(Reason.TIMEOUT)
        except MemoryError:
            context.tally.reasons.add(Reason.MEMORY)
        except TooFine:
            return self._in_real_arithmetic()
        except _OverBudget:
            context.tally.reasons.add(Reason.DEPTH)
        if not found and (thorough or not len(context.state.open_rivals)):
            reached = context.falsifier.margin_reached(Deadline.after(_GRACE_SECONDS))
        return self._answer(found, reached)

    @np.errstate(all="ignore")
    def probe(self) -> Answer:
        with suppress(OutOfTimeError, MemoryError):
            if self._strategy.probe:
                self._strategy.probe(self.context)
        return self._answer(None, None)

    def _in_real_arithmetic(self) -> Answer:
        """Spends the rest of the time on the real-valued model, which may yet be falsified."""
        context, question = self.context, self.context.problem.question
        program = in_arithmetic(question.program, Arithmetic.REAL)
        real = replace(question, program=program, rivals=question.violations)
        found = Search(real, context.options, deadline=context.engine.deadline).answer(True)
        if found.verdict == Verdict.FALSIFIED:
            return replace(found, seconds=time.perf_counter() - self._started)
        return replace(
            self._answer(None, None),
            reason=found.reason or Reason.PRECISION,
            margin_upper=found.margin_upper,
            real_holds=found.verdict == Verdict.VERIFIED,
        )

    def _answer(self, found: Falsified | None, reached: float | None) -> Answer:
        context = self.context
        return replace(
            context.tally.answer(context.state, found, reached),
            seconds=time.perf_counter() - self._started,
            device=str(Device.CUDA if context.engine.accelerator else Device.CPU),
        )

    def _search_cases(self) -> None:
        options, deadline = self.context.options, self.context.engine.deadline
        stuck = search_cases(self.context, lambda s: Search(s.root.question, options, s, deadline))
        if stuck and stuck.real_holds:
            raise TooFine

    def _search_leaves(self) -> None:
        refines = self._strategy.refines and may_take_turns(self.context.options)
        for turn, seconds in enumerate(turns(self.context) if refines else [math.inf]):
            if refines and seconds == math.inf:
                self.context.take(attack_harder)
            if seconds and self._search_tree(seconds):
                return
            self.context.state.reopen()
            self._layout = None
            if turn:
                self.context.take(attack_harder)

    def _search_tree(self, turn: float) -> bool:
        context, options, state = self.context, self.context.options, self.context.state
        if self._layout is None:
            margins = context.problem.question.margins_of(state.open_rivals)
            self._layout = plan(context.problem.program, state.root.box, margins, for_leaves=True)
        bounder = Bounder(context, self._layout, context.engine)
        leaves, exact = bounder.open_leaves(), ExactLeaves(bounder)
        if self._strategy.leaves is None:
            exact.finish(leaves._replace(estimate=context.falsifier.clean[leaves.rival]))
            return True
        context.tally.statistics.leaves += leaves.size
        depth = 0 if options.mode == Mode.BOUNDS else options.depth
        rule = by_gain if depth == 0 else make_rule(bounder)
        finish = exact.finish if options.mode == Mode.COMPLETE else _give_up
        tree = BranchAndBound(self._strategy.leaves(bounder), rule, depth, finish)
        return tree.search(leaves, turn)


def _check_precision(context: Context) -> None:
    context.falsifier.check_precision()


def _give_up(_: LeafBatch) -> None:
    raise _OverBudget
