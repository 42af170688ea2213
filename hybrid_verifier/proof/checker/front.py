"""The variables that a claim is about, and the nodes that make the model's input from them."""

from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction

import numpy as np

from hybrid_verifier.arrays import Floats
from hybrid_verifier.network.network import Network
from hybrid_verifier.network.program import Affine, Node, Place, Program, Term, Unary
from hybrid_verifier.proof.certificate import Certificate
from hybrid_verifier.proof.checker.change import CheckedChange
from hybrid_verifier.proof.checker.region import CheckedRegion

_exact: Callable[[Floats], Floats] = np.frompyfunc(Fraction, 1, 1)


class CheckedFront:
    """`moves` is the set of the first rows of variables, and `state` that of the others, if any.

    A fault's frames are `x + factors · a / divisor`.
    """

    def __init__(self, given: Certificate, network: Network) -> None:
        self.given, self.network, self.change = given, network, CheckedChange.read(given, network)
        change, x = self.change, given.center
        live = np.isin(np.arange(len(x)), network.held.moving(len(x)))
        each = {"drift": np.cumsum(live)[:, None] - 1.0, "gain": x}.get(change.fault or "", 1.0)
        self.factors = np.where(given.scale > 0, each, 0.0)
        self.divisor = int(live.sum()) - 1 if change.fault == "drift" else 1
        self.moves, self.state = given, None
        if change.fault:
            self.moves = self._fault()
        elif change.synonyms is not None and change.tokens is not None:
            ones = (change.synonyms != change.tokens[:, None]) * float(change.most != 0)
            zero, norm = 0 * ones, "1" if ones.shape[1] > 1 else "inf"
            self.moves = replace(
                given, center=zero, scale=ones, floor=zero, ceiling=ones, norm=norm, eps=1.0
            )
        if change.state_eps:
            width, state = self.moves.center.shape[1], network.initial_state
            center, scale = (
                np.r_[entries, np.zeros(-len(state) % width)].reshape(-1, width)
                for entries in (state, np.ones(len(state)))
            )
            ends = {"floor": center - np.inf, "ceiling": center + np.inf}
            self.state = replace(
                given, center=center, scale=scale, norm="inf", eps=change.state_eps, **ends
            )

    def hull(self) -> Certificate:
        """The certificate with a convex region that holds the variables, and their budget."""
        moves, state, change = self.moves, self.state, self.change
        if state is not None:
            if not moves.eps:
                moves = replace(moves, scale=0 * moves.scale, norm="inf", eps=1.0)
            lower, upper = CheckedRegion(state).box
            # Balls so large that each holds a row of the state's box, to which they are then cut.
            corner = np.linalg.norm(state.scale, float(moves.norm), axis=1, keepdims=True)
            reach = np.maximum(upper - state.center, state.center - lower)
            scale = np.nextafter(reach * corner * 1.001 / moves.eps, np.inf) * state.scale
            rows = {"center": state.center, "scale": scale, "floor": lower, "ceiling": upper}
            joined = {name: np.vstack([getattr(moves, name), rows[name]]) for name in rows}
            if not np.isfinite(scale).all():
                raise ValueError("invalid radius")
            moves = replace(moves, **joined)  # type: ignore[arg-type]
        counted, discrete = len(self.moves.center), change.tokens is not None
        return replace(moves, budget=change.most, counted=counted, discrete=discrete)

    def model(self) -> Program:
        """The model on the frames. A state that moves is its first node, which `before` fills."""
        steps, features = self.given.center.shape
        if self.state is None:
            return self.network.unroll(steps)
        opened, start = self.network.unroll_open(steps), steps * features
        state = Affine(start, opened.inputs - start, Place(), (), ())
        return Program(steps, features, (state, *opened.nodes))

    def frames(self, rows: Floats) -> Floats:
        """The user's sequence at these variables, as fractions."""
        x, change = self.given.center, self.change
        if change.fault:
            return _exact(x) + _exact(self.factors) * _exact(rows) / self.divisor
        if change.synonyms is None or self.network.embedding is None:
            return _exact(rows)
        words = self.network.embedding.table[change.synonyms[range(len(x)), rows.argmax(axis=1)]]
        return _exact(np.where(rows.any(axis=1, keepdims=True), words, x))

    def received_box(self, witness: Floats | None) -> tuple[Floats, Floats]:
        """Holds all that the model receives, or just that for `witness`, as float32 computes it."""
        x, fault = self.given.center, self.change.fault and witness is None
        if self.change.tokens is not None:
            return x - np.inf, x + np.inf
        ends = CheckedRegion(self.moves).box if witness is None else np.array([witness, witness])
        if not fault and self.change.standardise is None:
            return ends[0], ends[1]
        if fault:
            ends = x + self.factors * ends / self.divisor
        mean, scale = (0.0, 1.0) if self.change.standardise is None else self.change.standardise
        spare = 2.0**-22 * (np.abs(ends).max(axis=0) + np.abs(x) + np.abs(mean)) / np.abs(scale)
        ends = (ends - mean) / scale
        return ends.min(axis=0) - spare, ends.max(axis=0) + spare

    def before(self, program: Program) -> Program:
        """The same function of the variables. The order of its values is part of the format."""
        (counted, width), standard = self.moves.center.shape, self.change.standardise
        rows = counted + (0 if self.state is None else len(self.state.center))
        nodes: list[Node] = []

        def add(size: int, terms: list[Term], *biases: Floats, by: Floats | None = None) -> int:
            start = nodes[-1].values.stop if nodes else rows * width
            nodes.append(Affine(start, size, Place(), tuple(terms), biases, by))
            return start

        def divided(start: int, by: Floats) -> int:
            return add(len(by), [Term(0, start, 1 / by)], by=by)

        first = divided(0, np.full(width, float(self.divisor))) if self.divisor != 1 else 0
        own = bool(self.change.fault) or self.change.tokens is not None
        centring, starts = () if standard is None else (-standard[0],), [0]
        if own or standard is not None:
            starts = [
                add(len(x), self._terms(t, first), *[x] * own, *centring)
                for t, x in enumerate(self.given.center)
            ]
        if standard is not None:
            by = standard[1]
            starts = [divided(start, by) for start in starts]
        shift = (nodes[-1].values.stop if nodes else rows * width) - program.inputs

        def at(value: int) -> int:
            return value + (shift if value >= program.inputs else starts[0])

        for node in program.nodes:
            if self.state is not None and node is program.nodes[0]:
                entries = len(self.network.initial_state)
                runs = ((k, np.ones(min(width, entries - k))) for k in range(0, entries, width))
                add(node.width, [Term(k, counted * width + k, ones) for k, ones in runs])
            elif isinstance(node, Affine):
                terms = tuple(Term(term.row, at(term.source), term.weight) for term in node.terms)
                nodes.append(replace(node, start=at(node.start), terms=terms))
            elif isinstance(node, Unary):
                nodes.append(replace(node, start=at(node.start), source=at(node.source)))
            else:
                left, right = at(node.left), at(node.right)
                nodes.append(replace(node, start=at(node.start), left=left, right=right))
        return replace(program, steps=rows, features=width, nodes=tuple(nodes))

    def _terms(self, step: int, first: int) -> list[Term]:
        x, synonyms, embedding = (
            self.given.center[step],
            self.change.synonyms,
            self.network.embedding,
        )
        if self.change.fault:
            return [Term(0, first, self.factors[step])] * bool(self.factors[step].any())
        if synonyms is None or embedding is None:
            return [Term(0, step * len(x), np.ones(len(x)))]
        exact = _exact(embedding.table[synonyms[step]].astype(float).T) - _exact(x[:, None])
        # What rounding takes off the difference of two floats is itself a float.
        rounded = exact.astype(float)
        weights = rounded, (exact - _exact(rounded)).astype(float)
        return [Term(0, step * synonyms.shape[1], w.copy()) for w in weights if w.any()]

    def _fault(self) -> Certificate:
        given, features = self.given, self.factors.shape[1]
        limits = np.full((2, 1, features), np.inf)
        for side, ends in enumerate((given.floor, given.ceiling)):
            for t, k in np.argwhere(np.isfinite(ends) & (self.factors != 0)):
                factor = Fraction(self.factors[t, k]) / self.divisor
                room = abs((Fraction(ends[t, k]) - Fraction(given.center[t, k])) / factor)
                most = np.nextafter(float(room), np.inf) if room < 2**1023 else np.inf
                limit = limits[side if factor > 0 else 1 - side, 0]
                limit[k] = min(limit[k], most if room else 0.0)
        scale = (given.scale * (self.factors != 0)).max(axis=0, keepdims=True)
        return replace(given, center=0 * scale, scale=scale, floor=-limits[0], ceiling=limits[1])
