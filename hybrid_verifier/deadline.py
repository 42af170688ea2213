"""The moment at which an instance's time is up."""

import time
from dataclasses import dataclass


class OutOfTimeError(Exception):
    """Unwinds whatever phase is running. The search turns it into `unknown`."""


@dataclass(frozen=True)
class Deadline:
    """A moment on the monotonic clock."""

    moment: float = float("inf")

    @classmethod
    def after(cls, seconds: float) -> "Deadline":
        return cls(time.monotonic() + seconds)

    @property
    def remaining(self) -> float:
        return max(0.0, self.moment - time.monotonic())

    def check(self) -> None:
        if time.monotonic() >= self.moment:
            raise OutOfTimeError


NEVER = Deadline()
