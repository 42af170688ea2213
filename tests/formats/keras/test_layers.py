"""Each kind of layer and of graph, against Keras itself."""

import numpy as np
import pytest

from hybrid_verifier.errors import InputError, UnsupportedModelError
from hybrid_verifier.formats.models import load
from hybrid_verifier.network.network import squashed
from keras_models import both, edited, keras, layers, outputs, randomised, saved, sequential

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:.*with a mask")

L, ops = layers, keras.ops
X = np.random.default_rng(0).normal(size=(3, 6, 4)).astype(np.float32)
TOKENS = np.array([[3, 1, 4, 1, 5, 2], [2, 6, 5, 0, 0, 0], [0, 0, 3, 0, 1, 6]])
PADDED = np.where(TOKENS[..., None], X, 0)


def chain(x, *stack):
    for layer in stack:
        x = layer(x)
    return x


def steps(kind, units=3, **options):
    return kind(units, return_sequences=True, **options)


def mask_of(x):
    return ops.any(ops.not_equal(x, 0), axis=-1)


def pooled_by_attention(x):
    h = steps(L.GRU)(x)
    scores = chain(h, L.Dense(2, activation="tanh"), L.Dense(1))
    repeated = chain(scores, L.Flatten(), L.Activation("softmax"), L.RepeatVector(3))
    weighted = ops.sum(L.Multiply()([h, L.Permute((2, 1))(repeated)]), axis=1)
    return L.Concatenate()([L.Flatten()(L.Dot(1)([L.Softmax(1)(scores), h])), weighted])


def attention_layers(x):
    h, k = steps(L.SimpleRNN)(x), L.Dense(3)(x)
    h = L.Attention(use_scale=True)([h, h], use_causal_mask=True)
    h = L.AdditiveAttention()([h[:, :2], h, k])
    return L.Attention(use_scale=True, score_mode="concat")([h, k])


def transformer(x):
    h = L.LayerNormalization()(x + L.MultiHeadAttention(2, 3)(x, x, use_causal_mask=True))
    attend = L.MultiHeadAttention(2, 2, value_dim=3, use_bias=False, output_shape=2)
    h, scores = attend(query=h[:, -2:], value=h, key=x, return_attention_scores=True)
    return L.Dense(2)(L.Concatenate()([L.Flatten()(h), scores[:, 0, 1, :2]]))


def branches(x):
    shared, h = L.Dense(4, activation="selu"), steps(L.LSTM, 4)(x)
    a, b = L.Add()([x, h]), shared(shared(h))
    merges = [kind()([a, b]) for kind in (L.Subtract, L.Average, L.Maximum, L.Minimum)]
    gated = L.Multiply()([a, L.Dense(4, activation="sigmoid")(L.GlobalMaxPooling1D()(b))])
    cosines = L.Dot(2, normalize=True)([a[:, :1], b])
    return L.Concatenate()([L.GRU(2)(L.Concatenate()([*merges, gated])), L.Flatten()(cosines)])


def encoder_and_decoder(x):
    _, *state = both(L.LSTM(2, return_state=True))(x)
    h, c = L.Concatenate()(state[::2]), L.Concatenate()(state[1::2])
    decoded = steps(L.LSTM, 4)(L.RepeatVector(3)(h), initial_state=[h, c])
    return L.Add()(list(both(steps(L.GRU), merge_mode=None)(decoded)))


def fed_back(x):
    (y, h), decoder, head = L.GRU(3, return_state=True)(x), L.GRU(3), L.Dense(1)
    forecasts = [head(y)]
    for _ in range(2):
        h = decoder(L.Reshape((1, 1))(forecasts[-1]), initial_state=h)
        forecasts.append(head(h))
    return L.Concatenate()(forecasts)


