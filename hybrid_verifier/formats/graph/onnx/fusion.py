"""Finds GELU, SiLU and softplus where an exporter spelt them out, to bound each as one curve."""

import math
from collections import ChainMap
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import Polynomial

from hybrid_verifier.formats.graph.onnx.node import Graph, Node
from hybrid_verifier.network.activations import GELU_CUBIC

_X, _ZERO = Polynomial([0, 1]), Polynomial([0])
_CURVES = ("Erf", "Sigmoid", "Softplus", "Tanh")
_TOLERANCE = 1e-6
"""Relative. Exporters store constants such as √2 in float32."""
_REACH = 12
"""The longest spelling has fewer nodes."""


class _Form(NamedTuple):
    """`plain(x) + factor(x) · curve(inner(x))`, for polynomials in one tensor `x`."""

    plain: Polynomial
    factor: Polynomial = _ZERO
    inner: Polynomial = _ZERO
    curve: str = ""


_CUBIC = math.sqrt(2 / math.pi) * (_X + GELU_CUBIC * _X**3)
_KNOWN: list[tuple[_Form, str, dict[str, Any]]] = [
    (_Form(_ZERO, _X, _X, "Sigmoid"), "Swish", {}),
    (_Form(_X / 2, _X / 2, _X / math.sqrt(2), "Erf"), "Gelu", {}),
    (_Form(_X / 2, _X / 2, _CUBIC, "Tanh"), "Gelu", {"approximate": "tanh"}),
]


def fused(graph: Graph, outer: Mapping[str, Any] | None = None) -> Graph:
    """The graph with one node for each such spelling, in whatever order it multiplies."""
    constants = ChainMap({}, dict(graph.weights), dict(outer or {}))
    constants.update(dict.fromkeys(graph.inputs))
    forms: dict[str, dict[str, _Form]] = {}
    nodes = []
    for node in graph.nodes:
        nested = {
            k: fused(g, constants) for k, g in node.attributes.items() if isinstance(g, Graph)
        }
        node = replace(node, attributes={**node.attributes, **nested})
        constants.update(dict.fromkeys(node.outputs, _constant(node, constants)))
        found = _forms(node, constants, forms)
        forms |= dict.fromkeys(node.outputs, found)
        for x, form in found.items():
            for known, operator, attributes in _KNOWN:
                if form.curve == known.curve and all(map(_close, form[:3], known[:3])):
                    node = replace(node, operator=operator, inputs=(x,), attributes=attributes)
        if node.operator == "Where" and _guards_softplus(node, forms):
            node = replace(node, operator="Identity", inputs=node.inputs[2:])
        nodes.append(node)
    return replace(graph, nodes=tuple(nodes)).pruned()


def _guards_softplus(node: Node, forms: Mapping[str, dict[str, _Form]]) -> bool:
    """torch writes `x if βx > 20 else softplus(βx) / β`, only to keep `exp` from overflowing."""
    test, x, otherwise = node.inputs
    match forms.get(test, {}).get(x), forms.get(otherwise, {}).get(x):
        case _Form(inner=gap, curve="Greater"), _Form(plain, factor, inner, "Softplus"):
            scaled = _close(plain, _ZERO) and _close(factor * inner, _X) and inner(1) > 0
            return bool(scaled and _close(gap - gap(0), inner) and gap(0) <= -20)
    return False


def _constant(node: Node, constants: Mapping[str, Any]) -> Any:
    if node.operator == "Constant":
        return next(iter(node.attributes.values()), None)
    return constants.get(node.inputs[0]) if node.operator in ("Identity", "CastLike") else None


def _forms(
    node: Node, constants: Mapping[str, Any], forms: Mapping[str, dict[str, _Form]]
) -> dict[str, _Form]:
    """The node's output as a function of each tensor from which it follows entry by entry."""
    if node.operator not in ("Add", "Mul", "Div", "Pow", "Greater", *_CURVES):
        return {}
    numbers = {k: np.asarray(constants[k]) for k in node.inputs if constants.get(k) is not None}
    if any(number.shape not in ((), (1,)) for number in numbers.values()):
        return {}
    computed = {k: {k: _Form(_X), **forms.get(k, {})} for k in node.inputs if k not in numbers}
    found = {}
    for x in list(next(iter(computed.values()), {}))[:_REACH]:
        if all(x in each for each in computed.values()):
            operands = (
                _Form(_ZERO + numbers[k].item()) if k in numbers else computed[k][x]
                for k in node.inputs
            )
            found[x] = _apply(node.operator, *operands)
    return {x: f for x, f in found.items() if f and max(f.plain.degree(), f.factor.degree()) <= 3}


def _apply(operator: str, a: _Form, b: _Form | None = None) -> _Form | None:
    if b is None:
        return None if a.curve else _Form(_ZERO, _ZERO + 1, a.plain, operator)
    if b.curve and operator in ("Add", "Mul"):
        a, b = b, a
    number = None if b.plain.degree() else b.plain.coef[0]
    match None if b.curve else operator:
        case "Add":
            return a._replace(plain=a.plain + b.plain)
        case "Mul":
            return a._replace(plain=a.plain * b.plain, factor=a.factor * b.plain)
        case "Div" if number:
            return a._replace(plain=a.plain / number, factor=a.factor / number)
        case "Greater" if not a.curve:
            return _apply(operator, _Form(a.plain - b.plain))
        case "Pow" if number in (2, 3) and not a.curve:
            return _Form(a.plain ** int(number))
    return None


def _close(a: Any, b: Any) -> bool:
    return len(a) == len(b) and np.allclose(a.coef, b.coef, rtol=_TOLERANCE, atol=0)
