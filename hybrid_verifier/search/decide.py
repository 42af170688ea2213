"""One question from start to finish, with the cheap steps first."""

import time
from dataclasses import dataclass, replace

import numpy as np

from hybrid_verifier.bounds.enclosure import crossing
from hybrid_verifier.bounds.engine import Engine, pick_device
from hybrid_verifier.bounds.intervals import Box
from hybrid_verifier.bounds.layout import plan
from hybrid_verifier.bounds.problem import Effort, Problem
from hybrid_verifier.bounds.root import PAPER_PASS, Pass, narrow, root_job, tighten
from hybrid_verifier.bounds.rows import Rows
from hybrid_verifier.deadline import Deadline, OutOfTimeError
from hybrid_verifier.options import Branching, Mode, Options, Preset
from hybrid_verifier.question.question import Question
from hybrid_verifier.search.answer import Answer, Reason, Stage, Verdict
from hybrid_verifier.search.bounding import Bounder
from hybrid_verifier.search.exact import ExactLeaves
from hybrid_verifier.search.hunt import Hunt
from hybrid_verifier.search.ledger import Falsified, Ledger
from hybrid_verifier.search.tree import Tree, roots

_LINEAR = Effort(steps=0)
_OPTIMISED = Effort(steps=10, decay=0.82)
_MARGINS = Effort(steps=20, decay=0.88)
_TRIAGE_SECONDS = 0.25
_GRACE_SECONDS = 0.2
"""For working out the margin reached, once the time is up."""


def decide(question: Question, options: Options) -> Answer:
    return _Search.start(question, options).answer(thorough=True)


def triage(question: Question, options: Options) -> Answer | None:
    """The answer that `decide` would give, if its first few milliseconds find it."""
    hurried = replace(options, timeout=min(options.timeout, _TRIAGE_SECONDS))
    answer = _Search.start(question, hurried).answer(thorough=False)
    return None if answer.verdict == Verdict.UNKNOWN else answer


@dataclass(frozen=True)
class _Search:
    problem: Problem
    options: Options
    engine: Engine
    ledger: Ledger
    hunt: Hunt
    box: Box
    started: float

    @classmethod
    def start(cls, question: Question, options: Options) -> "_Search":
        started, deadline = time.perf_counter(), Deadline.after(options.timeout)
        problem = Problem(question)
        engine = Engine(pick_device(options.device, [problem]), deadline)
        hunt = Hunt(problem, options.attack, np.random.default_rng(options.seed), deadline)
        return cls(
            problem, options, engine, Ledger(question), hunt, Box.around_inputs(question), started
        )

    def answer(self, thorough: bool) -> Answer:
        found = None
        try:
            with np.errstate(all="ignore"):  # overflow costs proofs, and is no fault
                self._cheap_steps()
                if thorough and len(self.ledger.open_rivals):
                    self._costly_steps()
        except Falsified as falsified:
            found = falsified
        except OutOfTimeError:
            self.ledger.reasons.add(Reason.TIMEOUT)
        except MemoryError:
            self.ledger.reasons.add(Reason.MEMORY)
        reached = None
        if not found and (thorough or not len(self.ledger.open_rivals)):
            with np.errstate(all="ignore"):
                reached = self.hunt.margin_reached(Deadline.after(_GRACE_SECONDS))
        seconds = time.perf_counter() - self.started
        return replace(
            self.ledger.answer(found, reached), seconds=seconds, device=str(self.engine.device)
        )

    def _cheap_steps(self) -> None:
        if self.options.mode == Mode.SOLVER:
            return
        self.hunt.try_clean_input(Stage.ATTACK if self.options.attack else Stage.BOUNDS)
        if self.options.preset == Preset.PAPER:
            self._bound_root(PAPER_PASS, None)
        else:
            self._bound_root(Pass(_LINEAR), _MARGINS)
        if len(self.ledger.open_rivals):
            self.hunt.from_random_points(self.ledger.open_rivals)

    def _costly_steps(self) -> None:
        exact = ExactLeaves(self.options, self.ledger, self.hunt)
        if self.options.mode == Mode.SOLVER:
            tighten([self.problem], [self.box], Pass(_OPTIMISED, everything=True), self.engine)
            for rival in np.argsort(self.hunt.clean):
                exact.solve(int(rival), self.box)
            return
        paper = self.options.preset == Preset.PAPER
        if not paper:
            self._bound_root(Pass(_OPTIMISED), _MARGINS)
        if not len(rivals := self.ledger.open_rivals):
            return
        self.hunt.from_random_points(rivals, rows=32, steps=50)
        if self.options.mode == Mode.BOUNDS:
            return
        layout = plan(self.problem.program, self.box, self._margins(rivals), with_slots=True)
        bounder = Bounder(self.problem, self.box, layout, self.engine)
        Tree(bounder, self.options, self.ledger, self.hunt, exact).search(
            roots(bounder, rivals, paper)
        )

    def _bound_root(self, intervals: Pass, margins: Effort | None) -> None:
        """Tightens the whole region's box, and closes the rivals that it excludes."""
        question, rivals = self.problem.question, self.ledger.open_rivals
        tighten([self.problem], [self.box], intervals, self.engine)
        self.ledger.statistics.unstable = int(crossing(question.program, self.box).sum())
        if margins:
            job = root_job(self.problem, self.box, Rows.of(self._margins(rivals)))
            narrow([job], margins, self.engine)
        bounds = question.rival_margins(self.box.lower[question.program.outputs])[rivals]
        self.ledger.know(rivals, bounds)
        self.ledger.close(rivals, bounds, False, Stage.BOUNDS)

    def _margins(self, rivals: np.ndarray) -> np.ndarray:
        question = self.problem.question
        return question.program.outputs.start + np.unique(
            [m for k in rivals for m in question.rivals[k].margins]
        )


def prepare(options: Options) -> None:
    """Does what a clock should not count: imports, and loading or compiling the kernels."""
    from hybrid_verifier.search.warming import warm_kernels
    from hybrid_verifier.solving.leaf import require

    require(options.solver)
    warm_kernels()
    if options.branching == Branching.SHAP and options.mode in (Mode.REFINE, Mode.COMPLETE):
        import hybrid_verifier.search.explainer  # noqa: F401
