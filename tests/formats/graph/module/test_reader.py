import copy
import pickle

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import hybrid_verifier as hv
from forwards import (
    CELLS,
    FEATURES,
    STEPS,
    UNITS,
    Model,
    assert_same_logits,
    by_hand,
    classifier,
    dressed,
    head,
    nonlinear_values,
    sequences,
)
from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.graph.network import LONG
from hybrid_verifier.formats.inputs import read_inputs


def load(module):
    return hv.load(module, example=sequences())


def around_states(function, width=UNITS, **parts):
    """A GRU, then `function` of its `[batch, steps, units]` states, then a dense head."""
    rnn = CELLS["gru"](batch_first=True)
    return Model(lambda m, x: m.out(function(m, m.rnn(x)[0])), rnn=rnn, out=head(width), **parts)


@pytest.mark.parametrize("kind", CELLS)
@pytest.mark.parametrize(
    "options", [{}, {"num_layers": 2, "bidirectional": True, "dropout": 0.5}, {"bias": False}]
)
def test_layers_give_the_modules_logits_at_any_length(kind, options):
    module = classifier(kind, **options)
    network = load(module)
    for steps in (1, STEPS, 9):
        assert_same_logits(network, module, steps)


@pytest.mark.parametrize("bias", [True, False])
def test_projections_and_final_states(bias):
    def forward(m, x):
        hidden, memory = m.rnn(x)[1]
        return m.out(torch.cat([*hidden, *memory], dim=1))

    rnn = CELLS["lstm"](batch_first=True, num_layers=2, bidirectional=True, proj_size=2, bias=bias)
    module = Model(forward, rnn=rnn, out=head(4 * (2 + UNITS)))
    assert_same_logits(load(module), module)


@pytest.mark.parametrize("kind", CELLS)
def test_a_layer_unrolls_as_its_state_dict_does(kind, tmp_path):
    module = classifier(kind)
    torch.save(module.state_dict(), tmp_path / "model.pt")
    activation = kind if kind in ("relu", "tanh") else None
    saved = hv.load(tmp_path / "model.pt", activation=activation, readout="last")
    assert load(module).unroll(STEPS).digest == saved.unroll(STEPS).digest


@pytest.mark.parametrize("kind", ["lstm", "gru"])
def test_a_cell_written_by_hand_needs_no_more_relaxations_than_the_layer(kind):
    module = by_hand(kind)
    network = load(module)
    assert_same_logits(network, module)
    assert nonlinear_values(network) == nonlinear_values(load(classifier(kind)))


@pytest.mark.parametrize(
    "cell",
    [
        nn.RNNCell(FEATURES, UNITS),
        nn.RNNCell(FEATURES, UNITS, bias=False, nonlinearity="relu"),
        nn.LSTMCell(FEATURES, UNITS),
        nn.GRUCell(FEATURES, UNITS),
    ],
)
def test_loops_over_torchs_cells(cell):
    def forward(m, x):
        state, states = None, torch.empty(len(x), x.size(1), UNITS)
        for t in range(x.size(1)):
            state = m.cell(x[:, t], state)
            states[:, t] = state[0] if isinstance(state, tuple) else state
        return m.out(states.mean(dim=1))

    module = Model(forward, cell=cell, out=head())
    assert_same_logits(load(module), module)


def test_normalisation_pooling_and_a_deep_head():
    module = dressed()
    network = load(module)
    assert_same_logits(network, module)
    assert not network.notes


def overwrite_through_a_view(m, h):
    last = h[:, -1]
    h[:, :, 1:3] *= 2
    h[:, -1, 0] = 0.25
    last[:, 4:].zero_()
    return last.add_(h[:, 0], alpha=3).relu_()


def reuse_a_constant(m, h):
    factors = m.v.clone()
    first = h[:, 0] * factors
    factors.add_(1)
    return first + h[:, 1] * factors


MASK = torch.tensor([True, False, True, True, False])
READOUTS = {
    "views": overwrite_through_a_view,
    "constant": reuse_a_constant,
    "flip": lambda m, h: h.flip(1).roll(1, 2)[:, 0],
    "index": lambda m, h: h[torch.arange(len(h)), torch.full((len(h),), 2)],
    "select": lambda m, h: h.index_select(1, torch.tensor([3, 0])).sum(1),
    "stack": lambda m, h: torch.stack([h[:, 0], -h[:, 2]]).mean(0),
    "pool": lambda m, h: functional.adaptive_avg_pool1d(h.transpose(1, 2), 1).flatten(1),
    "max": lambda m, h: h.max(1).values + h[:, :3].amax((1, 2))[:, None],
    "max pool": lambda m, h: nn.AdaptiveMaxPool1d(1)(h.transpose(1, 2)).flatten(1),
    "einsum": lambda m, h: torch.einsum("bth,t->bh", h, m.v[:STEPS].softmax(0)),
    "addmm": lambda m, h: torch.addmm(m.v, h[:, 1], m.w @ m.w, beta=2, alpha=0.3),
    "transposed": lambda m, h: m.w.mm(h[:, -1].T).t(),
    "rsub": lambda m, h: torch.sub(0.3 - h[:, 0], h[:, 1], alpha=2) / 3,
    "lerp": lambda m, h: torch.lerp(h[:, 0], h[:, 1], m.v).addcmul(h[:, 2], h[:, 3], value=2),
    "clamp": lambda m, h: h[:, 0].clamp(-0.1, 0.2) + h[:, 1].clamp(min=0.1) + h[:, 2].clip(max=0),
    "ramps": lambda m, h: functional.relu6(20 * h[:, 0]) + functional.hardsigmoid(9 * h[:, 1]),
    "smooth": lambda m, h: functional.softplus(h[:, 0], 2) + functional.elu(h[:, 1], 0.5),
    "dipping": lambda m, h: functional.silu(h[:, 0]) + functional.gelu(3 * h[:, 1]),
    "tanh form": lambda m, h: functional.gelu(3 * h[:, 1], approximate="tanh"),
    "masks": lambda m, h: torch.where(MASK, h[:, 0], h[:, 1].masked_fill(~MASK.roll(1), 2)),
    "casts": lambda m, h: torch.as_tensor(h[:, -1].double().data, dtype=torch.float32),
    "copy": lambda m, h: torch.tensor(h[:, -1]),
}


