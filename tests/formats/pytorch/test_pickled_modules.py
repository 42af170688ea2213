"""Whole modules that `torch.save` pickled, which record their members and attributes."""

from functools import partial

import pytest
from torch import nn

from hybrid_verifier.errors import ChoiceError, InputError, UnsupportedModelError
from hybrid_verifier.formats import models
from state_dicts import CELLS, X, agrees, last, model, plain

load = partial(models.load, readout="last")


@pytest.mark.parametrize("zipped", [True, False])
def test_a_whole_module_needs_no_flags_for_what_its_pickle_records(zipped, pt):
    block = nn.Sequential(nn.Linear(5, 4), nn.LeakyReLU(0.3), nn.BatchNorm1d(4, eps=0.1))
    tail = [nn.Dropout(), nn.Linear(4, 6), nn.ReLU6(), nn.Linear(6, 2), nn.LogSoftmax(1)]
    m = plain("relu", fc=nn.Sequential(nn.Tanh(), block, *tail))
    path = pt(m, _use_new_zipfile_serialization=zipped)
    network = load(path)
    assert agrees(network, m.fc[:-1](last(m.rnn).clone()))
    assert network.squashing == "log_softmax"
    for flags in ({"activation": "tanh"}, {"head_activation": "relu"}):
        with pytest.raises(InputError, match="The file records"):
            load(path, **flags)


def test_an_activation_used_twice_in_a_whole_module_applies_twice(pt):
    relu = nn.ReLU()
    m = plain(fc=nn.Sequential(nn.Linear(5, 4), relu, nn.Linear(4, 6), relu, nn.Linear(6, 2)))
    assert agrees(load(pt(m)), m.fc(last(m.rnn)))


def two_layers():
    return nn.Sequential(nn.Linear(5, 4), nn.Tanh(), nn.Linear(4, 2))


@pytest.mark.parametrize(
    ("members", "message"),
    [
        (lambda: {"fc": nn.Sequential(nn.Linear(5, 4), nn.Mish(), nn.Linear(4, 2))}, "Mish"),
        (lambda: {"out": nn.Sequential(nn.Linear(5, 2), nn.Softmax(0))}, "Softmax"),
        (lambda: {"out": nn.Sequential(nn.Linear(5, 2), nn.Softplus(1, 2))}, "Softplus"),
        (lambda: {"pool": nn.AdaptiveMaxPool1d(1), "out": nn.Linear(5, 2)}, r"pool \(max\)"),
        (lambda: {"act": nn.ReLU(), "out": nn.Linear(5, 2)}, "--head-activation with 2 names"),
        (lambda: {"out": nn.Linear(5, 1), "act": nn.Sigmoid()}, "--head-activation with 2 names"),
        (lambda: {"act": nn.ReLU(), "fc": two_layers()}, "--head-activation with 3 names"),
        (lambda: {"out": nn.Linear(5, 1), "act": nn.Softmax(1)}, "over a single number"),
    ],
)
def test_a_whole_modules_weightless_members_are_not_passed_over(members, message, pt):
    with pytest.raises(InputError, match=message):
        load(pt(plain(**members())))


def test_a_whole_modules_loose_members_are_placed_by_flags(pt):
    m = plain(act=nn.ReLU(), pool=nn.AdaptiveAvgPool1d(1), out=nn.Linear(5, 2), loss=nn.MSELoss())
    with pytest.raises(InputError, match=r"act \(relu\), pool \(mean\)"):
        load(pt(m))
    network = load(pt(m), head_activation="relu,none", readout="mean")
    assert agrees(network, m.out(m.rnn(X)[0].mean(1).relu()))


@pytest.mark.parametrize(
    ("name", "member"),
    [
        ("leaky_relu", nn.LeakyReLU(0.3)),
        ("elu", nn.ELU(0.5)),
        ("softplus", nn.Softplus(2, 99)),
        ("gelu", nn.GELU("tanh")),
        ("hardtanh", nn.Hardtanh(-0.25, 0.5)),
    ],
)
def test_a_loose_member_is_read_with_its_own_attributes(name, member, pt):
    m = plain(fc=nn.Linear(5, 4), act=member, out=nn.Linear(4, 2))
    for flag in (name, f"none,{name},none"):
        assert agrees(load(pt(m), head_activation=flag), m.out(member(m.fc(last(m.rnn)))))
    for flag in ("relu", "none", "leaky_relu:0.01"):
        with pytest.raises(ChoiceError, match="holds act"):
            load(pt(m), head_activation=flag)


def test_what_comes_before_the_first_layer_is_not_passed_over(pt):
    front = nn.Sequential(nn.LayerNorm(3, elementwise_affine=False), CELLS["gru"]())
    with pytest.raises(UnsupportedModelError, match="LayerNorm"):
        load(pt(model(rnn=front, out=nn.Linear(5, 2))))


def test_a_loose_softmax_is_last_and_a_loose_sigmoid_is_asked_about(pt):
    assert load(pt(plain(out=nn.Linear(5, 2), end=nn.Softmax(1)))).squashing == "softmax"
    path = pt(plain(fc1=nn.Linear(5, 4), fc2=nn.Linear(4, 1), end=nn.Sigmoid()))
    with pytest.raises(InputError, match="--head-activation with 3 names"):
        load(path, head_activation="relu")
    assert load(path, head_activation="none,relu,sigmoid").squashing == "sigmoid"


def test_a_module_beside_the_model_is_no_part_of_it(pt):
    m = plain(fc=two_layers())
    network = load(pt({"model": m, "augmentation": nn.Sequential(nn.ReLU())}))
    assert agrees(network, m.fc(last(m.rnn)))
