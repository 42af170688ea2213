import re
import subprocess
import sys
from collections import OrderedDict
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from hybrid_verifier.errors import ChoiceError, InputError, UnsupportedModelError
from hybrid_verifier.formats import models
from state_dicts import CELLS, X, agrees, last, model, plain

load = partial(models.load, readout="last")


class Own(nn.Module):
    pass


@pytest.mark.parametrize("ways", [1, 2])
@pytest.mark.parametrize("cell", CELLS)
def test_every_cell_and_readout_gives_torchs_logits(cell, ways, pt, safe):
    for readout in ("last", "final", "mean", "max", "all", "steps"):
        rnn = CELLS[cell](num_layers=2, bidirectional=ways == 2)
        m = model(z=rnn, a=nn.Linear(5 * ways * (4 if readout == "all" else 1), 3))
        out, state = m.z(X)
        final = torch.cat(list((state[0] if isinstance(state, tuple) else state)[-ways:]), 1)
        read = {"last": out[:, -1], "final": final, "mean": out.mean(1), "all": out.flatten(1)}
        read |= {"max": out.amax(1), "steps": out}
        activation = cell if cell in ("relu", "tanh") else None
        for path in (pt(m.state_dict()), safe(m)):
            network = load(path, activation=activation, readout=readout)
            assert agrees(network, m.a(read[readout]).flatten(1))
            assert network.per_step == (readout == "steps")
            assert (network.steps, network.notes) == (4 if readout == "all" else None, ())


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("ReLU", torch.relu),
        ("tanh", torch.tanh),
        ("sigmoid", torch.sigmoid),
        ("leaky_relu", functional.leaky_relu),
        ("leaky-relu:0.25", lambda y: functional.leaky_relu(y, 0.25)),
        ("hard_sigmoid", lambda y: (y / 6 + 0.5).clip(0, 1)),
        ("hardtanh", functional.hardtanh),
        ("softplus:2", lambda y: functional.softplus(y, 2, 99)),
        ("ELU", functional.elu),
        ("gelu", functional.gelu),
        ("gelu_tanh", partial(functional.gelu, approximate="tanh")),
        ("silu", functional.silu),
        ("none", lambda y: y),
    ],
)
def test_each_activation_applies_to_cells_and_to_dense_layers(name, function, safe):
    m = model(z=nn.Linear(3, 6), y=nn.RNNCell(6, 5), x=nn.Linear(5, 4), w=nn.Linear(4, 2, False))
    h = torch.zeros(5, 5, dtype=X.dtype)
    for frame in function(m.z(X)).unbind(1):
        h = function(frame @ m.y.weight_ih.T + m.y.bias_ih + h @ m.y.weight_hh.T + m.y.bias_hh)
    assert agrees(load(safe(m), activation=name, head_activation=name), m.w(function(m.x(h))))


def test_cell_modules_are_stacked_in_the_order_given(safe):
    m = model(cell2=nn.LSTMCell(3, 3), cell10=nn.GRUCell(3, 3), out=nn.Linear(3, 2))
    lower = upper = None
    for frame in X.unbind(1):
        lower = m.cell2(frame, lower)
        upper = m.cell10(lower[0], upper)
    assert agrees(load(safe(m), order="cell2, cell10, out"), m.out(upper))


def test_a_head_is_not_taken_for_a_first_layer_when_classes_equal_features(safe):
    m = plain(out=nn.Linear(5, 3))
    assert agrees(load(safe(m)), m.out(last(m.rnn)))