@pytest.mark.filterwarnings("ignore:To copy construct")
@pytest.mark.parametrize("name", READOUTS)
def test_operations_mean_what_they_mean_in_torch(name):
    module = around_states(READOUTS[name], v=torch.zeros(UNITS), w=torch.zeros(UNITS, UNITS))
    assert_same_logits(load(module), module)


def test_derived_weights_are_not_rounded_to_float32():
    module = classifier("tanh")
    nn.utils.parametrizations.weight_norm(module.out)
    x = sequences().double()
    expected = copy.deepcopy(module).double()(x).detach()
    np.testing.assert_allclose(load(module).logits(x), expected, rtol=0, atol=1e-13)


@pytest.mark.parametrize(
    ("squashing", "function"),
    [
        ("softmax", nn.Softmax(1)),
        ("log_softmax", nn.LogSoftmax(-1)),
        ("log_softmax", lambda y: y.softmax(1).log()),
        ("sigmoid", torch.sigmoid),
    ],
)
def test_a_final_squashing_is_left_out(squashing, function):
    inner = classifier("relu")
    network = load(Model(lambda m, x: function(m.inner(x)), inner=inner))
    assert network.squashing == squashing
    assert_same_logits(network, inner)


def test_the_logits_are_found_among_other_outputs_and_idle_weights_are_named():
    def forward(m, x):
        states, final = m.rnn(x)
        return {"state": final, "logits": m.out(states[:, -1])}

    module = Model(forward, rnn=CELLS["lstm"](batch_first=True), out=head(), spare=head())
    network = load(module)
    assert_same_logits(network, lambda x: module(x)["logits"])
    assert network.notes == ("The output does not use these weights: spare.weight, spare.bias.",)


def time_major(m, x):
    return m.out(m.rnn(x)[0][-1])


def flat(m, x):
    return time_major(m, x.view(len(x), -1, FEATURES).transpose(0, 1))


def channels_first(m, x):
    return time_major(m, x.permute(2, 0, 1))


def one_at_a_time(m, x):
    return m.out(m.rnn(x)[0][-1:].view(UNITS))


LAYOUTS = {
    "time-major": (time_major, lambda x: x.transpose(0, 1)),
    "flat": (flat, lambda x: x.flatten(1)),
    "image": (flat, lambda x: x[:, None]),
    "channels first": (channels_first, lambda x: x.transpose(1, 2)),
}


@pytest.mark.parametrize("name", LAYOUTS)
@pytest.mark.parametrize("samples", [1, 2, STEPS])
def test_the_example_is_laid_out_as_the_module_takes_it(name, samples):
    forward, arrange = LAYOUTS[name]
    module = Model(forward, rnn=CELLS["tanh"](), out=head())
    network = hv.load(module, example=arrange(sequences(samples)))
    assert_same_logits(network, lambda x: module(arrange(x)))


@pytest.mark.parametrize("shape", [(2, FEATURES, FEATURES), (2, FEATURES * STEPS)])
def test_a_features_first_input_is_not_taken_for_its_transpose(shape):
    def forward(m, x):
        return channels_first(m, x.view(len(x), FEATURES, -1))

    x = torch.zeros(shape)
    network = hv.load(Model(forward, rnn=CELLS["tanh"](), out=head()), example=x)
    with pytest.raises(InputError, match="could be in either order"):
        read_inputs(x, network)
    if len(shape) == 2:
        assert len(read_inputs(sequences(2), network)) == 2


def test_a_time_major_input_is_not_taken_for_many_short_sequences():
    module, x = Model(time_major, rnn=CELLS["tanh"](), out=head()), sequences(1).transpose(0, 1)
    with pytest.raises(InputError, match="seem to have the steps first"):
        hv.verify(module, x, 0.1)
    assert len(read_inputs(sequences(2), hv.load(module, example=x))) == 2


