"""Constants that a graph computes: float32 intervals hold what the framework makes of them."""

from fractions import Fraction

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import parametrizations, parametrize

import hybrid_verifier as hv
import onnx_graphs
from cli.commands import invoke
from forwards import FEATURES, Model, sequences
from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.graph import entrywise, folding
from hybrid_verifier.formats.graph.tape import Tape
from hybrid_verifier.network.builder import Builder
from hybrid_verifier.network.constant_errors import UNIT
from hybrid_verifier.network.roundoff import in_arithmetic, rates_of
from hybrid_verifier.options import Arithmetic
from hybrid_verifier.proof.checker.roundoff import Roundoff
from hybrid_verifier.question.question import with_margins
from keras_models import keras, saved
from network.runs import covered, intervals

pytestmark = pytest.mark.filterwarnings("ignore")

T = torch.arange(3.0)


def far(m):
    """`m.w`, but for some thousands of roundings."""
    return (m.w + 1000) - 1000


def batch_norm(x, gain=None, variance=None):
    return F.batch_norm(x, T / 4, T + 1 if variance is None else variance, gain)


EXPORTED = {
    "a factor": lambda m, x: x * (1 - torch.sigmoid(m.w + 7)) * 1000,
    "a divisor": lambda m, x: x / (1 - torch.tanh(m.w + 4)) / 1000,
    "a matrix": lambda m, x: x @ (1000 - 1000 * torch.sigmoid(m.w + m.w[:, None] + 7)),
    "a position": lambda m, x: x / 8 + torch.sin(T * 500 * m.w.exp()),
    "a round result": lambda m, x: x * (far(m) + 3 - m.w),
    "a factor of a shifted input": lambda m, x: (x / 1024 + 64) * far(m),
    "a shift that is scaled": lambda m, x: (x + far(m)) * m.w * 64,
    "a batch norm's gain": lambda m, x: batch_norm(x, gain=far(m)),
    "a batch norm's variance": lambda m, x: batch_norm(x, variance=far(m).detach().abs() + 0.25),
    "a sum": lambda m, x: x * torch.cat([m.w * 1000, m.w, -m.w * 1000]).sum(),
    "a running sum": lambda m, x: x * torch.cat([m.w * 1000, m.w, -m.w * 1000]).cumsum(0)[-3:],
    "a maximum": lambda m, x: x * far(m).max() + far(m).clamp(-0.5, 0.5),
    "a logarithm": lambda m, x: x * (far(m) ** 2 + 1).sqrt().log(),
}
TRACED = {
    "a number of Python's": lambda m, x: x * ((T + 0.1) - 0.099 - T) * 1e3,
    "a product of matrices": lambda m, x: x @ (m.a @ m.a.T + 1000 - 1000),
    "a softmax": lambda m, x: x * far(m).softmax(0),
    "a masked softmax": lambda m, x: (
        x @ (m.a[:, :3] / 3 + torch.ones(3, 3).triu(1) * -1e9).softmax(1)
    ),
    "a weight norm": lambda m, x: x @ torch._weight_norm(far(m) * m.a[:, :3], m.w[:, None]),
    "a spectral norm": lambda m, x: x * torch.vdot(far(m), torch.mv(m.a[:, :3], far(m))),
    "a repeated operation": lambda m, x: x * m.w.exp() + x * far(m).exp(),
    "a layer norm": lambda m, x: x * F.layer_norm(far(m), [3], m.w, m.w),
    "its statistics": lambda m, x: x * torch.native_layer_norm(far(m), [3], None, None, 1e-5)[1],
    "a batch norm": lambda m, x: x * batch_norm(far(m)[None], m.w),
    "a convolution": lambda m, x: x * F.conv1d(far(m)[None], m.w[None, None], padding=1),
    "a deviation": lambda m, x: x / far(m).std() * F.normalize(far(m), dim=0),
    "curves": lambda m, x: x * F.gelu(far(m)) * F.softplus(far(m)) + F.elu(far(m)),
    "a clear comparison": lambda m, x: x * (far(m) > 0) * (far(m) * 4).floor(),
    "a range": lambda m, x: x + torch.sin(torch.linspace(0, 1000.1, 7)[2:5]),
    "a whole turn": lambda m, x: x + torch.cos(T * torch.pi),
    "positions beside a mask": lambda m, x: (
        (x + torch.cos(T * 5 / 10 * (far(m) + 1 - m.w))) * (1 - (T > 1).float())
    ),
}