def nested(x):
    start = keras.Input((6, 4))
    inner = keras.Sequential([keras.Input((6, 4)), both(steps(L.GRU, 2)), L.BatchNormalization()])
    block = keras.Model(start, L.Dense(4)(inner(start)) + start)
    each = keras.Sequential([keras.Input((2, 4)), L.Conv1D(2, 2), L.Flatten(), L.Dense(2)])
    y = chain(block(x), L.Reshape((3, 2, 4)), L.TimeDistributed(each), L.UpSampling1D(2))
    return block(L.Dense(4)(y))


def arithmetic(x):
    a, b = ops.split(steps(L.GRU, 4)(x * 0.3 - np.arange(4, dtype="float32")), 2, axis=-1)
    y = ops.concatenate([ops.square(a) / 3, 1 - ops.abs(b), ops.maximum(a, 0.1)], axis=-1)
    y = ops.matmul(ops.softmax(ops.transpose(y, (0, 2, 1))), ops.clip(-a, -0.2, 0.3))
    ends = [ops.mean(y, axis=1), ops.max(ops.tanh(y), axis=1), y[..., -1, :]]
    return ops.squeeze(ops.expand_dims(ops.stack(ends, axis=1), -1), -1)


GRAPHS = {
    "convolutions": lambda x: chain(
        x,
        L.Conv1D(4, 2, padding="causal", dilation_rate=2, activation="relu"),
        L.Conv1D(4, 3, padding="same", groups=2, use_bias=False),
        L.ZeroPadding1D((1, 2)),
        L.SeparableConv1D(3, 2, depth_multiplier=2),
        L.DepthwiseConv1D(3, strides=2, padding="same", depth_multiplier=2),
        L.Cropping1D((1, 0)),
        L.LSTM(2),
    ),
    "transposed": lambda x: chain(
        x,
        L.MaxPooling1D(3, 2, padding="same"),
        L.Conv1DTranspose(2, 3, strides=2, padding="same"),
        L.AveragePooling1D(4, 2, padding="same"),
        L.Conv1DTranspose(2, 2, strides=3),
        L.Conv1DTranspose(1, 4, strides=2, padding="same"),
        L.Conv1DTranspose(1, 3, strides=2, output_padding=1),
        L.UpSampling1D(2),
    ),
    "spectrogram": lambda x: chain(
        x,
        L.Reshape((6, 4, 1)),
        L.Conv2D(2, (3, 2), padding="same", activation="relu"),
        L.BatchNormalization(),
        L.ZeroPadding2D(((0, 1), (2, 0))),
        L.MaxPooling2D((1, 2)),
        L.SeparableConv2D(2, 2),
        L.UpSampling2D((1, 2)),
        L.Conv2DTranspose(2, (1, 2)),
        L.Cropping2D(((1, 0), (0, 1))),
        L.AveragePooling2D(2, 1),
        L.TimeDistributed(L.Flatten()),
        both(L.GRU(2)),
    ),
    "channels first": lambda x: chain(
        x,
        L.Permute((2, 1)),
        L.Conv1D(3, 2, data_format="channels_first"),
        L.BatchNormalization(axis=1),
        L.MaxPooling1D(data_format="channels_first"),
        L.Flatten(data_format="channels_first"),
    ),
    "subsequences": lambda x: chain(
        x,
        L.Reshape((2, 3, 4)),
        L.ConvLSTM1D(2, 2, return_sequences=True),
        L.TimeDistributed(steps(L.GRU, 2)),
        L.GlobalAveragePooling2D(),
    ),
    "normalisations": lambda x: chain(
        x,
        L.Normalization(mean=[1, 2, 3, 4], variance=[4, 3, 2, 1]),
        L.Rescaling(0.3, -1),
        steps(L.LSTM),
        L.LayerNormalization(),
        L.PReLU(shared_axes=[1]),
        L.LayerNormalization(axis=[1, 2], center=False),
        L.Normalization(mean=2, variance=9, axis=None, invert=True),
    ),
    "tagger": lambda x: chain(x, steps(L.GRU), L.TimeDistributed(L.Dense(3, "softmax"))),
    "autoencoder": lambda x: chain(x, L.LSTM(2), L.RepeatVector(6), steps(L.LSTM), L.Dense(4)),
    "pooled by attention": pooled_by_attention,
    "attention layers": attention_layers,
    "transformer": transformer,
    "branches": branches,
    "encoder and decoder": encoder_and_decoder,
    "fed back": fed_back,
    "nested": nested,
    "arithmetic": arithmetic,
}


