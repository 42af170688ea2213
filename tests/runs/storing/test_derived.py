"""No file in a folder outlives the results that it was made from."""

import numpy as np
import pytest

from cli.commands import DIGITS, invoke

MADE = {"report.html", "summary.csv", "counterexamples.npz"}


def ask(folder, *words, command="verify", files=DIGITS):
    return invoke(command, *files, *words, "--jobs", 1, "--out", folder)


def names(folder):
    return {path.name for path in folder.iterdir()}


@pytest.fixture
def reported(tmp_path):
    """Holds a proof and a counterexample, and an earlier proof set aside."""
    ask(tmp_path, "--index", 2, "--eps", 0.001)
    ask(tmp_path, "--index", 0, "--eps", "0.001,0.3")
    invoke("report", tmp_path)
    assert names(tmp_path) >= MADE
    return tmp_path


@pytest.mark.parametrize(
    ("index", "eps"),
    [(0, "0.4"), (0, "0.001"), (0, "0.001,0.3,0.4"), (2, "0.001")],
    ids=["others", "fewer", "more", "earlier"],
)
def test_other_results_remove_the_report(reported, index, eps):
    assert "run `report` again" in ask(reported, "--index", index, "--eps", eps).out
    assert not names(reported) & MADE


def test_the_same_results_keep_it(reported):
    assert "`report`" not in ask(reported, "--index", 0, "--eps", "0.3,0.001").out
    assert names(reported) >= MADE


def test_counterexamples_that_the_run_reads_are_kept(reported):
    assert (
        ask(reported, "--eps", 0, files=(DIGITS[0], reported / "counterexamples.npz")).status == 3
    )
    assert names(reported) & MADE == {"counterexamples.npz"}


def test_a_users_own_files_of_those_names_are_kept(tmp_path):
    own = {*MADE, "curve.csv", "curve.png", "sweep.csv", "sweep.json"}
    for name in own:
        (tmp_path / name).write_text("mine")
    np.savez(tmp_path / "counterexamples.2.npz", x=[1])
    for eps in (0.001, 0.002):
        ask(tmp_path, "--index", 0, "--eps", eps)
    assert names(tmp_path) >= own | {"counterexamples.2.npz"}


def test_a_curve_and_a_sweeps_figures_go_too(tmp_path):
    def figures():
        return names(tmp_path) & {"curve.csv", "curve.png", "sweep.csv", "sweep.json", *MADE}

    ask(tmp_path, "--index", "0,2", "--mode", "bounds", "--tolerance", 0.5, command="radius")
    assert figures() == {"curve.csv", "curve.png"}
    grid = ("--from", 0.1, "--to", 0.1, "--mode", "refine")
    ask(tmp_path, "--index", 0, *grid, command="sweep")
    assert figures() == {"sweep.csv", "sweep.json"}
    ask(tmp_path, "--index", 0, "--eps", 0.001)
    assert figures() == set()
