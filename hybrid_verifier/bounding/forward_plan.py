"""The tasks of a forward pass: step by step through all layers, with merges that bound its size."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import lru_cache
from itertools import count
from typing import NamedTuple

from hybrid_verifier.bounding.forward_order import Group, NodeGraph
from hybrid_verifier.network.program import Affine, Product, Program, Unary
from hybrid_verifier.trusted.forward import Action, ForwardTask

_MOST_FRAMES, _LONG_TAIL = 32, 1000
_SPARE_BLOCKS, _SPARE_COLUMNS, _NEWEST_BLOCKS = 32, 2048, 4
"""Outside a recurrence, nodes that gather more than these are merged, but for their newest."""
_BLOCKS = {Action.CELL: 1, Action.LIFTED_CELL: 2}
"""Of errors, that a task makes."""


class Level(NamedTuple):
    """Whether curvature is lifted, and how many steps' errors, and how many of the newest inputs,
    keep generators of their own. A pass that is not `whole` stops before a long tail."""

    lift: bool
    memory: int
    inputs: int
    whole: bool = True


QUICK, TIGHT, TIGHTEST = Level(False, 1, 32), Level(True, 1, 160), Level(True, 3, 320)
SHORT = TIGHT._replace(whole=False)


class Work(NamedTuple):
    """The size of a task: the rows that it reads and that it writes, and their generators."""

    task: ForwardTask
    read: int
    written: int
    columns: int


def forward_plan(program: Program, level: Level) -> tuple[ForwardTask, ...]:
    return _planned(program, level)[0]


def forward_work(program: Program, level: Level) -> tuple[Work, ...]:
    return _planned(program, level)[1]


def long_tail(program: Program) -> int:
    """The nodes behind the recurrent layers, if they are most by far, as self-attention's are."""
    if len(program.nodes) < _LONG_TAIL:
        return 0
    before = len(_before_tail(program).nodes)
    tail = len(program.nodes) - before
    return tail if before and tail > max(_LONG_TAIL, 2 * before) else 0


@lru_cache(maxsize=4)
def _before_tail(program: Program) -> Program:
    return NodeGraph(program).before_tail()


@lru_cache(maxsize=12)
def _planned(program: Program, level: Level) -> tuple[tuple[ForwardTask, ...], tuple[Work, ...]]:
    graph, tasks = _ordered(program if level.whole else _before_tail(program))
    if level.lift:
        tasks = [_lifted(graph, task) for task in tasks]
    work = tuple(_Rehearsal(graph, tasks, level).run())
    return tuple(each.task for each in work), work


