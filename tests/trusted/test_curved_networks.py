"""Networks of the activations that are bounded from their records, from bounds to certificates."""

import numpy as np
import pytest
import torch

import tiny
from accelerated.comparing import agreement, propose
from hybrid_verifier.bounding.ascent import ascend
from hybrid_verifier.bounding.enclosure import enclose
from hybrid_verifier.bounding.schedule import Effort
from hybrid_verifier.network.activations import GELU, GELU_TANH, SILU, SOFTPLUS, Elu
from hybrid_verifier.network.builder import Builder
from hybrid_verifier.options import Method
from hybrid_verifier.proof.checking import check
from hybrid_verifier.question.question import Question, Rival, with_margins
from hybrid_verifier.question.robustness import region_around
from proof.proofs import answer, at_the_edge
from samples import leaf_job


@pytest.fixture(params=[SOFTPLUS, Elu(0.5), Elu(1.5), GELU, GELU_TANH, SILU], ids=str)
def kind(request, monkeypatch):
    monkeypatch.setitem(tiny.ACTIVATIONS, str(request.param), request.param)
    return str(request.param)


def test_each_method_holds_every_sample_and_improves_on_the_last(kind):
    question, widths = tiny.question(1, kind, eps=0.4), []
    values = question.program.evaluate(tiny.sample(question.region, 2000))
    for method in (Method.INTERVAL, Method.LINEAR, Method.OPTIMISED):
        (box,) = enclose([question], method)
        assert ((box.lower <= values) & (values <= box.upper)).all()
        widths.append((box.upper - box.lower)[question.program.outputs].sum())
    assert widths[0] > widths[1] > widths[2]


def test_a_proof_with_splits_and_a_counterexample_are_certified(kind):
    model, proof, refutation = at_the_edge(kind)
    assert check(proof.to_bytes(), model).verdict == "verified"
    assert check(refutation.to_bytes(), model).verdict == "falsified"


def test_the_cpu_and_torch_climb_alike(kind):
    job, effort = leaf_job(tiny.question(1, kind, 0.7), 40), Effort(2, for_search=True)
    found = propose(job, effort, torch.device("cpu"))
    assert agreement(ascend(job, effort), found) >= 0.75


@pytest.mark.parametrize("attack", [True, False])
@pytest.mark.parametrize("f", [GELU, GELU_TANH, SILU], ids=str)
def test_a_valley_between_the_ends_is_found_under_a_product(f, attack):
    """`f(x)²` is greatest in the valley, and small at both ends."""
    build = Builder(1, 1)
    unit = build.apply(f, build.frames[0])
    squared, top = build.finish(build.multiply(unit, unit)), f(np.array([f.valley])) ** 2
    for share, verdict in ((1.01, "verified"), (0.99, "falsified")):
        program = with_margins(squared, -np.ones((1, 1)), share * top)
        question = Question(program, region_around([[-2.5]], 2.5), (Rival("top", (0,)),))
        assert answer(question, attack=attack).verdict == verdict
