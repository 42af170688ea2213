"""Groups a program's nodes into cells, and orders them so that all layers advance together."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from hybrid_verifier.network.program import Affine, Node, Program

Group = tuple[int, ...]
"""The nodes of a cell, or one sum. A node is named by its first value."""

_MOST_OPERANDS, _MOST_NODES = 7, 24
"""Of a cell. Its work grows with the fourth power of its operands."""
_MANY_SOURCES = 4


class NodeGraph:
    """`reads[node]` has the node behind each of its terms or operands. Frames are nodes too."""

    def __init__(self, program: Program) -> None:
        self.program, self.nodes = program, {node.start: node for node in program.nodes}
        starts = [*range(0, program.inputs, program.features), *self.nodes]
        self.reads = {
            start: [starts[bisect_right(starts, value) - 1] for value in _first_values(node)]
            for start, node in self.nodes.items()
        }
        self.readers = defaultdict(set)
        for start, sources in self.reads.items():
            for source in sources:
                self.readers[source].add(start)

    @cached_property
    def running_sums(self) -> set[int]:
        """Sums over many steps, such as a mean, which take each term as soon as it exists.

        The windows of a convolution are not among them: they overlap, and so their terms wait.
        """
        sources = {start: {*read} & self.nodes.keys() for start, read in self.reads.items()}
        long = [start for start, read in sources.items() if len(read) > _MANY_SOURCES]
        shared = Counter(source for start in long for source in sources[start])
        return {start for start in long if min(shared[k] for k in sources[start]) <= 2}

    @cached_property
    def recurrent(self) -> dict[int, set[int]]:
        """For each node after a recurrence, its own matrices that are part of one.

        Such a matrix reads what an earlier use of it made. All the steps share theirs.
        """
        bits: dict[int, int] = {}
        own, behind, again = {}, defaultdict[int, int](int), 0
        for start, node in self.nodes.items():
            terms = node.terms if isinstance(node, Affine) else ()
            weights = [t.weight for t in terms if t.weight.ndim == 2]
            own[start] = {id(weight) for weight in weights}
            for source in self.reads[start]:
                behind[start] |= behind[source]
            mine = 0
            for weight in weights:
                if id(weight) not in bits:
                    # Sums and copies have matrices of ones, which a step may use many times.
                    trained = (weight != weight.astype(bool)).any()
                    bits[id(weight)] = 1 << len(bits) if trained else 0
                mine |= bits[id(weight)]
            again |= mine & behind[start]
            behind[start] |= mine
        return {k: {m for m in own[k] if bits[m] & again} for k in own if behind[k] & again}

    def before_tail(self) -> Program:
        """The nodes up to the end of the recurrent layers, and the sums that are made of those."""
        kept = {start for start, matrices in self.recurrent.items() if matrices}
        steps = {(place.layer, place.step) for place in (self.nodes[k].place for k in kept)}
        for start in reversed(self.nodes):
            kept.update(self.reads[start] if start in kept else ())
        for start, node in self.nodes.items():
            follows = isinstance(node, Affine) or (node.place.layer, node.place.step) in steps
            if follows and all(k in kept or k not in self.nodes for k in self.reads[start]):
                kept.add(start)
        return replace(self.program, nodes=tuple(n for k, n in self.nodes.items() if k in kept))

    @cached_property
    def frames_of_front(self) -> list[Node]:
        """Where a front makes the frames from variables, which are then the program's inputs."""
        places = ((node, node.place) for node in self.program.nodes)
        return [node for node, place in places if (place.layer, place.gate) == ("input", "frame")]

    def order(self) -> Iterator[Group]:
        """Depth first from the outputs, so that nothing is computed long before it is read.

        Of a group's sources, those that need only earlier frames come first, and then the later
        layer's, whose earlier steps draw the earlier layer along.
        """
        groups, clock = self._groups(), self._clocks()

        def sources(group: Group) -> list[Group]:
            sign = 1 if group[0] in self.running_sums else -1
            read = {k for start in group for k in self.reads[start] if k in groups} - {*group}
            return [groups[k] for k in sorted(read, key=lambda k: (clock[k], sign * k))]

        # Nodes that the outputs do not read are bounded too, as a question may ask for them.
        ends = [groups[start] for start in reversed(self.nodes) if not self.readers[start]]
        path: list[tuple[Group, Iterator[Group]]] = [((), iter(ends))]
        seen: set[Group] = set()
        while path:
            if unseen := next((group for group in path[-1][1] if group not in seen), None):
                seen.add(unseen)
                path.append((unseen, iter(sources(unseen))))
            elif group := path.pop()[0]:
                yield group

    def _clocks(self) -> dict[int, int]:
        """The last frame that each node depends on."""
        front = {node.start: node.place.step or 0 for node in self.frames_of_front}
        frames = range(0, self.program.inputs, self.program.features)
        clock = {start: -1 if front else step for step, start in enumerate(frames)}
        for start, sources in self.reads.items():
            clock[start] = max([front.get(start, -1), *(clock[source] for source in sources)])
        return clock

    def _groups(self) -> dict[int, Group]:
        """Each node's. A cell is open, and grows, until a node outside it reads it."""
        groups: dict[int, Group] = {}
        open_cells: set[Group] = set()
        on_operand: dict[int, int] = {}
        for start, node in self.nodes.items():
            read = {groups[k] for k in self.reads[start] if k in groups} & open_cells
            joined = read - self._read_in_part(start, groups)
            if not (joined or isinstance(node, Affine)):
                # Two activations of one operand share a cell.
                twin = groups.get(on_operand.setdefault(node.operands[0], start), ())
                joined = {twin} & open_cells - read if len(node.operands) == 1 else set()
            group = (*sorted(k for cell in joined for k in cell), start)
            if not self._fits(group):
                group = (start,)
            open_cells -= read | (joined if len(group) > 1 else set())
            if len(group) > 1 or not isinstance(node, Affine):
                open_cells.add(group)
            groups.update(dict.fromkeys(group, group))
        return groups

    def _read_in_part(self, start: int, groups: dict[int, Group]) -> set[Group]:
        """The groups that a node reads other than unit by unit."""
        node = self.nodes[start]
        shapes = [(node.width,)] * len(self.reads[start])
        if isinstance(node, Affine):
            shapes = [term.weight.shape for term in node.terms]
        return {
            groups[source]
            for source, shape in zip(self.reads[start], shapes, strict=True)
            if source in groups and not shape == (node.width,) == (self.nodes[source].width,)
        }

    def _fits(self, group: Group) -> bool:
        if group[-1] in self.running_sums or not self.readers[group[-1]]:
            return False
        alike = len({self.nodes[start].width for start in group}) == 1
        return alike and len(group) <= _MOST_NODES and self.operands(group) <= _MOST_OPERANDS

    def operands(self, cell: Group) -> int:
        """A sum's terms from outside the cell are one operand together."""
        outside = {start: sum(k not in cell for k in self.reads[start]) for start in cell}
        return sum(
            min(n, 1) if isinstance(self.nodes[k], Affine) else n for k, n in outside.items()
        )


def _first_values(node: Node) -> tuple[int, ...]:
    return tuple(term.source for term in node.terms) if isinstance(node, Affine) else node.operands
