"""Bounds on the whole region that are proved by cases."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from hybrid_verifier.options import Options
from hybrid_verifier.proof.certificate import STEP, StepKind
from hybrid_verifier.proof.checking import check
from hybrid_verifier.proof.writing import certificate
from hybrid_verifier.runs.asking.claim import Claim
from hybrid_verifier.search import strategies
from hybrid_verifier.search.decide import Search
from hybrid_verifier.search.refinement import Refinement
from proof.proofs import X, at_the_edge, changed, opened, where, without
from proof.test_tampering import reason


@cache
@np.errstate(all="ignore")
def refined(kind):
    model, proof, _ = at_the_edge(kind)
    question = Claim(eps=0.95 * proof.eps).pose(model, X)
    context = Search(question, Options.of(certify=True, device="cpu")).context
    strategies.crown(context)
    Refinement(context).run(8)
    Refinement(context).run(16)
    return model, opened(certificate(question, context.state.transcript, {}))


@pytest.mark.parametrize("kind", ["relu", "tanh", "gru"])
def test_each_case_is_needed(kind):
    model, proof = refined(kind)
    assert check(proof.to_bytes(), model).verdict == "verified"
    kinds, cuts = proof.steps["kind"], where(proof, StepKind.CUT)
    cut = next(k for k in cuts if StepKind.CUT not in (kinds[k + 1], kinds[k + 2]))
    target = proof.steps["index"][cut + 1]
    for wrong, words in [
        (without(proof, cuts), "states a bound"),
        (without(proof, [cut + 1]), "half"),
        (changed(proof, "steps", "number", cuts, lambda point: point + 100), "states a bound"),
        (changed(proof, "steps", "number", cuts, lambda point: point - 100), "states a bound"),
        (changed(proof, "steps", "number", cut + 2, lambda end: end + 1e-3), "another bound"),
        (changed(proof, "steps", "index", cut, lambda _: target), "not an earlier one"),
        (without(proof, where(proof, StepKind.PROPAGATE)), ""),
    ]:
        assert words in reason(wrong, model)


def test_a_false_bound_does_not_empty_the_cases_that_are_to_prove_it():
    model, _, refutation = at_the_edge()
    program = model.unroll(3)
    margins = [(StepKind.LOWER, program.size + k, 1e6, 0, 0) for k in (0, 1)]
    cases = [step for bound in margins for step in ((StepKind.CUT, 9, 0, 0, 0), bound, bound)]
    closes = [(kind, k, 0, 0, 0) for k in (0, 1) for kind in (StepKind.RIVAL, StepKind.CLOSE)]
    steps = np.array([(StepKind.PROPAGATE, 0, 0, 0, 0), *cases, *closes], STEP)
    assert "states a bound" in reason(replace(refutation, witness=None, steps=steps), model)
