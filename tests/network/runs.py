"""What a program allows of its floating-point runs."""

import numpy as np

from hybrid_verifier.network.roundoff import in_arithmetic
from hybrid_verifier.options import Arithmetic
from hybrid_verifier.question.question import with_margins
from hybrid_verifier.trusted.intervals import Box, propagate
from hybrid_verifier.trusted.packing import pack_program


def intervals(program, low, high, arithmetic=Arithmetic.FLOAT32):
    """The outputs' least and most, for inputs between `low` and `high`."""
    width = program.nodes[-1].width
    asked = in_arithmetic(with_margins(program, np.eye(width), np.zeros(width)), arithmetic)
    box = Box.around(asked, low.astype(float), high.astype(float))
    propagate(pack_program(asked), box, 0, len(asked.nodes))
    return box.lower[program.outputs], box.upper[program.outputs]


def covered(program, x, *runs):
    """Asserts that the float32 intervals at `x` hold the runs' outputs, and gives their width."""
    lower, upper = intervals(program, x, x)
    for run in runs:
        found = np.ravel(run)
        assert (((lower <= found) & (found <= upper)) | np.isinf(upper - lower)).all()
    return (upper - lower).max()
