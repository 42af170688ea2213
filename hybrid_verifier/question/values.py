"""The properties of a forecaster and of an autoencoder. All that are given must hold."""

import math
from bisect import bisect_right
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from hybrid_verifier.arrays import Floats
from hybrid_verifier.network.activations import SQUARE
from hybrid_verifier.network.program import Affine, Node, Product, Program, Term, Unary
from hybrid_verifier.notation import spans
from hybrid_verifier.question.question import Rival
from hybrid_verifier.question.robustness import by_more_than
from hybrid_verifier.question.stepwise import StepRows, Stepwise, Tail


class CleanOutputs(NamedTuple):
    """For each output that counts, step by step.

    The real-valued model's clean output is within `error` of `centre`, and that of every run which
    a proof covers is within `spread` of it.
    """

    centre: tuple[float, ...]
    error: tuple[float, ...]
    spread: tuple[float, ...]


@dataclass(frozen=True, kw_only=True)
class Values(Stepwise):
    """Each output stays strictly between `low` and `high`, and within `max_change` of `clean`.

    `max_change` has a limit for each output that counts. The error is the mean squared difference
    between those outputs and the frames that the model receives at the same steps or, for a model
    that returns its `own_error`, the mean of those outputs.
    """

    low: float = -math.inf
    high: float = math.inf
    max_change: tuple[float, ...] | None = None
    clean: CleanOutputs | None = None
    error_below: float | None = None
    error_above: float | None = None
    own_error: bool = False

    def rows(self) -> StepRows:
        """Each step has a row for each output, under each kind of limit in turn."""
        shape = self.places.shape
        kinds: list[tuple[float, list[Any], Any, str]] = []
        for sign, end, name in ((1, self.low, "≤"), (-1, self.high, "≥")):
            if math.isfinite(end):
                kinds.append((sign, [-sign * end, 0, 0], 0, f"{name} {end!r}"))
        if self.max_change is not None:
            assert self.clean is not None
            limit, centre, error, spread = (
                np.reshape(part, shape) for part in (self.max_change, *self.clean)
            )
            # A proof keeps the output within `limit − spread` of the centre, and so within the
            # limit of any clean run. A witness must take it to `limit + error`, rounded up.
            slack = np.where(error > 0, np.nextafter(spread + error, np.inf), spread)
            for sign, name in ((1, "falls too far"), (-1, "rises too far")):
                kinds.append((sign, [-sign * centre, limit, -spread], slack, name))

        def joined(parts: list[Any]) -> Floats:
            return np.hstack([np.zeros((shape[0], 0)), *(np.broadcast_to(p, shape) for p in parts)])

        weights = np.kron(np.reshape([kind[0] for kind in kinds], (-1, 1)), np.eye(shape[1]))
        return StepRows(
            np.broadcast_to(weights, (shape[0], *weights.shape)),
            tuple(joined([kind[1][k] for kind in kinds]) for k in range(3)),
            [
                f"{self._output(step, k)} {kind[3]}"
                for step in self.steps
                for kind in kinds
                for k in range(shape[1])
            ],
            joined([kind[2] for kind in kinds]),
        )

    def others(self, tail: Tail) -> list[tuple[Term, float, str]]:
        if self.error_below is None and self.error_above is None:
            return []
        (steps, width), size = self.places.shape, self.places.size
        outputs = tail.reading(self.places, np.tile(np.eye(width), (steps, 1, 1)))
        if self.own_error:
            errors = tail.add(Affine, size, outputs, ())
        else:
            frames = (Term(k * width, t * width, -np.ones(width)) for k, t in enumerate(self.steps))
            differences = tail.add(Affine, size, (*outputs, *frames), ())
            errors = tail.add(Unary, size, differences.start, SQUARE)
        total = tail.add(Affine, 1, (Term(0, errors.start, np.ones((1, size))),), ())
        share = Term(0, total.start, np.array([1 / size]))
        mean = tail.add(Affine, 1, (share,), (), np.array([float(size)]))
        return [
            (Term(0, mean.start, np.array([sign])), -sign * end, f"error {name} {end!r}")
            for sign, end, name in ((-1.0, self.error_below, "≥"), (1.0, self.error_above, "≤"))
            if end is not None
        ]

    @property
    def _error(self) -> str:
        if not self.own_error:
            return "the mean squared error between output and input"
        return f"the {'mean ' * (self.places.size > 1)}error that the model returns"

    def _output(self, step: int, k: int) -> str:
        if self.layout.steps == 1:
            return f"output {k}" if self.layout.width > 1 else "the output"
        return f"output {k} of step {step}" if self.layout.width > 1 else f"step {step}"

    def effect(self, rival: Rival, clean: Floats, changed: Floats) -> str:
        if self.sometime:
            return f"the outputs are in their range at {rival.name}"
        each = self.rows().weights.shape[1]
        if (row := rival.margins[0]) >= each * len(self.steps):
            rises = row == each * len(self.steps) and self.error_below is not None
            end, side = (self.error_below, "more") if rises else (self.error_above, "less")
            by = ", but for the minimum margin" * bool(self.min_margin)
            return f"{self._error} is {end:.10g} or {side}{by}"
        step, k = row // each, row % self.layout.width
        before, after = (y[self.places[step, k]] for y in (clean, changed))
        name = self._output(self.steps[step], k)
        if before == after:
            return f"{name} is {after:.6g}"
        return f"{name} moves by {after - before:+.4g}, from {before:.5g} to {after:.5g}"

    def words(self) -> str:
        ends = {"above": self.low, "below": self.high}
        limits = [f"{side} {y:.10g}" for side, y in ends.items() if math.isfinite(y)]
        if self.max_change is not None:
            least, most = min(self.max_change), max(self.max_change)
            own = f"its own limit ({least:.10g} to {most:.10g})"
            limits.append(f"within {f'{most:.10g}' if least == most else own} of its clean value")
        by, clauses = by_more_than(self.min_margin), []
        if limits:
            which = "the" if self.layout.width == 1 else "every"
            verb = "is" if self.sometime else "stays"
            clauses.append(f"{which} output {verb} {' and '.join(limits)}{by}{self.when()}")
        errors = {"above": self.error_above, "below": self.error_below}
        if limits := [f"{side} {y:.10g}" for side, y in errors.items() if y is not None]:
            over = "" if self.counted is None else f" over steps {spans(self.counted)}"
            clauses.append(f"{self._error}{over} stays {' and '.join(limits)}{by}")
        return ", and ".join(clauses) + ", as the last layer gives it" * (not self.ending_known)

    def facts(self) -> dict[str, Any]:
        facts: dict[str, Any] = {"layout": list(self.layout), "steps": list(self.steps)}
        if self.clean is not None:
            facts["clean_outputs"] = list(self.clean.centre)
        return facts

    def entry(self) -> dict[str, Any]:
        change = None
        if self.max_change is not None and self.clean is not None:
            parts = {"limit": self.max_change} | self.clean._asdict()
            change = {name: list(part) for name, part in parts.items()}
        own = {
            "low": self.low if math.isfinite(self.low) else None,
            "high": self.high if math.isfinite(self.high) else None,
            "change": change,
            "clean_proof": None,
            "error_below": self.error_below,
            "error_above": self.error_above,
            "own_error": self.own_error,
        }
        return {"values": self.shared_entry() | own}


@lru_cache(maxsize=16)
def returns_its_error(program: Program) -> bool:
    """Whether the outputs gather squares or sizes of differences between an input and the rest."""
    starts = [node.start for node in program.nodes]

    def ends(runs: list[slice]) -> set[Node | None]:
        """What those values are sums or maxima of. None is the input."""
        met: set[Node | None] = set()
        while runs:
            if (start := runs.pop().start) < program.inputs:
                met.add(None)
            elif (node := program.nodes[bisect_right(starts, start) - 1]) not in met:
                met.add(node)
                if isinstance(node, Affine):
                    runs += [term.sources for term in node.terms]
                elif node.place.gate == "maximum":
                    runs += map(node.run_from, node.operands)
        return {node for node in met if not isinstance(node, Affine)}

    for node in ends([program.outputs]):
        if isinstance(node, Unary | Product) and len(set(node.operands)) == 1:
            is_size = isinstance(node, Product) or node.activation == SQUARE
            sources = ends([node.run_from(node.operands[0])])
            if (is_size or node.place.gate == "absolute") and sources > {None}:
                return True
    return False