@pytest.mark.parametrize("names", [("mix", "fold"), ("fc1", "fc2")])
def test_neither_names_nor_their_order_of_definition_settle_the_order(names, pt, safe):
    a, b = names
    m = plain(**{a: nn.Linear(5, 5), b: nn.Linear(5, 5)}, out=nn.Linear(5, 2))
    for path in (pt(m.state_dict()), safe(m)):
        with pytest.raises(ChoiceError, match="more than one order") as asked:
            load(path, head_activation="relu")
        assert set(asked.value.choices) == {f"rnn,{a},{b},out", f"rnn,{b},{a},out"}
        network = load(path, head_activation="relu", order=f"rnn,{b},{a},out")
        assert agrees(network, m.out(m[a](m[b](last(m.rnn)).relu()).relu()))


def test_a_sequentials_order_is_in_its_keys(safe):
    square = [layer for _ in range(6) for layer in (nn.Linear(5, 5), nn.Tanh())]
    m = plain(fc=nn.Sequential(*square[:-1]))
    assert agrees(load(safe(m), head_activation="tanh"), m.fc(last(m.rnn)))


def test_batch_normalisation_next_to_its_dense_layer_comes_before_the_activation(safe):
    m = plain(fc=nn.Sequential(nn.Linear(5, 4), nn.BatchNorm1d(4), nn.ReLU(), nn.Linear(4, 2)))
    assert agrees(load(safe(m), head_activation="relu", norm_eps=1e-5), m.fc(last(m.rnn)))


def test_the_eps_of_a_normalisation_is_recorded_or_asked_for(pt, safe):
    m = plain(norm=nn.BatchNorm1d(5, eps=0.1), out=nn.Linear(5, 2))
    with pytest.raises(ChoiceError, match=r"--norm-eps 1e-5 +nn.BatchNorm1d"):
        load(safe(m))
    for network in (load(safe(m), norm_eps="0.1"), load(safe(m, norm_eps=".1")), load(pt(m))):
        assert agrees(network, m.out(m.norm(last(m.rnn))))
    for eps, message in (("1e-5", "records --norm-eps 0.1"), ("-1", "small"), ("tiny", "small")):
        with pytest.raises(InputError, match=message):
            load(pt(m), norm_eps=eps)


def test_an_activation_on_either_side_of_a_normalisation_is_asked_for(safe):
    m = plain(fc=nn.Linear(5, 4), norm=nn.BatchNorm1d(4, affine=False), out=nn.Linear(4, 2))
    with pytest.raises(InputError, match="4 names, for what follows each of rnn, fc, norm, out"):
        load(safe(m), head_activation="relu")
    network = load(safe(m), head_activation="tanh,relu,none,sigmoid", norm_eps=1e-5)
    assert agrees(network, m.out(m.norm(m.fc(last(m.rnn).tanh()).relu())))
    assert network.squashing == "sigmoid"


def test_a_stored_initial_state_is_asked_about_and_used(pt):
    m = model(rnn=CELLS["projected"](num_layers=2, bidirectional=True), out=nn.Linear(10, 2))
    h0, c0 = (torch.linspace(-1, 1, 4 * n, dtype=X.dtype).reshape(4, 1, n) for n in (5, 7))
    out, _ = m.rnn(X, (h0.repeat(1, 5, 1), c0.repeat(1, 5, 1)))
    path = pt(m.state_dict() | {"h0": h0, "c0": c0})
    for order in (None, "rnn,out", "c0,h0,rnn,out"):
        with pytest.raises(InputError, match=r"h0, ?c0, ?rnn, ?out"):
            load(path, order=order)
    assert agrees(load(path, order="h0,c0,rnn,out"), m.out(out[:, -1]))


def test_an_initial_state_may_be_given_for_all_inputs_or_for_each(safe):
    m = model(rnn=CELLS["lstm"](num_layers=2), out=nn.Linear(5, 2))
    h, c = np.random.default_rng(2).normal(size=(2, 5, 2, 5))
    for rows in (slice(None), [0] * 5):
        start = tuple(torch.tensor(part[rows]).transpose(0, 1) for part in (h, c))
        state = {"h": h, "c": c} if rows == slice(None) else {"h": h[0], "c": c[0]}
        assert agrees(load(safe(m), initial_state=state), m.out(m.rnn(X, start)[0][:, -1]))


