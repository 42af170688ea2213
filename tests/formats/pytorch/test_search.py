"""The user's own outputs, or a certificate's digest, settle what a state dict leaves open."""

from functools import reduce

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import hybrid_verifier as hv
from hybrid_verifier.errors import InputError
from hybrid_verifier.formats import models
from hybrid_verifier.formats.reading import Reading
from hybrid_verifier.network.network import squashed
from state_dicts import CELLS, X, agrees, last, model, plain


def deep():
    return plain(a=nn.Linear(5, 5), b=nn.Linear(5, 5), out=nn.Linear(5, 2))


def hidden(cell="gru"):
    return plain(cell, fc=nn.Linear(5, 4), out=nn.Linear(4, 2))


def two_way():
    return model(rnn=CELLS["relu"](bidirectional=True), out=nn.Linear(10, 1))


FORWARDS = {
    "--readout last": (plain, lambda m: m.out(last(m.rnn))),
    "--readout mean": (plain, lambda m: m.out(m.rnn(X)[0].mean(1))),
    "--readout steps": (plain, lambda m: m.out(m.rnn(X)[0])),
    "--readout max": (plain, lambda m: m.out(m.rnn(X)[0].amax(1).relu()).log_softmax(1)),
    "--readout all": (lambda: plain(out=nn.Linear(20, 2)), lambda m: m.out(m.rnn(X)[0].flatten(1))),
    "--readout final --activation relu --final-activation sigmoid": (
        two_way,
        lambda m: m.out(torch.cat([*m.rnn(X)[1]], 1)).sigmoid(),
    ),
    "gelu ": (hidden, lambda m: m.out(functional.gelu(m.fc(last(m.rnn))))),
    "tanh,leaky_relu:0.2,none": (
        lambda: hidden("relu"),
        lambda m: m.out(functional.leaky_relu(m.fc(last(m.rnn).tanh()), 0.2)),
    ),
    "--head-activation tanh": (
        lambda: plain(fc=nn.ModuleList(nn.Linear(5, 5) for _ in range(9))),
        lambda m: m.fc[-1](reduce(lambda h, fc: fc(h).tanh(), m.fc[:-1], last(m.rnn))),
    ),
    "--norm-eps 1e-3": (
        lambda: plain(norm=nn.BatchNorm1d(5, eps=1e-3), out=nn.Linear(5, 2)),
        lambda m: m.out(m.norm(last(m.rnn))),
    ),
    "--order rnn,b,a,out": (deep, lambda m: m.out(m.a(m.b(last(m.rnn)).relu()).relu())),
}


def settled(path, outputs, **said):
    def near(network):
        return X[0].numpy(), outputs[0].numpy().ravel()

    return [
        (reading, network)
        for reading, network in models.candidates(path, Reading(**said), near=near)
        if np.allclose(squashed(network.logits(X), network.squashing), outputs.flatten(1), 0, 1e-9)
    ]


@pytest.mark.parametrize("flags", FORWARDS)
def test_just_one_reading_reproduces_a_forward_and_it_loads_again(flags, pt):
    make, forward = FORWARDS[flags]
    path = pt({"model": (m := make()).state_dict(), "scaler_mean": torch.ones(3)})
    ((reading, network),) = settled(path, forward(m))
    assert flags in str(reading)
    again = models.load(path, **reading.given())
    assert (again.unroll(4).digest, again.squashing) == (
        network.unroll(4).digest,
        network.squashing,
    )
    assert again.ending_known


def test_outputs_place_a_pickles_member_and_do_not_overrule_the_user(pt):
    m = plain(fc=nn.Linear(5, 4), act=nn.LeakyReLU(0.37), spare=nn.Tanh(), out=nn.Linear(4, 2))
    outputs = m.out(m.act(m.fc(last(m.rnn))))
    assert len(settled(pt(m), outputs)) == 1
    for said in ({"readout": "mean"}, {"head_activation": "relu"}, {"final_activation": "tanh"}):
        assert not settled(pt(m), outputs, **said)


def test_a_pickles_own_ending_is_kept(pt):
    m = plain(fc=nn.Sequential(nn.Linear(5, 2), nn.Hardtanh(-0.5, 0.5)))
    assert len(settled(pt(m), m.fc(last(m.rnn)))) == 1


def test_no_reading_reproduces_what_is_no_plain_stack(pt):
    m = plain(mix=nn.Linear(5, 5), out=nn.Linear(5, 3))
    states = m.rnn(X)[0]
    attention = m.out((m.mix(states).softmax(1) * states).sum(1))
    for outputs in (attention, X[:, -1] + m.out(m.mix(states[:, -1]))):
        with pytest.raises(InputError, match="does not reproduce"):
            hv.load(pt(m), example=X.numpy(), expect=outputs.numpy())


def test_a_relu_on_either_side_of_an_untrained_normalisation_is_one_reading(pt):
    m = plain(fc=nn.Linear(5, 4), norm=nn.BatchNorm1d(4), out=nn.Linear(4, 2))
    m.norm.reset_parameters()
    assert len(settled(pt(m.state_dict()), m.out(m.norm(m.fc(last(m.rnn)).relu())))) == 1


def test_one_number_that_some_reading_meets_by_chance_settles_nothing(pt):
    m = plain(fc=nn.Linear(5, 4), out=nn.Linear(4, 1))
    path, x = pt(m.state_dict()), X[:1].numpy()
    nearly = m.out(m.fc(last(m.rnn, X[:1]).tanh()).sigmoid()).numpy() * (1 + 1e-4)
    with pytest.raises(InputError, match="readings of the model"):
        hv.load(path, example=x, expect=nearly)


def test_a_large_offset_hides_no_difference_between_readings(pt):
    m = plain()
    m.out.bias += 5000
    path, said = pt(m.state_dict()), {"example": X.numpy(), "final_activation": "none"}
    outputs = m.out(m.rnn(X)[0].mean(1)).float().numpy()
    assert agrees(hv.load(path, expect=outputs, **said), m.out(m.rnn(X)[0].mean(1)))
    with pytest.raises(InputError, match="does not reproduce"):
        hv.load(path, expect=outputs, readout="last", head_activation="none,none", **said)


def test_a_digest_answers_every_question_in_turn(pt):
    head = nn.Sequential(nn.Dropout(), nn.Linear(5, 2))
    m = plain(norm=nn.BatchNorm1d(5), head=head)
    path = pt(m.state_dict() | {"h0": torch.ones(1, 1, 5)})
    said = {"order": "h0,rnn,norm,head.1", "head_activation": "none,none,none", "norm_eps": 1e-5}
    digest = models.load(path, readout="last", **said).unroll(4).digest
    assert models.matching(path, Reading(), 4, digest).unroll(4).digest == digest


def test_a_digest_settles_the_readout_and_the_order(pt):
    path = pt({"model": deep().state_dict(), "scaler_mean": torch.ones(3)})
    said = {"readout": "last", "order": "rnn,b,a,out", "ignore": "scaler_mean"}
    digest = models.load(path, head_activation="relu", **said).unroll(4).digest
    assert (
        models.matching(path, Reading(head_activation="relu"), 4, digest).unroll(4).digest == digest
    )
    with pytest.raises(InputError):
        models.matching(path, Reading(head_activation="tanh"), 4, digest)
