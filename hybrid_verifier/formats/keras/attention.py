"""Keras's softmax and attention layers. A masked score gets no weight."""

import math
import re
from dataclasses import replace
from functools import reduce

import numpy as np

from hybrid_verifier.arrays import Flags, Floats
from hybrid_verifier.formats.graph import attention, entrywise, layers
from hybrid_verifier.formats.graph.limits import check_shape
from hybrid_verifier.formats.graph.products import matmul
from hybrid_verifier.formats.graph.tape import Tensor
from hybrid_verifier.formats.keras.call import LayerCall, Value
from hybrid_verifier.formats.keras.merging import UNITED
from hybrid_verifier.network.activations import TANH

_ABSENT = -1e30
_ZEROS = np.zeros(())


def softmax(call: LayerCall) -> Tensor:
    (axis,), mask = np.ravel(call.config["axis"]).tolist(), call.mask(call.argument(1))
    mask = call.own_mask if mask is None else mask
    if mask is None:
        return attention.softmax(call.tape, call.x, axis, "softmax")
    if mask.ndim != call.x.ndim:
        fix = "use Activation('softmax'), or call it with a mask of its input's shape"
        raise call.layer.refusal("is handed a mask that does not fit its input", fix)
    empty = _ZEROS if call.layer.version >= (3, 10) else None
    return _settled(call, _weights(call, call.x, mask, axis), mask.any(axis, keepdims=True), empty)


def single_head(call: LayerCall) -> list[Value]:
    """`Attention` and `AdditiveAttention`, of a query, a value and perhaps a key."""
    tape, config, (query, value, *rest) = call.tape, call.config, call.values
    q, k = query.tensor, (rest[0] if rest else value).tensor
    given = call.argument(1, "mask")
    of_query, of_value = map(call.mask, given[:2]) if given else (query.mask, value.mask)
    additive, joined = call.layer.kind == "AdditiveAttention", config.get("score_mode") == "concat"
    scaled = [q.shape[-1:] if additive else ()] * bool(config["use_scale"])
    weights = call.layer.take(*scaled, *[()] * (joined and not additive))
    scale = weights[0] if scaled else np.ones(())
    if additive or joined:
        rows = call.move(lambda y: y[..., None, :], q)
        sums = entrywise.add(tape, rows, call.move(lambda y: y[..., None, :, :], k))
        sums = sums if additive else entrywise.multiply(tape, sums, scale)
        sums = entrywise.activate(tape, TANH, sums)
        factors = np.broadcast_to(scale if additive else weights[-1], q.shape[-1:])
        scores = matmul(tape, sums, factors)
    else:
        scores = matmul(tape, q, call.move(lambda y: y.swapaxes(-1, -2), k))
        scores = entrywise.multiply(tape, scores, scale)
    causal = call.argument(None, "use_causal_mask") or config.get("causal")
    mask = _joint(scores.shape, causal, None if of_value is None else of_value[..., None, :])
    call.argument(None, "return_attention_scores")
    empty = _ZEROS if call.layer.version >= (3, 16) else None
    result, shares = _attended(call, scores, value.tensor, mask, empty)
    result = result if of_query is None else call.where(of_query[..., None], result)
    passed = None if (3,) < call.layer.version < UNITED else call.handed_on(of_query)
    return [Value(result, passed), Value(shares)]


