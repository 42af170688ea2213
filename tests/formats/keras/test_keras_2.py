"""What only Keras 2 writes, made by editing a file of Keras 3."""

import h5py
import numpy as np
import pytest

from hybrid_verifier.formats.models import load
from keras_models import X, edited, keras, layers, outputs, randomised, saved, sequential

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:.*with a mask")


@pytest.mark.parametrize(("kind", "gates"), [("LSTM", 4), ("GRU", 3)])
def test_a_cudnn_layer_has_its_own_layout_and_two_biases(kind, gates, tmp_path):
    def as_cudnn(model):
        entry = model["config"]["layers"][1]
        kept = ("name", "units", "return_sequences", "go_backwards", "stateful")
        entry.update(class_name=f"CuDNN{kind}", config={k: entry["config"][k] for k in kept})

    def convert(name, array):
        if name.endswith("kernel"):
            blocks = np.hsplit(array[()], gates)
            array[...] = np.hstack([block.T.reshape(block.shape) for block in blocks])
        elif name.endswith("bias"):
            biases[array.name] = array[()]

    model, biases = sequential(getattr(layers, kind)(2)), {}
    with h5py.File(path := saved(model, tmp_path, ".h5"), "r+") as file:
        file.visititems(convert)
        ((name, bias),) = biases.items()
        del file[name]
        file[name] = bias.ravel() if kind == "GRU" else np.concatenate([bias - 1, 0 * bias + 1])
    network = load(edited(path, as_cudnn, "2.2.4"))
    np.testing.assert_allclose(network.logits(X), outputs(model), atol=1e-5)


def test_tensorflows_operations_and_states_among_the_inputs(tmp_path):
    def operation(function, call, kind="TFOpLambda"):
        config = {"name": function, "trainable": True, "function": function}
        return {"class_name": kind, "config": config, "inbound_nodes": [call]}

    def as_keras_2(model):
        entries = {entry["name"]: entry for entry in model["config"]["layers"]}
        entries["first"]["inbound_nodes"] = [[["x", 0, 0, {}]]]
        entries["second"]["inbound_nodes"] = [[["x", 0, 0, {}], ["first", 0, 0, {}]]]
        last = {"slice_spec": [{"start": None, "stop": None, "step": None}, -1]}
        model["config"]["layers"] += [
            operation("math.reduce_mean", ["second", 0, 0, {"axis": 1}]),
            operation("__operators__.getitem", ["second", 0, 0, last], "SlicingOpLambda"),
            operation(
                "math.subtract", ["_CONSTANT_VALUE", -1, 1, {"y": ["math.reduce_mean", 0, 0]}]
            ),
            operation("concat", [[k, 0, 0, {"axis": -1}] for k in ends]),
        ]
        model["config"]["output_layers"] = [["concat", 0, 0]]

    start, ends = keras.Input((4, 3), name="x"), ("math.subtract", "__operators__.getitem")
    second = layers.GRU(2, return_sequences=True, name="second")
    model = keras.Model(start, second(start, initial_state=layers.GRU(2, name="first")(start)))
    network = load(edited(saved(randomised(model), tmp_path, ".h5"), as_keras_2, "2.9.0"))
    y = outputs(model)
    np.testing.assert_allclose(network.logits(X), np.hstack([1 - y.mean(1), y[:, -1]]), atol=1e-5)
