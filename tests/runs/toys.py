"""Jobs that do no verifying, for the tests of scheduling and saving."""

import os
import signal
import sys
import time
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from hybrid_verifier.options import Options
from hybrid_verifier.runs.result import Result
from hybrid_verifier.runs.scheduling.schedule import work
from hybrid_verifier.runs.storing.store import open_store
from hybrid_verifier.runs.watcher import Collector
from hybrid_verifier.search import decide
from hybrid_verifier.search.answer import Reason, Verdict

if "pytest" not in sys.modules:  # a worker that is sent toys need not load the kernels
    decide.prepare = lambda options: None


@dataclass(frozen=True)
class Toy:
    """Triage decides it unless it `needs` some timeout. Each third one has a counterexample."""

    number: int
    needs: float = 0
    version: str = ""
    options: Options = field(default_factory=Options)

    @property
    def blank(self):
        options = {"timeout": self.options.timeout}
        return Result(id=str(self.number), fingerprint=self.version, options=options)

    def triage(self):
        return None if self.needs else self.decide(self.options)

    def decide(self, options):
        if options.timeout < self.needs:
            return replace(self.blank, reason=Reason.TIMEOUT)
        if self.number % 3:
            return replace(self.blank, verdict=Verdict.VERIFIED)
        witness = np.full((2, 2), float(self.number))
        return replace(self.blank, verdict=Verdict.FALSIFIED, counterexample=witness)


@dataclass(frozen=True)
class Reporter(Toy):
    """Says in its statistics where and how it was run."""

    def decide(self, options):
        seen = vars(options) | {"pid": os.getpid(), "gpu": os.environ.get("CUDA_VISIBLE_DEVICES")}
        return replace(super().decide(options), statistics=seen)


@dataclass(frozen=True)
class Killer(Toy):
    """Kills the process that runs it, which must be a worker's."""

    def decide(self, options):
        os.kill(os.getpid(), signal.SIGKILL)


@dataclass(frozen=True)
class Stuck(Toy):
    """The first time only, writes its process's id to `marker` and never ends."""

    marker: Path = Path()

    def decide(self, options):
        if not self.marker.exists():
            self.marker.write_text(str(os.getpid()))
            time.sleep(3600)
        return super().decide(options)


class Record(Collector):
    """Also keeps the positions of the jobs that were run, in the order of their results."""

    def __init__(self):
        super().__init__()
        self.ran = []

    def finish(self, position, result):
        super().finish(position, result)
        self.ran.append(position)


def run(jobs, folder=None, **where):
    record = Record()
    with open_store(folder) as store:
        work(jobs, record, store=store, **where)
    return record
