import shutil

import h5py
import numpy as np
import pytest
from scipy.special import softmax

from hybrid_verifier.errors import ChoiceError, InputError, UnsupportedModelError
from hybrid_verifier.formats.keras import hdf5
from hybrid_verifier.formats.keras.model import read_keras
from hybrid_verifier.formats.models import load
from keras_models import X, both, edited, keras, layers, outputs, randomised, saved, sequential

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:.*with a mask")

STACKS = {
    "simple": lambda: [
        layers.SimpleRNN(5, activation="relu", return_sequences=True, dropout=0.5),
        layers.SimpleRNN(4, use_bias=False),
    ],
    "lstm": lambda: [
        layers.LSTM(5, return_sequences=True, recurrent_activation="hard_sigmoid"),
        layers.LSTM(4, activation="relu"),
    ],
    "gru": lambda: [
        layers.GRU(5, return_sequences=True, reset_after=False),
        layers.GRU(4, return_sequences=True, use_bias=False),
        layers.GRU(4),
    ],
    "backwards": lambda: [
        layers.GRU(4, go_backwards=True, return_sequences=True),
        both(
            layers.SimpleRNN(3, go_backwards=True, return_sequences=True),
            backward_layer=layers.SimpleRNN(3, return_sequences=True),
        ),
        layers.LSTM(3, go_backwards=True),
    ],
    "merges": lambda: [
        both(layers.LSTM(3, return_sequences=True), merge_mode="sum"),
        both(layers.GRU(3, return_sequences=True), merge_mode="mul"),
        both(layers.SimpleRNN(3), merge_mode="ave"),
    ],
    "unlike directions": lambda: [
        both(layers.LSTM(3, use_bias=False), backward_layer=layers.GRU(2, go_backwards=True))
    ],
    "cell": lambda: [layers.RNN(layers.GRUCell(4))],
    "around": lambda: [
        layers.BatchNormalization(),
        layers.TimeDistributed(layers.Dense(4, activation="leaky_relu")),
        layers.LSTM(4, return_sequences=True),
        layers.TimeDistributed(layers.BatchNormalization(center=False)),
        layers.SpatialDropout1D(0.5),
        layers.GlobalAveragePooling1D(),
        layers.Dense(5, use_bias=False),
        layers.BatchNormalization(scale=False, epsilon=0.1),
        layers.LeakyReLU(0.1),
        layers.Dense(5, activation=layers.ReLU(max_value=0.5)),
        layers.Activation("sigmoid"),
    ],
    "smooth": lambda: [
        layers.SimpleRNN(4, activation="elu", return_sequences=True),
        layers.GlobalMaxPooling1D(),
        *(layers.Dense(4, activation=name) for name in ("gelu", "swish", "softplus")),
        layers.Dense(4),
        layers.ELU(0.4),
    ],
    "reshaped": lambda: [
        layers.Reshape((-1, 6)),
        layers.SimpleRNN(3, return_sequences=True),
        layers.Flatten(),
    ],
}


@pytest.mark.parametrize("name", STACKS)
def test_a_sequential_model_gives_keras_outputs_from_both_formats(name, tmp_path):
    model = sequential(*STACKS[name](), layers.Dense(3))
    for suffix in (".keras", ".h5"):
        network = load(saved(model, tmp_path, suffix))
        assert (network.steps, network.features, network.squashing) == (4, 3, None)
        np.testing.assert_allclose(network.logits(X), outputs(model), atol=1e-5)


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_a_functional_chain_takes_any_length(suffix, tmp_path):
    start = keras.Input((None, 3))
    state = both(layers.LSTM(3), name="backward_and_forward")(layers.Dense(4, name="z")(start))
    model = randomised(keras.Model(start, layers.Dense(2, name="a")(layers.Dropout(0.5)(state))))
    network = load(saved(model, tmp_path, suffix))
    for x in (X, X[:, :2]):
        np.testing.assert_allclose(network.logits(x), outputs(model, x), atol=1e-5)


@pytest.mark.parametrize(
    "stack",
    [
        lambda: [layers.GRU(2, return_sequences=True), layers.TimeDistributed(layers.Dense(2))],
        lambda: [layers.GRU(2), layers.Dense(6), layers.Reshape((3, 2))],
        lambda: [layers.GRU(2, return_sequences=True), layers.Dense(2), layers.Flatten()],
        lambda: [layers.GRU(2), layers.Dense(3, activation="softmax"), layers.Reshape((3, 1))],
    ],
)
def test_a_sequence_of_outputs_is_one_flat_vector(stack, tmp_path):
    model = sequential(*stack())
    network = load(saved(model, tmp_path))
    ours = softmax(network.logits(X), axis=1) if network.squashing else network.logits(X)
    np.testing.assert_allclose(ours, outputs(model).reshape(5, -1), atol=1e-5)
    assert network.per_step == (network.squashing is None)


