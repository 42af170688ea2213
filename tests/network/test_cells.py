"""The cells that torch has no module for, against their formulas in torch."""

import numpy as np
import pytest
import torch

import tiny
from hybrid_verifier.network.layers import LayeredNetwork, Recurrent
from hybrid_verifier.options import Readout


def step(kind, cell, x, h):
    w, u, b, c = map(torch.tensor, vars(cell.weights).values())
    if kind == "sigmoid":
        return torch.sigmoid(x @ w.T + b + h @ u.T + c)
    (xr, xz, xn), (ur, uz, un) = (x @ w.T + b + c).chunk(3, 1), u.chunk(3)
    r, z = torch.sigmoid(xr + h @ ur.T), torch.sigmoid(xz + h @ uz.T)
    return (1 - z) * torch.tanh(xn + (r * h) @ un.T) + z * h


def run(kind, cell, frames):
    states = [torch.zeros(len(frames[0]), 3, dtype=torch.float64)]
    for frame in frames:
        states.append(step(kind, cell, frame, states[-1]))
    return states[1:]


@pytest.mark.parametrize("readout", Readout)
@pytest.mark.parametrize("kind", ["sigmoid", "gru_reset_before"])
def test_two_bidirectional_layers_follow_the_formula(kind, readout):
    rng = np.random.default_rng(0)
    cells = [[tiny.cell(rng, kind, width, 3) for _ in range(2)] for width in (2, 6)]
    layers = Recurrent("a", *cells[0]), Recurrent("b", *cells[1], readout=readout)
    x = rng.normal(size=(5, 4, 2))
    frames = list(torch.tensor(x).unbind(1))
    for forward, backward in cells:
        ahead, behind = run(kind, forward, frames), run(kind, backward, frames[::-1])
        frames = [torch.cat(pair, 1) for pair in zip(ahead, behind[::-1], strict=True)]
    expected = {
        "last": frames[-1],
        "final": torch.cat([ahead[-1], behind[-1]], 1),
        "mean": sum(frames) / 4,
        "all": torch.cat(frames, 1),
    }
    logits = LayeredNetwork(features=2, layers=layers).logits(x)
    np.testing.assert_allclose(logits, expected[readout], atol=1e-12)
