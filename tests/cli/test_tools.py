"""`demo`, `inspect`, `bounds`, `export` and `sweep`."""

import csv
import json
import re
import shlex

import numpy as np
import pytest
import torch
from pyscipopt import Model

from cli.commands import DIGITS, invoke, saved, torch_logits
from hybrid_verifier.search import decide

X = np.load(DIGITS[1])["x"]


def test_the_demo_shows_its_three_cases_and_its_commands_work(tmp_path, monkeypatch):
    shown = invoke("demo", "--out", tmp_path)
    lines = {line["id"]: line for line in saved(tmp_path)}
    assert shown.status == 0
    assert {name: line["verdict"] for name, line in lines.items()} == {
        "proof": "verified",
        "counterexample": "falsified",
        "hard-refine": "unknown",
        "hard-complete": "verified",
    }
    assert lines["hard-complete"]["statistics"]["solver_leaves"] > 0
    monkeypatch.chdir(tmp_path)
    commands = re.findall(r"\$ hybrid-verifier (.*)", shown.out)
    statuses = [invoke(*shlex.split(words), "--solver", "scip").status for words in commands]
    assert statuses == [0, 3, 4, 0]
    assert len(invoke("demo", "--out", tmp_path, "--json").lines) == 4


def test_inspect_gives_torchs_logits():
    lines = invoke("inspect", *DIGITS, "--index", "3,11", "--json").lines
    assert [line["index"] for line in lines] == [3, 11]
    for line in lines:
        assert line["logits"] == pytest.approx(torch_logits(X[line["index"]]))
    shown = invoke("inspect", *DIGITS, "--index", "3,11").words
    assert "RNN, 16 relu units" in shown
    assert "1 of 2 right" in shown
    assert invoke("inspect", DIGITS[0], "--json").lines[0]["features"] == 28


def test_bounds_hold_and_tighten_with_the_method(tmp_path):
    words = ("bounds", *DIGITS, "--index", 6, "--eps", 0.02, "--out", tmp_path)
    moves = np.random.default_rng(0).choice([-0.02, 0.02], (5, 7, 28))
    logits = np.array([torch_logits(X[6] + move) for move in moves])
    margins = []
    for method in ("interval", "linear", "optimised"):
        (line,) = invoke(*words, "--method", method, "--json").lines
        assert (line["logits_lower"] <= logits).all()
        assert (logits <= line["logits_upper"]).all()
        margins.append(line["margin_lower"])
    assert margins[0] < margins[1] < margins[2]
    assert json.loads((tmp_path / "bounds.jsonl").read_text()) == line
    units = np.load(tmp_path / line["units"])
    assert np.bincount(units["step"][units["unstable"]], minlength=7).tolist() == line["unstable"]
    assert f"Unstable units: {sum(line['unstable'])} " in invoke(*words).out


@pytest.mark.parametrize(("eps", "feasible"), [(0.01, False), (0.06, True)])
def test_an_export_is_feasible_just_when_a_counterexample_exists(eps, feasible, tmp_path):
    path = tmp_path / "new" / "problem.lp"
    words = ("--index", 4, "--clip", 0, 1, "--target", 5, "--eps", eps, "--out", path)
    assert invoke("export", *DIGITS, *words).status == 0
    problem = Model()
    problem.hideOutput()
    problem.readProblem(str(path))
    problem.setParam("limits/solutions", 1)
    problem.optimize()
    assert (problem.getNSols() > 0, problem.getStatus() != "infeasible") == (feasible, feasible)


def test_export_refuses_a_smooth_model_by_name(tmp_path):
    layers = {"rnn": torch.nn.RNN(28, 2), "out": torch.nn.Linear(2, 10)}
    torch.save(torch.nn.ModuleDict(layers).state_dict(), model := tmp_path / "rnn.pt")
    words = ("--activation", "tanh", "--index", 0, "--eps", 0.1, "--out", tmp_path / "a.lp")
    ran = invoke("export", model, DIGITS[1], *words, "--readout", "last")
    assert ran.status == 2
    assert "tanh" in ran.err
    assert not (tmp_path / "a.lp").exists()


def test_a_sweep_follows_the_protocol_and_resumes(tmp_path, monkeypatch):
    question = (*DIGITS, "--index", "4,6", "--jobs", 1, "--clip", 0, 1)
    words = ("sweep", *question, "--from", 0.01, "--to", 0.04, "--step", 0.01, "--mode", "refine")
    shown = invoke(*words, "--out", tmp_path)
    summary = json.loads((tmp_path / "sweep.json").read_text())
    rows = list(csv.DictReader((tmp_path / "sweep.csv").read_text().splitlines()))
    plain = ("--eps", "0.01,0.02,0.03,0.04", "--mode", "bounds", "--no-attack", "--json")
    unproved = [r for r in invoke("verify", *question, *plain).lines if r["verdict"] != "verified"]
    first = {r["index"]: r["eps"] for r in sorted(unproved, key=lambda r: -r["eps"])}
    refined = [row for row in rows if row["mode"] == "refine"]
    recovered = sum(row["verdict"] == "verified" for row in refined)
    assert shown.status == 0
    assert first
    assert {int(row["index"]): float(row["eps"]) for row in refined} == first
    assert summary["modes"]["refine"]["recovery_rate"] == recovered / len(first)
    assert sum(summary["modes"]["refine"]["splits_by_gate"].values()) == sum(
        int(row["splits"]) for row in refined
    )
    assert f"Plain bounds fail on {len(first)} of 2 inputs" in shown.out

    monkeypatch.delattr(decide, "Search")
    assert invoke(*words, "--out", tmp_path).status == 0
    assert json.loads((tmp_path / "sweep.json").read_text()) == summary
