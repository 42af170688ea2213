"""One ONNX node, and one application of it to tensors."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hybrid_verifier.formats.files import shown
from hybrid_verifier.formats.graph.tape import Tape, Tensor, constant


@dataclass(frozen=True, eq=False)
class OnnxNode:
    """Tensor attributes are arrays, text is `str`, and nested graphs are `Graph`s."""

    operator: str
    name: str
    layer: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any]

    @property
    def graphs(self) -> list["Graph"]:
        return [value for value in self.attributes.values() if isinstance(value, Graph)]

    @property
    def reads(self) -> set[str]:
        """Its inputs, and the names that its nested graphs read."""
        return {*self.inputs, *(name for graph in self.graphs for name in graph.reads)} - {""}

    def __str__(self) -> str:
        return f"{shown(self.operator)} node {shown(self.name)!r}"


@dataclass(frozen=True, eq=False)
class Graph:
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    weights: Mapping[str, NDArray[Any]]
    nodes: tuple[OnnxNode, ...]

    @property
    def reads(self) -> set[str]:
        return set(self.outputs).union(*(node.reads for node in self.nodes))

    @cached_property
    def makers(self) -> dict[str, OnnxNode]:
        return {name: node for node in self.nodes for name in node.outputs}

    def behind(self, outputs: Iterable[str]) -> list[int]:
        """The positions of the nodes that `outputs` depend on."""
        needed, positions = set(outputs), []
        for position, node in reversed(list(enumerate(self.nodes))):
            if not needed.isdisjoint(node.outputs):
                needed |= node.reads
                positions.append(position)
        return positions[::-1]

    def reaching(self, output: str) -> set[str]:
        """The tensors that `output` is computed from."""
        return set().union(*(self.nodes[k].reads for k in self.behind([output])))

    def pruned(self) -> "Graph":
        return replace(self, nodes=tuple(self.nodes[k] for k in self.behind(self.outputs)))


@dataclass(frozen=True, eq=False)
class Call:
    """An input is a tensor, a tuple of tensors, or None if it is left out."""

    tape: Tape
    node: OnnxNode
    inputs: list[Any]
    opset: int
    run: Callable[[Graph, list[Any]], list[Any]]

    def __getitem__(self, position: int) -> Any:
        return self.inputs[position] if position < len(self.inputs) else None

    def get(self, name: str, default: Any = None) -> Any:
        return self.node.attributes.get(name, default)

    def setting(self, name: str, position: int) -> NDArray[Any] | None:
        """What older operator sets give as an attribute, and newer ones as an input."""
        given = self.get(name) if self[position] is None else self[position]
        if given is None:
            return None
        return np.asarray(given if isinstance(given, list | int | float) else constant(given, name))

    def integers(self, name: str, position: int) -> list[int]:
        given = self.setting(name, position)
        return [] if given is None else [int(number) for number in given.ravel()]

    def move(self, function: Callable[[NDArray[Any]], Any]) -> Tensor:
        """Rearranges the first input."""
        return self.tape.move(function, self[0])


Operator = Callable[[Call], Any]
"""Returns its one output, or a list of several."""
