"""The ONNX operators that compute: on any tensors, or on constants alone."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from hybrid_verifier.formats.graph import entrywise, layers
from hybrid_verifier.formats.graph.onnx.node import Call, Operator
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


def _binary(function: Callable[..., Tensor]) -> Operator:
    def operator(call: Call) -> Tensor:
        if call.get("axis") is not None:
            raise ValueError("it broadcasts as operator sets before 7 did")
        return reduce(partial(function, call.tape), call.inputs)

    return operator


def _divide(call: Call) -> Tensor:
    if any(isinstance(tensor, Symbolic) or tensor.dtype.kind == "f" for tensor in call.inputs):
        return _binary(entrywise.divide)(call)
    return entrywise.fold(lambda a, b: (a - np.fmod(a, b)) // b, *call.inputs)


def _extreme(call: Call) -> Tensor:
    larger = call.node.operator == "Max"
    computed = [tensor for tensor in call.inputs if isinstance(tensor, Symbolic)]
    if not computed:
        return reduce(partial(entrywise.fold, np.maximum if larger else np.minimum), call.inputs)
    if len(computed) > 1 or len(call.inputs) != 2:
        raise ValueError("it compares computed tensors with each other")
    limit = call[1] if call[0] is computed[0] else call[0]
    return entrywise.clamp(call.tape, computed[0], *((limit, None) if larger else (None, limit)))


def _gemm(call: Call) -> Tensor:
    tape = call.tape
    a, b = (
        tape.move(np.transpose, call[k]) if call.get(name) else call[k]
        for k, name in enumerate(["transA", "transB"])
    )
    result = entrywise.multiply(tape, layers.matmul(tape, a, b), np.array(call.get("alpha", 1.0)))
    if call[2] is None:
        return result
    bias = entrywise.multiply(tape, call[2], np.array(call.get("beta", 1.0)))
    return entrywise.add(tape, result, bias)


def _batch_norm(call: Call) -> Tensor:
    if call.get("training_mode") or any(call.node.outputs[1:]):
        raise ValueError("it was exported in training mode")
    return layers.batch_norm(call.tape, call[0], call.inputs[1:], call.get("epsilon", 1e-5))


def _dropout(call: Call) -> list[Tensor]:
    if any(call.integers("training_mode", 2)):
        raise ValueError("it was exported in training mode")
    return [call[0], np.ones(call[0].shape, bool)]


def _reduce(function: Callable[..., Tensor], call: Call) -> Tensor:
    axes = call.integers("axes", 1)
    if call.node.operator.endswith("Pool"):
        axes, window = list(range(2, call[0].ndim)), list(call[0].shape[2:])
        if call.get("kernel_shape", window) != window or any(call.get("pads", [])):
            raise ValueError("only pooling to a single step is supported")
    if not axes and call.get("noop_with_empty_axes"):
        return call[0]
    return function(call.tape, call[0], axes, bool(call.get("keepdims", 1)))


def _reduce_constant(function: Callable[..., Any], call: Call) -> Tensor:
    axes, keep = tuple(call.integers("axes", 1)) or None, bool(call.get("keepdims", 1))
    return np.asarray(function(constant(call[0], "operands"), axes, keepdims=keep))


def _power(call: Call) -> Tensor:
    if not isinstance(call[0], Symbolic):
        return entrywise.fold(np.power, *call.inputs)
    if (exponent := constant(call[1], "exponent").item()) not in (2, 3):
        raise ValueError("it is neither a square nor a cube")
    square = entrywise.multiply(call.tape, call[0], call[0])
    return square if exponent == 2 else entrywise.multiply(call.tape, square, call[0])


def _softmax(name: Squashing, call: Call) -> Tensor:
    if call.opset >= 13:
        return layers.softmax(call.tape, call[0], call.get("axis", -1), name)
    rows = call.move(lambda x: x.reshape(*x.shape[: call.get("axis", 1)], -1))
    return Symbolic(raw(layers.softmax(call.tape, rows, -1, name)).reshape(call[0].shape))


def _folded(function: Callable[..., Any]) -> Operator:
    return lambda call: entrywise.fold(function, *call.inputs)


_MEAN = partial(layers.total, mean=True)
_ON_CONSTANTS: dict[str, Callable[..., Any]] = {
    "Abs": np.abs,
    "And": np.logical_and,
    "Ceil": np.ceil,
    "Equal": np.equal,
    "Exp": np.exp,
    "Floor": np.floor,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Not": np.logical_not,
    "Or": np.logical_or,
    "Reciprocal": np.reciprocal,
    "Sqrt": np.sqrt,
}

ARITHMETIC_OPERATORS: dict[str, Operator] = {
    **{name: _folded(function) for name, function in _ON_CONSTANTS.items()},
    **dict.fromkeys(["Elu", "HardSigmoid", "LeakyRelu", "Relu"], _activate),
    **dict.fromkeys(["Sigmoid", "Softplus", "Swish", "Tanh"], _activate),
    **dict.fromkeys(["ReduceMax", "GlobalMaxPool", "MaxPool"], partial(_reduce, layers.maximum)),
    **dict.fromkeys(["ReduceMean", "GlobalAveragePool", "AveragePool"], partial(_reduce, _MEAN)),
    "Add": _binary(entrywise.add),
    "BatchNormalization": _batch_norm,
    "Clip": lambda c: entrywise.clamp(c.tape, c[0], c.setting("min", 1), c.setting("max", 2)),
    "Div": _divide,
    "Dropout": _dropout,
    "Gelu": lambda c: entrywise.activate(c.tape, _GELUS[c.get("approximate", "none")], c[0]),
    "Gemm": _gemm,
    "Log": lambda call: layers.logarithm(call.tape, call[0]),
    "LogSoftmax": partial(_softmax, "log_softmax"),
    "MatMul": _binary(layers.matmul),
    "Max": _extreme,
    "Min": _extreme,
    "Mod": lambda call: _folded(np.fmod if call.get("fmod") else np.mod)(call),
    "Mul": _binary(entrywise.multiply),
    "Neg": lambda call: entrywise.negate(call.tape, call[0]),
    "Pow": _power,
    "ReduceMin": partial(_reduce_constant, np.min),
    "ReduceProd": partial(_reduce_constant, np.prod),
    "ReduceSum": partial(_reduce, partial(layers.total, mean=False)),
    "Softmax": partial(_softmax, "softmax"),
    "Sub": _binary(entrywise.subtract),
    "Sum": _binary(entrywise.add),
}
