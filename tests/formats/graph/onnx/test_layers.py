"""Windows, normalisations, attention and masks in hand-written graphs, against onnxruntime."""

import gzip

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper
from scipy.special import softmax

import hybrid_verifier as hv
from hybrid_verifier.errors import InputError, UnsupportedModelError
from onnx_graphs import cell_weights, model, node, normal, run, saved, value

STEPS, WIDTH = 7, 4
X = normal(1, STEPS, 3)
KEPT = np.arange(STEPS) % 3 > 0

CONSTANTS = {
    "w": normal(3, WIDTH),
    "u": normal(WIDTH, 1),
    "v": normal(WIDTH),
    "kernel": normal(6, WIDTH, 3),
    "halves": normal(6, 2, 3),
    "each": normal(WIDTH, 1, 3),
    "back": normal(WIDTH, 3, 3),
    "square": normal(2, 1, 3, 2),
    "flat": normal(2, WIDTH, 1, 3),
    "heads": normal(WIDTH, 2, 3),
    "stack": normal(2, WIDTH, 3),
    "bias": normal(6),
    "ones": np.ones(STEPS, np.float32),
    "zeros": np.zeros(STEPS, np.float32),
    "eps": np.float32(1e-3),
    "count": np.float32(WIDTH),
    "scales": np.float32([1, 1, 2.5]),
    "kept": KEPT[:, None],
    "mask": KEPT[:, None].astype(np.float32),
    "far": np.float32(-1e9) * ~KEPT[:, None],
    "never": np.float32(-np.inf),
    "least": np.finfo(np.float32).min,
    "pads": [0, 0, 2, 0, 0, -1],
    "zero": [0],
    "one": [1],
    "two": [2],
    "line": [-1],
}


def chain(text, **attributes):
    """Nodes as `output = Operator inputs`, which read `h`, or `c` with its channels first.

    An output's name is the keyword of that node's attributes.
    """
    nodes = [node("MatMul", "x,w", "h"), node("Transpose", "h", "c", perm=[0, 2, 1])]
    for line in text.split(";"):
        output, _, operator, inputs = line.split()
        nodes.append(node(operator, inputs, output, **attributes.get(output, {})))
    return model(nodes, X.shape, **CONSTANTS)


def conv(text, **attributes):
    return chain(text, y=attributes)


