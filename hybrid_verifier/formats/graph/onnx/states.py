"""Which of an ONNX model's inputs are states, and which outputs are their next values.

Both follow from what reads and makes them. Names play no part.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from hybrid_verifier.formats.graph.onnx.cells import CELL_OPERATORS, INITIAL_STATES
from hybrid_verifier.formats.graph.onnx.messages import GraphProto
from hybrid_verifier.formats.graph.onnx.node import Graph, OnnxNode
from hybrid_verifier.formats.graph.onnx.shapes import MOVES


def states_of(proto: GraphProto, graph: Graph, inputs: set[str]) -> dict[str, str | None]:
    """Each one's part, as a `StateSpec` has it, in the order of the layers that they start."""
    uses: dict[str, set[str | None]] = defaultdict(set)
    for names, use in _uses(graph, returned_inputs(proto) & inputs) if len(inputs) > 1 else ():
        for name in sorted(names & inputs):
            uses[name].add(use)
    states = {name: found for name, found in uses.items() if "x" not in found}
    parts = {name: found.pop() if len(found) == 1 else None for name, found in states.items()}
    return {name: part or "h" for name, part in parts.items()} if len(parts) == 1 else parts


def returned_inputs(proto: GraphProto) -> set[str]:
    """Those that have the shape of one of several outputs, exactly or else but for free axes."""
    shapes = _shapes(proto)
    pairs = [(a.name, b.name) for a in proto.input for b in proto.output if proto.output[1:]]
    same = {a for a, b in pairs if shapes[a] == shapes[b]}
    return same or {a for a, b in pairs if _fit(shapes[a], shapes[b])}


def successors(proto: GraphProto, graph: Graph, states: Mapping[str, str | None]) -> dict[str, str]:
    """The output that is each state's next value, for those where the graph leaves no doubt.

    It is what the recurrent node or the loop that the state starts ends with. Of an unrolled cell,
    it is the first output of its shape that is computed from it, and an LSTM's memory comes first.
    """
    held, shapes, found = sources(graph), _shapes(proto), dict[str, str]()
    ends = [(held[start], end) for node in graph.nodes for start, end in _carried(node)]
    behind = {name: graph.reaching(name) for name in graph.outputs}
    for state in sorted(states, key=lambda name: states[name] != "c"):
        free = [name for name in graph.outputs if name not in found.values()]
        if own := {end for starts, end in ends if state in starts}:
            fitting = [name for name in free if own <= held[name]]
        else:
            alike = [n for n in free if _fit(shapes[n], shapes[state]) and state in behind[n]]
            fitting = [a for a in alike if not any(behind[b] < behind[a] for b in alike)]
        if len({held[name] for name in fitting}) == 1:
            alike = [name for name in fitting if _fit(shapes[name], shapes[state])]
            found[state] = (alike or fitting)[-1]
    return found


def _shapes(proto: GraphProto) -> dict[str, list[int]]:
    """As declared, with 0 for a free axis."""
    values = (*proto.input, *proto.output)
    return {v.name: [axis.dim_value for axis in v.type.tensor_type.shape.dim] for v in values}


def _fit(a: list[int], b: list[int]) -> bool:
    return len(a) == len(b) and all(m == n or not (m and n) for m, n in zip(a, b, strict=True))


def _carried(node: OnnxNode) -> Iterator[tuple[str, str]]:
    """The first and the last value of each state of the node."""
    if node.operator in CELL_OPERATORS:
        ends = (*node.outputs[1:2], "")[0] or node.outputs[0], *node.outputs[2:]
        yield from zip(node.inputs[INITIAL_STATES], ends, strict=False)
    elif node.operator in ("Loop", "Scan"):
        yield from zip(node.inputs[2 * (node.operator == "Loop") :], node.outputs, strict=False)