def multi_head(call: LayerCall) -> list[Value]:
    tape, config, version = call.tape, call.config, call.layer.version
    query, value = call.args[0], call.argument(1, "value")
    key = call.argument(2, "key") or value
    if query.tensor.ndim != 3 or config.get("attention_axes") not in (None, [1], 1):
        raise call.layer.refusal("attends along other axes than the steps", "reshape its inputs")
    heads, size = int(config["num_heads"]), int(config["key_dim"])
    sizes = {"query": size, "key": size, "value": int(config.get("value_dim") or size)}

    def projected(role: str, x: Tensor) -> Tensor:
        kernel, bias = _projection(call, role, x.shape[-1:], (heads, sizes[role]))
        y = entrywise.add(tape, matmul(tape, x, kernel), bias)
        return call.move(lambda y: y.reshape(*y.shape[:2], heads, -1).swapaxes(1, 2), y)

    given = {"query": query, "key": key, "value": value}
    q, k, v = (projected(role, x.tensor) for role, x in given.items())
    q = entrywise.multiply(tape, q, call.tensor(1 / math.sqrt(size)))
    scores = matmul(tape, q, call.move(lambda y: y.swapaxes(-1, -2), k))
    masks = [
        call.mask(call.argument(None, f"{role}_mask"), x if version >= (2, 10) else None)
        for role, x in given.items()
    ]
    masks[0] = query.mask if version >= (3, 8) else masks[0]
    explicit = call.mask(call.argument(None, "attention_mask"))
    mask = _joint(
        scores.shape,
        call.argument(None, "use_causal_mask"),
        None if masks[0] is None else masks[0][:, None, :, None],
        *(mask[:, None, None] for mask in masks[1:] if mask is not None),
        explicit[:, None] if explicit is not None and explicit.ndim == 3 else explicit,
    )
    # The backends' own attention weighs all the values alike where every score is masked.
    own = call.argument(None, "return_attention_scores") or config.get("dropout")
    empty: Tensor | None = _ZEROS if version >= (3, 10) else None
    if empty is not None and not own and not mask.any(axis=-1).all():
        empty = layers.total(tape, v, [-2], keep=True, mean=True)
    result, shares = _attended(call, scores, v, mask, empty)
    result = call.move(lambda y: y.swapaxes(1, 2).reshape(len(y), y.shape[2], -1), result)
    shape = tuple(np.ravel(config.get("output_shape") or query.tensor.shape[-1]).tolist())
    kernel, bias = _projection(call, "output", (heads, sizes["value"]), shape)
    result = entrywise.add(tape, matmul(tape, result, kernel), bias)
    result = call.move(lambda y: y.reshape(*y.shape[:2], *shape), result)
    passed = query.mask if version >= (2, 10) else None
    if version >= (3, 8):  # which takes the masks off the tensors that it was given
        for x in given.values():
            call.findings.remasked += [(call.node, x)] * (x.mask is not None)
            x.mask = None
    return [Value(result, passed), Value(shares)]


def _projection(
    call: LayerCall, role: str, inputs: tuple[int, ...], outputs: tuple[int, ...]
) -> tuple[Floats, Floats]:
    """The kernel as a matrix, and the bias. Each projection has a folder in the file."""
    folder = re.compile(rf"/(_|attention_)?{role}(_dense)?(_\d+)?/(vars/)?[^/]+$")
    own = tuple(weight for weight in call.layer.weights if folder.search(weight[0]))
    kernel, bias = replace(call.layer, weights=own).with_bias((*inputs, *outputs), bias=outputs)
    return kernel.reshape(math.prod(inputs), -1), bias.ravel()


def _joint(shape: tuple[int, ...], causal: object, *masks: Flags | None) -> Flags:
    """Which scores count. Their last two axes are the queries and the keys."""
    start = np.tri(shape[-2], shape[-1]) > 0 if causal else np.ones(shape[-2:], bool)
    joint = reduce(np.logical_and, [mask for mask in masks if mask is not None], start)
    return np.broadcast_to(joint, check_shape(shape))


def _attended(
    call: LayerCall, scores: Tensor, values: Tensor, mask: Flags, empty: Tensor | None
) -> tuple[Tensor, Tensor]:
    """The weighted sums, and the weights. `empty` is the sum where every score is masked."""
    weights, counted = _weights(call, scores, mask, -1), mask.any(axis=-1, keepdims=True)
    result = matmul(call.tape, weights, values)
    unweighted = None if empty is None else _ZEROS
    return _settled(call, result, counted, empty), _settled(call, weights, counted, unweighted)


def _weights(call: LayerCall, scores: Tensor, mask: Flags, axis: int) -> Tensor:
    """Where all are masked, the first gets all the weight, which costs least."""
    mask = np.broadcast_to(mask, scores.shape)
    lone = ~mask.any(axis, keepdims=True) & ((~mask).cumsum(axis) == 1)
    scores = scores if mask.all() else call.where(mask | lone, scores, _ABSENT)
    return attention.softmax(call.tape, scores, axis, "softmax")


def _settled(call: LayerCall, x: Tensor, counted: Flags | np.bool, empty: Tensor | None) -> Tensor:
    """Older releases subtract 10⁹ from each score, and have no `empty` result."""
    if empty is not None:
        return x if counted.all() else call.where(np.asarray(counted), x, empty)
    return call.settled(
        np.asarray(counted),
        x,
        "gives at a masked step what rounding decides in that Keras, and the output reads it",
        "pool with GlobalAveragePooling1D, or give inputs without padding",
    )