@lru_cache(maxsize=4)
def _ordered(program: Program) -> tuple[NodeGraph, list[ForwardTask]]:
    """An empty merge marks each new step, which is where a recurrent matrix is used again."""
    graph, tasks = NodeGraph(program), list[ForwardTask]()
    lacking = {start: dict(enumerate(reads)) for start, reads in graph.reads.items()}
    awaited: dict[int, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for start in sorted(graph.running_sums):
        for number, source in lacking[start].items():
            awaited[source][start].append(number)
    met: set[int] = set()
    known: set[int] = set()
    opening, fresh = 0, set[int]()
    for group in graph.order():
        start, matrices = group[0], {m for k in group for m in graph.recurrent.get(k, ())}
        if not fresh:
            opening = len(tasks)
        if matrices & met:
            tasks.insert(opening, ForwardTask(Action.MERGE, ()))
            met = fresh
        # From a state of zero, the second step opens with sums whose matrices are new.
        is_sum = len(group) == 1 and isinstance(graph.nodes[start], Affine)
        fresh = fresh | matrices if is_sum and not matrices & known else set()
        met |= matrices
        known |= matrices
        made = _kept(graph, group)
        if not is_sum:
            tasks.append(ForwardTask(Action.CELL, group, made))
        elif lacking[start] or not graph.reads[start]:
            tasks.append(ForwardTask(Action.SUM, group, tuple(lacking[start])))
        for total, numbers in (pair for source in made for pair in awaited[source].items()):
            tasks.append(ForwardTask(Action.SUM, (total,), tuple(numbers)))
            for number in numbers:
                del lacking[total][number]
    return graph, tasks


def _kept(graph: NodeGraph, group: Group) -> Group:
    """The last node of a cell is kept even if nothing reads it, since a cell needs an output."""
    return tuple(k for k in group if k == group[-1] or graph.readers[k].difference(group))


def _lifted(graph: NodeGraph, task: ForwardTask) -> ForwardTask:
    curved = any(
        isinstance(node, Product)
        or (isinstance(node, Unary) and not node.activation.piecewise_linear)
        for node in (graph.nodes[start] for start in task.nodes)
    )
    return task._replace(action=Action.LIFTED_CELL) if curved else task


class _Block(NamedTuple):
    serial: int
    width: int
    is_frame: bool = False


class _Rehearsal:
    """Follows each node's blocks of generators through the tasks, to merge and to forget nodes."""

    def __init__(self, graph: NodeGraph, tasks: list[ForwardTask], level: Level) -> None:
        self._graph, self._tasks, self._memory = graph, tasks, level.memory
        self._frames = _frames_kept(graph, level)
        self._uses = defaultdict(list)
        for position, task in reversed(list(enumerate(tasks))):
            for source in self._used(task) & graph.nodes.keys():
                self._uses[source].append(position)
        self._live: dict[int, frozenset[_Block]] = {}
        self._of_frames: dict[int, frozenset[_Block]] = {}
        self._serials = count()

    def run(self) -> Iterator[Work]:
        since = blocks = kept = 0
        for position, task in enumerate(self._tasks):
            if task.action == Action.MERGE:
                # The state is what the next steps read. Values that wait for a later layer stay,
                # and so do those in front of the recurrence, whose blocks are few.
                soon, kept = position + 2 * (position - since), (blocks + 1) * self._memory - 1
                after = self._live.keys() & self._graph.recurrent.keys()
                if state := tuple(sorted(k for k in after if self._uses[k][-1] <= soon)):
                    yield self._merge(state, kept)
                since, blocks = position, 0
                continue
            made, work = self._perform(task)
            yield work
            blocks += _BLOCKS.get(task.action, 0)
            if spent := self._spent(task):
                yield Work(ForwardTask(Action.FORGET, spent), 0, 0, 0)
            made = tuple(k for k in made if k in self._live)
            crowded = made and len(self._live[made[0]]) > self._frames + _SPARE_BLOCKS + 2 * kept
            if crowded and work.columns > max(_SPARE_COLUMNS, 4 * work.written):
                yield self._merge(made, _NEWEST_BLOCKS)

    def _perform(self, task: ForwardTask) -> tuple[Group, Work]:
        graph, (start, *_) = self._graph, task.nodes
        node, found = (
            graph.nodes[start],
            frozenset().union(*map(self._of, sorted(self._used(task)))),
        )
        made, read = task.parts, node.width * graph.operands(task.nodes)
        if task.action == Action.SUM:
            assert isinstance(node, Affine)
            made, read = task.nodes, sum(node.terms[k].weight.shape[-1] for k in task.parts)
        work = Work(task, read, node.width * len(made), sum(block.width for block in found))
        new = [
            _Block(next(self._serials), work.written) for _ in range(_BLOCKS.get(task.action, 0))
        ]
        self._live.update(dict.fromkeys(made, found.union(new)))
        return made, work

    def _merge(self, state: Group, errors: int) -> Work:
        found = sorted(frozenset().union(*map(self._of, state)), reverse=True)
        rows = sum(self._graph.nodes[k].width for k in state)
        kept = [block for block in found if not block.is_frame][:errors]
        kept += [block for block in found if block.is_frame][: self._frames]
        self._live.update(
            dict.fromkeys(state, frozenset([*kept, _Block(next(self._serials), rows)]))
        )
        task = ForwardTask(Action.MERGE, state, (errors, self._frames))
        return Work(task, rows, rows, sum(block.width for block in found))

    def _spent(self, task: ForwardTask) -> Group:
        """Notes a use of what the task reads, and drops what has no other."""
        used = self._used(task) & self._graph.nodes.keys()
        for source in used:
            self._uses[source].pop()
        spent = sorted(k for k in {*used, *task.nodes} if k in self._live and not self._uses[k])
        for source in spent:
            del self._live[source]
        return tuple(source for source in spent if source not in task.nodes)

    def _of(self, start: int) -> frozenset[_Block]:
        if start in self._graph.nodes:
            return self._live.get(start, frozenset())
        if start not in self._of_frames:
            block = _Block(next(self._serials), self._graph.program.features, is_frame=True)
            self._of_frames[start] = frozenset([block])
        return self._of_frames[start]

    def _used(self, task: ForwardTask) -> set[int]:
        """The nodes and frames that a task reads. A sum reads what it has so far."""
        reads = self._graph.reads
        if task.action == Action.SUM:
            (start,) = task.nodes
            return {start, *(reads[start][number] for number in task.parts)}
        return {source for start in task.nodes for source in reads[start]} - {*task.nodes}


def _frames_kept(graph: NodeGraph, level: Level) -> int:
    """Variables that move all the frames, as a sensor's fault does, are never merged."""
    program, front = graph.program, graph.frames_of_front
    readers = Counter(source for node in front for source in {*graph.reads[node.start]})
    if max(readers.values(), default=0) > 1:
        return program.steps
    return max(1, min(_MOST_FRAMES, level.inputs // program.features))