def residual(x):
    h = L.Multiply()([L.Add()([x, L.Dense(4)(x)]), L.Dense(4, activation="sigmoid")(x)])
    return L.GRU(2)(L.Concatenate()([h, x]))


MASKED = {
    "last state": lambda x: L.LSTM(3)(x),
    "backwards": lambda x: L.GRU(3, go_backwards=True)(L.Dense(3)(x)),
    "every step": lambda x: steps(L.GRU)(x),
    "zeros": lambda x: steps(L.SimpleRNN, zero_output_for_mask=True)(x),
    "both ways": lambda x: both(steps(L.LSTM))(x),
    "both ends": lambda x: both(L.GRU(2))(x),
    "stacked": lambda x: chain(x, both(steps(L.GRU)), L.TimeDistributed(L.Dense(2)), L.LSTM(2)),
    "mean": lambda x: chain(x, L.Dense(3), L.LayerNormalization(), L.GlobalAveragePooling1D()),
    "lost": lambda x: chain(x, L.Conv1D(2, 2), L.GRU(2)),
    "from a state": lambda x: L.GRU(4)(x, initial_state=L.GlobalMaxPooling1D()(x)),
    "residual": residual,
    "attention": lambda x: L.Attention()([L.Dense(4)(x), x], use_causal_mask=True),
    "heads": lambda x: L.GlobalAveragePooling1D()(L.Add()([x, L.MultiHeadAttention(2, 2)(x, x)])),
    "heads that drop": lambda x: L.MultiHeadAttention(1, 2, dropout=0.1)(L.Dense(2)(x), x),
    "within": lambda x: keras.Sequential([keras.Input((6, 4)), L.Dense(2), L.GRU(2)])(x),
}


def functional(graph, shape=(6, 4), dtype=None):
    start = keras.Input(shape, dtype=dtype)
    return randomised(keras.Model(start, graph(start)))


def assert_alike(network, x, expected, **given):
    ours = squashed(network.logits(x, **given), network.squashing, network.softmax_width)
    np.testing.assert_allclose(ours, expected.reshape(len(x), -1), atol=3e-5, rtol=1e-5)


@pytest.mark.parametrize("name", GRAPHS)
def test_a_graph_gives_keras_outputs_from_both_formats(name, tmp_path):
    model = functional(GRAPHS[name])
    for suffix in (".keras", ".h5"):
        assert_alike(load(saved(model, tmp_path, suffix)), X, outputs(model, X))


@pytest.mark.parametrize("name", MASKED)
def test_masked_steps_count_as_they_do_in_keras(name, tmp_path):
    model = functional(lambda x: MASKED[name](L.Masking()(x)))
    assert_alike(load(saved(model, tmp_path)), PADDED, outputs(model, PADDED))
    model = functional(lambda x: MASKED[name](L.Embedding(7, 4, mask_zero=True)(x)), (6,), "int32")
    assert_alike(load(saved(model, tmp_path, ".h5")), TOKENS, outputs(model, TOKENS))


def test_a_mask_passes_a_recurrent_layer_as_in_the_release_that_saved_it(tmp_path):
    model = sequential(L.Masking(-1.5), steps(L.GRU), L.LSTM(2), shape=(None, 4))
    path, x = saved(model, tmp_path, ".h5"), np.where(TOKENS[..., None], X, np.float32(-1.5))
    assert_alike(load(path), x, outputs(model, x))
    unpadded = [outputs(model, row[None, kept > 0]) for row, kept in zip(x, TOKENS, strict=True)]
    assert_alike(load(edited(path, lambda config: None, "3.8.0")), x, np.array(unpadded))


