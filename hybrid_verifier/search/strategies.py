"""What a search tries on the whole region, in order, and how it then treats leaves.

A mode or a preset only picks one of the strategies at the end of this file.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from hybrid_verifier.bounding.costs import crown_seconds, forward_pays, has_gates, level_for
from hybrid_verifier.bounding.enclosure import bound_forward, crossing
from hybrid_verifier.bounding.forward_plan import TIGHT, TIGHTEST, Level
from hybrid_verifier.bounding.problem import Problem
from hybrid_verifier.bounding.root import FAST_LIN, CrownPass, root_job, tighten
from hybrid_verifier.bounding.schedule import Effort
from hybrid_verifier.deadline import Deadline, OutOfTimeError
from hybrid_verifier.limits import CROWN_VALUES
from hybrid_verifier.options import Mode, Options, Preset
from hybrid_verifier.question.question import Question
from hybrid_verifier.search.context import Context
from hybrid_verifier.search.horizons import enough, horizons
from hybrid_verifier.search.input_splits import is_worth_splitting, split_inputs
from hybrid_verifier.search.leaf_bounds import BetaCrown, LeafBounds, Repropagation
from hybrid_verifier.search.part_shapes import has_few_variables, on_grids
from hybrid_verifier.verdicts import Reason, Stage

RootStep = Callable[[Context], None]
"""Work on the whole region, run only while a rival is open. A witness raises `Falsified`."""

_CROWN = CrownPass(Effort(steps=0, rough=True))
_ALPHA_CROWN = CrownPass(Effort(steps=10, decay=0.82, rough=True))
_MARGINS = Effort(steps=16, decay=0.85, rough=True)

_CROWN_PASSES = 30
"""α-CROWN and a first few splits cost about as much as so many passes of CROWN."""

_USEFUL_PASSES = 2
"""With time for fewer, on a gated network, the time is better spent on a smaller radius."""

_ATTACK_FIRST = 20_000
"""From this many values on, one attack costs far less than the cheapest bounds."""

_NEAR = 0.1
"""A harder attack seldom takes this share of the clean margin off what the first one reached."""


def try_clean_input(context: Context) -> None:
    context.falsifier.try_clean_input(Stage.ATTACK if context.options.attack else Stage.BOUNDS)


def attack(context: Context) -> None:
    context.falsifier.from_random_points(context.state.open_rivals)


def attack_if_large(context: Context) -> None:
    program = context.problem.question.program
    if program.size - program.inputs >= _ATTACK_FIRST:
        attack(context)


def attack_harder(context: Context) -> None:
    context.falsifier.from_random_points(context.state.open_rivals, rows=32, steps=40)


def attack_harder_if_near(context: Context) -> None:
    """Otherwise it waits until refinement has failed once, if there is any."""
    falsifier = context.falsifier
    is_far = falsifier.lowest_margin > _NEAR * falsifier.clean.min()
    if not (may_take_turns(context.options) and is_far):
        context.take(attack_harder)


def first_level(question: Question, options: Options) -> Level:
    """Of the first forward pass, which is never of the slowest."""
    return min(level_for(question.program, options.timeout), TIGHT)


def forward(context: Context) -> None:
    _forward(context, first_level(context.problem.question, context.options))


def timely_forward(context: Context) -> None:
    """At a level that leaves time for the other passes of a bisection."""
    _forward(context, level_for(context.problem.question.program, context.options.timeout))


def tightest_forward(context: Context) -> None:
    level = level_for(context.problem.question.program, context.options.timeout, passes=2)
    if level != TIGHTEST:  # whatever ends the search, more time might have decided it
        context.tally.reasons.add(Reason.TIMEOUT)
    _forward(context, level)


def forward_on_halves(context: Context) -> None:
    """Leaves half of the time to backward bounds, where they would fit in it."""
    problem, left = context.problem, context.engine.deadline.remaining
    question, few = problem.question, splits_first(context.options, problem)
    gated = has_gates(question.program)
    if few or (gated and _may_split(context.options)):
        alone = few and (question.region.discrete or (gated and on_grids(question)))
        fits = _backward_fits(context) and _CROWN_PASSES * crown_seconds(problem) < left / 2
        split_inputs(context, Deadline.after(left / 2 if fits and not alone else left))


def forward_on_the_hull(context: Context) -> None:
    """One pass for all the choices of frames or words, which may be very many."""
    if context.problem.question.region.budget:
        forward(context)


def backward_if_it_fits(context: Context) -> None:
    """Otherwise ends the search at once, for the memory or the time that CROWN would lack."""
    if not _backward_fits(context):
        raise MemoryError
    problem, left = context.problem, context.engine.deadline.remaining
    if has_gates(problem.question.program) and _USEFUL_PASSES * crown_seconds(problem) > left:
        raise OutOfTimeError
    crown_and_attack(context)


def crown(context: Context) -> None:
    _bound_margins(context, _CROWN)


def crown_and_attack(context: Context) -> None:
    """CROWN that looks ever further back, with an attack after each pass."""
    deficits = {}
    for horizon in horizons(context.problem.question.steps):
        _bound_margins(context, replace(_CROWN, horizon=horizon))
        if not len(context.state.open_rivals):
            return
        attack(context)
        deficits[horizon] = -float(context.state.rival_bounds.min())
    context.horizon = enough(deficits)


def alpha_crown(context: Context) -> None:
    started = time.monotonic()
    _bound_margins(context, replace(_ALPHA_CROWN, horizon=context.horizon))
    context.pass_seconds = time.monotonic() - started


def fast_lin(context: Context) -> None:
    _tighten(context, FAST_LIN)
    context.state.close_rivals()


def intervals_for_a_solver(context: Context) -> None:
    """Closes no rival, so that the solver sees them all."""
    _tighten(context, replace(_ALPHA_CROWN, everything=True))


def _backward_fits(context: Context) -> bool:
    return context.problem.question.program.size <= CROWN_VALUES.most


def _forward(context: Context, level: Level) -> None:
    if level not in context.levels:
        context.levels.add(level)
        bound_forward(context.state.root, level, context.engine.deadline)
        context.state.close_rivals()
        if not level.whole and len(context.state.open_rivals) and _backward_fits(context):
            context.state.root.propagate()
            _sweep_margins(context)


def _bound_margins(context: Context, how: CrownPass) -> None:
    _tighten(context, how)
    _sweep_margins(context)


def _sweep_margins(context: Context) -> None:
    problem, state = context.problem, context.state
    margins = problem.question.margins_of(state.open_rivals)
    job = root_job(problem, state.root.box, margins, sides=1, step=state.root.bound())
    context.engine.run(job, _MARGINS)
    state.close_rivals()


def _tighten(context: Context, how: CrownPass) -> None:
    problem, root = context.problem, context.state.root
    tighten(problem, root, how, context.engine)
    context.tally.statistics.unstable = int(crossing(problem.question.program, root.box).sum())


@dataclass(frozen=True)
class Strategy:
    """Triage runs only the `cheap` steps. With no `leaves`, each rival goes to a solver whole.

    `probe` is one quick pass of bounds, for finding a smaller radius that can be proved. With
    `refines`, leaves take turns with a refinement of the root's bounds.
    """

    cheap: tuple[RootStep, ...]
    costly: tuple[RootStep, ...]
    leaves: type[LeafBounds] | None
    probe: RootStep | None = None
    refines: bool = False


_CROWN_FIRST = Strategy(
    cheap=(try_clean_input, attack_if_large, crown_and_attack),
    costly=(alpha_crown, attack_harder_if_near),
    leaves=BetaCrown,
    probe=crown,
    refines=True,
)
_FORWARD_FIRST = Strategy(
    cheap=(try_clean_input, attack_if_large, forward, attack),
    costly=(tightest_forward, attack_harder, forward_on_halves, backward_if_it_fits, alpha_crown),
    leaves=BetaCrown,
    probe=timely_forward,
    refines=True,
)
_PAPER = Strategy(
    cheap=(try_clean_input, attack_if_large, fast_lin, attack),
    costly=(attack_harder,),
    leaves=Repropagation,
)
_SOLVER = Strategy(cheap=(), costly=(intervals_for_a_solver,), leaves=None)


def may_take_turns(options: Options) -> bool:
    """Whether the options leave the search free to refine the root between its trees."""
    return options.mode == Mode.COMPLETE and options.depth is None


def _may_split(options: Options) -> bool:
    usual = options.mode not in (Mode.BOUNDS, Mode.SOLVER) and options.preset != Preset.PAPER
    return usual and options.depth != 0


def splits_first(options: Options, problem: Problem) -> bool:
    """Whether so few inputs move that splitting them should decide the question."""
    question = problem.question
    if not (_may_split(options) and has_few_variables(question)):
        return False
    if on_grids(question) and (question.front or question.region.budget is not None):
        return True
    return forward_pays(problem)


def splits_alone(options: Options, problem: Problem) -> bool:
    """Whether nothing but splits of the input can prove much more than one forward pass."""
    question = problem.question
    slow = _CROWN_PASSES * crown_seconds(problem) > options.timeout / 2
    if not (_may_split(options) and slow and has_gates(question.program) and forward_pays(problem)):
        return False
    return is_worth_splitting(question.at(question.region.size))


def strategy_for(options: Options, problem: Problem) -> Strategy:
    if options.mode != Mode.SOLVER and options.preset != Preset.PAPER:
        usual = _FORWARD_FIRST if forward_pays(problem) else _CROWN_FIRST
        if not (splits_first(options, problem) and on_grids(problem.question)):
            return usual
        rest = (step for step in usual.cheap[2:] + usual.costly if step is not forward_on_halves)
        cheap = try_clean_input, attack, forward_on_the_hull
        return replace(usual, cheap=cheap, costly=(forward_on_halves, *rest))
    size = problem.question.program.size
    CROWN_VALUES.check(size, f"Unrolled to {size:,} values, the model")
    return _SOLVER if options.mode == Mode.SOLVER else _PAPER