def loaded(forward, exported, folder):
    """The network, and the framework's run at `sequences(1)`."""
    parts = {"w": torch.zeros(FEATURES), "a": torch.zeros(FEATURES, 20)}
    module, x = Model(lambda m, x: forward(m, x[:, -1]), **parts), sequences(1)
    if not exported:
        return hv.load(module, example=x), module(x).detach().numpy()
    path = folder / "model.onnx"
    torch.onnx.export(module, (x,), path, dynamo=False, do_constant_folding=False)
    session = onnxruntime.InferenceSession(path)
    return hv.load(path), session.run(None, {session.get_inputs()[0].name: x.numpy()})[0]


@pytest.mark.parametrize(
    ("name", "exported"), [*((k, False) for k in EXPORTED | TRACED), *((k, True) for k in EXPORTED)]
)
def test_the_frameworks_run_is_covered(name, exported, tmp_path):
    network, y = loaded((EXPORTED | TRACED)[name], exported, tmp_path)
    assert covered(network.unroll(4), sequences(1)[0].numpy(), y) < 0.1 * np.abs(y).max()


def halved(w):
    return torch.zeros(3, dtype=torch.float16).copy_(w)


def blend(one, z, n, h):
    return (one - z) * n + z * h


UNBOUNDED = {
    "a zero": lambda m, x: x + (far(m) - m.w),
    "a factor of 1": lambda m, x: x * (far(m) + 1 - m.w),
    "factor of 1": lambda m, x: 3 * blend(far(m) + 1 - m.w, x.sigmoid(), x.tanh(), x),
    "copy": lambda m, x: x + x.tanh() * halved(m.w / 1000),
    "softmax": lambda m, x: x * m.w[0].softmax(0),
    "floor": lambda m, x: x + (far(m) + 2 - m.w).floor() / 1e6,
    "a comparison": lambda m, x: x + (far(m) > m.w) / 1e6,
    "an exponent": lambda m, x: x ** (far(m) + 2 - m.w)[0],
    "a limit": lambda m, x: x.clamp(T[0] - 9, far(m)[0] + 1),
    "eps": lambda m, x: x / (x.square().mean(1, True) + far(m)[0].abs() / 100).sqrt(),
    "item": lambda m, x: x * far(m)[0].item(),
    "tolist": lambda m, x: x * far(m).tolist()[0],
    "matrix_exp": lambda m, x: x @ torch.matrix_exp(m.a[:, :3]),
    "float16": lambda m, x: x + (m.w.half() * 0.3).float() / 100,
    "power": lambda m, x: x + 1e-12 / (far(m) - m.w * (1 - 1e-5)),
    "a negative variance": lambda m, x: batch_norm(x, variance=T - 0.9e-5),
}


@pytest.mark.parametrize("name", UNBOUNDED)
def test_without_a_bound_nothing_is_known_of_a_run(name, tmp_path):
    network, _ = loaded(UNBOUNDED[name], False, tmp_path)
    x = sequences(1)[0].numpy()
    assert np.isinf(intervals(network.unroll(4), x, x)).all()
    assert any("no known bound" in note and name in note for note in network.notes)


def test_float32_arithmetic_in_a_float64_model_has_no_bound():
    module = Model(lambda m, x: x[:, -1] + m.w * 1e-9 * (T + torch.tensor(1e-3)), w=T.clone())
    (note,) = hv.load(module.double(), example=sequences(1).double()).notes
    assert "add in torch.float32" in note


def test_shifts_that_cancel_are_no_normalisation_s_eps(tmp_path):
    with pytest.raises(InputError, match="square root"):
        loaded(lambda m, x: x / (x.square().mean(1, True) + 1 - 0.99999).sqrt(), False, tmp_path)


def test_a_quotient_may_be_a_product_with_the_reciprocal():
    missed = 0
    for divisor in np.arange(1.0, 100):
        tape, dividends = Tape(Builder(1, 1)), np.arange(50.0) * divisor
        quotients = entrywise.divide(tape, dividends, np.array(divisor))
        errors = tape.build.constant_errors.of(quotients)
        for real in (np.float32, np.float64):
            miss = abs(real(dividends) * (1 / real(divisor)) - quotients)
            assert (miss <= np.finfo(real).eps / 2 * errors).all()
            missed += miss.any()
        assert divisor > 4 or not errors.any()
    assert missed