def test_a_flat_input_takes_the_frames_of_its_reshape(tmp_path):
    model = sequential(layers.Reshape((4, 3)), layers.GRU(2), shape=(12,))
    expected = outputs(model, X.reshape(5, 12))
    np.testing.assert_allclose(load(saved(model, tmp_path)).logits(X), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("squashing", "ending"),
    [
        ("softmax", lambda: [layers.Dense(3, activation="softmax")]),
        ("softmax", lambda: [layers.Dense(3), layers.Softmax()]),
        ("log_softmax", lambda: [layers.Dense(3), layers.Activation("log_softmax")]),
        ("sigmoid", lambda: [layers.Dense(1, activation="sigmoid"), layers.Flatten()]),
        ("sigmoid", lambda: [layers.Dense(1), layers.Activation("sigmoid")]),
    ],
)
def test_a_final_squashing_is_recorded_and_left_out(squashing, ending, tmp_path):
    model = sequential(layers.SimpleRNN(3), *ending())
    network = load(saved(model, tmp_path))
    assert network.squashing == squashing
    squashed = outputs(layers.Activation(squashing), network.logits(X))
    np.testing.assert_allclose(squashed, outputs(model), atol=1e-5)


def test_a_keras_2_file_has_its_own_layout_and_hard_sigmoid(tmp_path):
    def as_keras_2(model):
        start, *model["config"] = model["config"]["layers"]
        model["config"][0]["config"]["batch_input_shape"] = start["config"]["batch_shape"]

    def old_hard_sigmoid(y):
        return keras.ops.clip(0.2 * y + 0.5, 0, 1)

    path = saved(sequential(layers.LSTM(3, recurrent_activation="hard_sigmoid")), tmp_path, ".h5")
    expected = outputs(sequential(layers.LSTM(3, recurrent_activation=old_hard_sigmoid)))
    assert not np.allclose(load(path).logits(X), expected, atol=1e-3)
    network = load(edited(path, as_keras_2, "2.1.6"))
    np.testing.assert_allclose(network.logits(X), expected, atol=1e-5)


def test_a_keras_2_functional_model_is_followed_through_its_nodes(tmp_path):
    def with_keywords(keywords):
        def edit(model):
            model["class_name"] = "Model"
            model["config"]["layers"][1]["inbound_nodes"] = [[["start", 0, 0, keywords]]]

        return edited(path, edit, "2.4.0")

    start = keras.Input((4, 3), name="start")
    model = randomised(keras.Model(start, layers.GRU(2)(start)))
    path = saved(model, tmp_path, ".h5")
    np.testing.assert_allclose(load(with_keywords({})).logits(X), outputs(model), atol=1e-5)
    with pytest.raises(UnsupportedModelError, match="called with training"):
        load(with_keywords({"training": True}))


@pytest.mark.parametrize(
    "stack",
    [
        lambda: [layers.GRU(2), layers.Dense(2, activation="mish", name="culprit")],
        lambda: [layers.GRU(2), layers.ReLU(threshold=0.5, name="culprit")],
        lambda: [layers.Dense(2), layers.Masking(name="culprit"), layers.GRU(2)],
        lambda: [layers.RNN([layers.GRUCell(2), layers.GRUCell(2)], name="culprit")],
        lambda: [layers.TimeDistributed(layers.GroupNormalization(1), name="culprit")],
        lambda: [layers.GRU(2), layers.Activation("exponential", name="culprit")],
    ],
)
def test_anything_else_is_refused_by_name(stack, tmp_path):
    model = sequential(*stack())
    for suffix in (".keras", ".h5"):
        with pytest.raises(UnsupportedModelError, match="layer culprit"):
            load(saved(model, tmp_path, suffix))


def test_damage_that_hangs_the_hdf5_library_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(hdf5, "_SECONDS", 0.2)
    path = saved(sequential(layers.GRU(2)), tmp_path, ".h5")
    data = bytearray(path.read_bytes())
    # The heap of texts now starts with an entry of no length.
    first = data.index(b"GCOL") + 16
    data[first : first + 16] = bytes(16)
    path.write_bytes(data)
    with pytest.raises(InputError, match="is damaged"):
        load(path)


