"""How weights stand on some of the training inputs. That steers training, and picks the best."""

import time
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from hybrid_verifier.deadline import Deadline
from hybrid_verifier.hardening.judging import PROOF_SECONDS
from hybrid_verifier.hardening.loss import attack
from hybrid_verifier.hardening.trainee import Trainee
from hybrid_verifier.network.network import Network
from hybrid_verifier.options import Device, Mode, Options
from hybrid_verifier.question.sources import Noise
from hybrid_verifier.search.decide import decide, probe
from hybrid_verifier.verdicts import Verdict

_ATTACKED, _AT_ONCE, _BOUNDED, _LEAST_BOUNDED = 256, 32, 24, 3
"""The most inputs to attack, in all and at once, and the most and the least to bound."""


@dataclass(frozen=True)
class Standing:
    """Shares of the inputs. `provable` is of those that survive the attack. See `Goal.lost`."""

    clean: float
    robust: float
    provable: float
    lost: float

    @property
    def proved(self) -> float:
        return self.robust * self.provable


class Checks:
    """The inputs of each of `groups` share a program."""

    def __init__(self, trainee: Trainee, groups: list[list[int]]) -> None:
        share = min(1, _ATTACKED / sum(map(len, groups)))
        groups = [group[: max(1, round(share * len(group)))] for group in groups]
        self._trainee = trainee
        self._groups = [g[k : k + _AT_ONCE] for g in groups for k in range(0, len(g), _AT_ONCE)]
        if trainee.subject.claim.limits_values:
            batches = (b for g in self._groups for b in trainee.batches.of(g, trainee.start))
            kept = [batch.goal.kept(batch.outputs(batch.changes.clean)) for batch in batches]
            trainee.batches.spread = float(torch.cat([k.flatten() for k in kept]).std()) or 1.0

    def standing(self, weights: Tensor, seconds: float) -> Standing:
        trainee, until = self._trainee, time.monotonic() + seconds
        right, lost, survivors = [], [], []
        for group in self._groups:
            both = (trainee.batches.of(group, each) for each in (weights, trainee.start))
            for batch, original in zip(*both, strict=True):
                changes, goal = batch.changes, batch.goal
                clean = batch.outputs(changes.clean)
                holds, survives = (
                    (goal.margins(batch.outputs(x), clean, changes.frames(x)) > 0).all(2).all(1)
                    for x in (changes.clean, changes.inputs(attack(batch)))
                )
                right += holds.tolist()
                lost += goal.lost(
                    clean, goal.kept(original.outputs(original.changes.clean))
                ).tolist()
                survivors += np.array(batch.indices)[(holds & survives).numpy()].tolist()
        network, proofs = trainee.network(weights.numpy()), list[bool]()
        for index in np.random.default_rng(0).permutation(survivors)[:_BOUNDED].tolist():
            if len(proofs) < _LEAST_BOUNDED or time.monotonic() < until:
                proofs.append(self._is_proved(network, index))
        provable = sum(proofs) / max(1, len(proofs))
        return Standing(
            sum(right) / len(right), len(survivors) / len(right), provable, sum(lost) / len(lost)
        )

    def _is_proved(self, network: Network, index: int) -> bool:
        subject = self._trainee.subject
        claim = subject.claim_of(index, self._trainee.batches.eps)
        question = claim.pose(subject.inputs.network_for(network, index), subject.inputs[index])
        options = Options.of(timeout=PROOF_SECONDS, mode=Mode.REFINE, device=Device.CPU)
        if question.region.budget is None and isinstance(question.source, Noise):
            answer = probe(question, options, Deadline.after(PROOF_SECONDS))
        else:
            answer = decide(question, options)
        return answer.verdict == Verdict.VERIFIED
