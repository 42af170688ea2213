"""Bounds as they are shown, against exact decimals."""

from decimal import Decimal

import numpy as np
import pytest

from hybrid_verifier.notation import shortened


@pytest.mark.parametrize("digits", [1, 4, 9])
def test_a_shortened_bound_still_holds(digits):
    rng = np.random.default_rng(0)
    for bound in (rng.normal(size=500) * 10.0 ** rng.integers(-30, 30, 500)).tolist():
        low, high = shortened(bound, digits), shortened(bound, digits, up=True)
        assert low <= bound <= high
        assert high - low <= 1.01 * 10 ** (1 - digits) * abs(bound)
        assert len(Decimal(repr(low)).normalize().as_tuple().digits) <= digits
