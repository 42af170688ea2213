"""Proofs, radii and hardening of Keras graphs."""

import numpy as np
import pytest
import torch

from cli.commands import invoke
from hybrid_verifier.hardening.trainee import Trainee
from hybrid_verifier.runs.asking.subject import Subject
from keras_models import X, keras, layers, outputs, randomised, saved, sequential

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:.*with a mask")


def convolved():
    stack = layers.Conv1D(3, 2, padding="causal", activation="relu"), layers.MaxPooling1D()
    return sequential(*stack, layers.GRU(2), layers.Dense(2, activation="softmax")), X[:1]


def attended():
    start = keras.Input((4,), dtype="int32")
    h = layers.LayerNormalization()(layers.Embedding(5, 3, mask_zero=True)(start))
    h = layers.GlobalAveragePooling1D()(layers.Attention()([h, h]))
    return randomised(keras.Model(start, layers.Dense(2)(h))), np.array([[3, 1, 4, 0]])


def subsequences():
    each = keras.Sequential([keras.Input((2, 3)), layers.Conv1D(2, 2), layers.Flatten()])
    stack = layers.TimeDistributed(each), layers.GRU(2), layers.Dense(2)
    return sequential(*stack, shape=(2, 2, 3)), X[:1].reshape(1, 2, 2, 3)


def masked():
    both = layers.Bidirectional(layers.LSTM(2))
    return sequential(layers.Masking(), both, layers.Dense(2)), X[:1] * [[0], [1], [1], [0]]


def assert_certified(path, x, folder, *words):
    np.save(inputs := folder / "x.npy", x)
    ran = invoke("verify", path, inputs, "--certify", "--jobs", 1, "--out", folder / "out", *words)
    assert ran.status == 0, ran
    (certificate,) = folder.glob("out/certificates/*.hvc")
    assert (ran := invoke("check", certificate, path)).status == 0, ran
    return inputs


@pytest.mark.parametrize("make", [convolved, attended, subsequences, masked])
def test_a_proof_is_checked(make, tmp_path):
    model, x = make()
    assert_certified(saved(model, tmp_path), x, tmp_path, "--eps", 1e-3)


def test_a_state_moves_in_a_graph(tmp_path):
    start, state = keras.Input((4, 3)), keras.Input((2,))
    h = layers.GRU(2)(layers.Conv1D(2, 2)(start), initial_state=state)
    model = randomised(keras.Model([start, state], layers.Dense(2)(h)))
    words = "--eps", 1e-3, "--initial-state", "zero", "--state-eps", 1e-3
    assert_certified(saved(model, tmp_path), X[:1], tmp_path, *words)


def test_a_decoders_input_of_any_length_is_in_the_certificate(tmp_path):
    starts = keras.Input((None, 3)), keras.Input((None, 3))
    h = layers.GRU(2)(starts[1], initial_state=layers.GRU(2)(starts[0]))
    model = randomised(keras.Model(starts, layers.Dense(2)(h)))
    np.save(said := tmp_path / "said.npy", X[1:2, :2])
    assert_certified(saved(model, tmp_path), X[:1], tmp_path, "--eps", 1e-3, "--static", said)


def test_no_radius_is_proved_at_which_a_frame_can_vanish(tmp_path):
    """The label stays at every radius, unless the only frame is skipped."""
    model = sequential(layers.Masking(), layers.SimpleRNN(1), layers.Dense(2), shape=(2, 1))
    model.set_weights([*map(np.array, ([[0.01]], [[0]], [2], [[1, 0]], [0, 0.5]))])
    x = np.array([[[0.25], [0]]], np.float32)
    assert [outputs(model, y).argmax() for y in (x, -x, 0 * x)] == [0, 0, 1]
    inputs = assert_certified(path := saved(model, tmp_path), x, tmp_path, "--eps", 0.24)
    words = path, inputs, "--json", "--jobs", 1, "--timeout", 2
    (result,) = invoke("verify", *words, "--eps", 0.25).lines
    assert result["verdict"] != "verified"
    (found,) = invoke("radius", *words).lines
    assert 0.1 < found["radius_lower"] < 0.25, found


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_hardening_moves_the_weights_of_a_graph_as_keras_reads_them(suffix, tmp_path):
    start, norm = keras.Input((4, 3)), layers.Normalization()
    norm.adapt(X)
    h = layers.LayerNormalization()(layers.SeparableConv1D(3, 2)(norm(start)))
    h = layers.MultiHeadAttention(2, 2)(h, layers.AdditiveAttention(use_scale=False)([h, h]))
    model = randomised(keras.Model(start, layers.Dense(2)(layers.GRU(2)(h))))
    np.savez(data := tmp_path / "data.npz", x=X, y=[0, 1, 0, 1, 1])
    subject, out = Subject.of(saved(model, tmp_path, suffix), data), tmp_path / f"new{suffix}"
    trainee = Trainee(subject, 0.1, out)
    used = torch.tensor(trainee.batches.model.marks.used)
    flat = trainee.start + 0.1 * used
    out.write_bytes(trainee.dump(flat.numpy()))
    (batch,) = trainee.batches.of([*range(len(X))], flat)
    hardened = keras.saving.load_model(out)
    np.testing.assert_allclose(batch.outputs(batch.changes.clean), outputs(hardened), atol=1e-4)
    pairs = zip(model.trainable_weights, hardened.trainable_weights, strict=True)
    assert [old.path for old, new in pairs if torch.equal(old.value, new.value)] == []
