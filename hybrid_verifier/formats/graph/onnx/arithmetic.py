"""The ONNX operators that compute."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from hybrid_verifier.formats.graph import attention, entrywise, layers, products
from hybrid_verifier.formats.graph.folding import fold
from hybrid_verifier.formats.graph.limits import check_shape
from hybrid_verifier.formats.graph.onnx.node import Call, Operator
from hybrid_verifier.formats.graph.onnx.shapes import join
from hybrid_verifier.formats.graph.tape import Symbolic, Tensor, constant, raw
from hybrid_verifier.network import activations
from hybrid_verifier.network.activations import Activation, Elu, Ramp, Rectifier
from hybrid_verifier.network.network import Squashing

_PLAIN = {
    "relu": activations.RELU,
    "tanh": activations.TANH,
    "sigmoid": activations.SIGMOID,
    "softplus": activations.SOFTPLUS,
}
_GELUS = {"none": activations.GELU, "tanh": activations.GELU_TANH}
_TRAINING = "it was exported in training mode; call eval() first"
PARAMETERS = {
    "leakyrelu": (0.01,),
    "hardsigmoid": (0.2, 0.5),
    "affine": (1.0, 0.0),
    "elu": (1.0,),
    "swish": (1.0,),
}
"""The default alpha and beta of the activations that have them."""


def activation(name: str, given: Sequence[float | None] = (None, None)) -> Activation | None:
    """The activation that ONNX calls `name`, with the `given` alpha and beta."""
    defaults = np.array(PARAMETERS.get(name.lower(), ()), np.float32).tolist()
    numbers = [d if number is None else number for number, d in zip(given, defaults, strict=False)]
    match name.lower(), numbers:
        case plain, _ if plain in _PLAIN:
            return _PLAIN[plain]
        case "elu", [alpha] if alpha > 0:
            return Elu(alpha)
        case "swish", [1]:
            return activations.SILU
        case "leakyrelu", [alpha] if 0 <= alpha <= 1:
            return Rectifier(alpha)
        case "hardsigmoid", [alpha, beta] if alpha > 0:
            return Ramp(-beta / alpha, (1 - beta) / alpha, 0, 1)
        case "affine", [1, 0]:
            return None
    raise ValueError(f"its activation {name}{tuple(numbers) or ''} is not supported")


def _activate(call: Call) -> Tensor:
    function = activation(call.node.operator, (call.get("alpha"), call.get("beta")))
    return entrywise.activate(call.tape, function, call[0])


def _leaky(call: Call) -> Tensor:
    slope = call.get("alpha", 0)
    return (
        _activate(call) if 0 <= slope <= 1 else entrywise.prelu(call.tape, call[0], np.array(slope))
    )


def _selu(call: Call) -> Tensor:
    unit = entrywise.activate(call.tape, Elu(call.get("alpha", 1.6732631921768188)), call[0])
    return entrywise.multiply(call.tape, unit, np.array(call.get("gamma", 1.0507010221481323)))


def _gated(*gates: Activation) -> Operator:
    """`x · gate(x)`, where the gate is these one after another."""

    def operator(call: Call) -> Tensor:
        gate = reduce(lambda x, f: entrywise.activate(call.tape, f, x), gates, call[0])
        return entrywise.multiply(call.tape, call[0], gate)

    return operator


def _binary(function: Callable[..., Tensor]) -> Operator:
    def operator(call: Call) -> Tensor:
        if call.get("axis") is not None:
            raise ValueError("it broadcasts as operator sets before 7 did")
        return reduce(partial(function, call.tape), call.inputs)

    return operator


def _divide(call: Call) -> Tensor:
    if any(isinstance(tensor, Symbolic) or tensor.dtype.kind == "f" for tensor in call.inputs):
        return _binary(entrywise.divide)(call)
    return fold(call.tape, lambda a, b: (a - np.fmod(a, b)) // b, *call.inputs)


def _extreme(call: Call) -> Tensor:
    larger = call.node.operator == "Max"
    computed = [tensor for tensor in call.inputs if isinstance(tensor, Symbolic)]
    if not computed:
        return reduce(partial(fold, call.tape, np.maximum if larger else np.minimum), call.inputs)
    limit = call[1] if call[0] is computed[0] else call[0]
    if len(computed) > 1 or len(call.inputs) != 2 or limit.size != 1:
        shape = check_shape(np.broadcast_shapes(*(tensor.shape for tensor in call.inputs)))
        spread = [call.tape.move(partial(np.broadcast_to, shape=shape), x) for x in call.inputs]
        extreme = layers.maximum if larger else layers.minimum
        return extreme(call.tape, join(call.tape, spread, 0, True), [0], False)
    return entrywise.clamp(call.tape, computed[0], *((limit, None) if larger else (None, limit)))


def _gemm(call: Call) -> Tensor:
    tape = call.tape
    a, b = (
        tape.move(np.transpose, call[k]) if call.get(name) else call[k]
        for k, name in enumerate(["transA", "transB"])
    )

    def scaled(x: Tensor, by: str) -> Tensor:
        return x if call.get(by, 1) == 1 else entrywise.multiply(tape, x, np.array(call.get(by)))

    result = scaled(products.matmul(tape, a, b), "alpha")
    return result if call[2] is None else entrywise.add(tape, result, scaled(call[2], "beta"))


def _batch_norm(call: Call) -> Tensor:
    if call.get("training_mode") or any(call.node.outputs[1:]):
        raise ValueError(_TRAINING)
    return layers.batch_norm(call.tape, call[0], call.inputs[1:], call.get("epsilon", 1e-5))


def _dropout(call: Call) -> list[Tensor]:
    if any(call.integers("training_mode", 2)):
        raise ValueError(_TRAINING)
    return [call[0], np.ones(call[0].shape, bool)]


def _reduce(function: Callable[..., Tensor], call: Call) -> Tensor:
    axes = call.integers("axes", 1)
    if not axes and call.get("noop_with_empty_axes"):
        return call[0]
    return function(call.tape, call[0], axes, bool(call.get("keepdims", 1)))


def _sum_of_squares(call: Call) -> Tensor:
    squares = entrywise.power(call.tape, call[0], 2)
    return _reduce(_SUM, replace(call, inputs=[squares, *call.inputs[1:]]))


def _power(exponent: float) -> Operator:
    return lambda call: entrywise.power(call.tape, call[0], exponent)


def _layer_norm(centred: bool, call: Call) -> Tensor:
    axes, eps = call[0].ndim - range(call[0].ndim)[call.get("axis", -1)], call.get("epsilon", 1e-5)
    return layers.layer_norm(call.tape, call[0], axes, call[1], call[2], eps, centred)


def _instance_norm(call: Call) -> Tensor:
    tape, axes = call.tape, call[0].ndim - 2
    unit = layers.layer_norm(tape, call[0], axes, None, None, call.get("epsilon", 1e-5))
    gain, shift = (constant(part, "weights").reshape(-1, *[1] * axes) for part in call.inputs[1:])
    return entrywise.add(tape, entrywise.multiply(tape, unit, gain), shift)


def _einsum(call: Call) -> Tensor:
    if len(call.inputs) != 2:
        raise ValueError("only two operands are read")
    return products.einsum(call.tape, call.get("equation"), *call.inputs)


def _softmax(name: Squashing, call: Call) -> Tensor:
    if call.opset >= 13:
        return attention.softmax(call.tape, call[0], call.get("axis", -1), name)
    rows = call.move(lambda x: x.reshape(*x.shape[: call.get("axis", 1)], -1))
    return Symbolic(raw(attention.softmax(call.tape, rows, -1, name)).reshape(call[0].shape))


_SUM = partial(layers.total, mean=False)

ARITHMETIC_OPERATORS: dict[str, Operator] = {
    **dict.fromkeys(["Elu", "HardSigmoid", "Relu"], _activate),
    **dict.fromkeys(["Sigmoid", "Softplus", "Swish", "Tanh"], _activate),
    "Abs": lambda call: entrywise.absolute(call.tape, call[0]),
    "Add": _binary(entrywise.add),
    "BatchNormalization": _batch_norm,
    "Clip": lambda c: entrywise.clamp(c.tape, c[0], c.setting("min", 1), c.setting("max", 2)),
    "Div": _divide,
    "Dropout": _dropout,
    "Einsum": _einsum,
    "Exp": lambda call: entrywise.exponential(call.tape, call[0]),
    "Gelu": lambda c: entrywise.activate(c.tape, _GELUS[c.get("approximate", "none")], c[0]),
    "Gemm": _gemm,
    "HardSwish": _gated(activations.HARD_SIGMOID),
    "InstanceNormalization": _instance_norm,
    "LayerNormalization": partial(_layer_norm, True),
    "LeakyRelu": _leaky,
    "Log": lambda call: attention.logarithm(call.tape, call[0]),
    "LogSoftmax": partial(_softmax, "log_softmax"),
    "MatMul": _binary(products.matmul),
    "Max": _extreme,
    "Min": _extreme,
    "Mish": _gated(activations.SOFTPLUS, activations.TANH),
    "Mul": _binary(entrywise.multiply),
    "Neg": lambda call: entrywise.negate(call.tape, call[0]),
    "PRelu": _binary(entrywise.prelu),
    "Pow": _binary(entrywise.power),
    "RMSNormalization": partial(_layer_norm, False),
    "Reciprocal": _power(-1),
    "ReduceL2": lambda call: entrywise.power(call.tape, _sum_of_squares(call), 0.5),
    "ReduceMax": partial(_reduce, layers.maximum),
    "ReduceMean": partial(_reduce, partial(layers.total, mean=True)),
    "ReduceMin": partial(_reduce, layers.minimum),
    "ReduceSum": partial(_reduce, _SUM),
    "ReduceSumSquare": _sum_of_squares,
    "Selu": _selu,
    "Softmax": partial(_softmax, "softmax"),
    "Sqrt": _power(0.5),
    "Sub": _binary(entrywise.subtract),
    "Sum": _binary(entrywise.add),
}
