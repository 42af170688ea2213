"""How many steps back the root's sweeps look. On a long sequence, a few are often enough."""

from collections.abc import Mapping

_SHORTEST, _GROWTH = 8, 4
_SAVING = 6
"""A horizon is worth a pass of its own where the sequence is this many times as long."""

_NEARLY = 1.1


def horizons(steps: int) -> list[int | None]:
    """From the shortest to None, the whole sequence. Together they cost under twice the last."""
    found: list[int | None] = []
    horizon = _SHORTEST
    while horizon * _SAVING <= steps:
        found.append(horizon)
        horizon *= _GROWTH
    return [*found, None]


def enough(deficits: Mapping[int | None, float]) -> int | None:
    """The shortest horizon after which the margins' deficit was nearly as small as after all."""
    return next((h for h in deficits if deficits[h] <= _NEARLY * deficits[None]), None)
