"""A certificate's `change`: what may move, where that is not each frame within its ball."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from hybrid_verifier.arrays import Floats, Integers
from hybrid_verifier.network.network import Network
from hybrid_verifier.proof.certificate import Certificate
from hybrid_verifier.proof.checker.properties import expect, real, whole
from hybrid_verifier.proof.checker.words import region_in_words

_FRAMES = {"offset": "x + a", "drift": "x + a·t/(T−1)", "gain": "x·(1 + a)"}


@dataclass(frozen=True, eq=False)
class CheckedChange:
    """`most` frames move or words are swapped. `variables` are those of a counterexample.

    `standardise` is `[2, features]`, `tokens` is `[steps]` and `synonyms` is `[steps, choices]`.
    """

    fault: str | None = None
    most: int | None = None
    state_eps: float | None = None
    standardise: Floats | None = None
    tokens: Integers | None = None
    synonyms: Integers | None = None
    variables: Floats | None = None

    @classmethod
    def read(cls, given: Certificate, network: Network) -> "CheckedChange":
        """Raises `ValueError` or the like unless it is well formed, and fits the model."""
        read: dict[str, Any] = {"fault": str, "most": whole, "state_eps": real}
        read |= dict.fromkeys(("standardise", "variables"), _table(real))
        read |= {"tokens": lambda row: _table(whole)([row])[0], "synonyms": _table(whole)}
        expect(given.change.keys() <= {item.name for item in fields(cls)}, "change")
        change = cls(**{name: read[name](value) for name, value in given.change.items()})
        steps, features = given.center.shape
        expect(given.eps is not None or not given.change, "radius")
        expect(change.state_eps is None or (change.state_eps > 0 and network.states), "state")
        if change.fault is not None:
            expect(change.fault in _FRAMES and change.most is change.tokens is None, "fault")
            alike = given.scale[given.scale.any(axis=1)], given.floor, given.ceiling
            expect(all((rows == rows[:1]).all() for rows in alike), "scale or limits")
            expect(change.fault != "drift" or len(network.held.moving(steps)) > 1, "drift")
        if change.standardise is not None:
            expect(
                change.standardise.shape == (2, features) and change.standardise[1].all(), "mean"
            )
        if change.tokens is not None or change.synonyms is not None:
            embedding, tokens, synonyms = network.embedding, change.tokens, change.synonyms
            if embedding is None or tokens is None or synonyms is None or change.most is None:
                raise ValueError("invalid word swaps")
            expect(np.array_equal(embedding.table[tokens], given.center), "tokens")
            expect(len(synonyms) == steps and synonyms.max() < len(embedding.table), "synonyms")
            swapped = synonyms != tokens[:, None]
            expect(given.scale[swapped.any(axis=1)].all(), "synonyms")
            expect(embedding.padding not in synonyms[swapped].tolist(), "synonyms")
            padded = np.flatnonzero(tokens == embedding.padding).tolist()
            expect(padded == sorted(network.held.masked) and change.standardise is None, "tokens")
        return change

    def words(self, given: Certificate) -> str:
        """The set of inputs that the claim is about."""
        said = region_in_words(given)
        if self.tokens is not None and self.synonyms is not None:
            rows = zip(self.tokens.tolist(), self.synonyms.tolist(), strict=True)
            others = (sorted({*row} - {token}) for token, row in rows)
            listed = "; ".join(f"step {t}: {row}" for t, row in enumerate(others) if row)
            said = (
                f"the tokens {self.tokens.tolist()}, with at most {self.most} of them replaced by "
                f"one of these: {listed or 'none'}"
            )
        elif self.fault:
            said = (
                f"every sequence whose frames are {_FRAMES[self.fault]}, for the input's x and one "
                f"a for each feature, with ‖a / scale‖ ≤ {given.eps!r} in the L{given.norm} norm"
            ).replace("Linf", "L∞")
            if (scale := given.scale.max(axis=0)).tolist() != [1] * len(scale):
                said += f"; the scale is {scale.tolist()}"
            if (still := (given.scale == 0) & (scale > 0)).any():
                said += f"; these frames stay still: {np.flatnonzero(still.any(axis=1)).tolist()}"
            if np.isfinite([given.floor, given.ceiling]).any():
                ends = given.floor.max(axis=0).tolist(), given.ceiling.min(axis=0).tolist()
                said += "; the features stay between {} and {}".format(*ends)
        elif self.most is not None:
            said += f"; at most {self.most} of the frames move at once"
        if self.state_eps:
            said += f"; each entry of the initial state moves by at most {self.state_eps!r}"
        if self.standardise is not None:
            said += "; the model receives (x − {}) / {}".format(*self.standardise.tolist())
        return said


def _table(number: Any) -> Any:
    def read(rows: Any) -> Any:
        table = np.array([[number(entry) for entry in row] for row in rows])
        expect(table.ndim == 2 and table.size, "table")
        return table

    return read
