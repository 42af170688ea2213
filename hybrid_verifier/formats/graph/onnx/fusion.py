"""Finds GELU and softplus where an exporter spelt them with `Erf` and `Where`, and Keras's masks.

Spellings that can be bounded as they stand, such as SiLU's `x · sigmoid(x)`, are left as they are.
"""

import math
from collections import ChainMap
from dataclasses import replace
from typing import Any

import numpy as np

from hybrid_verifier.formats.graph.onnx.node import Graph, OnnxNode

_TOLERANCE = 1e-6
"""Relative. Exporters store constants such as √2 in float32."""
_CASTS = 4
_DEPTH = 3
"""No spelling nests its products more deeply."""


def fused(graph: Graph, outer: "_Definitions | None" = None) -> Graph:
    """The graph with one node for each such spelling, in whatever order it multiplies."""
    known, nodes = _Definitions(dict(graph.weights), outer or {}), []
    for node in graph.nodes:
        nested = {k: fused(g, known) for k, g in node.attributes.items() if isinstance(g, Graph)}
        known.update(dict.fromkeys(node.outputs, node))
        if node.operator in ("Mul", "Div") and (x := known.gelu_of(node.outputs[0])):
            node = replace(node, operator="Gelu", inputs=(x,))
        elif node.operator == "Where" and known.guards_softplus(*node.inputs):
            node = replace(node, operator="Identity", inputs=node.inputs[2:])
        elif found := known.masking_of(node):
            node = found
        nodes.append(replace(node, attributes={**node.attributes, **nested}))
    return replace(graph, nodes=tuple(nodes)).pruned()


class _Definitions(ChainMap[str, Any]):
    """By each tensor's name, its stored array or the node that makes it."""

    def gelu_of(self, name: str) -> str | None:
        """The `x` of `x/2 · (1 + erf(x/√2))`."""
        for gate in self._factors(name):
            terms = self._operands(gate, "Add")
            for one, erf in zip(terms, terms[::-1], strict=True):
                for inner in self._operands(erf, "Erf") if self._number(one) == 1 else ():
                    for x in self._operands(inner, "Mul", "Div"):
                        ratios = self._ratio(inner, x), self._ratio(name, x, gate)
                        if np.allclose(ratios, (math.sqrt(0.5), 0.5), _TOLERANCE, 0):
                            return x
        return None

    def guards_softplus(self, test: str, x: str, otherwise: str) -> bool:
        """torch writes `x if βx > 20 else softplus(βx) / β`, only to keep `exp` finite."""
        for curve in self._factors(otherwise):
            match self._operands(curve, "Softplus"), self._operands(test, "Greater"):
                case [inner], [tested, threshold]:
                    beta = self._ratio(inner, x)
                    ratios = self._ratio(tested, x), self._ratio(otherwise, curve) * beta
                    far = beta > 0 and self._number(threshold) >= 20
                    return far and np.allclose(ratios, (beta, 1), _TOLERANCE, 0)
        return False

    def masking_of(self, node: OnnxNode) -> OnnxNode | None:
        """One node for `any(x != value)`, where ONNX has a sum or a maximum of the flags."""
        if node.operator == "Greater" and self._number(node.inputs[1]) == 0:
            total, kinds = self.get(self._uncast(node.inputs[0])), ["ReduceSum", "ReduceMax"]
        else:
            total, kinds = node, ["ReduceMax"]
        if isinstance(total, OnnxNode) and total.operator in kinds:
            for flags in self._operands(self._uncast(total.inputs[0]), "Not"):
                if sides := self._operands(flags, "Equal"):
                    inputs = (*sides, *total.inputs[1:])
                    return replace(
                        node, operator="Masking", inputs=inputs, attributes=total.attributes
                    )
        return None

    def _uncast(self, name: str) -> str:
        for _ in range(_CASTS):
            name = (*self._operands(name, "Cast", "Identity"), name)[0]
        return name

    def _operands(self, name: Any, *operators: str) -> tuple[str, ...]:
        made = self.get(name)
        return made.inputs if isinstance(made, OnnxNode) and made.operator in operators else ()

    def _number(self, name: str) -> float:
        """NaN unless the tensor is one constant number."""
        made = self.get((*self._operands(name, "Identity", "CastLike"), name)[0])
        if isinstance(made, OnnxNode) and made.operator == "Constant":
            (made,) = made.attributes.values()
        single = isinstance(made, np.ndarray | float | int) and np.shape(made) in ((), (1,))
        return np.asarray(made, float).item() if single else math.nan

    def _factors(self, name: str, *whole: str, depth: int = _DEPTH) -> list[Any]:
        """The numbers and the tensors that multiply to this one. `whole` are not taken apart."""
        match self._operands(name, "Mul", "Div") if depth and name not in whole else ():
            case [left, right] if self[name].operator == "Mul":
                return [f for k in (left, right) for f in self._factors(k, *whole, depth=depth - 1)]
            case [left, right] if abs(divisor := self._number(right)) > 0:
                return [*self._factors(left, *whole, depth=depth - 1), 1 / divisor]
        return [name if math.isnan(number := self._number(name)) else number]

    def _ratio(self, name: str, *tensors: str) -> float:
        """The tensor over the product of the others, or NaN if that is not a constant."""
        factors = self._factors(name, *tensors)
        if sorted(f for f in factors if isinstance(f, str)) != sorted(tensors):
            return math.nan
        return math.prod(f for f in factors if isinstance(f, float))
