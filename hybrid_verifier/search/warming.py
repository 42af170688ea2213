"""Calls each kernel once, so that loading or compiling it is not charged to an instance."""

from functools import cache

import numpy as np

from hybrid_verifier.bounding.engine import Engine
from hybrid_verifier.bounding.layout import plan
from hybrid_verifier.bounding.problem import BoundJob, Problem
from hybrid_verifier.bounding.root import CrownPass, tighten, whole
from hybrid_verifier.bounding.rows import Rows
from hybrid_verifier.bounding.schedule import Effort
from hybrid_verifier.deadline import NEVER
from hybrid_verifier.kernel.lanes import LANES
from hybrid_verifier.network.activations import RELU
from hybrid_verifier.network.builder import Builder
from hybrid_verifier.question.question import Question, Rival, with_margins
from hybrid_verifier.question.region import Region
from hybrid_verifier.search.attack import descend
from hybrid_verifier.search.attributions import shap_terms
from hybrid_verifier.search.forest import grow_forest
from hybrid_verifier.search.growing import Efforts
from hybrid_verifier.search.precision import rounding_could_undo
from hybrid_verifier.search.splits import Cuts
from hybrid_verifier.trusted.domain import Domain
from hybrid_verifier.trusted.lifting import gram


@cache
def warm_kernels() -> None:
    # Once it has freed a block this large, glibc keeps the forward pass's arrays for reuse. Mapping
    # each of them anew would add a third to the pass's time.
    np.empty(30 << 20, np.uint8)
    build, one = Builder(steps=1, features=1), np.ones((1, 1))
    network = build.finish(build.apply(RELU, build.dense(2 * one, build.frames[0])))
    question = Question(
        with_margins(network, one, one[0]), Region.box(-one, one), (Rival("", (0,)),)
    )
    problem = Problem(question)
    root, cuts, effort = Domain(question), Cuts.of(question.program), Effort(steps=1)
    tighten(problem, root, CrownPass(effort), Engine())
    margin = question.margins_of([0])
    layout = plan(problem.program, root.box, margin, for_leaves=True)
    leaves = whole(problem, root.box, layout)
    job = BoundJob(problem, root.box, layout, leaves, Rows.of(margin), root.bound())
    grow_forest(root, job, cuts, np.ones(1, np.int64), Efforts(effort, effort), Engine())
    cuts.points(margin, one[0], one[0])
    gram(np.ones((1, 1, 1, 1)), one)
    points = problem.fast.scatter(LANES, np.random.default_rng(0))
    descend(problem, np.zeros(LANES, int), points, steps=1)
    rounding_could_undo(problem, points[:1])
    shap_terms(problem, points, np.zeros(LANES), NEVER)
