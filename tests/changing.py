"""A small recurrent model, run by plain NumPy, and each kind of change listed by brute force."""

from dataclasses import dataclass, replace
from itertools import combinations, product

import numpy as np

import tiny
from hybrid_verifier.network.held import Embedding, StateSpec
from hybrid_verifier.options import Options
from hybrid_verifier.runs.asking.claim import Claim
from hybrid_verifier.runs.asking.instance import Instance

STEPS, FEATURES, UNITS, WORDS = 4, 2, 3, 12
SYNONYMS = {k: [(k + 1) % WORDS, (k + 5) % WORDS] for k in range(WORDS) if k % 4}
STANDARD = np.array([0.3, -0.1]), np.array([0.7, 3.0])


@dataclass(frozen=True)
class Toy:
    """A plain RNN from a state that is not zero. With `text` it starts with an embedding."""

    seed: int
    kind: str = "relu"
    text: bool = False

    def __post_init__(self):
        rng = np.random.default_rng([self.seed, 7])
        plain = tiny.network(self.seed, self.kind, FEATURES, UNITS)
        recurrent, head = plain.layers
        state, table = tiny.normal(rng, 1, UNITS) / 2, tiny.normal(rng, WORDS, FEATURES)
        network = replace(
            plain,
            layers=(replace(recurrent, starts=((("h", 0),),)), head),
            states=(StateSpec("h", "h", 1, UNITS),),
            embedding=Embedding(table) if self.text else None,
        ).holding(state={"h": state})
        x = rng.integers(WORDS, size=STEPS) if self.text else tiny.normal(rng, STEPS, FEATURES) / 2
        vars(self).update(network=network, x=x, state=state, table=table)

    def instance(self, options=None, **claim):
        options = Options.of(timeout=60, **options or {})
        return Instance(
            id="0", index=0, network=self.network, x=self.x, claim=Claim(**claim), options=options
        )

    def logits(self, xs, states=None, standardise=None):
        """For `[count, steps, features]` frames or `[count, steps]` tokens."""
        recurrent, head = self.network.layers
        w, u, b, c = vars(recurrent.forward.weights).values()
        xs = self.table[xs] if xs.ndim == 2 else xs
        xs = (xs - standardise[0]) / standardise[1] if standardise else xs
        h = self.state if states is None else states
        for x in xs.swapaxes(0, 1):
            h = x @ w.T + h @ u.T + b + c
            h = np.maximum(h, 0) if self.kind == "relu" else np.tanh(h)
        return h @ head.weight.T + head.bias

    def margins(self, xs, states=None, standardise=None):
        label = self.logits(self.x[None], None, standardise).argmax()
        logits = self.logits(xs, states, standardise)
        return logits[:, label] - np.delete(logits, label, axis=1).max(axis=1)

    def least_margin(self, claim):
        """Over a grid on the set, which is the whole set for word swaps."""
        xs, eps = self.sequences(claim), claim.get("state_eps", 0)
        corners = product(*[(-eps, eps) if eps else (0,)] * UNITS)
        return min(
            self.margins(xs, self.state + c, claim.get("standardise")).min() for c in corners
        )

    def sequences(self, claim):
        x, rows = self.x, claim.get("frames", range(STEPS))
        if "synonyms" in claim:
            words = ([k, *SYNONYMS.get(k, ())] if t in rows else [k] for t, k in enumerate(x))
            xs = np.array(list(product(*words)))
            return xs[(xs != x).sum(axis=1) <= claim.get("max_words", STEPS)]
        most = claim.get("max_frames", len(rows))
        side = np.linspace(-1, 1, 41 if "fault" in claim or most == 1 else 5 if most == 2 else 3)
        ball = np.array(list(product(side, side)))
        ball /= np.maximum(1, np.linalg.norm(ball, float(claim.get("norm", "inf")), 1))[:, None]
        ball *= claim["eps"] * np.array(claim.get("scale", 1))
        if "fault" in claim:
            xs = x + self.factors(claim) * ball[:, None]
        else:
            moves = np.array(list(product(ball, repeat=most)))
            xs = np.concatenate(
                [x + np.eye(STEPS)[:, list(some)] @ moves for some in combinations(rows, most)]
            )
        low, high = claim.get("clip", (-np.inf, np.inf))
        return xs[((low <= xs) & (xs <= high)).all(axis=(1, 2))]

    def factors(self, claim):
        ramp = np.linspace(0, 1, STEPS)[:, None]
        moving = np.isin(range(STEPS), claim.get("frames", range(STEPS)))[:, None]
        return {"offset": 1, "drift": ramp, "gain": self.x}[claim["fault"]] * moving

    def assert_counterexample(self, claim, result):
        """As a user's script would, from the saved arrays alone."""
        found, state = result.counterexample, result.state["h"] if result.state else self.state
        assert self.margins(found[None], state, claim.get("standardise")) <= 1e-12
        assert np.abs(state - self.state).max() <= claim.get("state_eps", 0)
        moved = np.flatnonzero((found != self.x).reshape(STEPS, -1).any(axis=1))
        assert result.change.steps == moved.tolist()
        assert set(moved) <= set(claim.get("frames", range(STEPS)))
        assert len(moved) <= claim.get("max_frames", claim.get("max_words", STEPS))
        if "synonyms" in claim:
            assert found.dtype == np.int64
            assert all(found[t] in SYNONYMS[self.x[t]] for t in moved)
            return
        moves = found - self.x
        if "fault" in claim:
            moves = np.array([list(result.change.fault.values())])
            assert np.allclose(found, self.x + self.factors(claim) * moves, 0, 1e-14)
        scale = np.array(claim.get("scale", 1.0))
        assert not (moves * (scale == 0)).any()
        sizes = np.linalg.norm(
            moves / np.where(scale, scale, 1), float(claim.get("norm", "inf")), 1
        )
        assert sizes.max() <= claim["eps"] * (1 + 1e-12)
        low, high = claim.get("clip", (-np.inf, np.inf))
        assert ((low <= found) & (found <= high)).all()
