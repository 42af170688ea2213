"""The property of a multi-label model, or of one output with a threshold."""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hybrid_verifier.arrays import Floats
from hybrid_verifier.errors import InputError
from hybrid_verifier.question.conditions import LinearProperty, Unsafe, reaching
from hybrid_verifier.question.robustness import by_more_than, check_classes, check_rival, outputs_at


@dataclass(frozen=True, eq=False, kw_only=True)
class Sides(LinearProperty):
    """Each output stays on its side of its threshold: above it where `above` is 1, else below.

    With no `above`, the sides are the predicted ones. `target` is the only output that counts.
    A single output's side is its `label`, and its `target` is a class, as in `TopClass`.
    """

    thresholds: tuple[float, ...]
    above: tuple[int, ...] | None = None
    target: int | None = None

    def __post_init__(self) -> None:
        check_classes(self.label, self.target, max(self.outputs, 2))
        if self.above and (len(self.above) != self.outputs or set(self.above) - {0, 1}):
            raise InputError(
                f"The labels {list(self.above)} do not fit: give a 0 or a 1 for each of the "
                f"{self.outputs} outputs."
            )

    def at(self, x: Floats) -> "Sides":
        above = self._given()
        if above is None:
            excess, _ = self._all_above(min_margin=0).margins()
            above = tuple(int(y > 0) for y in outputs_at(excess, x, lambda y: np.abs(y).min()))
        return replace(self, above=above, label=above[0] if self.outputs == 1 else None)

    def check(self) -> None:
        self._all_above().margins()

    def _all_above(self, **more: Any) -> "Sides":
        return replace(self, above=(1,) * self.outputs, label=None, target=None, **more)

    def facts(self) -> dict[str, Any]:
        return {"labels": list(self.above)} if self.above and self.outputs > 1 else {}

    def unsafe(self) -> Unsafe:
        check_rival(self.label, self.target)
        cases = [reaching(k, end, from_above=above) for k, end, above in self._counted()]
        return cases if self.label is None else [(str(1 - self.label), cases[0][1])]

    def _clause(self) -> str:
        by, (first, *others) = by_more_than(self.min_margin), self.thresholds
        if self._given() is None:
            which = f"output {self.target}" if self.target is not None else "each output"
            end = "its threshold" if set(others) - {first} else f"{first:.10g}"
            return f"{which if others else 'the output'} stays on its label's side of {end}{by}"
        groups = defaultdict(list)
        for k, threshold, above in self._counted():
            groups[f"{'above' if above else 'below'} {threshold:.10g}{by}"].append(str(k))
        if not others:
            return f"the output stays {next(iter(groups))}, which is class {self.label}"
        return " and ".join(
            f"outputs {', '.join(ks)} stay {side}" if ks[1:] else f"output {ks[0]} stays {side}"
            for side, ks in groups.items()
        )

    def _given(self) -> tuple[int, ...] | None:
        return self.above if self.label is None else (self.label,)

    def _counted(self) -> list[tuple[int, float, bool]]:
        above = self._given()
        assert above is not None
        counted = range(self.outputs) if self.target is None or self.outputs == 1 else [self.target]
        return [(k, self.thresholds[k], bool(above[k])) for k in counted]
