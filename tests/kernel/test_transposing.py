"""Runs of columns move between a table and a tile as NumPy's indexing moves them."""

import numba
import numpy as np
import pytest

from hybrid_verifier.kernel.lanes import LANES, view
from hybrid_verifier.kernel.transposing import gather_run, scatter_run


@numba.njit
def there_and_back(table, rows, count, tile, copy):
    gather_run(table, rows, 1, count, view(tile), 3)
    scatter_run(copy, rows, 1, count, view(tile), 3)


@pytest.mark.parametrize("count", [0, 5, LANES, LANES + 3, 3 * LANES])
def test_only_the_run_moves(count):
    rng = np.random.default_rng(count)
    table, rows = rng.normal(size=(20, count + 2)), rng.integers(20, size=LANES)
    tile, copy = np.zeros((3 * count + 1, LANES), np.float32), np.zeros(table.shape, np.float32)
    expected_tile, expected_copy = tile.copy(), copy.copy()
    expected_tile[:-1:3], expected_copy[rows, 1:-1] = table[rows, 1:-1].T, table[rows, 1:-1]
    there_and_back(table, rows, count, tile, copy)
    assert np.array_equal(tile, expected_tile)
    assert np.array_equal(copy, expected_copy)
