"""What release 310416c stored, with the readout assumed, still opens, resumes and checks."""

import json
import shutil
from pathlib import Path

import pytest

from cli.commands import invoke, saved

RNN = "rnn.pt x.npy --activation relu"
COMMANDS = {
    "certified": f"verify {RNN} --eps 0.01,9 --certify",
    "strict": f"verify {RNN} --eps 0.01 --strict",
    "solver": f"verify {RNN} --eps 0.01 --mode solver --solver scip --trust-solver",
    "listed": "run list.csv --certify",
    "radius": f"radius {RNN} --tolerance 0.1",
    "sweep": f"sweep {RNN} --from 0.01 --to 9 --step 4 --mode refine",
}


@pytest.fixture(autouse=True)
def _stored(tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).parent / "format_1", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def run(command, folder, *more, arithmetic="real"):
    return invoke(*command.split(), "--out", folder, "--jobs", 1, "--arithmetic", arithmetic, *more)


def lines(folder):
    return [saved(path.parent) for path in sorted(Path(folder).rglob("results.jsonl"))]


@pytest.mark.parametrize("folder", COMMANDS)
def test_a_folder_opens_and_resumes_once_the_readout_is_said(folder):
    before = lines(folder)
    assert invoke("report", folder).status == 0
    assert run(COMMANDS[folder], folder).status == 2
    assert run(COMMANDS[folder], folder, "--readout", "last").status in (0, 3)
    assert lines(folder) == before


def test_a_proof_for_the_reals_is_set_aside_and_not_taken_for_one_in_float32():
    before = lines("strict")
    run(COMMANDS["strict"], "strict", "--readout", "last", arithmetic="float32")
    assert [line["arithmetic"] for line in saved(Path("strict"))] == ["float32"]
    run(COMMANDS["strict"], "strict", "--readout", "last")
    assert lines("strict") == before


def test_a_solvers_word_is_not_taken_for_a_proof():
    (old,) = saved(Path("solver"))
    run(COMMANDS["solver"].replace("--trust-solver", "--strict"), "solver", "--readout", "last")
    (new,) = saved(Path("solver"))
    assert (old["verdict"], new["verdict"]) == ("verified", "verified")
    assert old["trust"] == "solver-tolerance" != new["trust"]


def test_a_proof_about_flattened_outputs_is_not_taken_for_one_about_each_step():
    (old,) = saved(shutil.copytree(Path("flat"), Path("before")))
    run("verify tagger.onnx x.npy --eps 0.001 --certify --task classes", "flat")
    (new,) = saved(Path("flat"))
    assert (new["network_sha256"], new["label"]) == (old["network_sha256"], None)
    assert json.loads(Path("flat/earlier.jsonl").read_text()) == old
    assert "another question" in invoke("compare", "before", "flat").err


@pytest.mark.parametrize("folder", ["certified", "listed", "fraction"])
def test_certificates_check_with_no_flag(folder):
    for line in saved(Path(folder)):
        certificate = Path(folder, line["certificate"])
        ran = invoke("check", certificate, line["model"])
        assert (ran.status, ran.out.split(".")[0]) == (0, f"Accepted: {line['verdict']}")
        assert invoke("check", certificate, line["model"], "--readout", "mean").status == 5