@pytest.mark.parametrize("way", ["matrix_exp", "cayley", "householder"])
def test_an_orthogonal_rnn_is_proved_once_its_weight_is_stored(way):
    rnn, x = nn.RNN(FEATURES, 4, batch_first=True), sequences(1).numpy()
    module = Model(lambda m, x: m.rnn(x)[0][:, -1], rnn=rnn)
    parametrizations.orthogonal(rnn, "weight_hh_l0", way)
    (result,) = hv.verify(module, x, eps=1e-4)
    assert (result.verdict, result.real_holds) == ("unknown", True)
    assert ["remove_parametrizations" in note for note in result.notes] == [True]
    parametrize.remove_parametrizations(rnn, "weight_hh_l0")
    (result,) = hv.verify(module, x, eps=1e-4)
    assert (result.verdict, result.arithmetic, result.notes) == ("verified", "float32", ())


class Cancelling(nn.Module):
    """Its factor is `gap` in the reals and 0 in float32. Only large inputs show that."""

    def __init__(self, gap):
        super().__init__()
        self.large, self.gap = (nn.Parameter(torch.tensor([v])) for v in (1e9, gap))

    def forward(self, x):
        lead = (x[:, -1] - 50).relu() * ((self.large + self.gap) - self.large)
        return torch.cat([lead, lead * 0 + 0.5], 1)


@pytest.mark.parametrize(("gap", "exported"), [(1.0, False), (2.0, False), (2.0, True)])
def test_a_label_that_cancellation_changes_is_not_verified(gap, exported, tmp_path):
    model, x = Cancelling(gap), torch.full((1, 2, 1), 60.0)
    assert model(x).argmax() == 1
    if exported:
        path = tmp_path / "model.onnx"
        torch.onnx.export(model, (x,), path, dynamo=False, do_constant_folding=False)
    result = hv.verify(path if exported else model, x[0].numpy(), eps=0.01, label=0)
    assert (result.verdict, result.real_holds) == ("unknown", True)


def test_keras_computing_with_a_static_input(tmp_path):
    frames, given = keras.Input((2, 1)), keras.Input((1,), name="given")
    lead = frames[:, -1] * ((1 - keras.ops.sigmoid(given)) * 1e8)
    model = keras.Model([frames, given], keras.ops.concatenate([lead, lead * 0 + 0.5], 1))
    network, x = hv.load(saved(model, tmp_path)), np.ones((2, 1), np.float32)
    for static, label, verdict in ((18.0, 1, "unknown"), (9.0, 0, "verified")):
        y = model([x[None], np.full((1, 1), static)]).detach().numpy()
        assert y.argmax() == label
        covered(network.for_input(x, static={"given": np.array([static])}).unroll(2), x, y)
        assert hv.verify(network, x, eps=1e-3, label=0, static=[static]).verdict == verdict


def test_a_bound_that_one_input_s_static_values_lose_is_noted_there(tmp_path):
    frames, given = keras.Input((2, 1)), keras.Input((1,), name="given")
    lead = frames[:, -1] + (1 - keras.ops.sigmoid(given))
    model = keras.Model([frames, given], keras.ops.concatenate([lead, lead * 0 + 0.5], 1))
    path, x, static = saved(model, tmp_path), np.ones((2, 2, 1), np.float32), [[3.0], [40.0]]
    asked = {"eps": 1e-3, "label": 0, "static": static}
    found = [(each.verdict, len(each.notes)) for each in hv.verify(path, x, **asked)]
    assert found == [("verified", 0), ("unknown", 1)]
    assert not any(each.notes for each in hv.verify(path, x, arithmetic="real", **asked))
    np.savez(tmp_path / "inputs.npz", x=x, given=static)
    for words in (["verify", "--eps", 1e-3], ["radius", "--mode", "bounds", "--tolerance", 0.5]):
        ran = invoke(*words, path, tmp_path / "inputs.npz", "--jobs", 1)
        assert ran.out.count("Note: The model computes a constant") == 1, ran