LAST, OVER_STEPS = {"axes": [-1]}, {"axis": 1}
CENTRED = "m = ReduceMean h; d = Sub h,m; q = Mul d,d; s = ReduceMean q; e = Add s,eps; r = Sqrt e"
WEIGHED = "a = Softmax masked; p = Mul a,h; y = ReduceSum p,one"
CASES = {
    "convolution": {
        "causal": conv("y = Conv c,kernel,bias", pads=[4, 0], dilations=[2]),
        "groups": conv("y = Conv c,halves", group=2, strides=[2], auto_pad="SAME_UPPER"),
        "depthwise": conv("y = Conv c,each", group=WIDTH, auto_pad="SAME_LOWER"),
        "transposed": conv("y = ConvTranspose c,back", group=2, strides=[2], pads=[1, 0]),
        "padded out": conv("y = ConvTranspose c,back", strides=[3], output_padding=[2]),
        "same": conv("y = ConvTranspose c,back", strides=[2], auto_pad="SAME_UPPER"),
        "spectrogram": conv("i = Unsqueeze c,one; y = Conv i,square", pads=[1, 0, 1, 1]),
        "tf2onnx": conv("i = Unsqueeze c,two; y = Conv i,flat", strides=[1, 2]),
    },
    "pooling": {
        "max": conv("y = MaxPool c", kernel_shape=[3], strides=[2], pads=[1, 0], ceil_mode=1),
        "mean": conv("y = AveragePool c", kernel_shape=[3], auto_pad="SAME_UPPER"),
        "zeros": conv("y = AveragePool c", kernel_shape=[3], pads=[1, 2], count_include_pad=1),
        "planar": conv("i = Unsqueeze c,one; y = MaxPool i", kernel_shape=[2, 3], strides=[2, 1]),
    },
    "dense": {
        **{mode: conv("y = Pad c,pads", mode=mode) for mode in ("constant", "reflect", "edge")},
        "upsampled": conv("y = Resize c,,scales"),
        "stack": chain("y = MatMul h,stack"),
        "einsum": conv("y = Einsum h,heads", equation="...c,cde->...ed"),
        "prelu": chain("y = PRelu h,v"),
        "selu": chain("y = Selu h"),
        "swish": chain("y = HardSwish h"),
        "abs": chain("y = Abs h"),
        "min": chain("t = Tanh h; y = Min h,t,v"),
        "masked max": chain("m = Where kept,h,never; y = ReduceMax m", y={"axes": [1]}),
        "faint max": chain("m = Add h,far; y = ReduceMax m", y={"axes": [1]}),
        "gated": chain("g = Sigmoid c; y = MatMul g,h"),
    },
    "normalisation": {
        "operator": chain("y = LayerNormalization h,v,v"),
        "instance": chain("y = InstanceNormalization c,v,v"),
        "spelt": chain(f"{CENTRED}; y = Div d,r", m=LAST, s=LAST),
        "keras": chain(
            f"{CENTRED}; i = Reciprocal r; k = Mul i,v; a = Mul h,k; n = Neg m; b = Mul n,k; "
            "t = Add b,v; y = Add a,t",
            m=LAST,
            s=LAST,
        ),
        "tf2onnx": chain(
            "m = ReduceMean h; d = Sub h,m; q = ReduceSumSquare d; s = Div q,count; "
            "f = Reshape m,line; g = Reshape s,line; y = BatchNormalization h,ones,zeros,f,g",
            m=LAST,
            q=LAST,
        ),
        "rms": chain(
            "q = Pow h,two; s = ReduceMean q; e = Add s,eps; r = Sqrt e; y = Div h,r", s=LAST
        ),
        "unit": chain("n = ReduceL2 h; f = Clip n,eps; y = Div h,f", n=LAST),
    },
    "mean": {"other": chain(f"{CENTRED}; y = Div h,r", m=LAST, s=LAST)},
    "attention": {
        "-inf": chain(f"s = MatMul h,u; masked = Where kept,s,never; {WEIGHED}", a=OVER_STEPS),
        "least": chain(f"s = MatMul h,u; masked = Where kept,s,least; {WEIGHED}", a=OVER_STEPS),
        "-1e9": chain(f"s = MatMul h,u; masked = Add s,far; {WEIGHED}", a=OVER_STEPS),
        "each feature": chain(f"masked = Tanh h; {WEIGHED}", a=OVER_STEPS),
        "self": chain("s = MatMul h,c; a = Softmax s; y = MatMul a,h"),
        "einsum": chain(
            "s = Einsum h,h; a = Softmax s; y = Einsum a,h",
            s={"equation": "bqd,bkd->bqk"},
            y={"equation": "bqk,bkd->bdq"},
        ),
        "exponentials": chain(
            "t = Tanh h; s = MatMul t,u; e = Exp s; k = Mul e,mask; z = ReduceSum k,one; "
            "n = Add z,eps; a = Div k,n; p = Mul h,a; y = ReduceSum p,one"
        ),
        "less the largest": chain(
            "s = MatMul h,u; m = ReduceMax s; d = Sub s,m; e = Exp d; z = ReduceSum e,one; "
            "a = Div e,z; p = Mul h,a; y = ReduceSum p,one",
            m={"axes": [1]},
        ),
    },
    "softmax": {"inside": chain("m = Add h,far; a = Softmax m; y = MatMul a,u", a=OVER_STEPS)},
}


@pytest.mark.parametrize(("layer", "name"), [(k, name) for k in CASES for name in CASES[k]])
def test_layers(layer, name, tmp_path):
    network = hv.load(saved(proto := CASES[layer][name], tmp_path))
    np.testing.assert_allclose(network.logits(X[0]), run(proto, X).ravel(), atol=2e-5)
    assert layer in " ".join(network.describe())


def test_a_mask_of_minus_a_billion_leaves_the_rounding_small(tmp_path):
    scores = "t = Tanh h; s = MatMul t,u; masked = Add s,far"
    text = f"{scores}; a = Softmax masked; p = Mul a,t; y = ReduceSum p,one"
    network = hv.load(saved(chain(text, a=OVER_STEPS), tmp_path))
    assert hv.verify(network, X[0], eps=1e-4, timeout=60).verdict == "verified"


def test_a_softmax_at_each_step(tmp_path):
    network = hv.load(saved(proto := chain("y = Softmax h"), tmp_path))
    assert (network.squashing, network.softmax_width, network.per_step) == ("softmax", WIDTH, True)
    found = softmax(network.logits(X[0]).reshape(-1, WIDTH), axis=1)
    np.testing.assert_allclose(found, run(proto, X)[0], atol=1e-6)