def test_a_users_class_is_not_taken_for_keras_own(tmp_path):
    class Dense(layers.Dense):
        def call(self, x):
            return 2 * super().call(x)

    with pytest.raises(UnsupportedModelError, match="custom Dense"):
        load(saved(sequential(layers.GRU(2), Dense(2)), tmp_path))


def relu(y):
    return 2 * y


class ReLU(layers.ReLU):
    def call(self, y):
        return 2 * y


class Dense(layers.Dense):
    def get_config(self):
        return super().get_config() | {"scale": 2.0}


class Attention(layers.Layer):
    def build(self, shape):
        self.w = self.add_weight(shape[-1:], name="w")

    def call(self, y):
        return self.w * y


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (lambda: layers.Dense(2, activation=relu), "activation custom relu"),
        (lambda: layers.Dense(2, activation=ReLU()), "activation custom ReLU"),
        (Attention, "custom Attention.*code is not in the file"),
        (lambda: Dense(2), "custom Dense|has scale=2.0"),
        (lambda: layers.Activation("relu", dtype="int32"), "computes in int32"),
    ],
)
def test_what_only_has_a_built_in_name_is_refused_in_both_formats(layer, message, tmp_path):
    model = sequential(layers.GRU(2), layer())
    for suffix in (".keras", ".h5"):
        with pytest.raises(UnsupportedModelError, match=message):
            load(saved(model, tmp_path, suffix))


def test_a_name_that_the_saving_keras_lacked_is_the_users(tmp_path):
    path = saved(sequential(layers.GRU(2, activation="gelu")), tmp_path, ".h5")
    with pytest.raises(UnsupportedModelError, match="activation custom gelu"):
        load(edited(path, lambda config: None, "2.2.4"))


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_frozen_weights_keep_their_places(suffix, tmp_path):
    backward = layers.LSTM(3, go_backwards=True, name="mine")
    model = sequential(
        both(layers.GRU(2, return_sequences=True), name="backward_first"),
        layers.BatchNormalization(),
        layers.SimpleRNN(4, return_sequences=True),
        both(layers.LSTM(3), backward_layer=backward),
    )
    first, norm, simple, last = model.layers
    for part in (first.forward_layer, norm.gamma, simple.cell.kernel, last.forward_layer):
        part.trainable = False
    network = load(saved(model, tmp_path, suffix))
    np.testing.assert_allclose(network.logits(X), outputs(model), atol=1e-5)


def test_bfloat16_weights_keep_their_values(tmp_path):
    model = sequential(layers.Dense(2, dtype="bfloat16"))
    kernel, bias = (weight.value.detach().double().numpy() for weight in model.weights)
    expected = (X @ kernel + bias).reshape(5, -1)
    for suffix in (".keras", ".h5"):
        np.testing.assert_allclose(load(saved(model, tmp_path, suffix)).logits(X), expected)


def rmse(truth, y):
    return keras.ops.sqrt(keras.losses.mean_squared_error(truth, y))


@pytest.mark.parametrize(
    ("loss", "task"),
    [
        ("mse", "values"),
        ([keras.losses.Huber()], "values"),
        (keras.losses.mean_absolute_error, "values"),
        (keras.losses.BinaryCrossentropy(from_logits=True), "labels"),
        ({"head": "sparse_categorical_crossentropy"}, "classes"),
        (rmse, "values"),
        (relu, None),
    ],
)
def test_the_compiled_loss_shows_the_task(loss, task, tmp_path):
    model = sequential(layers.GlobalAveragePooling1D(), layers.Dense(2, name="head"))
    model.compile("sgd", loss)
    for suffix in (".keras", ".h5"):
        network = load(saved(model, tmp_path, suffix))
        assert network.loss
        assert network.trained_for == task


def test_a_stateful_model_starts_from_the_given_state(tmp_path):
    first, last = (
        both(layers.LSTM(2, stateful=True, return_sequences=True)),
        layers.GRU(2, stateful=True),
    )
    model = randomised(keras.Sequential([keras.Input((4, 3), batch_size=5), first, last]))
    path = saved(model, tmp_path)
    with pytest.raises(ChoiceError, match=r"keeps its state between calls .* --initial-state"):
        read_keras(path)
    network = read_keras(path, initial_state="zero")
    np.testing.assert_allclose(network.logits(X), outputs(model), atol=1e-5)
    cells = first.forward_layer, first.backward_layer, last
    h = np.stack([cell.states[0].value.detach() for cell in cells], axis=1)
    c = np.stack([cell.states[1].value.detach() for cell in cells[:2]], axis=1)
    network = read_keras(path, initial_state={"h": h, "c": c})
    np.testing.assert_allclose(network.logits(X), outputs(model), atol=1e-5)