def test_a_keras_variance_that_cancels_its_eps_is_refused(tmp_path):
    model = keras.Sequential([keras.Input((2, 1)), keras.layers.BatchNormalization()])
    model.layers[0].moving_variance.assign([-0.000999])
    with pytest.raises(InputError, match="variances"):
        hv.load(saved(model, tmp_path))


def test_every_weight_at_the_end_of_its_bound_is_charged_for():
    """By the search's rates, by its intervals and by the checker, whichever inputs are large."""
    rng, tape = np.random.default_rng(0), Tape(build := Builder(1, 32))
    left, right = rng.normal(size=(2, 32, 32)).astype(np.float32).astype(float)
    weight = folding.summed(tape, np.matmul, left, right)
    bias = folding.summed(tape, np.matmul, left, right[0])
    program = build.finish(build.dense(weight, build.frames[0], bias))
    asked = in_arithmetic(with_margins(program, np.eye(32), np.zeros(32)), Arithmetic.FLOAT32)
    (node,), errors = program.nodes, build.constant_errors.recorded
    for x in (*np.eye(32) * 1000, np.zeros(32), rng.normal(size=32)):
        miss = UNIT * (errors(weight) @ abs(x) + errors(bias))
        mass, result = abs(weight) @ abs(x) + abs(bias), abs(weight @ x + bias)
        lower, upper = intervals(program, x[None], x[None])
        assert (miss <= (upper - lower) / 2).all()
        assert (miss <= rates_of(asked)[node.start].allowance(mass, result, np.inf)).all()
        assert (miss <= Roundoff(asked, "float32").allowance(node, mass, result)).all()
    assert ((upper - lower) / 2 < 4 * miss).all()  # though some entries nearly cancel


def test_a_recurrent_product_of_matrices_is_certified():
    def forward(m, x):
        h = x.new_zeros(len(x), 16)
        for frame in x.unbind(1):
            h = (m.first(frame) + h @ (m.left @ m.right / 8)).tanh()
        return h[:, :3]

    parts = {"left": torch.zeros(16, 8), "right": torch.zeros(8, 16)}
    module, x = Model(forward, first=nn.Linear(FEATURES, 16), **parts), sequences(1)[0].numpy()
    result = hv.verify(module, x, eps=1e-3, certify=True)
    assert (result.verdict, result.arithmetic) == ("verified", "float32")
    assert hv.check(result.certificate, module)
    # The forward pass works out its allowances by itself.
    found, y = hv.bounds(module, x, eps=0, method="forward"), module(sequences(1)).detach().numpy()
    assert ((found.logits_lower <= y) & (y <= found.logits_upper)).all()
    assert (found.logits_upper - found.logits_lower).max() < 1e-3


def test_a_sum_whose_every_addition_rounds_one_way_is_within_its_bound():
    terms, tape = np.float32([1, *[UNIT * 0.999] * 500, -0.75]), Tape(Builder(1, 1))
    total = folding.summed(tape, np.sum, terms.astype(float))
    exact, run = sum(map(Fraction, terms.tolist())), Fraction(terms.cumsum()[-1].item())
    assert 499 * UNIT < abs(run - exact) <= UNIT * tape.build.constant_errors.of(total)


@pytest.mark.parametrize("name", ["Cos", "Exp", "Log", "Pow", "Sin", "Sqrt"])
def test_the_frameworks_functions_keep_to_their_own_errors(name):
    x = np.r_[np.geomspace(1e-6, 80, 3000), np.linspace(0.99, 1.01, 500), np.arange(1, 80)]
    x = np.float32(x * (1000 if name in ("Sin", "Cos") else 1))
    more = [np.float32([-2.7])] * (name == "Pow")
    nodes = [onnx_graphs.node(name, "x,k" if more else "x", "y")]
    graph = onnx_graphs.model(nodes, x.shape, **dict(zip("k", more, strict=False)))
    (theirs,) = onnxruntime.InferenceSession(graph.SerializeToString()).run(None, {"x": x})
    tape, operands = Tape(Builder(1, 1)), [a.astype(float) for a in (x, *more)]
    ours = folding.fold(tape, getattr(np, name.lower()), *operands, faithful=name == "Sqrt")
    allowed = UNIT * tape.build.constant_errors.of(ours) / 2
    for run in (theirs, getattr(torch, name.lower())(*map(torch.tensor, (x, *more))).numpy()):
        assert (abs(run - ours) <= allowed).all()
