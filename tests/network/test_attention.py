"""Softmax and attention give torch's values, cover its float32 runs, and keep their structure."""

import numpy as np
import pytest
import torch

from hybrid_verifier.bounding.enclosure import enclose
from hybrid_verifier.errors import InputError
from hybrid_verifier.network.attention import attend, softmax
from hybrid_verifier.network.builder import Builder
from hybrid_verifier.network.signal import Signal
from hybrid_verifier.options import Method
from hybrid_verifier.question.question import Question, Rival
from hybrid_verifier.question.region import Region
from network.runs import covered

HEADS, WIDTH = 2, 6


def unrolled(steps, mask=None):
    """Each frame has its scores and then its value. The weights come out, and then the sum."""
    build = Builder(steps, HEADS + WIDTH)
    scores, values = ([frame[part] for frame in build.frames] for part in np.s_[:HEADS, HEADS:])
    weights = softmax(build, scores, mask)
    return build.finish(Signal.join([*weights, attend(build, scores, values, mask)]))


def in_torch(x, mask):
    x = torch.tensor(x)
    weights = x[:, :HEADS].masked_fill(~torch.tensor(mask)[:, None], -torch.inf).softmax(0)
    total = (weights.repeat_interleave(WIDTH // HEADS, 1) * x[:, HEADS:]).sum(0)
    return torch.cat([weights.ravel(), total]).numpy()


@pytest.mark.parametrize("size", [0.1, 3, 50, 2000])
@pytest.mark.parametrize("steps", [1, 2, 3, 7, 20])
def test_values_are_torchs_and_its_float32_runs_are_covered(steps, size):
    rng = np.random.default_rng(steps)
    for mask in ([True] * steps, [k % 3 != 1 for k in range(steps)]):
        program = unrolled(steps, mask)
        for x in rng.normal(size=(5, steps, HEADS + WIDTH)).astype(np.float32):
            x[:, :HEADS] *= size
            exact = x.astype(float)
            np.testing.assert_allclose(program.run(exact), in_torch(exact, mask), atol=1e-11)
            assert covered(program, x, in_torch(x, mask)) < 0.01 * (1 + size)


@pytest.mark.parametrize("method", [Method.FORWARD, Method.LINEAR])
def test_bounds_know_that_the_weights_sum_to_one(method):
    build = Builder(5, 1)
    weights = Signal.total(softmax(build, build.frames))
    same = [Signal.constant(np.array([7.0]))] * 5
    program = build.finish(Signal.join([weights, attend(build, build.frames, same)]))
    region = Region.box(-np.ones((5, 1)), np.ones((5, 1)))
    (box,) = enclose([Question(program, region, (Rival("", (0,)),))], method)
    for ends in (box.lower, box.upper):
        np.testing.assert_allclose(ends[program.outputs], [1, 7], atol=1e-4)


def test_a_softmax_of_nothing_is_refused():
    with pytest.raises(InputError, match="all its scores masked"):
        unrolled(2, [False, False])
