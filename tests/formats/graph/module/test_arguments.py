"""Tokens, lengths, masks, static features and states, as `forward` takes them."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import hybrid_verifier as hv
from forwards import FEATURES, STEPS, UNITS, Model, head, sequences
from hybrid_verifier.errors import InputError, UnsupportedModelError

LENGTHS = torch.tensor([2, STEPS, 3])
TOKENS = torch.tensor([[3, 5, 0, 0], [1, 2, 8, 4], [7, 7, 6, 0]])
VALID = TOKENS != 0


class WithLengths(Model):
    def forward(self, x, lengths):
        return self.function(self, x, lengths)


class WithMask(Model):
    def forward(self, x, mask=None):
        return self.function(self, x, mask)


class WithStatic(Model):
    def forward(self, x, patient):
        return self.function(self, x, patient)


def parts(**more):
    rnn = nn.LSTM(FEATURES, UNITS, batch_first=True, bidirectional=True)
    return {"rnn": rnn, "score": nn.Linear(2 * UNITS, 1), "out": head(2 * UNITS)} | more


def packed(m, x, lengths):
    states, (final, _) = m.rnn(pack_padded_sequence(x, lengths.cpu(), True, enforce_sorted=False))
    return pad_packed_sequence(states, True, total_length=x.size(1))[0], torch.cat([*final], 1)


def attended(m, h, valid, fill=-torch.inf):
    weights = m.score(h).squeeze(-1).masked_fill(~valid, fill).softmax(1)
    return m.out(weights.unsqueeze(1).bmm(h).squeeze(1))


def valid(lengths):
    return torch.arange(STEPS)[None] < lengths[:, None]


def assert_close(logits, expected):
    np.testing.assert_allclose(logits, expected.detach(), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    "forward",
    [
        lambda m, x, n: m.out(packed(m, x, n)[1]),
        lambda m, x, n: m.out(packed(m, x, n)[0].sum(1) / n[:, None].float()),
        lambda m, x, n: m.out(m.rnn(x)[0][torch.arange(len(x)), n - 1]),
        lambda m, x, n: m.out(
            m.rnn(x)[0].gather(1, (n - 1).view(-1, 1, 1).expand(-1, 1, 10))[:, 0]
        ),
        lambda m, x, n: m.out(torch.stack([h[:k].mean(0) for h, k in zip(m.rnn(x)[0], n)])),  # noqa: B905
        lambda m, x, n: attended(m, packed(m, x, n)[0], valid(n)),
        lambda m, x, n: attended(m, m.rnn(x)[0], valid(n), -1e9),
        lambda m, x, n: m.out(m.rnn(x)[0].masked_fill(~valid(n)[..., None], -torch.inf).max(1)[0]),
        lambda m, x, n: m.out(m.heads(*[m.rnn(x)[0]] * 3, key_padding_mask=~valid(n))[0][:, 0]),
    ],
)
def test_lengths(forward):
    heads = nn.MultiheadAttention(2 * UNITS, 2, batch_first=True)
    module, x = WithLengths(forward, **parts(heads=heads)), sequences() * VALID[..., None]
    network = hv.load(module, example=x)
    assert network.takes_lengths
    assert_close(network.logits(x, LENGTHS), module(x, LENGTHS))


@pytest.mark.parametrize(
    "forward",
    [
        lambda m, x: m.out(m.rnn(m.embed(x.long()))[0][:, -1]),
        lambda m, x: m.out(packed(m, m.embed(x), (x != 0).sum(1))[1]),
        lambda m, x: m.out(packed(m, m.embed.weight[x], x.sign().sum(1))[1]),
        lambda m, x: m.out(packed(m, m.embed(x), x.count_nonzero(1))[1]),
        lambda m, x: attended(m, m.rnn(m.embed(x) + m.place(torch.arange(x.size(1))))[0], x.bool()),
        lambda m, x: attended(m, m.rnn(m.mix(functional.one_hot(x, 9).float()))[0], x > 0),
    ],
)
def test_tokens(forward):
    embed, place = nn.Embedding(9, FEATURES, padding_idx=0), nn.Embedding(9, FEATURES)
    module = Model(forward, **parts(place=place, embed=embed, mix=nn.Linear(9, FEATURES)))
    network = hv.load(module, example=TOKENS)
    assert network.embedding.padding == 0
    assert_close(network.logits(TOKENS), module(TOKENS))


def test_tokens_with_the_steps_first():
    def forward(m, x, lengths):
        return m.out(m.rnn(pack_padded_sequence(m.embed(x), lengths, False, False))[1][-1])

    module = WithLengths(forward, embed=nn.Embedding(9, 2), rnn=nn.GRU(2, UNITS), out=head())
    network = hv.load(module, example=(TOKENS.T, LENGTHS))
    assert_close(network.logits(TOKENS, LENGTHS), module(TOKENS.T, LENGTHS))


@pytest.mark.parametrize("shape", [(-1,), (-1, 1)])
def test_one_text_as_torchs_tutorials_give_it(shape):
    def forward(m, text):
        frames = m.embed(text).view(len(text), 1, -1) if len(shape) == 1 else m.embed(text)
        return m.out(m.rnn(frames)[0]).view(-1, 6)

    layers = {"embed": nn.Embedding(9, FEATURES), "rnn": nn.GRU(FEATURES, UNITS), "out": head()}
    module = Model(forward, **layers)
    network = hv.load(module, example=TOKENS[1].view(shape))
    assert network.steps is None
    assert_close(network.logits(TOKENS[1:2, :3]), module(TOKENS[1, :3].view(shape)).view(1, -1))


def test_a_branch_on_the_tokens_is_refused():
    def forward(m, x):
        return m.out(m.rnn(m.embed(x) * (x > 4)[..., None])[0][:, -1])

    with pytest.raises(UnsupportedModelError, match="only be embedded and compared with one"):
        hv.load(Model(forward, **parts(embed=nn.Embedding(9, FEATURES))), example=TOKENS)


@pytest.mark.parametrize("keeps", [True, False])
def test_a_mask_is_the_users_own(keeps):
    def forward(m, x, mask):
        return attended(m, m.rnn(x)[0], mask if keeps else ~mask)

    module, x, mask = WithMask(forward, **parts()), sequences(), keeps == VALID
    network = hv.load(module, example=(x, mask))
    assert_close(network.logits(x, static={"mask": mask}), module(x, mask))


@pytest.mark.parametrize(
    ("function", "static"),
    [
        (lambda m, s: m.mix((s - 1) / 3).tanh(), torch.arange(21.0).view(3, 7)),
        (lambda m, s: m.kind(s), torch.tensor([2, 0, 1])),
        (lambda m, s: m.kind(s[:, 0].long()) * m.mix(s), torch.arange(21.0).view(3, 7) % 3),
    ],
)
def test_static_features(function, static):
    def forward(m, x, patient):
        return m.out(torch.cat([m.rnn(x)[0][:, -1], function(m, patient)], 1))

    more = {"mix": nn.Linear(7, 2), "kind": nn.Embedding(3, 2), "out": head(2 * UNITS + 2)}
    module, x = WithStatic(forward, **parts(**more)), sequences()
    network = hv.load(module, example=x)
    assert_close(network.logits(x, static=static.view(3, -1)), module(x, static))


def test_a_state_in_two_arguments():
    class Stateful(Model):
        def forward(self, x, lengths, c, h):
            return self.out(self.rnn(x, (h, c))[0][torch.arange(len(x)), lengths - 1])

    module, x, (h, c) = Stateful(None, **parts()), sequences(), torch.rand(2, 2, UNITS)
    with pytest.raises(InputError, match="--initial-state"):
        hv.load(module, example=x)
    network = hv.load(module, example=x, initial_state={"h": h, "c": c})
    h, c = (part[:, None].repeat(1, 3, 1) for part in (h, c))
    assert_close(network.logits(x, LENGTHS), module(x, LENGTHS, c, h))


@pytest.mark.parametrize(
    "kept", [lambda x: (x != 0).any(-1), lambda x: ~(x == 0).all(2), lambda x: x.abs().sum(2) > 0]
)
def test_lengths_counted_from_frames_of_zeros(kept):
    module = Model(lambda m, x: m.out(packed(m, x, kept(x).sum(1))[1]), **parts())
    x = sequences() * VALID[..., None]
    network = hv.load(module, example=x)
    assert network.mask_value == 0
    assert_close(network.logits(x), module(x))


@pytest.mark.parametrize(
    "kept", [lambda x: x.sum(-1) != 0, lambda x: (x != 0).all(-1), lambda x: (x != 0)[..., 0]]
)
def test_a_mask_that_a_small_change_can_flip_is_refused(kept):
    module = Model(lambda m, x: attended(m, m.rnn(x)[0], kept(x)), **parts())
    with pytest.raises(UnsupportedModelError, match="depends on the input's values"):
        hv.load(module, example=sequences())


def test_optional_lengths_are_passed_only_if_the_inputs_have_them():
    class Either(Model):
        def forward(self, x, lengths=None):
            return self.out(
                self.rnn(x)[0][:, -1] if lengths is None else packed(self, x, lengths)[1]
            )

    module, x = Either(None, **parts()), sequences() * VALID[..., None]
    assert_close(hv.load(module, example=x).logits(x), module(x))
    assert_close(hv.load(module, example=(x, LENGTHS)).logits(x, LENGTHS), module(x, LENGTHS))
    (result,) = hv.verify(module, {"x": x[1:2], "lengths": LENGTHS[1:2]}, eps=1e-4, certify=True)
    assert hv.check(result.certificate, module).verdict == "verified"


def test_a_state_beside_lengths_can_move():
    class Stateful(Model):
        def forward(self, x, lengths, hidden):
            return self.out(self.rnn(pack_padded_sequence(x, lengths, True), hidden)[1][0])

    module, x = Stateful(None, rnn=nn.GRU(FEATURES, UNITS), out=head()), sequences()[:1]
    network = hv.load(module, example=x, initial_state="zero").holding(length=2)
    state = torch.rand(2 * FEATURES)
    logits = network.unroll_open(STEPS).run(np.vstack([x[0], state.view(2, FEATURES)]))
    assert_close(logits[None], module(x, [2], state[None, None, :UNITS]))


def test_steps_and_batch_in_one_axis_and_a_loaders_pair():
    def forward(m, pair):
        return m.out(m.rnn(m.embed(pair[0]).transpose(0, 1))[0].flatten(0, 1))

    module = Model(forward, embed=nn.Embedding(9, 2), rnn=nn.GRU(2, UNITS), out=head())
    expected = module((TOKENS, None)).view(STEPS, 3, -1).transpose(0, 1).flatten(1)
    assert_close(hv.load(module, example=TOKENS).logits(TOKENS), expected)