@pytest.mark.parametrize("steps", [2, STEPS, UNITS])
def test_the_example_may_be_one_sequence_as_an_array(steps):
    """With as many steps as units, the module would also run without its batch axis."""
    x = sequences(1, steps)[0].double().numpy()
    module = classifier("gru")
    assert_same_logits(hv.load(module, example=x), module)
    module = Model(one_at_a_time, rnn=CELLS["gru"](), out=head())
    assert_same_logits(hv.load(module, example=x), lambda x: torch.stack([*map(module, x)]))


def test_a_head_on_all_states_fixes_the_length():
    module = around_states(lambda m, h: h.flatten(1), STEPS * UNITS)
    network = load(module)
    assert network.steps == STEPS
    assert_same_logits(network, module)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_other_precisions(dtype):
    module = classifier("lstm").to(dtype)
    network = load(module)
    assert next(module.parameters()).dtype == dtype
    assert_same_logits(network, module.float())


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize(
    "wrap", [nn.DataParallel, torch.compile, lambda m: torch.jit.trace(m, sequences())]
)
def test_wrapped_modules(wrap):
    module = classifier("gru")
    assert_same_logits(load(wrap(module)), module)


def test_the_module_is_left_as_it_was_and_later_training_changes_nothing():
    module = dressed().train()
    module.rnn.eval()
    module.last_loss = module(sequences()).sum()
    before, random_state = copy.deepcopy(module.state_dict()), torch.get_rng_state()
    network = load(module)
    assert [module.training, module.rnn.training, module.out.training] == [True, False, True]
    assert not any(part._forward_hooks or part._forward_pre_hooks for part in module.modules())
    assert torch.equal(random_state, torch.get_rng_state())
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    x = sequences(steps=7)
    expected = module.eval()(x).detach()
    nn.init.zeros_(module.before.weight)
    np.testing.assert_allclose(network.logits(x), expected, atol=1e-5)


@pytest.mark.parametrize("kind", ["gru", "lstm"])
def test_a_state_that_forward_takes_is_asked_for_and_used(kind):
    class Streaming(Model):
        def forward(self, x, state):
            states, state = self.rnn(x, state)
            return self.out(states[:, -1]), state

    module = Streaming(None, rnn=CELLS[kind](batch_first=True, num_layers=2), out=head())
    with pytest.raises(InputError, match="add --initial-state"):
        load(module)
    network = hv.load(module, example=sequences(), initial_state="zero")
    assert_same_logits(network, lambda x: module(x, None)[0])
    h, c = torch.linspace(-1, 1, 2 * 3 * 2 * UNITS).view(2, 3, 2, UNITS)
    given = {"h": h, "c": c} if kind == "lstm" else {"h": h}
    state = (h.transpose(0, 1), c.transpose(0, 1)) if kind == "lstm" else h.transpose(0, 1)
    network = hv.load(module, example=sequences(), initial_state=given)
    assert_same_logits(network, lambda x: module(x, state)[0])


@pytest.mark.parametrize("kind", ["gru", "lstm"])
@pytest.mark.parametrize("trained", [False, True])
def test_a_state_that_is_kept_between_calls_is_asked_for_and_used(kind, trained):
    def forward(m, x):
        states, m.state = m.rnn(x, m.state)
        return m.out(states[:, -1])

    def from_state(x, state):
        return module.out(module.rnn(x, state)[0][:, -1])

    module = Model(forward, rnn=CELLS[kind](batch_first=True), out=head(), state=None)
    if trained:
        module(sequences())
    left = module.state
    with pytest.raises(InputError, match="add --initial-state"):
        load(module)
    network = hv.load(module, example=sequences(1), initial_state="zero")
    assert_same_logits(network, lambda x: from_state(x, None))
    h, c = torch.linspace(-1, 1, 2 * 3 * UNITS).view(2, 3, 1, UNITS)
    given = {"h": h, "c": c} if kind == "lstm" else {"h": h}
    state = (h.transpose(0, 1), c.transpose(0, 1)) if kind == "lstm" else h.transpose(0, 1)
    network = hv.load(module, example=sequences(), initial_state=given)
    assert_same_logits(network, lambda x: from_state(x, state))
    assert module.state is left


def test_a_state_that_forward_does_not_read_is_refused():
    class Padded(Model):
        def forward(self, x, lengths=None):
            return self.function(self, x)

    inner = classifier("gru")
    for module in (inner, Padded(inner.function, rnn=inner.rnn, out=inner.out)):
        with pytest.raises(InputError, match="reads no state"):
            hv.load(module, example=sequences(), initial_state={"h": torch.ones(1, UNITS)})


def test_a_module_with_an_output_at_each_step_takes_any_length():
    module = around_states(lambda m, h: h)
    assert_same_logits(load(module), module, 9)


def test_another_process_needs_neither_torch_nor_the_modules_class():
    module = classifier("relu")
    sent = pickle.dumps(load(module).portable(6))
    assert b"torch" not in sent
    assert_same_logits(pickle.loads(sent), module, 6)


def test_a_long_module_is_forecast_and_not_unrolled():
    network = hv.load(classifier("relu"), example=torch.zeros(1, LONG, FEATURES))
    assert network.expected_size(LONG) == network.unroll(LONG).size
