"""The numbers behind the page, against direct counts."""

import base64
from dataclasses import replace

import numpy as np
import pytest

from hybrid_verifier.reporting import drawings, fragility, overview
from hybrid_verifier.reporting.folder import read_folder


@pytest.fixture(scope="module")
def found(finished):
    return read_folder(finished)


def test_many_radii_share_bars_and_lose_no_row(found):
    rows = [replace(found.rows[0], eps=k / 1000) for k in range(100)]
    bars = overview.by_radius(rows)
    assert len(bars) == overview.MOST_BARS
    assert [row for bar in bars for row in bar.rows] == rows


def test_models_of_one_name_are_told_apart():
    names = overview.short_names(["a/net.pt", "b/net.pt", "c\\other.pt"])
    assert list(names.values()) == ["a/net.pt", "b/net.pt", "other.pt"]


def test_every_split_is_in_its_cell(found, lines):
    amounts = fragility.summed([row.splits_at for row in found.rows])
    cells = fragility.SiteGrid.around(list(amounts)).cells(amounts)
    expected = np.zeros_like(cells)
    for place in (place for line in lines for place in line["statistics"]["splits_at"]):
        for unit, times in place["units"].items():
            expected[int(unit), place["step"]] += times
    assert np.array_equal(cells, expected)
    assert cells.sum() == sum(line["statistics"]["splits"] for line in lines) > 0


def test_a_large_map_merges_cells_and_keeps_the_head_last():
    amounts = {("rnn", 999, 511): 2.0, ("head", None, 0): 3.0}
    cells = fragility.SiteGrid.around(list(amounts)).cells(amounts)
    assert cells.shape == (fragility.MOST_CELLS,) * 2
    assert (cells[0, -1], cells[-1, -1], cells.sum()) == (3, 2, 5)


def test_packed_moves_are_close_to_the_real_ones(found):
    for case in drawings.drawings_of(found, None).cases:
        pair, packed = found.pairs[found.rows[case["row"]]], case["move"]
        codes = np.frombuffer(base64.b64decode(packed["codes"]), "<u2")
        move = (pair.changed - pair.clean).ravel()
        assert packed["low"] + packed["step"] * codes == pytest.approx(move, abs=1e-5)


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1)])
def test_channels_may_come_last_or_first(order):
    image = np.arange(24).reshape(2, 4, 3)
    stored = image.transpose(order)
    shape = drawings.ImageShape.of(*stored.shape)
    assert (shape.height, shape.width, shape.channels) == image.shape
    assert shape.pixels(stored.reshape(6, 4)).tobytes() == image.tobytes()


def test_counterexamples_past_the_cap_are_counted(found, monkeypatch):
    monkeypatch.setattr(drawings, "MOST_BYTES", 2500)
    drawn = drawings.drawings_of(found, None)
    assert 0 < len(drawn.cases) == len(found.pairs) - drawn.past_the_cap < len(found.pairs)