def test_what_an_older_attention_gives_for_a_masked_query_is_not_read(tmp_path):
    def graph(x):
        x = L.Masking()(x)
        return L.GlobalMaxPooling1D()(L.MultiHeadAttention(1, 2)(x, x))

    path = saved(model := functional(graph), tmp_path, ".h5")
    network = load(edited(path, lambda config: None, "3.5.0"))
    assert_alike(network, X, outputs(model, X))
    with pytest.raises(UnsupportedModelError, match="gives at a masked step"):
        network.logits(PADDED)


def test_a_mask_that_depends_on_the_order_of_the_layers_is_refused(tmp_path):
    def taken(x):
        x = L.Masking()(x)
        return L.Add()([L.MultiHeadAttention(1, 2)(x, x), steps(L.GRU, 4)(x)])

    def given(x):
        inner = keras.Sequential([keras.Input((6, 4)), L.GRU(2)])
        return L.Add()([inner(x, mask=mask_of(x)), L.GRU(2)(x)])

    for graph in (taken, given):
        with pytest.raises(UnsupportedModelError, match="changes the mask of"):
            load(saved(functional(graph), tmp_path))


def test_a_mask_that_is_an_argument_counts(tmp_path):
    def graph(x):
        starts, mask = [keras.Input((6, 4)) for _ in "ab"], mask_of(x)
        inner = keras.Model(starts, L.Add()([L.GRU(4)(start) for start in starts]))
        h = L.Dense(4)(L.Masking()(x))
        attended = L.Attention()([h, h], mask=[None, mask])
        return inner([attended, L.Dense(4)(x)], mask=[None, mask])

    model = functional(graph)
    assert_alike(load(saved(model, tmp_path)), PADDED, outputs(model, PADDED))


def test_keras_3_10_hands_on_no_mask_that_was_an_argument(tmp_path):
    model = functional(lambda x: L.GRU(2)(steps(L.GRU)(x, mask=mask_of(x))))
    network = load(edited(saved(model, tmp_path, ".h5"), lambda config: None, "3.10.0"))
    assert_alike(network, PADDED, outputs(model, PADDED))


def test_an_argument_without_a_name_is_not_ignored(tmp_path):
    def pooled(x):
        return L.GlobalAveragePooling1D()(x, mask_of(x))

    with pytest.raises(UnsupportedModelError, match="called with further arguments"):
        load(saved(functional(pooled), tmp_path))


def test_what_depends_on_the_backend_is_refused_where_the_output_reads_it(tmp_path):
    model, unrolled = (
        sequential(L.Masking(), both(steps(L.SimpleRNN, unroll=unroll)), shape=(6, 4))
        for unroll in (False, True)
    )
    network, even = load(saved(unrolled, tmp_path)), X * np.float32([[0], [1], [1], [1], [1], [0]])
    assert_alike(network, even, outputs(model, even))
    with pytest.raises(UnsupportedModelError, match="unroll=False"):
        network.logits(PADDED)

    start = keras.Input((6, 4), batch_size=1)
    model = keras.Model(start, chain(start, L.Masking(), steps(L.GRU, stateful=True)))
    path = saved(randomised(model), tmp_path)
    assert_alike(load(path, initial_state="zero"), even[:1], outputs(model, even[:1]))
    with pytest.raises(UnsupportedModelError, match="pad at the other end"):
        load(path, initial_state={"h": np.ones((1, 3))}).logits(even[0])


def test_a_cast_does_not_silently_drop_a_mask(tmp_path):
    model = functional(lambda x: L.GRU(2)(ops.cast(L.Masking()(x), "float32")))
    with pytest.raises(UnsupportedModelError, match="casts a masked tensor"):
        load(saved(model, tmp_path))


