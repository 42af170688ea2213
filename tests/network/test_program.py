from dataclasses import replace

import numpy as np
import pytest

import tiny
from hybrid_verifier.errors import InputError
from hybrid_verifier.network.program import Affine, Unary


@pytest.mark.parametrize("kind", tiny.KINDS)
def test_nodes_fill_the_values_in_order_and_read_only_earlier_ones(kind):
    program = tiny.network(0, kind).unroll(3)
    filled = program.inputs
    for node in program.nodes:
        if isinstance(node, Affine):
            ends = [term.sources.stop for term in node.terms]
        else:
            starts = [node.source] if isinstance(node, Unary) else [node.left, node.right]
            ends = [start + node.width for start in starts]
        assert max(ends) <= node.start == filled
        filled += node.width
    assert filled == program.size
    assert bool(program.smooth_parts) == (kind in tiny.SMOOTH)


def test_a_small_network_gives_the_numbers_worked_by_hand():
    network = tiny.relu_network([[2]], [[-1]], [1], [[1], [-3]], [0, 0.5])
    x = np.array([[[1.0], [2.0]], [[-1.0], [0.0]]])
    assert network.logits(x).tolist() == [[2, -5.5], [1, -2.5]]
    assert network.unroll(2).run(x, np.float32).dtype == np.float32


def test_the_digest_follows_the_function_and_not_its_names():
    network = tiny.network(0)
    rnn, head = network.layers

    def digest(**changes):
        return replace(network, layers=(rnn, replace(head, **changes))).unroll(2).digest

    assert digest(name="other") == network.unroll(2).digest
    others = [digest(bias=np.nextafter(head.bias, 9)), network.unroll(3).digest]
    others += [tiny.network(0, kind).unroll(2).digest for kind in tiny.KINDS]
    assert len(set(others)) == len(others)


def test_inputs_of_another_shape_are_refused():
    network = replace(tiny.network(0), steps=3)
    for shape, message in (((2, 2), "exactly 3 steps"), ((3, 5), r"\[steps, 2\]")):
        with pytest.raises(InputError, match=message):
            network.logits(np.zeros(shape))