@pytest.mark.parametrize("shape", [(1, 3, STEPS), (1, 1, 3, STEPS)])
def test_the_steps_are_found_behind_a_convolution(shape, tmp_path):
    planar = len(shape) == 4
    nodes = [
        node("Conv", "x,k", "c"),
        node("Reshape", "c,rows", "flat"),
        node("Transpose", "flat", "frames", perm=[2, 0, 1]),
        node("GRU", "frames,w,r,b", ",y", hidden_size=5),
    ]
    kernel = normal(1, 1, 1, 2) if planar else normal(3, 3, 2)
    proto = model(nodes, shape, k=kernel, rows=[1, 3, -1], **cell_weights("GRU"))
    network = hv.load(saved(proto, tmp_path))
    assert (network.steps, network.features) == (STEPS, 3)
    expected = run(proto, X[0].T.reshape(shape).copy()).ravel()
    np.testing.assert_allclose(network.logits(X[0]), expected, atol=1e-5)


def test_any_length_that_a_wide_window_fits(tmp_path):
    nodes = [node("Conv", "x,k", "c", strides=[2]), node("ReduceMax", "c", "y", axes=[2])]
    proto, x = model(nodes, ("batch", 3, "steps"), k=normal(2, 3, 25)), normal(1, 3, 31)
    network = hv.load(saved(proto, tmp_path))
    np.testing.assert_allclose(network.logits(x[0].T), run(proto, x).ravel(), atol=1e-5)
    with pytest.raises(InputError, match="give longer sequences"):
        network.logits(X[0])


def masking(*test):
    """A sum over the frames that the test does not take for padding, as tf2onnx selects them."""
    nodes = [*test, node("Cast", "live", "kept", to=1), node("Tanh", "x", "t")]
    nodes += [node("Mul", "t,kept", "shown"), node("ReduceSum", "shown,one", "y")]
    return model(nodes, X.shape, pad=np.float32(-1), nothing=np.float32(0), one=[1], two=[2])


DIFFERS = [node("Equal", "x,pad", "same"), node("Not", "same", "differs")]


def test_keras_masks_whole_frames(tmp_path):
    counted = [node("Cast", "differs", "flags", to=1), node("ReduceSum", "flags,two", "count")]
    proto = masking(*DIFFERS, *counted, node("Greater", "count,nothing", "live"))
    network, x = hv.load(saved(proto, tmp_path)), X.copy()
    x[0, [0, 4]] = x[0, 2, 0] = -1
    assert network.mask_value == -1
    np.testing.assert_allclose(network.logits(x), run(proto, x)[0], atol=1e-6)
    with pytest.raises(UnsupportedModelError, match=r"Equal node .* depends on the input's values"):
        hv.load(saved(masking(*DIFFERS, node("Identity", "differs", "live")), tmp_path))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("f = Greater x,four; k = Cast f", "computes with tokens"),
        ("k = Cast x", "computes with tokens"),
        ("a = Equal x,four; b = Equal x,five; f = Or a,b; k = Cast f", "both 4 and 5 for padding"),
        ("g = Gather other,x; k = MatMul g,v", "second embedding"),
    ],
)
def test_tokens_may_only_be_embedded_or_padding(text, message, tmp_path):
    """No trial input need show another use, so comparing outputs would not notice it."""
    nodes = [node("Gather", "table,x", "frames")]
    for output, _, operator, inputs in map(str.split, text.split(";")):
        nodes.append(node(operator, inputs, output, **{"to": 1} if operator == "Cast" else {}))
    tables = {"table": normal(9, 3), "other": -normal(9, 3), "v": normal(3)}
    proto = model([*nodes, node("MatMul", "k,frames", "y")], four=4, five=5, **tables)
    proto.graph.input[0].CopyFrom(value("x", (1, STEPS), TensorProto.INT64))
    with pytest.raises(UnsupportedModelError, match=message):
        hv.load(saved(proto, tmp_path))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_weights_of_any_real_type_in_a_packed_file(dtype, tmp_path):
    weight = normal(3, WIDTH).astype(dtype)
    proto = model([node("MatMul", "x,w", "h"), node("Softplus", "h", "y")], X.shape, w=weight)
    for given in (*proto.graph.input, *proto.graph.output):
        given.type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    (path := tmp_path / "model.onnx.gz").write_bytes(gzip.compress(proto.SerializeToString()))
    network = hv.load(path)
    np.testing.assert_allclose(
        network.logits(X[0]), np.logaddexp(0, X[0] @ weight.astype(float)).ravel()
    )
    assert network.precision == ("float64" if dtype is np.float64 else "float32")
    assert ("run in float32" in " ".join(network.notes)) == (weight.itemsize == 2)