def test_a_text_model_is_read_from_its_tokens_on(tmp_path):
    def with_text(config):
        settings = {"output_mode": "int", "output_sequence_length": 6, "ragged": False}
        layer = {"class_name": "TextVectorization", "config": settings | {"trainable": True}}
        start = config["config"]["layers"][0]
        start["config"].update(batch_shape=[None, 1], dtype="string")
        config["config"]["layers"].insert(1, layer)

    model = sequential(L.Embedding(7, 3), L.SpatialDropout1D(0.5), L.GRU(2), shape=(6,))
    network = load(edited(saved(model, tmp_path, ".h5"), with_text))
    assert_alike(network, TOKENS, outputs(model, TOKENS))
    assert "inputs are the tokens" in network.notes[0]


def test_a_decoders_input_has_any_length(tmp_path):
    starts = keras.Input((None, 4)), keras.Input((None, 2), name="said")
    decoded = steps(L.GRU)(starts[1], initial_state=L.GRU(3)(starts[0]))
    model = randomised(keras.Model(starts, L.Dense(2, "softmax")(decoded)))
    network = load(saved(model, tmp_path))
    for said in (X[:, :1, :2], X[:, 1:, 2:]):
        assert_alike(network, X, outputs(model, [X, said]), static={"said": said})
    with pytest.raises(InputError, match="steps of 2 numbers"):
        network.logits(X, static={"said": X[:, 0, :3]})
    with pytest.raises(InputError, match="also takes 'said'"):
        network.logits(X)


def test_further_inputs_are_held_still(tmp_path):
    shapes = {"age": (2,), "x": (6, 4), "shop": (1,), "plan": (3, 2)}
    age, x, shop, plan = starts = [keras.Input(shape, name=name) for name, shape in shapes.items()]
    state = L.GRU(2)(x, initial_state=L.Dense(2)(age))
    parts = [L.GRU(2)(plan, initial_state=state), L.Flatten()(L.Embedding(7, 2)(shop)), age]
    model = randomised(keras.Model(starts, L.Dense(2)(L.Concatenate()(parts))))
    static = {"age": X[:, 0, :2], "shop": TOKENS[:, :1], "plan": X[:, :3, 2:]}
    expected = outputs(model, [static.get(name, X) for name in shapes])
    network = load(saved(model, tmp_path))
    assert network.statics == (("age", 2), ("shop", 1), ("plan", 6))
    assert_alike(network, X, expected, static=static)


def test_an_adapted_normalisation_and_a_wide_window_take_any_length(tmp_path):
    norm = L.Normalization()
    model = sequential(norm, L.Conv1D(2, 8), L.GRU(2), shape=(None, 4))
    norm.adapt(3 * X + 1)
    x = np.tile(X, (1, 2, 1))
    for suffix in (".keras", ".h5"):
        assert_alike(load(saved(model, tmp_path, suffix)), x, outputs(model, x))


def test_a_layer_that_nested_models_share_has_its_weights_in_both(tmp_path):
    shared = L.Dense(4)
    first, second = (keras.Sequential([keras.Input((6, 4)), shared]) for _ in "ab")
    model = functional(lambda x: L.GRU(2)(first(x) * second(2 * x)))
    assert_alike(load(saved(model, tmp_path)), X, outputs(model, X))


@pytest.mark.parametrize(
    ("given", "dtype", "precision", "notes"),
    [
        ("float64", "float64", "float64", 0),
        ("float32", "float64", "float32", 0),
        ("float32", "mixed_bfloat16", "float32", 1),
    ],
)
def test_the_types_give_the_precision(given, dtype, precision, notes, tmp_path):
    model = functional(L.Conv1D(2, 2, dtype=dtype), dtype=given)
    network = load(saved(model, tmp_path))
    assert (network.precision, len(network.notes)) == (precision, notes)


def test_an_operations_number_is_rounded_as_the_model_rounds_it(tmp_path):
    for dtype in ("float32", "float64"):
        network = load(saved(functional(lambda x: x * 0.1, (1, 1), dtype), tmp_path))
        assert network.logits(np.ones((1, 1))).item() == np.array(0.1, dtype).item()