def test_a_call_that_cannot_be_read_is_refused_by_its_cause(tmp_path):
    start = keras.Input((4, 3))
    state = layers.GRU(2)(start)
    for cause, end in {
        "called with training": layers.Dropout(0.5)(state, training=True),
        "holds code, which is never run": layers.Lambda(relu, output_shape=(2,))(state),
        "mixes the sequences": state - keras.ops.mean(state, axis=0),
        "Cos. is not an operation": keras.ops.cos(state),
        "divisor depends on the input": state / layers.Dense(2)(state),
    }.items():
        with pytest.raises(UnsupportedModelError, match=cause):
            load(saved(keras.Model(start, end), tmp_path))


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_one_of_several_outputs_is_asked_for(suffix, tmp_path):
    start = keras.Input((4, 3))
    _, state, _ = layers.LSTM(3, return_sequences=True, return_state=True)(start)
    ends = [layers.Dense(1, name="value")(state), layers.Dense(3, name="action")(state)]
    for given, names in ((ends, ["value", "action"]), ({"b": ends[1], "a": ends[0]}, ["a", "b"])):
        model = randomised(keras.Model(start, given))
        model.compile("sgd", ["mse", "categorical_crossentropy"])
        path, expected = saved(model, tmp_path, suffix), keras.tree.flatten(model(X))
        with pytest.raises(ChoiceError, match=f"--output with one of {', '.join(names)}"):
            load(path)
        for k, task in enumerate(["values", "classes"]):
            for network in (load(path, output=k), load(path, output=names[k])):
                np.testing.assert_allclose(network.logits(X), expected[k].detach(), atol=1e-5)
                assert network.trained_for == task


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_a_state_that_is_an_input_is_asked_for(suffix, tmp_path):
    start, *given = keras.Input((4, 3)), keras.Input((2,)), keras.Input((2,))
    state, *final = layers.LSTM(2, return_state=True)(start, initial_state=given)
    model = randomised(keras.Model([*given, start], [*final, layers.Dense(3)(state)]))
    path, (h, c) = saved(model, tmp_path, suffix), X[:, :2, :2].swapaxes(0, 1)
    with pytest.raises(ChoiceError, match=r"takes its state as an input .* --initial-state"):
        load(path)
    network = load(path, initial_state={"h": h[:, None], "c": c[:, None]})
    np.testing.assert_allclose(network.logits(X), model([h, c, X])[-1].detach(), atol=1e-5)


def test_flags_and_bare_weights_are_refused(tmp_path):
    model = sequential(layers.GRU(2))
    with pytest.raises(InputError, match="leave out --readout"):
        load(saved(model, tmp_path), readout="last")
    model.save_weights(tmp_path / "only.weights.h5")
    with pytest.raises(InputError, match="not save_weights"):
        load(tmp_path / "only.weights.h5")


@pytest.mark.parametrize("trick", ["link", "storage", "virtual", "stray"])
def test_no_weight_comes_from_outside_the_file_or_goes_unused(trick, tmp_path):
    path = saved(sequential(layers.GRU(2)), tmp_path, ".h5")
    other = str(shutil.copy(path, tmp_path / "other.h5"))
    with h5py.File(path, "r+") as file:
        group = file["model_weights"]
        if trick == "link":
            group["extra"] = h5py.ExternalLink(other, "/model_weights")
        elif trick == "storage":
            group.create_dataset("extra", (2,), "f4", external=[(other, 0, 8)])
        elif trick == "virtual":
            group.create_virtual_dataset("extra", h5py.VirtualLayout((2,), "f4"))
        else:
            group["extra"] = np.ones(2)
    cause = "belong to no layer" if trick == "stray" else "never followed"
    with pytest.raises(InputError, match=f"model_weights/extra .*{cause}"):
        load(path)


@pytest.mark.filterwarnings("ignore:You are using a softmax")
def test_a_softmax_over_one_number_is_refused(tmp_path):
    sequential(layers.GRU(2), layers.Dense(1, activation="softmax")).save(tmp_path / "one.keras")
    with pytest.raises(UnsupportedModelError, match="over a single number"):
        load(tmp_path / "one.keras")
