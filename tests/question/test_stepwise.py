"""Steps, changes and errors against brute force in torch, with every certificate checked."""

import base64
import io
import itertools
import json
import zipfile

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn

import hybrid_verifier as hv
from forwards import Model

X = np.array([[0.5], [-0.75], [0.25]], np.float32)
EPS = 0.25
GRID = X + EPS * np.array([*itertools.product(np.linspace(-1, 1, 17), repeat=3)])[..., None]


def model(width, kind="relu", ending=lambda y: y):
    rnn = nn.GRU(1, 3) if kind == "gru" else nn.RNN(1, 3, nonlinearity=kind)
    rnn.batch_first = True
    return Model(lambda m, x: ending(m.head(m.rnn(x)[0])), rnn=rnn, head=nn.Linear(3, width))


def run(module, x):
    outputs = module.double()(torch.tensor(np.array(x, float, ndmin=3))).detach().numpy()
    module.float()
    return outputs


def decided(module, expected, eps=EPS, **asked):
    result = hv.verify(module, X, eps, certify=True, jobs=1, **asked)
    assert result.verdict == expected
    assert hv.check(result.certificate, module).verdict == expected
    return result


def mean_square(y, x):
    return ((y - x) ** 2).mean((1, 2))


@pytest.mark.parametrize(
    ("kind", "ending", "at"),
    [("relu", lambda y: y, None), ("gru", torch.sigmoid, [1]), ("tanh", lambda y: y.mT, [0, 2])],
)
def test_the_largest_change_divides_the_verdicts(kind, ending, at):
    module = model(2, kind, ending)

    def changes(x):
        moves = np.abs(run(module, x) - run(module, X))
        return (moves if moves.shape[1] == 3 else moves.mT)[:, at or slice(None)].max((0, 1))

    most = changes(GRID)
    decided(module, "verified", max_change=most * 1.02, at=at)
    for k in range(2):
        limits = most * np.where(np.arange(2) == k, 0.98, 1.02)
        found = decided(module, "falsified", max_change=limits, at=at)
        assert changes(found.counterexample)[k] >= limits[k]
        assert found.change.effect.startswith(f"output {k} of step")


def scaling(weight, bias):
    module = Model(lambda m, x: m.head(x[:, -1]), head=nn.Linear(1, 1))
    module.load_state_dict(
        {"head.weight": torch.tensor([[weight]]), "head.bias": torch.tensor([bias])}
    )
    return module


def test_a_change_of_exactly_the_limit_breaks_it():
    decided(scaling(2.0, 0.1), "falsified", max_change=0.5)
    decided(scaling(2.0, 0.1), "verified", max_change=0.5 + 1e-12, arithmetic="real")


def test_a_change_covers_the_rounding_of_the_clean_run_too():
    """Torch rounds the clean output down and a changed one up, so that they differ by a whole 1."""
    module, limit = scaling(1.0, 2.0**23), 0.75
    with torch.no_grad():
        clean, changed = module(torch.tensor(np.array([X, X + 0.3], np.float32)))
    assert changed - clean > limit
    decided(module, "verified", eps=0.3, max_change=limit, arithmetic="real")
    assert hv.verify(module, X, 0.3, max_change=limit, arithmetic="float32").verdict == "unknown"
    decided(module, "verified", eps=0.3, max_change=64, arithmetic="float32")


def test_a_radius_ends_at_the_limit_however_wide_the_clean_runs_spread():
    """Rounding takes some hundredths from what can be proved, and nothing from a witness."""
    found = hv.radius(scaling(1.0, 2.0**14), X, max_change=1, tolerance=0.2)
    assert found.verdict == "verified"
    assert 1 <= found.upper < 1.03


@pytest.mark.parametrize(("kind", "at"), [("relu", None), ("gru", [1, 2])])
def test_the_error_is_from_the_changed_input(kind, at):
    module, steps = model(1, kind), at or slice(None)
    errors = mean_square(run(module, GRID)[:, steps], GRID[:, steps])
    low, high = errors.min(), errors.max()
    decided(module, "verified", error_above=low * 0.97, error_below=high * 1.03, at=at)
    for asked, sign in (({"error_below": high * 0.97}, 1), ({"error_above": low * 1.03}, -1)):
        x = decided(module, "falsified", at=at, **asked).counterexample[None]
        error = mean_square(run(module, x)[:, steps], x[:, steps])
        assert sign * (error - sum(asked.values())) >= 0


