"""A forward pass stays as narrow over many steps as over a few."""

from dataclasses import replace

import numpy as np
import pytest

import tiny
from hybrid_verifier.bounding.forward_plan import TIGHT, forward_plan, forward_work
from hybrid_verifier.network.activations import TANH
from hybrid_verifier.network.attention import attend
from hybrid_verifier.network.builder import Builder
from hybrid_verifier.network.layers import Activate, Dense, Maximum, Recurrent
from hybrid_verifier.network.norms import LayerNorm
from hybrid_verifier.network.program import Place
from hybrid_verifier.network.signal import Signal
from hybrid_verifier.network.sliding import AveragePooling, Convolution
from hybrid_verifier.network.windows import Window
from hybrid_verifier.trusted.forward import Action

RNG, UNITS = np.random.default_rng(0), 4
FIRST, SECOND = (Recurrent(k, tiny.cell(RNG, k, UNITS, UNITS)) for k in ("lstm", "gru"))
CONV = Convolution("conv", tiny.normal(RNG, UNITS, UNITS, 7), np.ones(UNITS), (Window(7),))
SQUASH, SCORE = Activate("tanh", TANH), Dense("score", tiny.normal(RNG, 1, UNITS), np.ones(1))


def residual(build, sequence):
    return [a + b for a, b in zip(sequence, SECOND(build, sequence), strict=True)]


def decoder(build, sequence):
    repeated = [build.selection(sequence[-1])] * len(sequence)
    return replace(FIRST, name="top")(build, SECOND(build, repeated))


def fault(build, sequence):
    frames = []
    for step in range(len(sequence)):
        build.place = Place("input", step)
        frames.append(build.store(sequence[0] + Signal.constant(np.ones(UNITS)), "frame"))
    return frames


STACKS = {
    "convolutions": [CONV, SQUASH, CONV, SQUASH, AveragePooling("pool", (Window(2, 2),)), FIRST],
    "residual": [FIRST, residual],
    "layer norm": [FIRST, LayerNorm("norm", np.ones(UNITS), np.ones(UNITS), 1e-5), SECOND],
    "maximum": [FIRST, Maximum("maximum")],
    "attention": [FIRST, lambda build, states: [attend(build, SCORE(build, states), states)]],
    "decoder": [FIRST, decoder],
    "fault": [fault, FIRST, SECOND],
}


def unrolled(layers, steps):
    build = Builder(steps, UNITS)
    sequence = build.frames
    for layer in layers:
        sequence = layer(build, sequence)
    return build.finish(sequence[-1])


def most_held(plan):
    held, most = set(), 0
    for action, nodes, parts in plan:
        if action == Action.FORGET:
            held -= set(nodes)
        elif action != Action.MERGE:
            held |= set(nodes if action == Action.SUM else parts)
        most = max(most, len(held))
    return most


@pytest.mark.parametrize("name", STACKS)
def test_layers_advance_together(name):
    assert most_held(forward_plan(unrolled(STACKS[name], 128), TIGHT)) < 64


def test_values_that_all_wait_are_merged_once_they_gather():
    def by_last_state(build, states):
        return [attend(build, [states[-1][:1] + state[:1] for state in states], states)]

    work = forward_work(unrolled([FIRST, by_last_state], 400), TIGHT)
    assert max(each.columns for each in work) < 5000


def test_the_variables_of_a_front_are_never_merged():
    plan = forward_plan(unrolled(STACKS["fault"], 50), TIGHT)
    assert {parts[1] for action, _, parts in plan if action == Action.MERGE} == {50}


def test_behind_a_front_a_gru_is_merged_before_its_sums():
    plan = forward_plan(unrolled([fault, SECOND], 8), TIGHT)
    assert [len(nodes) for action, nodes, _ in plan if action == Action.MERGE] == [1] * 7
