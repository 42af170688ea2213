"""The training loop. The verifier's own forward pass steers the loss and picks the best weights."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from hybrid_verifier.bounding.costs import level_for
from hybrid_verifier.bounding.forward_choices import Heuristics
from hybrid_verifier.bounding.forward_plan import TIGHT, forward_plan
from hybrid_verifier.deadline import NEVER
from hybrid_verifier.hardening.loss import PENALTY, Objective
from hybrid_verifier.hardening.regions import Regions
from hybrid_verifier.hardening.trainee import Trainee
from hybrid_verifier.network.network import Network
from hybrid_verifier.trusted.domain import Domain

PROOF_SECONDS = 2.0
"""What the verifier is given for an input."""

_UPDATES, _PASSES = 1200, 20
"""Training ends after so many updates and passes over the inputs. More overfit a small set."""
_BATCH, _LENGTHS = 32, 4
"""The inputs of an update, and the most lengths among them."""
_RATE, _DECAY = 0.04, 0.001
"""Adam's largest step, in each weight's unit, and the share by which a matrix then shrinks."""
_WARM_UP, _RAMP, _COOLING = 0.05, 0.2, 0.4
"""The shares of the run in which the rate rises, the radius rises, and the rate falls."""
_CHECKS, _CHECKING = 8, 0.25
"""The number of checks, and the most of the time that they take."""
_ATTACKED, _BOUNDED, _LEAST_BOUNDED = 256, 16, 3
"""The most inputs that a check attacks, and the most and the least that it bounds."""
_ATTACK_SHARE, _STRIDE = 0.5, 1.3
"""The attack's largest share of the loss, and the factor by which a check moves it."""
_ENOUGH, _LEAST_PROVABLE = 0.9, 0.5
"""The penalty rises while less is provable: than the second, if clean accuracy has been lost."""
_MOST_PENALTY = 4 * PENALTY
"""Under more, a model shrinks its signals and amplifies them at the end, which proves no more."""
_TOLERATED, _PRICE = 0.03, 3
"""A loss of clean accuracy beyond the first counts so many times as much as accuracy proved."""
_COLLAPSE = 0.25
"""After losing this much, a model seldom recovers, and so training goes back to the start."""
_AVERAGED = 30
"""Checks judge the mean weights of about so many updates, which are steadier than the latest."""


@dataclass(frozen=True)
class Standing:
    """Shares of some training inputs. `provable` is of those that survive the attack."""

    clean: float
    robust: float
    provable: float

    @property
    def proved(self) -> float:
        return self.robust * self.provable


class Training:
    """`weights` are the latest. `keep` is given their `average` whenever it is the best so far."""

    def __init__(
        self, trainee: Trainee, indices: Sequence[int], seed: int, keep: Callable[[Tensor], None]
    ) -> None:
        self.weights, self.updates = trainee.start.clone().requires_grad_(), 0
        self.average = trainee.start.clone()
        self.standing: Standing | None = None
        self._trainee, self._indices, self._keep = trainee, np.array(indices), keep
        self._rng = np.random.default_rng(seed)
        self._checked = self._rng.permutation(indices)[:_ATTACKED].tolist()
        self._clean = len(trainee.survivors(trainee.start, self._checked)[0]) / len(self._checked)
        self._penalty, self._attack, self._best = PENALTY, _ATTACK_SHARE, -np.inf
        self._direction = torch.zeros_like(trainee.start)
        self._adam = torch.optim.Adam([self._direction], 1, (0.9, 0.99))
        torch.manual_seed(seed)

    def run(self, seconds: float, tell: Callable[[float], None]) -> None:
        """`tell` hears the share that is done, after each update."""
        most = max(_UPDATES, _PASSES * len(self._indices) / _BATCH)
        began, allowance = time.monotonic(), seconds * _CHECKING / _CHECKS
        stops = np.linspace(_RAMP, 1, _CHECKS).tolist()
        while stops:
            spent = (time.monotonic() - began) / (seconds - allowance)
            done = min(1, max(self.updates / most, spent))
            rate = min(1, (done + 1e-3) / _WARM_UP, (1 - done) / _COOLING)
            self._update(rate, min(1, 0.1 + done / _RAMP))
            if done >= stops[0]:
                stops = [stop for stop in stops if stop > done]
                self._check(allowance)
            tell(done)

    def _update(self, rate: float, share: float) -> None:
        drawn = self._rng.permutation(self._indices)[: 8 * _BATCH].tolist()
        groups = [*self._trainee.by_length(drawn).values()][:_LENGTHS]
        some = [k for group in groups for k in group[: _BATCH // len(groups)]]
        self.weights.grad = None
        for objective, batch in self._trainee.batches(some, share):
            (self._loss(objective, batch) * len(batch.x) / len(some)).backward()
        assert self.weights.grad is not None
        self._direction.grad = self.weights.grad * self._trainee.units / self._trainee.units.max()
        self.updates += 1
        if torch.nn.utils.clip_grad_norm_(self._direction, 1).isfinite():
            self._direction.zero_()
            self._adam.step()
            step = _RATE * self._trainee.units * self._direction
            self.weights.data += rate * (step - _DECAY * self._trainee.decay * self.weights.data)
        self.average.lerp_(self.weights.data, max(1 / _AVERAGED, 10 / (10 + self.updates)))

    def _loss(self, objective: Objective, batch: Regions) -> Tensor:
        tensors = objective.live.tensors(self.weights)
        return objective.loss(tensors, batch, self._penalty, self._attack)

    def _check(self, seconds: float) -> None:
        until, proofs = time.monotonic() + seconds, list[bool]()
        right, robust = self._trainee.survivors(self.average, self._checked)
        network = self._trainee.network(self.average.numpy())
        for index in robust[:_BOUNDED]:
            if len(proofs) < _LEAST_BOUNDED or time.monotonic() < until:
                proofs.append(self._is_proved(network, index))
        clean, survive = (len(found) / len(self._checked) for found in (right, robust))
        self.standing = now = Standing(clean, survive, sum(proofs) / max(1, len(proofs)))
        lost = max(0, self._clean - now.clean - _TOLERATED)
        # Of two that are as good as the few proofs can tell, the later has been trained for longer.
        if (score := now.proved - _PRICE * lost) >= self._best - 1 / _BOUNDED:
            self._best = max(score, self._best)
            self._keep(self.average)
        self._attack = min(_ATTACK_SHARE, self._attack * _STRIDE ** (-1 if lost else 1))
        if lost > _COLLAPSE:
            self.weights.data, self._penalty = self._trainee.start.clone(), self._penalty / 3
        elif proofs and now.provable < (_LEAST_PROVABLE if lost else _ENOUGH):
            self._penalty = min(self._penalty * (2 - now.provable), _MOST_PENALTY)
        elif now.provable >= _ENOUGH > now.robust or lost:
            self._penalty /= _STRIDE

    def _is_proved(self, network: Network, index: int) -> bool:
        subject = self._trainee.subject
        question = subject.claim_of(index, self._trainee.eps).pose(network, subject.inputs[index])
        level = min(level_for(question.program, PROOF_SECONDS), TIGHT)
        step = Domain(question).forward(forward_plan(question.program, level))
        margins = step.bound(Heuristics(question.program), NEVER)
        return margins is not None and bool((question.rival_margins(margins) > 0).all())