@pytest.mark.parametrize(
    "error",
    [
        lambda d: d**2,
        lambda d: (d * d).mean((1, 2)),
        lambda d: d.abs().mean(2),
        lambda d: d.square().sum(1),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_a_model_may_return_its_own_error(error, tmp_path):
    inner = model(1)
    module = Model(lambda m, x: error(m.inner(x) - x), inner=inner)
    most = run(module, GRID).reshape(len(GRID), -1).mean(1).max()
    torch.onnx.export(module, (torch.tensor(X[None]),), path := tmp_path / "m.onnx", dynamo=False)
    decided(path, "verified", error_below=1.05 * most)
    found = decided(path, "falsified", error_below=0.95 * most)
    assert run(module, found.counterexample).mean() >= 0.95 * most


def test_limits_combine_with_each_other_and_with_a_fault():
    module = model(1, "tanh")
    x = X + np.linspace(-EPS, EPS, 201)[:, None, None]
    y = run(module, x)
    worst = {"max_change": np.abs(y - run(module, X)).max(), "error_below": mean_square(y, x).max()}
    held = {name: 1.01 * limit for name, limit in worst.items()}
    held |= {"output_range": (y.min() - 0.01, y.max() + 0.01), "fault": "offset"}
    decided(module, "verified", **held)
    for name, limit in (
        *worst.items(),
        ("output_range", np.array([y.min(), y.max() - 0.01]) / 0.99),
    ):
        decided(module, "falsified", **held | {name: 0.99 * limit})


@pytest.mark.parametrize("kind", ["standardise", "max_frames", "state_eps"])
def test_a_change_is_from_the_clean_input_whatever_may_change(kind, tmp_path):
    module, file = model(1, "gru"), tmp_path / "m.safetensors"
    save_file(module.state_dict(), file, metadata={"readout": "steps"})
    clean, asked, x = run(module, X), {kind: 1}, GRID[(GRID != X).sum((1, 2)) <= 1]
    outputs = run(module, x)
    if kind == "standardise":
        (table := tmp_path / "scaler.csv").write_text("feature,mean,scale\n0,0.1,3\n")
        asked, clean, outputs = {kind: table}, *(run(module, (a - 0.1) / 3) for a in (X, GRID))
    elif kind == "state_eps":
        states = 0.2 * torch.tensor([*itertools.product((-1.0, 0, 1), repeat=3)])
        frames = torch.tensor(X).expand(len(states), 3, 1)
        outputs = module.head(module.rnn(frames, states[None])[0]).detach().numpy()
        asked = {kind: 0.2, "eps": None, "initial_state": "zero"}
    most = np.abs(outputs - clean).max()
    decided(file, "verified", max_change=1.03 * most, **asked)
    decided(file, "falsified", max_change=0.97 * most, **asked)


@pytest.mark.filterwarnings("ignore")
def test_a_tagger_may_end_in_a_softmax_and_have_inputs_of_several_lengths(tmp_path):
    inner, file = switching(), tmp_path / "m.onnx"
    module = Model(lambda _, x: inner(x).log_softmax(-1))
    module.inner = inner
    named = {"input_names": ["x"], "dynamic_axes": {"x": {1: "steps"}}}
    torch.onnx.export(module, (torch.tensor(X[None]),), file, dynamo=False, **named)
    labels = np.array([[2, 0, 1], [2, 0, -100]])
    results = hv.verify(file, [X, X[:2]], 0.2, labels=labels, at="1-2", certify=True, jobs=1)
    assert [hv.check(one.certificate, file).verdict for one in results] == ["falsified", "verified"]
    assert results[1].claim == "class 0 stays predicted at step 1"
    with pytest.raises(hv.InputError, match="softmax at each step"):
        hv.verify(file, X, 0.2, max_change=1)


def lead(y, labels):
    """By how much each step's label leads: `[samples, steps]`."""
    own = np.arange(y.shape[-1]) == np.reshape(labels, (-1, 1))
    return np.where(own, y, -np.inf).max(-1) - np.where(own, -np.inf, y).max(-1)


@pytest.mark.parametrize(("kind", "at"), [("relu", None), ("gru", [0, 2])])
def test_each_step_keeps_its_class(kind, at):
    module = model(3, kind)
    labels = run(module, X)[0].argmax(-1)
    least = lead(run(module, GRID), labels)[:, at or slice(None)].min()
    assert least > 0
    decided(module, "verified", min_margin=0.98 * least, at=at)
    decided(module, "falsified", min_margin=1.02 * least, at=at, labels=labels[None])


def switching():
    """Its class at a step is 0 below −0.5, 2 above 0.4, and else 1."""
    module = Model(lambda m, x: m.head(m.rnn(x)[0]), rnn=model(3).rnn, head=nn.Linear(3, 3))
    for tensor in module.state_dict().values():
        tensor.zero_()
    weights = module.state_dict()
    weights["rnn.weight_ih_l0"][0], weights["rnn.bias_ih_l0"][0] = 1, 2
    weights["head.weight"][:, 0] = torch.tensor([-1, 0, 1])
    weights["head.bias"][:] = torch.tensor([1.5, 0, -2.4])
    return module


def test_a_counterexample_names_the_step_and_the_classes():
    names = ["sitting", "walking", "running"]
    found = decided(switching(), "falsified", eps=0.2, at="1-2", class_names=names)
    assert found.change.effect == "step 2 turns from walking to running"
    spelt = np.array([["running", "walking", "walking"]])
    found = decided(switching(), "falsified", eps=0, labels=spelt, class_names=names)
    assert found.change.effect == "step 1 is sitting instead of walking"


def test_sometime_needs_one_step_only():
    module = switching()
    decided(module, "verified", eps=0.09, sometime=True, label=2)
    decided(module, "falsified", eps=0.11, sometime=True, label=2)
    decided(module, "falsified", eps=0.09, sometime=True, label=2, at="1-2")
    with pytest.raises(hv.InputError, match="several labels"):
        hv.verify(module, X, 0.1, sometime=True)


def test_the_step_that_rings_may_differ_from_input_to_input():
    """An offset lowers step 0 only as it raises step 2, so that no one step always rings."""
    signs, shift = torch.tensor([[1.0], [0], [-1]]), torch.tensor([[-2.4], [-3], [-1.65]])
    module = Model(
        lambda m, x: torch.sigmoid(m.rnn(x * signs)[0][..., :1] + shift), rnn=model(3).rnn
    )
    module.rnn.load_state_dict(switching().rnn.state_dict())
    decided(module, "verified", sometime=True, fault="offset", at="0-2")
    decided(module, "falsified", sometime=True, at="0-2")


@pytest.mark.parametrize("sometime", [False, True])
def test_each_label_of_each_step_keeps_its_side(sometime):
    module, thresholds = model(2, "tanh", torch.sigmoid), np.array([0.02, 0.97])
    room = ((run(module, GRID) - thresholds) * [1, -1]).min(-1)
    least = (room.max(1) if sometime else room.min(1)).min()
    asked = {"task": "labels", "threshold": thresholds, "sometime": sometime}
    decided(module, "verified", min_margin=0.98 * least, **asked)
    decided(module, "falsified", min_margin=1.02 * least, label=[1, 0], **asked)


@pytest.mark.parametrize(
    ("asked", "words"),
    [
        ({"max_change": 0}, "above 0"),
        ({"max_change": [1, 2, 3, 4]}, "4 numbers for 2 outputs at each of 3 steps"),
        ({"max_change": 1, "sometime": True}, "--sometime .* --max-change"),
        ({"max_change": 1, "task": "classes"}, "--max-change .* --task"),
        ({"max_change": 1, "target": 1}, "--max-change .* --target"),
        ({"error_below": 1}, "6 outputs for 3 × 1 input values"),
        ({"error_below": 1, "error_above": 2}, "swap"),
        ({"at": "2-3"}, "no step 3"),
        ({"labels": [[0, -100, 1]]}, "step 1 .* --at"),
        ({"class_names": ["a", "b", "c"]}, "give 2 different"),
    ],
)
def test_what_has_no_meaning_is_refused_by_name(asked, words):
    with pytest.raises(hv.InputError, match=words):
        hv.verify(model(2), X, EPS, **asked)


@pytest.mark.parametrize("asked", [{"at": 1}, {"sometime": True}])
def test_steps_need_an_output_at_each(asked):
    with pytest.raises(hv.InputError, match=f"--{min(asked)} needs a model with an output at each"):
        hv.verify(model(2, ending=lambda y: y[:, -1]), X, EPS, **asked)


def edited(certificate, edit):
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(certificate)) as old, zipfile.ZipFile(file, "w") as new:
        for name in old.namelist():
            content = old.read(name)
            if name == "claim.json":
                edit(header := json.loads(content))
                content = json.dumps(header)
            new.writestr(name, content)
    return file.getvalue()


def test_a_certificate_cannot_misstate_the_clean_output():
    module = model(1, "gru")
    good = decided(module, "verified", max_change=9, arithmetic="float32").certificate
    other = hv.verify(module, X + 1, EPS, max_change=9, certify=True, arithmetic="float32")
    borrowed = {}
    edited(other.certificate, lambda header: borrowed.update(header["values"]))
    assert base64.b64decode(borrowed["clean_proof"])

    def shifted(claim):
        claim["change"]["centre"][0] += 1e-9

    def narrowed(claim):
        claim["change"]["spread"] = claim["change"]["error"]

    for edit in (
        shifted,
        narrowed,
        lambda claim: claim.update(clean_proof=None),
        lambda claim: claim.update(clean_proof=borrowed["clean_proof"]),
    ):
        bad = edited(good, lambda header, edit=edit: edit(header["values"]))
        assert not hv.check(bad, module).accepted
