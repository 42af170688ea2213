"""Questions whose answers are known, and a short way to ask them."""

from functools import cache

import numpy as np

import tiny
from differential import faults, near_zero, question_of, random_case
from hybrid_verifier.options import Options
from hybrid_verifier.search.decide import decide
from solving.oracles import shifted

DEFAULTS = {"solver": "scip", "attack": False, "device": "cpu"}


def ask(question, **options):
    return decide(question, Options.of(**DEFAULTS | options))


@cache
def enumerated(seed, safe, gap=0.01):
    """A well-scaled piecewise-linear case, and its least margin."""
    return near_zero(random_case(np.random.default_rng(seed), "plain"), gap, safe)


def checked(seed, safe, **options):
    """The answer to an enumerated case, once the oracle has found no fault with it."""
    case, least = enumerated(seed, safe)
    answer = ask(question_of(case), **options)
    assert not list(faults(case, least, Options.of(**DEFAULTS | options), answer)), seed
    return answer


@cache
def smooth(kind, safe, seed=0, units=2, gap=0.01):
    """A question on two inputs, whose least margin a fine grid has put just beside zero."""
    question = tiny.question(seed, kind, 0.8, steps=2, features=1, units=units, classes=2)
    grid = np.stack(np.meshgrid(*[np.linspace(-0.8, 0.8, 161)] * 2), -1)[..., None]
    margins = question.margin_at(question.region.center + grid)
    return shifted(question, margins.min() + (-gap if safe else gap) * np.ptp(margins))
