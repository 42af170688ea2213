"""What a search tries on the whole region, in order, and how it then treats leaves.

A mode or a preset only picks one of the strategies at the end of this file.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

from hybrid_verifier.bounding.enclosure import crossing
from hybrid_verifier.bounding.root import FAST_LIN, CrownPass, root_job, tighten
from hybrid_verifier.bounding.schedule import Effort
from hybrid_verifier.options import Mode, Options, Preset
from hybrid_verifier.search.context import Context
from hybrid_verifier.search.horizons import enough, horizons
from hybrid_verifier.search.leaf_bounds import BetaCrown, LeafBounds, Repropagation
from hybrid_verifier.verdicts import Stage

RootStep = Callable[[Context], None]
"""Work on the whole region, run only while a rival is open. A witness raises `Falsified`."""

_CROWN = CrownPass(Effort(steps=0))
_ALPHA_CROWN = CrownPass(Effort(steps=10, decay=0.82))
_MARGINS = Effort(steps=20, decay=0.88)

_ATTACK_FIRST = 20_000
"""From this many values on, one attack costs far less than the cheapest bounds."""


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


def crown_and_attack(context: Context) -> None:
    """CROWN that looks ever further back, with an attack after each pass."""
    deficits = {}
    for horizon in horizons(context.problem.question.program.steps):
        _bound_margins(context, replace(_CROWN, horizon=horizon))
        if not len(context.state.open_rivals):
            return
        attack(context)
        deficits[horizon] = -float(context.state.rival_bounds.min())
    context.horizon = enough(deficits)


def alpha_crown(context: Context) -> None:
    _bound_margins(context, replace(_ALPHA_CROWN, horizon=context.horizon))


def fast_lin(context: Context) -> None:
    _tighten(context, FAST_LIN)
    context.state.close_rivals()


def intervals_for_a_solver(context: Context) -> None:
    """Closes no rival, so that the solver sees them all."""
    _tighten(context, replace(_ALPHA_CROWN, everything=True))


def _bound_margins(context: Context, how: CrownPass) -> None:
    problem, state = context.problem, context.state
    _tighten(context, how)
    margins = problem.question.margins_of(state.open_rivals)
    job = root_job(problem, state.root.box, margins, sides=1, step=state.root.bound())
    context.engine.run([job], _MARGINS)
    state.close_rivals()


def _tighten(context: Context, how: CrownPass) -> None:
    problem, root = context.problem, context.state.root
    tighten([(problem, root)], how, context.engine)
    context.tally.statistics.unstable = int(crossing(problem.question.program, root.box).sum())


@dataclass(frozen=True)
class Strategy:
    """Triage runs only the `cheap` steps. With no `leaves`, each rival goes to a solver whole."""

    cheap: tuple[RootStep, ...]
    costly: tuple[RootStep, ...]
    leaves: type[LeafBounds] | None


_DEFAULT = Strategy(
    cheap=(try_clean_input, attack_if_large, crown_and_attack),
    costly=(alpha_crown, attack_harder),
    leaves=BetaCrown,
)
_PAPER = Strategy(
    cheap=(try_clean_input, attack_if_large, fast_lin, attack),
    costly=(attack_harder,),
    leaves=Repropagation,
)
_SOLVER = Strategy(cheap=(), costly=(intervals_for_a_solver,), leaves=None)


def strategy_for(options: Options) -> Strategy:
    if options.mode == Mode.SOLVER:
        return _SOLVER
    return _PAPER if options.preset == Preset.PAPER else _DEFAULT
