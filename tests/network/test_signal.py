import numpy as np
import pytest

from hybrid_verifier.network.builder import Builder
from hybrid_verifier.network.signal import Signal


@pytest.mark.parametrize("seed", range(30))
def test_random_expressions_equal_the_same_arithmetic_on_arrays(seed):
    """Small integers keep every step exact."""
    rng = np.random.default_rng(seed)

    def whole(*shape):
        return rng.integers(-2, 3, shape).astype(float)

    build, x, constant = Builder(2, 4), whole(2, 4), whole(4)
    pool = [*zip(build.frames, x, strict=True), (Signal.constant(constant), constant)]
    for _ in range(12):
        (a, u), (b, v) = (pool[k] for k in rng.integers(len(pool), size=2))
        cut, weight, vector = rng.integers(5), whole(4, 4), whole(4)
        choices = [
            (a + b, u + v),
            (a - b, u - v),
            (Signal.join([a[cut:], b[:cut]]), np.concatenate([u[cut:], v[:cut]])),
            (Signal.join(a.split(2)[::-1]), np.roll(u, 2)),
            (build.dense(weight, a, vector), weight @ u + vector),
            (build.scale(vector, a), vector * u),
            (build.multiply(a, pool[0][0]), u * x[0]),
            (build.multiply(pool[2][0], a), u * constant),
            (build.store(a), u),
        ]
        pool.append(choices[rng.integers(len(choices))])
    signals, expected = zip(*pool, strict=True)
    assert np.array_equal(build.finish(Signal.join(signals)).run(x), np.concatenate(expected))


def test_a_selection_holds_each_entry_once_and_unscaled():
    a, b = Signal.of_values(0, 2), Signal.of_values(2, 2)
    assert Signal.join([b, Signal(1), a[1:]]).is_selection
    assert not any(s.is_selection for s in (a + b, -a, a + Signal.constant(np.ones(2))))


def test_unequal_widths_and_strides_are_refused():
    with pytest.raises(ValueError, match="widths 2 and 3"):
        Signal(2) + Signal(3)
    with pytest.raises(ValueError, match="runs"):
        Signal(4)[::2]