def test_all_that_is_open_is_asked_for_at_once(safe):
    m = model(rnn=CELLS["relu"](bidirectional=True), fc=nn.Linear(10, 4), out=nn.Linear(4, 2))
    with pytest.raises(InputError, match=r"(?s)--readout.*--activation.*--head-activation"):
        models.load(safe(m))


def test_each_readout_is_asked_for_as_the_line_that_it_stands_for(pt, safe):
    m = model(rnn=CELLS["lstm"](bidirectional=True), fc=nn.Linear(10, 2))
    for content in (m, m.state_dict(), None):
        path = safe(m) if content is None else pt(content)
        with pytest.raises(ChoiceError, match=r"(?s)--expect FILE.*--module FILE") as asked:
            models.load(path)
        rows = [line.split(None, 2) for line in str(asked.value).splitlines()]
        lines = {row[1]: row[2] for row in rows if row[0] == "--readout"}
        assert tuple(lines) == asked.value.choices == ("last", "final", "mean", "max", "steps")
        names = {"x": X, "torch": torch, **m}
        exec(re.search(r"after (out, .*):", str(asked.value))[1], names)
        for readout, line in lines.items():
            assert agrees(load(path, readout=readout), eval(line, names).flatten(1))


def test_the_lines_follow_a_pickled_layers_layout(pt):
    with pytest.raises(ChoiceError, match=r"--readout mean +fc\(out.mean\(0\)\)"):
        models.load(pt(model(rnn=nn.GRU(3, 5), fc=nn.Linear(5, 2))))


def test_metadata_stands_in_for_flags(safe):
    m = plain("relu", fc=nn.Linear(5, 4), out=nn.Linear(4, 1))
    said = {"readout": "Mean", "head_activation": "tanh", "final_activation": "sigmoid"}
    network = models.load(safe(m, cell="RNN", nonlinearity="relu", **said))
    assert agrees(network, m.out(m.fc(m.rnn(X)[0].mean(1)).tanh()))
    assert network.squashing == "sigmoid"


def test_a_readout_alone_leaves_the_ending_open(safe):
    assert not load(safe(plain())).ending_known
    assert load(safe(plain(), readout="last")).ending_known
    for flags in ({"final_activation": "none"}, {"head_activation": "none,none"}):
        assert load(safe(plain()), **flags).ending_known
    for name in ("sigmoid", "softmax", "log_softmax"):
        assert load(safe(plain()), final_activation=name).squashing == name


@pytest.mark.parametrize(
    ("cell", "inputs", "metadata", "flags", "message"),
    [
        ("relu", 5, {"nonlinearity": "relu"}, {"activation": "tanh"}, "records --activation relu"),
        ("relu", 5, {}, {"activation": "mish"}, "'mish' is unknown"),
        ("relu", 5, {}, {"activation": "leaky_relu:2"}, "between 0 and 1"),
        ("gru", 5, {"cell": "lstm"}, {}, "correct the metadata"),
        ("gru", 5, {}, {"activation": "relu"}, "always use tanh"),
        ("gru", 5, {}, {"head_activation": "relu"}, "no hidden dense layer"),
        ("gru", 5, {}, {"head_activation": "relu,relu,none"}, "has 3 names"),
        ("gru", 5, {}, {"readout": "sum"}, "'sum' is unknown"),
        ("gru", 5, {"readout": "mean"}, {}, "records --readout mean"),
        ("gru", 5, {}, {"order": "rnn"}, "each of out, rnn once"),
        ("gru", 5, {}, {"order": "out,rnn"}, "correct --order"),
        ("gru", 5, {"scaler_mean": "[1, 2, 3]"}, {}, "holds scaler_mean"),
        ("gru", 5, {}, {"output": 1}, "one output"),
        ("gru", 5, {}, {"head_activation": "softmax,none"}, "last operation"),
        ("gru", 5, {}, {"head_activation": "none,tanh", "final_activation": "relu"}, "agree"),
        ("gru", 5, {}, {"example": X}, "live module"),
        ("gru", 20, {}, {"readout": None}, r"--readout all +out\(out.flatten"),
        ("gru", 20, {}, {"readout": "mean"}, "mean does not fit: out reads 4 states"),
    ],
)
def test_flags_that_do_not_fit_the_file_are_refused(cell, inputs, metadata, flags, message, safe):
    with pytest.raises(InputError, match=message):
        load(safe(plain(cell, out=nn.Linear(inputs, 2)), **metadata), **flags)


