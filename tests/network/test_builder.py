from dataclasses import replace

import numpy as np
import pytest

import tiny
from hybrid_verifier import limits
from hybrid_verifier.errors import InputError, UnsupportedModelError
from hybrid_verifier.network.activations import RELU, TANH
from hybrid_verifier.network.builder import Builder
from hybrid_verifier.network.program import Affine


def test_weights_are_never_multiplied_and_biases_never_added():
    build, weight = Builder(1, 1), np.array([[0.1]])
    inner = build.dense(weight, build.frames[0], np.array([1e20]), np.array([1.0]))
    first, second = build.finish(build.dense(3 * weight, inner)).nodes
    assert [node.terms[0].weight.item() for node in (first, second)] == [0.1, 3 * 0.1]
    assert [bias.item() for bias in first.biases] == [1e20, 1]


def test_steps_share_one_read_only_copy_of_each_weight():
    def weights(steps):
        nodes = [node for node in tiny.network(0).unroll(steps).nodes if isinstance(node, Affine)]
        return {id(term.weight): term.weight for node in nodes for term in node.terms}

    assert len(weights(9)) == len(weights(2)) == 3
    assert not any(weight.flags.writeable for weight in weights(2).values())


def test_nodes_that_the_outputs_do_not_need_are_dropped():
    build = Builder(1, 2)
    build.apply(TANH, build.frames[0])
    program = build.finish(build.apply(RELU, -build.frames[0]))
    assert (program.size, program.smooth_parts) == (8, ())
    assert program.run(np.array([[1.0, -2.0]])).tolist() == [0, 2]


def test_a_weight_that_is_not_finite_is_refused():
    build = Builder(1, 1)
    with pytest.raises(InputError, match="NaN"):
        build.finish(build.scale(np.nan, build.frames[0]))


def test_the_limits_hold_on_the_input_and_on_each_node(monkeypatch):
    for shape in ((limits.STEPS.most + 1, 1), (1, limits.UNITS.most + 1), (10_000, 10_000)):
        with pytest.raises(UnsupportedModelError, match="past the limit"):
            Builder(*shape)
    monkeypatch.setattr(limits, "NODES", replace(limits.NODES, most=10))
    with pytest.raises(UnsupportedModelError, match="10 operations"):
        tiny.network(0).unroll(6)


def test_an_oversized_stack_is_refused_before_it_is_built():
    network = tiny.network(0, "lstm", features=3)
    deep = replace(network, layers=(replace(network.layers[0], readout=None),) * 5)
    build = Builder(limits.STEPS.most, 3)
    with pytest.raises(UnsupportedModelError, match="operations"):
        deep.apply(build, build.frames, None)
    assert build.extent == (3 * limits.STEPS.most, 0)
