"""Runs an ONNX graph on symbolic tensors, unrolling its loops."""

import re
from collections import ChainMap
from collections.abc import Mapping
from functools import partial
from itertools import count
from typing import Any

import numpy as np

from hybrid_verifier.errors import UnsupportedModelError, VerifierError
from hybrid_verifier.formats.files import shown
from hybrid_verifier.formats.graph.limits import AXES, TRIPS
from hybrid_verifier.formats.graph.onnx.arithmetic import ARITHMETIC_OPERATORS
from hybrid_verifier.formats.graph.onnx.cells import CELL_OPERATORS
from hybrid_verifier.formats.graph.onnx.constants import CONSTANT_OPERATORS
from hybrid_verifier.formats.graph.onnx.node import Call, Graph, OnnxNode, Operator
from hybrid_verifier.formats.graph.onnx.shapes import SHAPE_OPERATORS, join
from hybrid_verifier.formats.graph.onnx.windows import WINDOW_OPERATORS
from hybrid_verifier.formats.graph.tape import Tape, constant, picked, raw

_CAUSE_LETTERS = 160
_MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
_NEAREST = {
    "Quant|Integer|QLinear|NBits": "verify the model as it was before it was quantised",
    "STFT|DFT|Mel|Window": "export the model from after its spectrogram, and give it those frames",
    "Arg(Max|Min)|Hardmax": "export the model with scores as its outputs, and no pick fed back",
    "Random|Bernoulli|Multinomial": "export the model in eval mode, with the mean for any sample",
    r"^com\.microsoft\.": "give the model as it was before onnxruntime optimised it",
    "^Attention$": "export it with an operator set before 23, which spells attention out",
    "^GroupNormalization$": "export it with an operator set before 21",
}
"""What to do about operators that are not read, by their names."""


def interpret(
    tape: Tape, opset: int, outer: Mapping[str, Any], graph: Graph, inputs: list[Any]
) -> list[Any]:
    """The graph's outputs. It sees the names of `outer`, the graphs around it."""
    tape.budget.spend(operations=1 + len(graph.weights) // 16)
    own = {**graph.weights, **dict(zip(graph.inputs, inputs, strict=True))}
    values = ChainMap(own, outer)  # type: ignore[arg-type]
    for node in graph.nodes:
        try:
            own.update(_apply(tape, opset, values, node))
        except VerifierError:
            raise
        except _MALFORMED as error:
            cause = f"{error} is not defined" if isinstance(error, KeyError) else str(error)
            cause = shown(cause, _CAUSE_LETTERS)
            raise UnsupportedModelError(
                f"The {node} cannot be read ({cause}): change the model there, and export it again."
            ) from error
    return [values[name] for name in graph.outputs]


def refuse_unknown(graph: Graph) -> None:
    for node in graph.nodes:
        if node.operator not in _OPERATORS:
            causes = (cause for words, cause in _NEAREST.items() if re.search(words, node.operator))
            fix = next(causes, "give an --output that does not depend on it, or replace it")
            raise UnsupportedModelError(f"The {node} is not supported: {fix}.")
        for nested in node.graphs:
            refuse_unknown(nested)


def _apply(tape: Tape, opset: int, values: Mapping[str, Any], node: OnnxNode) -> dict[str, Any]:
    inputs = [values[name] if name else None for name in node.inputs]
    tape.layer = node.layer
    tape.progress += 1
    call = Call(tape, node, inputs, opset, partial(interpret, tape, opset, values))
    result = _OPERATORS[node.operator](call)
    results = result if isinstance(result, list) else [result]
    tape.budget.spend(operations=1, entries=sum(_cost(value, inputs) for value in results))
    # Where a maximum lies is not computed, so a node that reads it finds it undefined.
    return dict(zip(node.outputs, results, strict=False))


def _cost(value: Any, inputs: list[Any]) -> int:
    """The entries that a result adds to memory. A view of an input adds none."""
    if isinstance(value, tuple):
        return len(value)
    AXES.check(value.ndim, "The model")
    arrays = (raw(tensor) for tensor in inputs if not isinstance(tensor, tuple | None))
    return 0 if any(np.may_share_memory(raw(value), array) for array in arrays) else value.size


def _if(call: Call) -> list[Any]:
    taken = "then_branch" if constant(call[0], "condition").item() else "else_branch"
    return call.run(call.get(taken), [])


def _loop(call: Call) -> list[Any]:
    most = None if call[0] is None else constant(call[0], "trip count").item()
    going = np.array(True) if call[1] is None else call[1]
    carried, trips = call.inputs[2:], []
    for trip in count():
        if (most is not None and trip >= most) or not constant(going, "condition").item():
            break
        TRIPS.check(trip + 1, f"The {call.node}")
        going, *results = call.run(call.get("body"), [np.array(trip), going, *carried])
        trips.append(results[len(carried) :])
        carried = results[: len(carried)]
    return [*carried, *(join(call.tape, parts, 0, True) for parts in zip(*trips, strict=True))]


def _scan(call: Call) -> list[Any]:
    if call.opset < 9:
        raise ValueError("it is from an operator set before 9")
    states = len(call.inputs) - call.get("num_scan_inputs")
    carried, scanned, trips = call.inputs[:states], [], []
    for k, tensor in enumerate(call.inputs[states:]):
        axis, order = _scan_order(call, "input", k)
        TRIPS.check(tensor.shape[axis], f"The {call.node}")
        scanned.append([picked(tensor, axis, step) for step in range(tensor.shape[axis])[::order]])
    for frames in zip(*scanned, strict=True):
        results = call.run(call.get("body"), [*carried, *frames])
        carried = results[:states]
        trips.append(results[states:])
    for k, parts in enumerate(zip(*trips, strict=True)):
        axis, order = _scan_order(call, "output", k)
        carried.append(join(call.tape, parts[::order], axis, True))
    return carried


def _scan_order(call: Call, side: str, k: int) -> tuple[int, int]:
    """The axis that is scanned, and −1 if it is scanned from its end."""
    axes, directions = call.get(f"scan_{side}_axes"), call.get(f"scan_{side}_directions")
    return axes[k] if axes else 0, -1 if directions and directions[k] else 1


_OPERATORS: dict[str, Operator] = {
    **SHAPE_OPERATORS,
    **ARITHMETIC_OPERATORS,
    **CELL_OPERATORS,
    **CONSTANT_OPERATORS,
    **WINDOW_OPERATORS,
    "If": _if,
    "Loop": _loop,
    "Scan": _scan,
}
