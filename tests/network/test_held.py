"""Padding, tokens, static features and states reach the program, whatever reads the model."""

import pickle
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
import torch

import hybrid_verifier as hv
from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.inputs import DataOptions, read_inputs
from hybrid_verifier.formats.models import held_as
from hybrid_verifier.network.held import Embedding
from hybrid_verifier.network.network import Network
from hybrid_verifier.network.signal import Signal


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Adder(Network):
    """Its logits are the sum of the frames that it does not skip, and of its static input."""

    features: int = 2

    def describe(self):
        return ["sum"]

    def apply(self, build, frames, state):
        length = self.held.length if self.takes_lengths else None
        kept = [v for t, v in enumerate(frames[:length]) if t not in self.held.masked]
        return sum(kept, Signal.constant(self.held.static.get("age", np.zeros(2))))


X = np.array([[[3, 1], [2, 1], [9, 9]], [[2, 1], [9, 9], [9, 9]]], np.float32)
LENGTHS, AGE = [2, 1], np.array([[0, 1], [2, 0]])
TABLE = np.array([[0, 0], [2, 1], [3, 1], [1, 4]], float)
PADDING = np.array([[0, 0, 1], [0, 1, 1]], bool)
CASES = {
    "lengths": (Adder(takes_lengths=True), X, {"lengths": LENGTHS}, [[5, 2], [2, 1]]),
    "ignored": (Adder(steps=3), X, {"lengths": LENGTHS}, [[14, 11], [20, 19]]),
    "masked": (Adder(mask_value=9), X, {}, [[5, 2], [2, 1]]),
    "filled": (Adder(mask_value=9, steps=3), [X[0, :2], X[1, :1]], {}, [[5, 2], [2, 1]]),
    "tokens": (Adder(embedding=Embedding(TABLE, 0)), [[2, 1, 0], [1, 0, 0]], {}, [[5, 2], [2, 1]]),
    "static": (
        Adder(takes_lengths=True, statics=(("age", 2),)),
        {"x": X, "lengths": LENGTHS, "age": AGE},
        {},
        [[5, 3], [4, 1]],
    ),
}


@pytest.mark.parametrize(("network", "x", "said", "logits"), CASES.values(), ids=CASES)
def test_the_radius_is_that_of_the_frames_which_are_not_padding(network, x, said, logits):
    inputs = read_inputs(x, network, DataOptions(**said))
    for k, (high, low) in enumerate(logits):
        own = pickle.loads(pickle.dumps(inputs.network_for(network, k)))
        assert own.unroll(3).run(inputs.received(k)).tolist() == [high, low]
        assert held_as(network, own.held.recorded()).unroll(3).digest == own.unroll(3).digest
        radius, asked = (
            (high - low) / 2 / LENGTHS[k],
            {"index": k, "jobs": 1, "certify": True, **said},
        )
        holds, fails = hv.verify(network, x, eps=f"{0.99 * radius},{1.01 * radius}", **asked)
        assert (holds.verdict, fails.verdict) == ("verified", "falsified")
        assert hv.check(holds.certificate, network).verdict == "verified"
        assert hv.check(fails.certificate, network).verdict == "falsified"
        assert np.array_equal(fails.counterexample[PADDING[k]], inputs.received(k)[PADDING[k]])


def test_logits_take_what_comes_with_the_inputs():
    assert CASES["static"][0].logits(X, LENGTHS, AGE).tolist() == CASES["static"][3]
    assert Adder().logits(X, LENGTHS).tolist() == CASES["lengths"][3]
    for network, x, _, logits in (CASES["tokens"], CASES["masked"]):
        assert network.logits(x).tolist() == logits


def test_static_features_may_be_columns():
    frame = pd.DataFrame(X.reshape(6, 2) + np.arange(6)[:, None], columns=["a", "b"])
    frame = frame.assign(id=np.repeat([1, 2], 3), p=np.repeat([0, 2], 3), q=np.repeat([1, 0], 3))
    network, options = Adder(statics=(("age", 2),)), DataOptions(static_columns="p,q")
    assert np.array_equal(read_inputs(frame, network, options).static["age"], AGE)
    windows = read_inputs(frame, network, replace(options, window=2, stride=1))
    assert np.array_equal(windows.static["age"], AGE[[0, 0, 1, 1]])


@pytest.mark.parametrize(
    ("network", "x", "said", "message"),
    [
        (Adder(takes_lengths=True), X, {}, "input 1 seems padded"),
        (Adder(steps=3), [X[0], X[1, :1]], {}, "pad it as the model was trained"),
        (Adder(statics=(("age", 2),)), X, {}, "also takes 'age'"),
        (Adder(statics=(("age", 2),)), X, {"static": np.ones((3, 2))}, "also takes 'age'"),
        (Adder(), X, {"static": AGE}, "takes no static"),
        (Adder(embedding=Embedding(TABLE)), [[1, 4]], {}, "no token 4"),
        (Adder(embedding=Embedding(TABLE)), [[1, 0.5]], {}, "no token 0.5"),
    ],
)
def test_nothing_that_comes_with_an_input_is_guessed(network, x, said, message):
    with pytest.raises(InputError, match=message):
        list(read_inputs(x, network, DataOptions(**said)))


def test_nothing_is_verified_where_a_frame_can_vanish():
    """The first frame adds at least 4 to the margin, unless it is skipped."""

    class Biased(Adder):
        def apply(self, build, frames, state):
            live = len(frames) - len(self.held.masked)
            return super().apply(build, frames, state) + Signal.constant(np.array([5.0 * live, 0]))

    network, x = Biased(mask_value=0), [[0.1, 0.1], [1, 8]]
    assert [network.logits(given).argmax() for given in (x, [[0, 0], x[1]])] == [0, 1]
    verdicts = [hv.verify(network, x, eps=eps, jobs=1, timeout=1).verdict for eps in (0.05, 0.2)]
    assert verdicts[0] == "verified" != verdicts[1]


def test_a_frame_that_can_reach_the_mask_value_is_found():
    network = Adder(mask_value=2).for_input([[2, 2], [2, 1], [5, 2]])
    x = np.array([[2, 2], [2, 1], [5, 2]], float)
    assert [network.maskable(x - eps, x + eps) for eps in (0.9, 1 - 1e-9, 3)] == [[], [1], [1, 2]]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_an_open_program_reads_the_state_as_torch_does(dtype, tmp_path):
    torch.manual_seed(0)
    lstm = torch.nn.LSTM(2, 3, 2, bidirectional=True, dtype=dtype)
    head = torch.nn.Linear(6, 2, dtype=dtype)
    torch.save(torch.nn.ModuleDict({"rnn": lstm, "out": head}).state_dict(), tmp_path / "m.pt")
    network = hv.load(tmp_path / "m.pt", readout="last")
    assert f"torch.{network.precision}" == str(dtype)
    vector = np.random.default_rng(0).normal(size=24)
    state = network.state_arrays(vector)
    start = tuple(torch.tensor(state[part], dtype=dtype) for part in "hc")
    expected = head(lstm(torch.tensor(X[0], dtype=dtype), start)[0][-1]).detach()
    opened = network.unroll_open(3).run(np.vstack([X[0], vector.reshape(12, 2)]))
    np.testing.assert_allclose(opened, expected, atol=1e-5)
    started = hv.load(tmp_path / "m.pt", readout="last", initial_state=state)
    assert np.array_equal(started.initial_state, vector)
