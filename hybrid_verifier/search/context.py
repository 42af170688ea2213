"""What all the parts of one search share."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from hybrid_verifier.arrays import Floats
from hybrid_verifier.bounding.engine import Engine
from hybrid_verifier.bounding.forward_plan import Level
from hybrid_verifier.bounding.problem import Problem
from hybrid_verifier.kernel.lanes import LANES
from hybrid_verifier.options import Options
from hybrid_verifier.search.attributions import shap_terms
from hybrid_verifier.search.falsifier import Falsifier
from hybrid_verifier.search.tally import Tally
from hybrid_verifier.trusted.state import ProofState


@dataclass(eq=False)
class Context:
    """Only `state` knows what is proved. `horizon` is how many steps back CROWN needs to look,
    `pass_seconds` is what α-CROWN took, `levels` are those of the forward passes so far, and `done`
    are the steps on the whole region that have been taken."""

    problem: Problem
    options: Options
    state: ProofState
    engine: Engine
    falsifier: Falsifier
    tally: Tally
    horizon: int | None = None
    pass_seconds: float = math.inf
    levels: set[Level] = field(default_factory=set)
    done: set[Callable[["Context"], None]] = field(default_factory=set)

    @cached_property
    def shap_sizes(self) -> Floats:
        """For each value, the mean size of its SHAP terms."""
        backgrounds = self.problem.fast.scatter(LANES, np.random.default_rng(self.options.seed))
        shares = (np.arange(LANES) + 0.5) / LANES
        terms = shap_terms(self.problem, backgrounds, shares, self.engine.deadline)
        return np.nan_to_num(np.abs(terms).mean(axis=1), posinf=0)

    def take(self, step: Callable[["Context"], None]) -> None:
        """Takes a step, unless it has been taken or no rival is open."""
        if step not in self.done and len(self.state.open_rivals):
            step(self)
            self.done.add(step)