@pytest.mark.parametrize(
    ("name", "extra"),
    [
        ("attn", lambda: nn.Linear(5, 5)),
        ("score", lambda: nn.Linear(5, 1)),
        ("score", lambda: nn.Linear(5, 5)),
        ("embedding", lambda: nn.Embedding(3, 9)),
        ("norm", lambda: nn.LayerNorm(5)),
        ("conv", lambda: nn.Conv1d(3, 3, 1)),
        ("decoder", lambda: nn.GRU(5, 5)),
    ],
)
def test_weights_that_fit_nowhere_are_named(name, extra, pt):
    m = plain(out=nn.Linear(5, 2), **{name: extra()})
    with pytest.raises(InputError, match=rf"The weights {name}\.weight"):
        load(pt(m.state_dict()), head_activation="relu")
    assert agrees(load(pt(m.state_dict()), ignore=name), m.out(last(m.rnn)))


def test_attention_is_named_first_wherever_it_was_defined(pt):
    m = plain(score=nn.Linear(5, 1), out=nn.Linear(5, 2))
    with pytest.raises(UnsupportedModelError, match=r"The weights score.weight, score.bias fit"):
        models.load(pt({"model": m.state_dict(), "norm_mean": torch.ones(3)}))


def test_an_autoencoder_is_no_plain_stack_and_a_head_may_have_any_name(pt):
    m = model(lstm1=CELLS["lstm"](), lstm2=nn.LSTM(5, 4, batch_first=True), out=nn.Linear(4, 3))
    with pytest.raises(ChoiceError, match=r"lstm2\.weight.* a decoder"):
        load(pt(m.state_dict()), readout="steps")
    assert agrees(load(pt(m.state_dict())), m.out(last(m.lstm2, m.lstm1(X)[0])))
    m = plain(score=nn.Linear(5, 2))
    assert agrees(load(pt(m.state_dict())), m.score(last(m.rnn)))


@pytest.mark.parametrize(
    "stored",
    [
        {"scaler_mean": torch.ones(3)},
        {"m": np.ones(3)},
        {"config": {"epochs": 3, "featureMeans": [0.5, 1.0, 2.0]}},
        {"x_std": 0.3},
        {"threshold": np.float32(0.3)},
        {"pipeline": [SimpleNamespace(mean_=np.ones(3))]},
    ],
)
@pytest.mark.parametrize("protocol", [2, 5])
def test_statistics_beside_the_weights_are_not_dropped(stored, protocol, pt):
    m, (name,) = plain(), stored
    path = pt({"model": m.state_dict()} | stored, pickle_protocol=protocol)
    with pytest.raises(ChoiceError, match=f"holds {name}.*--ignore {name}"):
        load(path)
    assert agrees(load(path, ignore=name), m.out(last(m.rnn)))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("mean", torch.ones(3)),
        ("alpha", 0.5),
        ("act", torch.tanh),
        ("f", functional.gelu),
        ("pooling", "mean"),
    ],
)
def test_a_pickled_modules_own_attributes_are_not_dropped(name, value, pt):
    m = Own()
    m.rnn, m.out, m.hidden_size, m.dropout_rate = *plain().values(), 5, 0.1
    assert load(pt(m)).features == 3
    setattr(m, name, value)
    with pytest.raises(ChoiceError, match=f"holds {name}.*--ignore {name}"):
        load(pt(m))
    assert load(pt(m), ignore=name).features == 3


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("protocol", [2, 4])
def test_a_wrapped_state_dict_is_found_beside_the_optimiser(zipped, protocol, pt):
    m = plain()
    moments = {"state": {0: {"exp_avg": torch.ones(2)}}, "param_groups": [{"params": [0]}]}
    weights = OrderedDict((f"_orig_mod.module.{k}", v) for k, v in m.state_dict().items())
    content = {"run": {"net": weights}, "adam": moments, "val_loss": torch.ones(1), "epoch": 3}
    content |= {"best_val": torch.ones(()), "pos_weight": torch.ones(2)}
    content |= {"args": {"max_len": 4, "max_norm": 1.0}, "classes": np.array(["a", "b"])}
    content |= {"scaler": {"scale": 2.0, "growth_factor": 2.0}, "rng": torch.get_rng_state()}
    network = load(pt(content, _use_new_zipfile_serialization=zipped, pickle_protocol=protocol))
    assert agrees(network, m.out(last(m.rnn)))
    assert network.describe()[1].startswith("out:")


