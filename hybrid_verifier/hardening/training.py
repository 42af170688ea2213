"""The training loop: ever longer rounds, for as long as the verifier proves more after each."""

import math
import time
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from hybrid_verifier.hardening.batches import PROGRAMS_KEPT, Batch
from hybrid_verifier.hardening.checks import Checks, Standing
from hybrid_verifier.hardening.loss import Objective
from hybrid_verifier.hardening.neighbours import with_neighbours
from hybrid_verifier.hardening.trainee import Trainee

_UPDATES, _ROUNDS = 800, 5
"""Of the first round. Each has twice as many as the one before."""
_BATCH, _MOST_GROUPS, _MOST_INPUTS = 16, 8, 50_000
"""The inputs of an update, the most programs among them, and the most that are trained on."""
_GROUPS_AT_HAND, _TURNOVER = 2 * PROGRAMS_KEPT // 3, 4
"""Unrolling is slow, so updates draw on so many programs, and take a new one after so many."""
_RATE, _DECAY = 0.04, 0.001
"""Adam's largest step, in each weight's unit, and the share by which a matrix then shrinks."""
_WARM_UP, _RAMP, _COOLING = 0.05, 0.4, 0.4
"""The shares of a round in which the rate rises, the radius first rises, and the rate falls."""
_CHECKING = 0.2
"""The most of a round's time that its check takes."""
_TOLERATED, _PRICE = 0.04, 5
"""A loss of clean accuracy beyond the first counts so many times as much as accuracy proved."""
_SLIPPING = 2 * _TOLERATED
"""What the latest weights may lose on neighbours, until a check finds too much lost on inputs."""
_LEAST_PRESSURE, _EASING = 0.01, 0.015
"""The share of the robust loss at first, and the share by which it grows in an update at best."""
_ENOUGH, _LEAST_GAIN = 0.95, 0.03
"""Training ends once this share of the right inputs is proved, or if a round gains less."""
_PROVABLE, _FIRST_PENALTY, _MOST_PENALTY = 0.9, 30.0, 100.0
"""While less of what survives an attack is provable, the penalty rises."""
_AVERAGED = 30
"""Checks judge the mean weights of about so many updates, which are steadier than the latest."""


class Training:
    """`weights` are the latest. `keep` is given their `average` whenever it is the best so far."""

    def __init__(self, trainee: Trainee, seed: int, keep: Callable[[Tensor], None]) -> None:
        torch.manual_seed(seed)
        self.weights, self.updates = trainee.start.clone().requires_grad_(), 0
        self.average = trainee.start.clone()
        self._trainee, self._keep, self._rng = trainee, keep, np.random.default_rng(seed)
        indices = self._rng.permutation(trainee.subject.indices)[:_MOST_INPUTS].tolist()
        self._groups = trainee.batches.groups(indices)
        self._checks = Checks(trainee, self._groups[: PROGRAMS_KEPT - _GROUPS_AT_HAND])
        self._penalty, self._pressure, self._slipping = _FIRST_PENALTY, _LEAST_PRESSURE, _SLIPPING
        self._direction = torch.zeros_like(trainee.start)
        self._adam = torch.optim.Adam([self._direction], 1, (0.9, 0.99))

    def run(self, seconds: float, tell: Callable[[float], None]) -> Iterator[Standing]:
        """Yields after each round. `tell` hears the share of the round that is done."""
        until, best = time.monotonic() + seconds, -math.inf
        for number in range(_ROUNDS):
            began = time.monotonic()
            allowed = (until - began) / (1 if number else 2.5)
            self._round(_UPDATES << number, (1 - _CHECKING) * allowed, not number, tell)
            now = self._checks.standing(self.average, _CHECKING * allowed)
            score = now.proved - _PRICE * max(0, now.lost - _TOLERATED)
            if score >= best:
                self._keep(self.average)
            yield now
            gained, best = score >= best + _LEAST_GAIN, max(best, score)
            # A model that is not yet provable may need more than one round to show a gain.
            stalled = not gained and (number > 1 or now.provable >= _PROVABLE)
            ended = stalled or (number and score >= _ENOUGH * now.clean)
            if ended or until - time.monotonic() < time.monotonic() - began:
                return
            self._penalty *= 2 - now.provable if now.provable < _PROVABLE else 0.75
            self._penalty = min(self._penalty, _MOST_PENALTY)
            self._slipping /= max(1, now.lost / _TOLERATED)

    def _round(
        self, updates: int, seconds: float, first: bool, tell: Callable[[float], None]
    ) -> None:
        began = time.monotonic()
        for update in range(updates):
            done = max(update / updates, (time.monotonic() - began) / seconds)
            if update and done >= 1:
                return
            rate = max(0, min(1, (done + 1e-3) / _WARM_UP, (1 - done) / _COOLING))
            self._update(rate, min(1, 0.1 + done / _RAMP) if first else 1)
            tell(done)

    def _update(self, rate: float, share: float) -> None:
        trainee, groups, lost = self._trainee, self._drawn(), 0.0
        self.weights.grad, count = None, sum(map(len, groups))
        for batch in (b for group in groups for b in trainee.batches.of(group, self.weights)):
            original, network = (
                batch.live.numbers(trainee.start),
                trainee.subject.network_of(batch.indices[0]),
            )
            if not network.embedding:
                batch = with_neighbours(
                    batch, original, bool(network.held.length or network.held.masked)
                )
            kept = batch.goal.kept(batch.live.run(original, batch.changes.clean.detach())[0])
            loss, clean = self._loss(batch, kept, share)
            (loss * len(clean) / count).backward()
            lost += float(batch.goal.lost(clean, kept).sum()) / count
        # Pressure that comes all at once turns a model into a constant, and it seldom recovers.
        room = np.clip(np.nan_to_num(1 - lost / self._slipping), -8, 8)
        self._pressure *= math.exp(_EASING * room)
        self._pressure = min(1, max(self._pressure, _LEAST_PRESSURE / 10))
        assert self.weights.grad is not None
        self._direction.grad = self.weights.grad * trainee.units / trainee.units.max()
        self.updates += 1
        if torch.nn.utils.clip_grad_norm_(self._direction, 1).isfinite():
            self._direction.zero_()
            self._adam.step()
            step = _RATE * trainee.units * self._direction
            self.weights.data += rate * (step - _DECAY * trainee.decay * self.weights.data)
        self.average.lerp_(self.weights.data, max(1 / _AVERAGED, 10 / (10 + self.updates)))

    def _loss(self, batch: Batch, kept: Tensor, share: float) -> tuple[Tensor, Tensor]:
        attack, penalty = self._pressure**0.5, self._pressure * self._penalty
        return Objective(share=share, attack=attack, penalty=penalty)(batch, kept)

    def _drawn(self) -> list[list[int]]:
        """An update's inputs, by program: two at least, as a class may have a length of its own."""
        groups = self._groups
        if len(groups) > _GROUPS_AT_HAND:
            first = self.updates // _TURNOVER
            groups = [groups[k % len(groups)] for k in range(first, first + _GROUPS_AT_HAND)]
        sizes, drawn = np.array([len(group) for group in groups]), list[list[int]]()
        for k in self._rng.choice(
            len(groups), min(len(groups), _MOST_GROUPS), False, sizes / sizes.sum()
        ):
            if len(drawn) < 2 or sum(map(len, drawn)) < _BATCH:
                picks = self._rng.choice(sizes[k], min(sizes[k], _BATCH), False)
                drawn.append([groups[k][pick] for pick in picks])
        return drawn
