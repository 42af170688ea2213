"""The layers that people put around a recurrent one, against torch's own outputs."""

import math

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import hybrid_verifier as hv
from forwards import FEATURES, UNITS, Model, assert_same_logits, head, sequences

LONGER = 12


def gru(width=FEATURES, **options):
    return nn.GRU(width, UNITS, batch_first=True, **options)


@pytest.mark.parametrize(
    "front",
    [
        [nn.Conv1d(3, 4, 3, padding=1), nn.BatchNorm1d(4), nn.ReLU(), nn.MaxPool1d(2)],
        [nn.Conv1d(3, 6, 3, 2, 2, 2, groups=3, bias=False), nn.PReLU(6), nn.Conv1d(6, 4, 1)],
        [nn.Conv1d(3, 4, 7), nn.AvgPool1d(3, 2, 1, ceil_mode=True, count_include_pad=False)],
        [nn.Conv1d(3, 4, 5, padding="same", padding_mode="reflect"), nn.SELU()],
        [nn.Conv1d(3, 4, 3, padding=2, padding_mode="circular"), nn.AdaptiveMaxPool1d(5)],
        [nn.Conv1d(3, 4, 3, padding=1, padding_mode="replicate"), nn.AdaptiveAvgPool1d(5)],
        [nn.ConstantPad1d((2, 0), 0.5), nn.Conv1d(3, 8, 3), nn.GLU(1), nn.CELU(0.5)],
        [nn.ConvTranspose1d(3, 4, 3, 2, 1, output_padding=1), nn.Mish()],
        [nn.Conv1d(3, 4, 3, padding="same"), nn.GroupNorm(2, 4), nn.Upsample(scale_factor=2)],
        [nn.InstanceNorm1d(3), nn.utils.parametrizations.weight_norm(nn.Conv1d(3, 4, 2))],
    ],
)
def test_convolutions_in_front(front):
    def forward(m, x):
        return m.out(m.rnn(m.front(x.permute(0, 2, 1)).permute(0, 2, 1))[0][:, -1])

    module = Model(forward, front=nn.Sequential(*front), rnn=gru(4), out=head())
    network = hv.load(module, example=sequences(steps=LONGER))
    for steps in (LONGER, 9):
        assert_same_logits(network, module, steps)


@pytest.mark.parametrize("own_example", [True, False])
@pytest.mark.parametrize("image", [True, False])
def test_channels_first_and_spectrograms(image, own_example):
    def forward(m, x):
        return m.out(m.rnn(m.front(x).flatten(1, -2).transpose(1, 2))[0][:, -1])

    def arranged(x):
        return x.transpose(1, 2)[:, None] if image else x.transpose(1, 2)

    layers = [nn.Conv2d(1, 2, 3, padding=1), nn.BatchNorm2d(2), nn.ReLU(), nn.MaxPool2d(2, 1)]
    front = nn.Sequential(*layers) if image else nn.Conv1d(FEATURES, 4, 3)
    module, x = Model(forward, front=front, rnn=gru(4), out=head()), sequences(steps=LONGER)
    network = hv.load(module, example=arranged(x) if own_example else x)
    assert_same_logits(network, lambda x: module(arranged(x)), LONGER)


def by_hand(h):
    return (h - h.mean(-1, keepdim=True)) / (h.var(-1, keepdim=True, unbiased=False) + 1e-5).sqrt()


def unstable_softmax(m, h):
    weights = m.score(h).tanh().exp()
    return (h * weights / weights.sum(1, keepdim=True)).sum(1)


def causal(m, h):
    scores = h @ m.mix(h).transpose(1, 2) / math.sqrt(UNITS)
    future = torch.ones(h.size(1), h.size(1)).triu(1).bool()
    return (scores.masked_fill(future, -math.inf).softmax(-1) @ h).mean(1)


