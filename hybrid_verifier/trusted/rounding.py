"""The allowances for float64 rounding."""

UNIT = 2.0**-52
"""Twice the error of one rounding. The spare half covers second-order terms and errs upwards."""

UNDERFLOW = 2.0**-480
"""More than all that underflow can lose in a sweep, in squares too, per unit of the top mass."""
