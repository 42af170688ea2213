import shutil
from pathlib import Path

import numpy as np
import pytest

from hybrid_verifier.errors import InputError
from hybrid_verifier.reporting.folder import read_folder
from hybrid_verifier.reporting.headline import headline


def test_a_run_that_was_cut_off_never_reads_as_all_verified(folder):
    file = folder / "results.jsonl"
    proved = [line for line in file.read_text().splitlines() if '"verdict": "verified"' in line]
    file.write_text("\n".join(proved[:3]) + "\n")
    found = read_folder(folder)
    assert headline(found) == "3 of 3 instances verified so far"
    assert "3 of its 24" in found.warnings[0]


def test_a_finished_run_has_no_warning(folder, lines, rewrite):
    assert not read_folder(folder).warnings
    rewrite([line for line in lines if line["verdict"] == "verified"][:3])
    assert headline(read_folder(folder)) == "All 3 instances verified"


def test_a_torn_last_line_is_left_out_and_named(folder):
    file = folder / "results.jsonl"
    file.write_bytes(file.read_bytes()[:-50])
    found = read_folder(folder)
    assert len(found.rows) == 23
    assert "Line 24 is cut short" in found.warnings[-1]


@pytest.mark.parametrize(
    "damage",
    [
        {"verdict": "fine"},
        {"verdict": None},
        {"eps": "0.1"},
        {"seconds": float("nan")},
        {"index": -1},
        {"counterexample": 3},
        {"statistics": {"splits_at": [{}]}},
    ],
)
def test_a_line_with_a_wrong_value_is_left_out(folder, lines, rewrite, damage):
    rewrite([lines[0], lines[1] | damage])
    found = read_folder(folder)
    assert [row.id for row in found.rows] == [lines[0]["id"]]
    assert not found.whole


def test_a_later_format_is_refused(folder, lines, rewrite):
    rewrite([lines[0] | {"format": 2}])
    with pytest.raises(InputError, match="upgrade"):
        read_folder(folder)


@pytest.mark.parametrize("name", ["../private.npy", "link.npy", "gone.npy", "objects.npy"])
def test_only_plain_arrays_inside_the_folder_are_read(folder, falsified, rewrite, name):
    shutil.copy(folder / falsified[0]["counterexample"], folder.parent / "private.npy")
    (folder / "link.npy").symlink_to(folder.parent / "private.npy")
    np.save(folder / "objects.npy", np.array([[{}]]))
    rewrite([falsified[0] | {"counterexample": name}])
    found = read_folder(folder)
    assert not found.pairs
    assert falsified[0]["id"] in found.warnings[0]


def test_a_sweep_in_which_bounds_never_fail_is_read(on_digits, tmp_path):
    on_digits("sweep", "--index", "0,2", "--from", 0.001, "--to", 0.002, "--out", tmp_path)
    assert headline(read_folder(tmp_path)) == "Plain bounds verify 2 of 2 inputs at every radius"


def test_an_old_sweep_is_no_part_of_a_later_run(folder, finished):
    shutil.copytree(finished, folder / "baseline")
    assert len(read_folder(folder).rows) == 24


@pytest.mark.parametrize("name", ["certified", "listed", "radius", "sweep"])
def test_a_folder_without_claims_is_reported_with_them(command, tmp_path, name):
    folder = shutil.copytree(Path(__file__).parents[1] / "cli/format_1" / name, tmp_path / name)
    command("report", folder)
    page = (folder / "report.html").read_text(encoding="utf-8")
    assert "norm, the label stays the top class. It was not recorded whether" in page
    assert "file SHA-256 not recorded" in page
    assert "the real-valued model alone" in page
    assert not read_folder(folder).warnings