POOLINGS = {
    "additive": lambda m, h: (m.score(m.mix(h).tanh()).softmax(1) * h).sum(1),
    "bmm": lambda m, h: torch.bmm(h.bmm(h[:, -1, :, None]).softmax(1).transpose(1, 2), h)[:, 0],
    "einsum": lambda m, h: torch.einsum("bt,btu->bu", m.score(h)[..., 0].softmax(-1), h),
    "exp": unstable_softmax,
    "causal": causal,
    "sdpa": lambda m, h: functional.scaled_dot_product_attention(h, h, h, is_causal=True)[:, 1],
    "heads": lambda m, h: m.heads(h, h, h)[0].mean(1),
    "one query": lambda m, h: m.heads(h[:, -1:], h, h, need_weights=False)[0][:, 0],
    "transformer": lambda m, h: m.block(h)[:, -1],
    "layer norm": lambda m, h: m.norm(h + m.mix(h))[:, -1],
    "rms norm": lambda m, h: functional.rms_norm(h[:, -1], [UNITS]),
    "by hand": lambda m, h: by_hand(h[:, -1]),
    "std": lambda m, h: (h - h.mean(-1, True))[:, -1] / (h.std(-1, keepdim=True)[:, -1] + 1e-3),
    "decay": lambda m, h: h[:, 0] * torch.exp(-torch.max(torch.zeros(UNITS), m.mix(h[:, 1]))),
    "unit": lambda m, h: functional.normalize(h[:, -1]),
    "max pool": lambda m, h: functional.max_pool1d(h.transpose(1, 2), h.size(1))[..., 0],
    "extremes": lambda m, h: torch.max(h.min(1).values, h.cumsum(1)[:, -2]) + h.var(1),
}


@pytest.mark.parametrize("name", POOLINGS)
def test_attention_and_normalisation(name):
    module = Model(
        lambda m, x: m.out(POOLINGS[name](m, m.rnn(x)[0])),
        rnn=gru(),
        score=nn.Linear(UNITS, 1),
        mix=nn.Linear(UNITS, UNITS),
        norm=nn.LayerNorm(UNITS),
        heads=nn.MultiheadAttention(UNITS, UNITS, batch_first=True),
        block=nn.TransformerEncoderLayer(UNITS, 1, 4, batch_first=True),
        out=head(),
    )
    assert_same_logits(hv.load(module, example=sequences()), module)


def rebuilt(m, x):
    code = m.encoder(x)[1][-1]
    return m.out(m.decoder(code[:, None].repeat(1, x.size(1), 1))[0])


def forecast(m, x):
    state, frame, frames = m.encoder(x)[1], x[:, -1:], []
    for _ in range(3):
        y, state = m.encoder(frame, state)
        frames.append(frame := frame + m.out(y))
    return torch.cat(frames, 1)


@pytest.mark.parametrize(
    "forward",
    [
        rebuilt,
        forecast,
        lambda m, x: ((rebuilt(m, x) - x) ** 2).mean((1, 2)),
        lambda m, x: (rebuilt(m, x) - x).abs().mean(1),
        lambda m, x: functional.mse_loss(rebuilt(m, x), x, reduction="none").sum(2),
        lambda m, x: functional.mse_loss(rebuilt(m, x), x),
        lambda m, x: functional.l1_loss(rebuilt(m, x), x, reduction="sum"),
    ],
)
def test_encoders_with_decoders(forward):
    module = Model(forward, encoder=gru(), decoder=gru(UNITS), out=nn.Linear(UNITS, FEATURES))
    network = hv.load(module, example=sequences())
    assert_same_logits(network, lambda x: torch.stack([module(row[None]) for row in x]))


def test_an_ill_scaled_model_is_not_taken_for_a_misread_one():
    def forward(m, x):
        return m.out(m.rnn(m.norm(x.transpose(1, 2) + 1e5).transpose(1, 2))[0][:, -1])

    def shifted(m, x):
        return m.out(m.rnn(m.norm(m.lift(x).transpose(1, 2)).transpose(1, 2))[0][:, -1])

    for function in (forward, shifted):
        norm, lift = nn.BatchNorm1d(FEATURES), nn.Linear(FEATURES, FEATURES)
        module = Model(function, norm=norm, lift=lift, rnn=gru(), out=head())
        norm.running_mean.fill_(1e5)
        lift.bias.data.fill_(1e5)
        network, x = hv.load(module, example=sequences()), sequences()
        np.testing.assert_allclose(network.logits(x), module.double()(x.double()).detach(), 0, 1e-6)
