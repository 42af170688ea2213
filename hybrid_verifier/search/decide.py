"""One question from start to finish, with the cheap steps first."""

import time
from dataclasses import replace

import numpy as np

from hybrid_verifier.arrays import Floats
from hybrid_verifier.bounding.devices import accelerator_for
from hybrid_verifier.bounding.enclosure import crossing
from hybrid_verifier.bounding.engine import Engine
from hybrid_verifier.bounding.layout import plan
from hybrid_verifier.bounding.problem import Problem
from hybrid_verifier.bounding.root import PAPER_PASS, Pass, narrow, root_job, tighten
from hybrid_verifier.bounding.schedule import Effort
from hybrid_verifier.bounding.transcript import Transcript
from hybrid_verifier.deadline import Deadline, OutOfTimeError
from hybrid_verifier.options import Branching, Device, Mode, Options, Preset
from hybrid_verifier.question.question import Question
from hybrid_verifier.search.answer import Answer, Reason, Stage, Verdict
from hybrid_verifier.search.bounder import Bounder
from hybrid_verifier.search.branching import by_gain, make_rule
from hybrid_verifier.search.exact import ExactLeaves
from hybrid_verifier.search.frontier import Batch
from hybrid_verifier.search.horizons import enough, horizons
from hybrid_verifier.search.hunt import Hunt
from hybrid_verifier.search.ledger import Falsified, Ledger
from hybrid_verifier.search.splits import Operands
from hybrid_verifier.search.tree import Strategy, Tree
from hybrid_verifier.search.unfinished import RememberingFrontier, Unfinished
from hybrid_verifier.search.warming import warm_kernels
from hybrid_verifier.solving.leaf import require
from hybrid_verifier.trusted.intervals import Box

_LINEAR = Pass(Effort(steps=0))
_OPTIMISED = Pass(Effort(steps=10, decay=0.82))
_MARGINS = Effort(steps=20, decay=0.88)

_ATTACK_FIRST = 20_000
"""From this many values on, one attack costs far less than the cheapest bounds."""

_TRIAGE_SECONDS = 0.25
_GRACE_SECONDS = 0.2
"""For working out the margin reached, once the search has ended."""


def prepare(options: Options) -> None:
    """Does what a clock should not count: imports, and loading or compiling the kernels."""
    require(options.solver)
    accelerator_for(options.device, [])
    warm_kernels()
    if options.branching == Branching.SHAP and options.mode in (Mode.REFINE, Mode.COMPLETE):
        import hybrid_verifier.search.explainer  # noqa: F401


def decide(question: Question, options: Options) -> Answer:
    return Search(question, options).answer(thorough=True)


def triage(question: Question, options: Options) -> Answer | None:
    """The answer that `decide` would give, if its first few milliseconds find it."""
    hurried = replace(options, timeout=min(options.timeout, _TRIAGE_SECONDS))
    answer = Search(question, hurried).answer(thorough=False)
    return None if answer.verdict == Verdict.UNKNOWN else answer


class _OverBudget(Exception):
    """A leaf stays open in a mode without a solver, so no splitting can verify the question."""


