"""Orders a program for the forward pass: step by step through all layers, in cells."""

from bisect import bisect_right
from collections import defaultdict
from functools import lru_cache
from typing import NamedTuple

from hybrid_verifier.network.program import Affine, Node, Product, Program, Unary
from hybrid_verifier.trusted.forward import Action, ForwardTask

_MOST_OPERANDS, _MOST_NODES = 7, 24
"""Of a cell. Its work grows with the fourth power of its operands."""
_MANY_TERMS = 4
"""A sum of more, such as a mean over the steps, takes each term as soon as it exists."""
_MOST_FRAMES = 32
_LONGEST_STEP = 40
"""Tasks, after which the state is merged even if no matrix has come round again."""


class Level(NamedTuple):
    """Whether curvature is lifted, and how many steps' errors, and how many of the newest inputs,
    keep generators of their own."""

    lift: bool
    memory: int
    inputs: int


QUICK, TIGHT, TIGHTEST = Level(False, 1, 32), Level(True, 1, 160), Level(True, 3, 320)


@lru_cache(maxsize=12)
def forward_plan(program: Program, level: Level) -> tuple[ForwardTask, ...]:
    graph = _Graph(program)
    frames = max(1, min(_MOST_FRAMES, level.inputs // program.features))
    tasks = [_lifted(graph, task) if level.lift else task for task in _in_cells(graph)]
    return tuple(_with_merges(graph, tasks, level.memory, frames))


class _Graph:
    """`reads[node]` has the node behind each of its terms or operands. Frames are nodes too."""

    def __init__(self, program: Program) -> None:
        self.nodes = {node.start: node for node in program.nodes}
        starts = [*range(0, program.inputs, program.features), *self.nodes]
        self.reads = {
            start: [starts[bisect_right(starts, value) - 1] for value in _first_values(node)]
            for start, node in self.nodes.items()
        }
        self.readers = defaultdict(set)
        for start, sources in self.reads.items():
            for source in sources:
                self.readers[source].add(start)

    def is_long_sum(self, start: int) -> bool:
        return len(self.reads[start]) > _MANY_TERMS

    def order(self) -> list[int]:
        """By the last frame that a node depends on, so that no layer runs ahead of the next."""
        last: dict[int, int] = {}
        for start, sources in self.reads.items():
            last[start] = max((last.get(source, source) for source in sources), default=0)
        # A product with a matrix waits for its first reader, as a GRU's of its last state does.
        for start in reversed(self.reads):
            if self.matrices(start) and not any(map(self.is_long_sum, self.readers[start])):
                last[start] = min(map(last.__getitem__, self.readers[start]), default=last[start])
        return sorted(last, key=last.__getitem__)

    def matrices(self, start: int) -> set[int]:
        """The identities of a node's dense weights. All the steps share theirs."""
        node = self.nodes[start]
        terms = node.terms if isinstance(node, Affine) and not self.is_long_sum(start) else ()
        return {id(term.weight) for term in terms if term.weight.ndim == 2}


def _first_values(node: Node) -> tuple[int, ...]:
    return tuple(term.source for term in node.terms) if isinstance(node, Affine) else node.operands


def _lifted(graph: _Graph, task: ForwardTask) -> ForwardTask:
    curved = any(
        isinstance(node, Product)
        or (isinstance(node, Unary) and not node.activation.piecewise_linear)
        for node in (graph.nodes[start] for start in task.nodes)
    )
    return task._replace(action=Action.LIFTED_CELL) if curved else task


def _in_cells(graph: _Graph) -> list[ForwardTask]:
    """A cell grows until something reads it other than unit by unit, or a new step begins.

    That is where a matrix is used again, and an empty merge marks the place.
    """
    tasks: list[ForwardTask] = []
    cell: list[int] = []
    lacking = {start: dict(enumerate(reads)) for start, reads in graph.reads.items()}
    by_source = defaultdict(list)
    for start in filter(graph.is_long_sum, graph.reads):
        for number, source in lacking[start].items():
            by_source[source].append((start, number))

    def add(task: ForwardTask, finished: tuple[int, ...]) -> None:
        tasks.append(task)
        for start, number in (term for source in finished for term in by_source[source]):
            tasks.append(ForwardTask(Action.SUM, (start,), (number,)))
            del lacking[start][number]

    def close() -> None:
        if cell:
            kept = tuple(start for start in cell if graph.readers[start] - set(cell))
            add(ForwardTask(Action.CELL, tuple(cell), kept), kept)
            cell.clear()

    met: set[int] = set()
    began = 0
    for start in graph.order():
        is_sum, matrices = isinstance(graph.nodes[start], Affine), graph.matrices(start)
        if matrices & met or len(tasks) - began > _LONGEST_STEP:
            close()
            tasks.append(ForwardTask(Action.MERGE, ()))
            met, began = set(), len(tasks)
        met |= matrices
        reads_cell = {*graph.reads[start]} & {*cell}
        if (reads_cell or not is_sum) and not _joins(graph, cell, start):
            close()
        if is_sum and not (reads_cell and cell):
            add(ForwardTask(Action.SUM, (start,), tuple(lacking[start])), (start,))
        else:
            cell.append(start)
    close()
    return tasks


def _joins(graph: _Graph, cell: list[int], start: int) -> bool:
    node = graph.nodes[start]
    if not cell or graph.is_long_sum(start) or not graph.readers[start]:
        return False
    if node.width != graph.nodes[cell[0]].width or len(cell) >= _MOST_NODES:
        return False
    if isinstance(node, Affine):
        terms = zip(node.terms, graph.reads[start], strict=True)
        if any(term.weight.shape != (node.width,) for term, source in terms if source in cell):
            return False
    operands = 0
    for member in (*cell, start):
        outside = sum(source not in cell for source in graph.reads[member])
        operands += min(outside, 1) if isinstance(graph.nodes[member], Affine) else outside
    return operands <= _MOST_OPERANDS


def _with_merges(
    graph: _Graph, tasks: list[ForwardTask], memory: int, frames: int
) -> list[ForwardTask]:
    """Forgets each node after its last use, and says what each merge rewrites."""
    uses = defaultdict(list)
    for position, task in reversed(list(enumerate(tasks))):
        for source in _used(graph, task):
            uses[source].append(position)
    live: set[int] = set()
    plan: list[ForwardTask] = []
    blocks = since = 0
    for position, task in enumerate(tasks):
        if task.action == Action.MERGE:
            # The state is what the next steps read. Values that wait for a later layer stay.
            soon = position + 2 * (position - since)
            if state := tuple(sorted(start for start in live if uses[start][-1] <= soon)):
                plan.append(ForwardTask(Action.MERGE, state, ((blocks + 1) * memory - 1, frames)))
            blocks, since = 0, position
            continue
        plan.append(task)
        blocks += {Action.CELL: 1, Action.LIFTED_CELL: 2}.get(task.action, 0)
        spent = []
        for source in _used(graph, task):
            uses[source].pop()
            if not uses[source] and source not in task.nodes:
                spent.append(source)
        made = task.nodes if task.action == Action.SUM else task.parts
        live = {start for start in (live | set(made)) - set(spent) if uses[start]}
        if spent:
            plan.append(ForwardTask(Action.FORGET, tuple(spent)))
    return plan


def _used(graph: _Graph, task: ForwardTask) -> set[int]:
    """The nodes that a task reads. A sum reads what it has so far."""
    if task.action == Action.SUM:
        (start,) = task.nodes
        read = {start, *(graph.reads[start][number] for number in task.parts)}
    else:
        read = {source for start in task.nodes for source in graph.reads[start]} - {*task.nodes}
    return {source for source in read if source in graph.nodes}
