"""A small model of each kind that people build around a recurrent layer, and its training."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

UNITS, HORIZON, WORDS = 32, 4, 60
UPDATES, BATCH, RATE = 150, 32, 0.01


class Front(nn.Module):
    """Layers over `[batch, channels, steps]`, an LSTM, and a head on its last state."""

    def __init__(self, width: int, classes: int, *layers: nn.Module) -> None:
        super().__init__()
        self.front, self.rnn = nn.Sequential(*layers), nn.LSTM(width, UNITS, batch_first=True)
        self.out = nn.Linear(UNITS, classes)

    def forward(self, x: Tensor) -> Tensor:
        return self.out(self.rnn(self.front(x.transpose(1, 2)).transpose(1, 2))[0][:, -1])


def conv1d(features: int, classes: int) -> nn.Module:
    first = nn.Conv1d(features, 16, 5, padding=2), nn.BatchNorm1d(16), nn.ReLU(), nn.MaxPool1d(2)
    return Front(16, classes, *first, nn.Conv1d(16, 16, 3), nn.ReLU(), nn.AvgPool1d(2))


def conv2d(features: int, classes: int) -> nn.Module:
    layers = nn.Conv2d(1, 8, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)
    return Front(4 * features, classes, nn.Unflatten(1, (1, features)), *layers, nn.Flatten(1, 2))


class Pooled(nn.Module):
    """A GRU whose states are pooled over time."""

    def __init__(self, features: int, classes: int, kind: str) -> None:
        super().__init__()
        self.kind, self.rnn = kind, nn.GRU(features, UNITS, batch_first=True)
        if kind == "additive":
            self.score = nn.Sequential(nn.Linear(UNITS, 16), nn.Tanh(), nn.Linear(16, 1))
        if kind == "self":
            self.attention = nn.MultiheadAttention(UNITS, 2, batch_first=True)
        self.out = nn.Linear(UNITS, classes)

    def forward(self, x: Tensor) -> Tensor:
        states = self.rnn(x)[0]
        if self.kind == "max":
            return self.out(states.amax(1))
        if self.kind == "self":
            return self.out(self.attention(states, states, states, need_weights=False)[0].mean(1))
        if self.kind == "additive":
            scores = self.score(states)
        else:
            scores = states @ states[:, -1, :, None] / UNITS**0.5
        return self.out((scores.softmax(1) * states).sum(1))


class Stacked(nn.Module):
    """Two GRUs, with a residual connection, or with layer norm between them and in the head."""

    def __init__(self, features: int, classes: int, residual: bool) -> None:
        super().__init__()
        self.residual, self.first = residual, nn.GRU(features, UNITS, batch_first=True)
        self.between, self.last = (nn.Identity() if residual else nn.LayerNorm(UNITS) for _ in "ab")
        self.second, self.out = nn.GRU(UNITS, UNITS, batch_first=True), nn.Linear(UNITS, classes)

    def forward(self, x: Tensor) -> Tensor:
        first = self.between(self.first(x)[0])
        second = self.second(first)[0]
        return self.out(self.last((first + second if self.residual else second)[:, -1]))


class NormCell(nn.Module):
    """A hand-written LSTM with layer norm on its gates and its memory."""

    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.gates, self.out = nn.Linear(features + UNITS, 4 * UNITS), nn.Linear(UNITS, classes)
        self.of_gates, self.of_memory = nn.LayerNorm(4 * UNITS), nn.LayerNorm(UNITS)

    def forward(self, x: Tensor) -> Tensor:
        h = c = x.new_zeros(len(x), UNITS)
        for frame in x.unbind(1):
            i, f, g, o = self.of_gates(self.gates(torch.cat([frame, h], 1))).chunk(4, 1)
            c = f.sigmoid() * c + i.sigmoid() * g.tanh()
            h = o.sigmoid() * self.of_memory(c).tanh()
        return self.out(h)


class Forecaster(nn.Module):
    """An encoder, and a decoder that reads its own outputs."""

    def __init__(self, features: int, _: int) -> None:
        super().__init__()
        self.encoder = nn.GRU(features, UNITS, batch_first=True)
        self.decoder, self.out = nn.GRUCell(features, UNITS), nn.Linear(UNITS, features)

    def forward(self, x: Tensor) -> Tensor:
        h, outputs = self.encoder(x)[1][0], [x[:, -1]]
        for _ in range(HORIZON):
            h = self.decoder(outputs[-1], h)
            outputs.append(self.out(h))
        return torch.stack(outputs[1:], 1)


class Autoencoder(nn.Module):
    def __init__(self, features: int, _: int) -> None:
        super().__init__()
        self.encoder, self.decoder = (
            nn.LSTM(n, UNITS, batch_first=True) for n in (features, UNITS)
        )
        self.out = nn.Linear(UNITS, features)

    def forward(self, x: Tensor) -> Tensor:
        code = self.encoder(x)[0][:, -1:]
        return self.out(self.decoder(code.repeat(1, x.shape[1], 1))[0])


class Plain(nn.Module):
    """A GRU behind an embedding, or behind a stored mean and scale."""

    def __init__(self, features: int, classes: int, embeds: bool = False) -> None:
        super().__init__()
        self.embedding = nn.Embedding(WORDS, features, padding_idx=0) if embeds else None
        self.register_buffer("mean", torch.full([features], 0.1))
        self.register_buffer("scale", torch.linspace(0.8, 1.2, features))
        self.rnn, self.out = nn.GRU(features, UNITS, batch_first=True), nn.Linear(UNITS, classes)

    def forward(self, x: Tensor) -> Tensor:
        x = self.embedding(x) if self.embedding else (x - self.mean) / self.scale
        return self.out(self.rnn(x)[1][0])


class Packed(Plain):
    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:  # type: ignore[override]
        packed = nn.utils.rnn.pack_padded_sequence(x, lengths, True, enforce_sorted=False)
        return self.out(self.rnn(packed)[1][0])


class Data(NamedTuple):
    x: Tensor
    y: Tensor
    lengths: Tensor | None = None

    def arguments(self, chosen: Tensor | slice) -> list[Tensor]:
        return [part[chosen] for part in (self.x, self.lengths) if part is not None]


def data(folder: Path, name: str, split: str) -> Data:
    """`name` is a set of the suite's, and then what is made of it. "words" is made up."""
    source, _, task = name.partition(" ")
    rng = np.random.default_rng(len(split))
    if source == "words":
        # The class is whether odd or even words prevail. Sentences are padded with zeros.
        words = rng.integers(1, WORDS, (400, 19)) * (np.arange(19) < rng.integers(9, 20, (400, 1)))
        odd = 2 * (words % 2).sum(1) > (words > 0).sum(1)
        return Data(torch.tensor(words), torch.tensor(odd).long())
    with np.load(folder / f"{source}_{split}.npz") as stored:
        x, y = torch.tensor(stored["x"]).float(), torch.tensor(stored["y"]).long()
    if task == "cut":
        lengths = torch.tensor(rng.integers(x.shape[1] // 2, x.shape[1] + 1, len(x)))
        return Data(x * (torch.arange(x.shape[1]) < lengths[:, None])[..., None], y, lengths)
    if task == "ahead":
        return Data(x[:, :-HORIZON], x[:, -HORIZON:])
    return Data(x, x if task == "itself" else y)


class Example(NamedTuple):
    data: str
    make: Callable[[int, int], nn.Module]


EXAMPLES = {
    "conv1d": Example("motions", conv1d),
    "conv2d": Example("vowels", conv2d),
    "max": Example("vowels", lambda *sizes: Pooled(*sizes, "max")),
    "additive attention": Example("vowels", lambda *sizes: Pooled(*sizes, "additive")),
    "dot attention": Example("power", lambda *sizes: Pooled(*sizes, "dot")),
    "self-attention": Example("power", lambda *sizes: Pooled(*sizes, "self")),
    "layer norm": Example("vowels", lambda *sizes: Stacked(*sizes, residual=False)),
    "layer norm in a cell": Example("power", NormCell),
    "embedding": Example("words", lambda *sizes: Plain(*sizes, embeds=True)),
    "lengths": Example("vowels cut", Packed),
    "residual": Example("vowels", lambda *sizes: Stacked(*sizes, residual=True)),
    "forecaster": Example("power ahead", Forecaster),
    "autoencoder": Example("power itself", Autoencoder),
    "preprocessing": Example("vowels", Plain),
}


def trained(name: str, folder: Path, cache: Path) -> nn.Module:
    """Trains the example on the data in `folder`, unless `cache` has its weights."""
    torch.manual_seed(0)
    train, path = data(folder, EXAMPLES[name].data, "train"), cache / f"{name}.pt"
    features = train.x.shape[-1] if train.x.ndim == 3 else 16
    module = EXAMPLES[name].make(features, int(train.y.max()) + 1)
    if not path.exists():
        loss = nn.MSELoss() if train.y.is_floating_point() else nn.CrossEntropyLoss()
        optimiser = torch.optim.Adam(module.parameters(), RATE)
        for _ in range(UPDATES):
            chosen = torch.randperm(len(train.x))[:BATCH]
            optimiser.zero_grad()
            loss(module(*train.arguments(chosen)), train.y[chosen]).backward()
            nn.utils.clip_grad_norm_(module.parameters(), 1.0)
            optimiser.step()
        cache.mkdir(parents=True, exist_ok=True)
        torch.save(module.state_dict(), path)
    module.load_state_dict(torch.load(path, weights_only=True))
    return module.eval()