class Search:
    """The state of one question's search. `box` holds on the whole region."""

    def __init__(self, question: Question, options: Options) -> None:
        self.problem, self.ledger = Problem(question), Ledger(question)
        # Before the clock starts: this may start the GPU, which is to count no more than an import.
        accelerator = accelerator_for(options.device, [self.problem])
        self.started, deadline = time.perf_counter(), Deadline.after(options.timeout)
        self.options, self.paper = options, options.preset == Preset.PAPER
        self.box = Box.around_inputs(question)
        transcript = Transcript() if options.certify else None
        self.engine = Engine(deadline, options.threads, accelerator, transcript)
        self.hunt = Hunt(
            self.problem, options.attack, np.random.default_rng(options.seed), deadline
        )
        self._horizon: int | None = None
        self._inherited: Unfinished | None = None
        self._frontier: RememberingFrontier | None = None

    def shrunk(self, eps: float, options: Options, *, keep_tree: bool) -> "Search":
        """A search at a radius no larger, that starts from what this undecided one has proved.

        A certificate has to stand alone, so a search that writes one starts afresh.
        """
        question = self.problem.question
        if not eps <= question.region.eps:
            raise ValueError("what holds at one radius need not hold at a larger one")
        later = Search(replace(question, region=replace(question.region, eps=eps)), options)
        if not options.certify:
            later.ledger.inherit(self.ledger)
            rest = slice(question.program.inputs, None)
            later.box.lower[rest], later.box.upper[rest] = (
                self.box.lower[rest],
                self.box.upper[rest],
            )
            if keep_tree:
                own = self._frontier.unfinished() if self._frontier is not None else None
                later._inherited = own or self._inherited
        return later

    @np.errstate(all="ignore")  # overflow costs proofs, and is no fault
    def answer(self, thorough: bool) -> Answer:
        found = reached = None
        try:
            self._cheap_steps()
            if thorough and len(self.ledger.open_rivals):
                self._costly_steps()
        except Falsified as falsified:
            found = falsified
        except OutOfTimeError:
            self.ledger.reasons.add(Reason.TIMEOUT)
        except MemoryError:
            self.ledger.reasons.add(Reason.MEMORY)
        except _OverBudget:
            self.ledger.reasons.add(Reason.DEPTH)
        if not found and (thorough or not len(self.ledger.open_rivals)):
            reached = self.hunt.margin_reached(Deadline.after(_GRACE_SECONDS))
        answer = self.ledger.answer(found, reached)
        return replace(
            answer,
            seconds=time.perf_counter() - self.started,
            device=str(Device.CUDA if self.engine.accelerator else Device.CPU),
            transcript=self.engine.transcript if answer.verdict == Verdict.VERIFIED else None,
        )

    def _cheap_steps(self) -> None:
        if self.options.mode == Mode.SOLVER:
            return
        self.hunt.try_clean_input(Stage.ATTACK if self.options.attack else Stage.BOUNDS)
        program, lacking = self.problem.question.program, {}
        if program.size - program.inputs >= _ATTACK_FIRST:
            self.hunt.from_random_points(self.ledger.open_rivals)
        for horizon in [None] if self.paper else horizons(program.steps):
            margins = self._bound_root(
                replace(PAPER_PASS if self.paper else _LINEAR, horizon=horizon)
            )
            if not len(self.ledger.open_rivals):
                return
            self.hunt.from_random_points(self.ledger.open_rivals)
            lacking[horizon] = -float(margins.min())
        self._horizon = enough(lacking)

    def _costly_steps(self) -> None:
        if self.options.mode == Mode.SOLVER:
            self._tighten(replace(_OPTIMISED, everything=True))
        elif not self.paper:
            self._bound_root(replace(_OPTIMISED, horizon=self._horizon))
        if not len(rivals := self.ledger.open_rivals):
            return
        self.hunt.from_random_points(rivals, rows=32, steps=40)
        question = self.problem.question
        layout = plan(self.problem.program, self.box, question.margins_of(rivals), with_slots=True)
        layout = self._inherited.layout if self._inherited else layout
        bounder = Bounder(self.problem, self.box, layout, self.engine)
        operands, roots = Operands.of(question.program, layout), bounder.roots(rivals)
        exact = ExactLeaves(bounder, operands, self.options, self.ledger, self.hunt)
        if self.options.mode == Mode.SOLVER:
            exact.finish(roots._replace(estimate=self.hunt.clean[rivals]))
            return
        finish = exact.finish if self.options.mode == Mode.COMPLETE else _give_up
        strategy = self._strategy(operands, roots)
        self._frontier = frontier = RememberingFrontier(layout, self.ledger)
        leaves = self._inherited.resume(self.box, self.ledger) if self._inherited else roots
        Tree(bounder, operands, strategy, self.ledger, self.hunt, finish, frontier).search(leaves)

    def _strategy(self, operands: Operands, roots: Batch) -> Strategy:
        if self.options.mode == Mode.BOUNDS or self.options.depth == 0:
            return Strategy(by_gain, 0, self.paper)
        deadline = self.engine.deadline
        rule = make_rule(self.problem, operands, roots, self.options, deadline, self.ledger)
        return Strategy(rule, self.options.depth, self.paper)

    def _bound_root(self, how: Pass) -> Floats:
        """Tightens the region's box, closes the rivals that it excludes, and gives their bounds."""
        question, rivals = self.problem.question, self.ledger.open_rivals
        self._tighten(how)
        if not how.paper:
            job = root_job(self.problem, self.box, question.margins_of(rivals), sides=1)
            narrow([job], _MARGINS, self.engine)
        proved = question.rival_margins(self.box.lower[question.program.outputs])
        self.ledger.close_rivals(proved)
        return proved

    def _tighten(self, how: Pass) -> None:
        tighten([(self.problem, self.box)], how, self.engine)
        self.ledger.statistics.unstable = int(
            crossing(self.problem.question.program, self.box).sum()
        )


def _give_up(_: Batch) -> None:
    raise _OverBudget