def sources(graph: Graph, operators: tuple[str, ...] = ()) -> dict[str, frozenset[str]]:
    """For each tensor, those whose entries it holds, through moves and through `operators`."""
    found = {name: frozenset([name]) for name in (*graph.reads, *graph.outputs, "")}
    for node in graph.nodes:
        if node.operator in MOVES or node.operator in operators:
            data = node.inputs if node.operator == "Concat" else node.inputs[:1]
            found |= dict.fromkeys(node.outputs, frozenset().union(*(found[k] for k in data)))
        elif node.operator == "If":
            branches = [(sources(branch), branch.outputs) for branch in node.graphs]
            for k, name in enumerate(node.outputs):
                inner = (given for held, outputs in branches for given in held[outputs[k]])
                found[name] = frozenset([name]).union(*(found.get(given, ()) for given in inner))
    return found


def _uses(graph: Graph, returned: set[str]) -> Iterator[tuple[frozenset[str], str | None]]:
    """Tensors that are read as a sequence "x", as "h" or "c", or as some state of a loop."""
    held = sources(graph)
    for node in graph.nodes:
        if node.operator in CELL_OPERATORS:
            names = [*node.inputs[:1], *node.inputs[INITIAL_STATES]]
            yield from zip((held[name] for name in names), "xhc", strict=False)
        elif node.operator in ("Loop", "Scan"):
            yield from ((held[name], None) for name in _updated(node))
        elif node.operator == "If":
            for inner, use in (found for branch in node.graphs for found in _uses(branch, set())):
                yield frozenset().union(*(held.get(name, ()) for name in inner)), use
    one_step = not any(node.operator in CELL_OPERATORS or node.graphs for node in graph.nodes)
    yield from _unrolled(graph, held, returned if one_step else set())


def _updated(node: OnnxNode) -> Iterator[str]:
    """The first values of what a loop carries from trip to trip, and changes."""
    (body,) = node.graphs
    held, loop = sources(body), node.operator == "Loop"
    carried = node.inputs[2:] if loop else node.inputs[: -node.attributes["num_scan_inputs"]]
    trips = zip(carried, body.inputs[2 * loop :], body.outputs[loop:], strict=False)
    return (first for first, before, after in trips if before not in held[after])


def _unrolled(
    graph: Graph, held: dict[str, frozenset[str]], returned: set[str]
) -> Iterator[tuple[frozenset[str], str]]:
    """The states of cells that the exporter unrolled.

    A matrix multiplies a hidden state, and later what was computed from that product. A gate that
    such a product drives multiplies an LSTM's memory, and nothing else reads that. A cell that
    makes just one step returns its state instead: `returned` are inputs of an output's shape.
    """
    inputs = frozenset(graph.inputs)
    behind: dict[str, set[tuple[str, frozenset[str]]]] = defaultdict(set)
    counts: Counter[tuple[str, frozenset[str]]] = Counter()
    gates: set[str] = set()
    other: set[str] = set()
    gated, recurring = [], set()
    for node in graph.nodes:
        data = [held[name] for name in node.inputs]
        products = set().union(*(behind[name] for name in node.inputs))
        if node.operator in ("MatMul", "Gemm"):
            recurring |= {p for p in products if p[1] == data[1] and data[0] - inputs}
            counts.update(own := [(name, data[1]) for name in data[0] & inputs])
            products.update(own)
        if node.operator in ("Sigmoid", "HardSigmoid"):
            gates.update(node.outputs)
        if node.operator == "Mul" and any(names <= gates for names in data):
            gated.append((frozenset().union(*data) & inputs, products))
        elif node.operator not in (*MOVES, "Shape"):
            other.update(*data)
        behind |= dict.fromkeys(node.outputs, products)
    recurring = recurring or {p for p in counts if p[0] in returned}
    # The matrix meets a state once, and a sequence at every step.
    yield from ((frozenset(p[:1]), "h") for p, n in counts.items() if n == 1 and p in recurring)
    yield from ((names - other, "c") for names, products in gated if products & recurring)
