import contextlib

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import hybrid_verifier as hv
from forwards import CELLS, FEATURES, UNITS, Model, classifier, head, sequences
from hybrid_verifier.errors import InputError, UnsupportedModelError


def load_with(function, **parts):
    def forward(m, x):
        return m.out(function(m, m.rnn(x)[0]))

    module = Model(forward, rnn=CELLS["gru"](batch_first=True), out=head(), **parts)
    return hv.load(module, example=sequences())


def swallows_the_refusal(h):
    with contextlib.suppress(Exception):
        return h[0, 0, 0].item() > 100
    return False


# No trial input meets these conditions, so comparing outputs would not notice them.
@pytest.mark.parametrize(
    "condition",
    [
        lambda h: h.sum() > 100,
        lambda h: not h[0, 0, 0],
        lambda h: float(h.mean()) > 100,
        lambda h: h.int()[0, 0, 0] == 100,
        lambda h: h.view(torch.int32)[0, 0, 0] == 100,
        lambda h: h.detach().numpy().sum() > 100,
        lambda h: np.asarray(h.data).sum() > 100,
        lambda h: h[0, 0].tolist()[0] > 100,
        lambda h: torch.tensor([h[0, 0, 0], h[0, 1, 0]]).sum() > 100,
        lambda h: torch.equal(h[:, 0], h[:, 1]),
        lambda h: torch.FloatTensor([h[0, 0, 0]]).tolist()[0] > 100,
        lambda h: h.max(1).indices.tolist()[0][0] > 100,
        swallows_the_refusal,
    ],
)
def test_control_flow_that_depends_on_the_input_is_refused(condition):
    with pytest.raises(UnsupportedModelError, match=r"The operation \w+ in forward cannot be read"):
        load_with(lambda m, h: h[:, 0] if condition(h) else h[:, -1])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda m, h: m.shrink(h[:, -1]), "softshrink in the layer 'shrink'"),
        (lambda m, h: h[:, -1].sin(), "sin in forward .* before the module"),
        (lambda m, h: functional.softplus(h[:, -1], threshold=2), "jumps"),
        (
            lambda m, h: h.median(1).values,
            r"median in forward cannot be read \(it is not supported",
        ),
        (lambda m, h: h.gather(1, h.max(1, True).indices)[:, 0], "where a maximum lies"),
        (lambda m, h: h[:, 0].log_softmax(1), "computes with a log-softmax"),
        (lambda m, h: h[:, 0] / h[:, 1], "div in forward .*divisor depends on the input"),
        (lambda m, h: h[:, 0].div(2, rounding_mode="floor"), "it rounds"),
        (lambda m, h: h[:, 0].half().float(), "rounds a computed tensor to torch.float16"),
        (lambda m, h: h.sum(1, dtype=torch.half).float(), "to torch.float16"),
        (lambda m, h: torch.zeros_like(h, dtype=int).copy_(1e6 * h)[:, 0] / 1e6, "to torch.int64"),
        (lambda m, h: h[:, 0] + torch.randn(UNITS) * 1e-9, "randn .* random"),
        (lambda m, h: functional.dropout(h[:, 0]), "dropout .* training mode"),
        (lambda m, h: m.batch(h[:, 0]), "batch_norm .* training mode"),
    ],
)
def test_what_cannot_be_verified_is_named(function, message):
    batch = nn.BatchNorm1d(UNITS, track_running_stats=False)
    with pytest.raises(UnsupportedModelError, match=message):
        load_with(function, shrink=nn.Softshrink(), batch=batch)


def test_state_that_is_kept_in_pieces_is_refused():
    def forward(m, x):
        states, (m.state, m.memory) = m.rnn(x, m.state if m.state is None else (m.state, m.memory))
        return m.out(states[:, -1])

    module = Model(forward, rnn=CELLS["lstm"](batch_first=True), out=head(), state=None)
    with pytest.raises(UnsupportedModelError, match="keep its state in one attribute"):
        hv.load(module, example=sequences(), initial_state="zero")
    assert module.state is None


def test_it_is_the_users_own_object_that_is_compared():
    class Forgetful(Model):
        def __getstate__(self):
            return super().__getstate__() | {"function": lambda m, x: m.inner(x)}

    module = Forgetful(lambda m, x: 2 * m.inner(x), inner=classifier("gru"))
    with pytest.raises(UnsupportedModelError, match="does not give the outputs"):
        hv.load(module, example=sequences())


def test_mixing_the_sequences_of_a_batch_is_refused():
    with pytest.raises(UnsupportedModelError, match="treats each sequence separately"):
        load_with(lambda m, h: h[:, -1] - h[:, -1].mean(0))


def test_a_category_among_the_features_is_named():
    with pytest.raises(UnsupportedModelError, match="one-hot features in place of a category"):
        load_with(lambda m, h: m.embed(h[:, 0, 0].long().clamp(0, 1)), embed=nn.Embedding(2, UNITS))


@pytest.mark.parametrize(
    ("example", "message"),
    [
        (None, "add example=x"),
        ("x.npy", "not one array"),
        ((sequences(), torch.zeros(1, 3, UNITS)), "not one array"),
        (torch.zeros(1, 0, FEATURES), "not one array"),
        (torch.zeros(1, 4, FEATURES + 4), r"fails on an input of shape \[1, 4, 7\]"),
    ],
)
def test_unusable_examples(example, message):
    with pytest.raises(InputError, match=message):
        hv.load(classifier("gru"), example=example)


def test_modules_without_usable_weights():
    broken = classifier("gru")
    nn.init.constant_(broken.out.bias, np.nan)
    lazy = nn.Sequential(classifier("gru"), nn.LazyLinear(2))
    cases = {"NaN": broken, "1.weight holds no": lazy, "l0 holds no": classifier("gru").to("meta")}
    for message, module in cases.items():
        with pytest.raises(InputError, match=message):
            hv.load(module, example=sequences())
