"""Exit statuses."""

from enum import IntEnum


class Status(IntEnum):
    DONE = 0
    FAULT = 1
    BAD_INPUT = 2
    FALSIFIED = 3
    UNKNOWN = 4
    REJECTED = 5
    INTERRUPTED = 130