def test_parts_saved_apart_are_joined_and_rival_versions_are_refused(pt):
    m = plain()
    network = load(pt({"head": m.out.state_dict(), "body": m.rnn.state_dict()}))
    assert agrees(network, m.out(last(m.rnn)))
    with pytest.raises(InputError, match="same layers under model, ema"):
        load(pt({"model": m.state_dict(), "ema": m.state_dict()}))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_each_precision_is_read_exactly(dtype, pt, safe):
    m = plain().to(dtype)
    networks = load(pt(m.state_dict())), load(safe(m))
    m.double()
    assert all(agrees(network, m.out(last(m.rnn))) for network in networks)


def test_a_view_of_a_larger_storage_is_read_by_its_strides(pt):
    m = plain()
    view = torch.cat([m.out.weight.T * 0, m.out.weight.T]).T[:, 5:]
    assert agrees(load(pt(m.state_dict() | {"out.weight": view})), m.out(last(m.rnn)))


def test_a_gap_before_the_head_is_asked_about(safe):
    m = plain(fc=nn.Sequential(nn.ReLU(), nn.Linear(5, 2)))
    with pytest.raises(ChoiceError, match=r"relu,none +fc\[1\]\(relu\(out"):
        load(safe(m))
    assert agrees(load(safe(m), head_activation="relu,none"), m.fc(last(m.rnn)))


def test_weights_that_are_not_finite_floats_are_refused(pt):
    weights = plain().state_dict()
    for bias, message in ((torch.tensor([0, np.nan]), "NaN"), (torch.tensor([0, 1]), "int64")):
        with pytest.raises(InputError, match=f"out.bias holds {message}"):
            load(pt(weights | {"out.bias": bias}))


@pytest.mark.parametrize("zipped", [True, False])
def test_a_pickles_code_is_not_run(zipped, pt, tmp_path):
    mark = tmp_path / "mark"

    class Payload:
        def __reduce__(self):
            return exec, (f"open({str(mark)!r}, 'w').close()",)

    content = {"model": plain().state_dict(), "extra": Payload()}
    path = pt(content, _use_new_zipfile_serialization=zipped)
    assert load(path).features == 3
    assert not mark.exists()
    torch.load(path, weights_only=False)
    assert mark.exists()


def test_reading_files_imports_no_framework(pt, safe):
    script = (
        "import sys; from hybrid_verifier.formats.models import load;"
        "[load(path, readout='last') for path in sys.argv[1:]];"
        "print({'torch', 'h5py', 'onnx'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, pt(plain()), safe(plain())]
    assert subprocess.run(command, capture_output=True, text=True).stdout == "set()\n"
