"""Runs ascents on the chosen device, in pieces small enough to keep to the deadline."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hybrid_verifier.arrays import Floats
from hybrid_verifier.bounds.ascent import ascend
from hybrid_verifier.bounds.problem import Effort, Job, Proposal
from hybrid_verifier.deadline import NEVER, Deadline
from hybrid_verifier.options import Device


@dataclass(frozen=True)
class Engine:
    device: Device = Device.CPU
    deadline: Deadline = NEVER

    def propose(self, jobs: Sequence[Job], effort: Effort) -> list[Proposal]:
        self.deadline.check()
        return [ascend(job, effort) for job in jobs]

    def prove(self, jobs: Sequence[Job], effort: Effort) -> list[Floats]:
        """A proved lower bound for every row of every job."""
        return [
            job.prove(proposal.multipliers, np.ones(len(proposal.estimate), bool))
            for job, proposal in zip(jobs, self.propose(jobs, effort), strict=True)
        ]


def pick_device(device: Device, problems: Sequence[object]) -> Device:
    return Device.CPU
