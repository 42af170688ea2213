"""`robust_loss` against the module's own forward and torch's gradients."""

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import rnn

import hybrid_verifier as hv
from hybrid_verifier.bounding.enclosure import bound_forward
from hybrid_verifier.bounding.forward_plan import QUICK
from hybrid_verifier.deadline import NEVER
from hybrid_verifier.hardening import loss
from hybrid_verifier.hardening.bound import farthest_outputs
from hybrid_verifier.runs.asking.subject import Subject
from hybrid_verifier.trusted.domain import Domain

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
        gradients = [torch.autograd.grad(one, [*module.parameters()]) for one in (ours, theirs)]
        torch.testing.assert_close(*gradients)
        for parameter in module.parameters():
            parameter.data += 0.1 * torch.randn_like(parameter)


class Text(Net):
    """An embedding, a convolution, packing, layer norm, attention and static features."""

    def __init__(self):
        super().__init__(head=nn.Linear(5 + 2, 3))
        self.words, self.conv = nn.Embedding(9, 4, padding_idx=0), nn.Conv1d(4, 3, 3, padding=1)
        self.norm, self.score = nn.LayerNorm(5), nn.Linear(5, 1, bias=False)

    def forward(self, x, lengths, static):
        frames = self.conv(self.words(x).transpose(1, 2)).relu().transpose(1, 2)
        packed = rnn.pack_padded_sequence(frames, lengths, batch_first=True, enforce_sorted=False)
        h = self.norm(rnn.pad_packed_sequence(self.rnn(packed)[0], True, total_length=4)[0])
        return self.head(torch.cat([(self.score(h).softmax(1) * h).sum(1), static], 1))


def test_every_weight_of_a_layered_model_gets_its_gradient():
    module, lengths, static = Text().eval(), torch.tensor([4, 2, 4, 3, 2, 4]), X[:, 0, :2]
    tokens = torch.randint(1, 9, (6, 4)) * (torch.arange(4) < lengths[:, None])
    ours = hv.robust_loss(module, tokens, Y, 0, lengths=lengths, static=static)
    theirs = functional.cross_entropy(module(tokens, lengths, static), Y)
    torch.testing.assert_close(ours, theirs)
    gradients = [torch.autograd.grad(one, [*module.parameters()]) for one in (ours, theirs)]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-4)
    for asked in ({"eps": 0.01}, {"synonyms": {k: [k % 8 + 1] for k in range(1, 9)}}):
        assert hv.robust_loss(module, tokens, Y, lengths=lengths, static=static, **asked) > ours


def test_a_changed_buffer_is_read_again():
    module = Net(head=nn.Sequential(nn.BatchNorm1d(5, affine=False), nn.Linear(5, 3))).eval()
    hv.robust_loss(module, X, Y, 0)
    module.head[0].running_var *= 0.01
    ours = hv.robust_loss(module, X, Y, 0)
    torch.testing.assert_close(ours, functional.cross_entropy(module(X), Y))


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
@pytest.mark.parametrize("cell", [nn.LSTM, nn.RNN])
def test_the_bound_is_the_verifiers_and_has_a_gradient(cell, norm, monkeypatch):
    module, found = Net(cell, nn.Linear(5, 1)).double(), []

    def bound(*given):
        found.append(farthest_outputs(*given))
        return found[-1]

    monkeypatch.setattr(loss, "farthest_outputs", bound)
    monkeypatch.setattr(loss, "_SMALL_BOX", 1)
    x, y = X[:2].double(), torch.ones(2)
    hv.robust_loss(module, x, y, 0.2, norm=norm, frames=[0, 1, 3])
    subject = Subject.of(module, x, labels=y, norm=norm, frames=[0, 1, 3], arithmetic="real")
    for index, ours in enumerate(found[0]):
        question = subject.claim_of(index, 0.2).pose(subject.network, subject.inputs[index])
        bound_forward(domain := Domain(question), QUICK, NEVER)
        assert ours.item() == pytest.approx(domain.box.lower[-1], abs=1e-4)
    gradients = torch.autograd.grad(found[0].sum(), [*module.parameters()])
    assert all(gradient.isfinite().all() and gradient.any() for gradient in gradients)


def test_a_short_loop_gains_proofs():
    module, y = Net(head=nn.Linear(5, 2)), (X[:, :, 0].mean(1) > 0).long()
    before = hv.verify(module, X, labels=y, eps=0.1, mode="bounds", jobs=1).counts["verified"]
    optimiser = torch.optim.Adam(module.parameters(), 0.05)
    for _ in range(25):
        optimiser.zero_grad()
        hv.robust_loss(module, X, y, 0.1, penalty=1).backward()
        optimiser.step()
    after = hv.verify(module, X, labels=y, eps=0.1, mode="bounds", jobs=1).counts["verified"]
    assert after > max(before, 4)


def test_values_are_held_to_their_targets():
    module = Net()
    exact = module(X).detach()
    still, moved, off = (
        hv.robust_loss(module, X, y, eps, max_change=0.01, penalty=0)
        for y, eps in ((exact, 0), (exact, 0.3), (exact + 1, 0))
    )
    assert still < 1e-6
    assert min(moved, off) > 0.1


@pytest.mark.parametrize(
    ("x", "y", "eps"), [(X, Y[:5], 0.1), (X, Y + 1, 0.1), (X, Y, -1), (X * torch.nan, Y, 0.1)]
)
def test_bad_input_is_refused(x, y, eps):
    with pytest.raises(hv.InputError):
        hv.robust_loss(Net(), x, y, eps)
