"""`robust_loss` against the module's own forward and torch's gradients."""

import pytest
import torch
from torch import nn
from torch.nn import functional

import hybrid_verifier as hv
from hybrid_verifier.hardening.regions import Regions
from hybrid_verifier.question.robustness import region_around

X = torch.randn(6, 4, 3, generator=torch.Generator().manual_seed(0))
Y = torch.tensor([0, 1, 2, 2, 1, 0])


class Net(nn.Module):
    def __init__(self, cell=nn.GRU, head=None, first=True, **options):
        super().__init__()
        self.rnn = cell(3, 5, batch_first=first, **options)
        self.head = head or nn.Linear(5 * (1 + self.rnn.bidirectional), 3)

    def forward(self, x):
        return self.head(self.rnn(x)[0].mean(int(self.rnn.batch_first)))


MODULES = {
    "lstm": lambda: Net(nn.LSTM, num_layers=2, bidirectional=True),
    "steps first": lambda: Net(first=False),
    "relu": lambda: Net(nn.RNN, nonlinearity="relu"),
    "batch norm": lambda: Net(head=nn.Sequential(nn.BatchNorm1d(5), nn.Linear(5, 3))),
    "weight norm": lambda: Net(head=nn.utils.parametrizations.weight_norm(nn.Linear(5, 3))),
    "double": lambda: Net().double(),
}


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("kind", MODULES)
def test_at_radius_zero_it_is_the_cross_entropy_of_the_live_weights(kind):
    module = MODULES[kind]()
    x = (X if module.rnn.batch_first else X.transpose(0, 1)).to(module.rnn.weight_hh_l0)
    for _ in range(2):
        module.train()(x)
        ours = hv.robust_loss(module, x, Y, 0)
        assert module.training
        theirs = functional.cross_entropy(module.eval()(x), Y)
        torch.testing.assert_close(ours, theirs)
        gradients = [torch.autograd.grad(loss, [*module.parameters()]) for loss in (ours, theirs)]
        torch.testing.assert_close(*gradients)
        for parameter in module.parameters():
            parameter.data += 0.1 * torch.randn_like(parameter)


def test_a_changed_buffer_is_read_again():
    module = Net(head=nn.Sequential(nn.BatchNorm1d(5, affine=False), nn.Linear(5, 3))).eval()
    hv.robust_loss(module, X, Y, 0)
    module.head[0].running_var *= 0.01
    loss = hv.robust_loss(module, X, Y, 0)
    torch.testing.assert_close(loss, functional.cross_entropy(module(X), Y))


def test_one_output_is_a_logit():
    module, y = Net(head=nn.Linear(5, 1)), Y % 2
    expected = functional.binary_cross_entropy_with_logits(module(X)[:, 0], y.float())
    torch.testing.assert_close(hv.robust_loss(module, X, y, 0), expected)


def test_it_grows_with_what_may_move():
    module = Net()
    losses = [
        hv.robust_loss(module, X, Y, eps, penalty=0, **asked).item()
        for eps, asked in [
            (0.3, {"scale": [0, 0, 0]}),
            (0.3, {"norm": 1, "frames": [1]}),
            (0.3, {"norm": 1}),
            (0.3, {"norm": 2}),
            (0.3, {}),
            (0.6, {}),
        ]
    ]
    assert losses == sorted(set(losses))
    assert hv.robust_loss(module, X, Y, 0.6) > losses[-1]


@pytest.mark.parametrize("norm", ["inf", 2, 1])
def test_attacked_points_lie_on_the_regions_edge(norm):
    x = X.double().clamp(-1, 1)
    regions = [region_around(each, 0.2, norm, clip=(-1, 1), scale=[1, 2, 0]) for each in x]
    points = Regions.of(regions, Y, x).farthest(torch.randn_like(x)).numpy()
    for region, point in zip(regions, points, strict=True):
        assert region.distances(point).max() == pytest.approx(0.2)
        assert abs(point).max() <= 1
        assert (point[:, 2] == region.center[:, 2]).all()


@pytest.mark.parametrize(
    ("x", "y", "eps"), [(X, Y[:5], 0.1), (X, Y + 1, 0.1), (X, Y, -1), (X * torch.nan, Y, 0.1)]
)
def test_bad_input_is_refused(x, y, eps):
    with pytest.raises(hv.InputError):
        hv.robust_loss(Net(), x, y, eps)
