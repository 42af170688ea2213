"""`check` on a folder of results."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import hybrid_verifier as hv
from cli.commands import invoke, saved
from hybrid_verifier.runs.checking import folder as module
from proof.proofs import X
from proof.test_command import FLAGS, MODEL, READOUT

STORED = Path(__file__).parents[1] / "cli" / "format_1"
READING = ["--activation", "tanh", *READOUT, *FLAGS]


def run(folder, *asked, command="verify", certify=True):
    np.save(folder / "x.npy", X[None])
    more = ["--out", folder, *["--certify"] * certify]
    ran = invoke(command, MODEL, folder / "x.npy", *asked, *READING, *more)
    assert ran.status in (0, 3), ran.err
    return saved(folder)


def rewrite(folder, lines):
    (folder / "results.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))


def record(folder):
    return json.loads((folder / "checked.json").read_text())


@pytest.fixture
def lines(tmp_path):
    np.save(scale := tmp_path / "scale.npy", [1.0, 2, 1])
    asked = ["--eps", "0.01,0.02,5", "--clip", "-3", "3", "--frames", "0,2", "--scale", scale]
    return sorted(run(tmp_path, *asked), key=lambda line: line["eps"])


def test_every_verdict_is_checked_and_recorded(tmp_path, lines):
    ran = invoke("check", tmp_path)
    assert ran.status == 0
    assert "Of 3 verdicts: 3 accepted" in ran.out
    found = record(tmp_path)
    assert found["results"] == hashlib.sha256((tmp_path / "results.jsonl").read_bytes()).hexdigest()
    for line in lines:
        entry, file = found["certificates"][line["certificate"]], tmp_path / line["certificate"]
        assert entry["verdict"] == line["verdict"]
        assert entry["sha256"] == hashlib.sha256(file.read_bytes()).hexdigest()
    run(tmp_path, "--eps", "0.03")
    assert not (tmp_path / "checked.json").exists()


@pytest.mark.usefixtures("lines")
def test_python_and_workers_find_the_same(tmp_path, monkeypatch):
    here = hv.check(tmp_path, hv.load(MODEL, activation="tanh", readout="last"))
    monkeypatch.setattr(module, "_SECONDS_ALONE", 0)
    assert here
    assert hv.check(str(tmp_path), jobs=2).rows == here.rows
    assert not hv.check(tmp_path, MODEL, activation="relu", jobs=1)


def test_a_row_that_says_more_than_its_certificate_is_rejected(tmp_path, lines):
    first, second, broken = lines
    question = first["question"]
    for changes, part in [
        ({"eps": 0.5}, "radius"),
        ({"certificate": second["certificate"]}, "radius"),
        ({"certificate": broken["certificate"], "eps": 5}, "verdict"),
        ({"verdict": "falsified"}, "verdict"),
        ({"label": (first["label"] + 1) % 3}, "property"),
        ({"norm": "2"}, "norm"),
        ({"arithmetic": "float64"}, "arithmetic"),
        ({"input_sha256": "0"}, "input"),
        ({"network_sha256": "0"}, "model"),
        ({"question": question | {"clip": None}}, "clip"),
        ({"question": question | {"frames": None}}, "frames or scale"),
        ({"question": question | {"scale": [1, 3, 1]}}, "frames or scale"),
        ({"question": question | {"min_margin": 0.1}}, "property"),
        ({"question": question | {"fault": "gain"}}, "fault"),
        ({"question": {}}, "question"),
    ]:
        rewrite(tmp_path, [first | changes])
        (row,) = hv.check(tmp_path, jobs=1).rows
        assert row.outcome == "rejected"
        assert row.reason.endswith(f"its {part}.")
        assert [entry["verdict"] for entry in record(tmp_path)["certificates"].values()] == [None]
    assert invoke("check", tmp_path).status == 5


def test_what_lacks_a_certificate_or_a_model_is_named(tmp_path, lines):
    first, second, broken = lines
    for changes, status, words in [
        ({"certificate": None}, 4, "1 without a certificate"),
        ({"certificate": "certificates/none.hvc"}, 5, "does not exist"),
        ({"certificate": "../x.hvc"}, 5, "outside the folder"),
        ({"certificate": "x.npy"}, 5, "not a certificate"),
        ({"model": "elsewhere/m.pt"}, 2, "is not found"),
        ({"certificate": None, "verdict": "unknown"}, 0, "nothing to check: 1"),
    ]:
        rewrite(tmp_path, [first | changes, second, broken])
        ran = invoke("check", tmp_path)
        assert ran.status == status
        assert words in " ".join(ran.out.split())
    rewrite(tmp_path, [first | {"model": MODEL.name}])
    assert [invoke("check", tmp_path, given).status for given in (MODEL, MODEL.parent)] == [0, 0]
    run(tmp_path, "--eps", "0.03", certify=False)
    assert "--certify" in invoke("check", tmp_path).err


@pytest.mark.parametrize(
    "asked",
    [
        "--fault offset --norm 2 --target 0 --min-margin 0.001",
        "--max-frames 1 --clip -inf 2",
        "--state-eps 0.001",
        "--output-range -9 inf",
        "--max-change 0.5",
        "--task labels --threshold 0.1 --final-activation sigmoid",
    ],
)
def test_other_questions_match_their_rows(tmp_path, asked):
    run(tmp_path, "--eps", "0.001,1", *asked.split())
    checked = hv.check(tmp_path, jobs=1)
    assert checked, checked.lines


def test_a_flag_that_only_the_row_needs_is_asked_for(tmp_path):
    said = {"activation": "tanh", "readout": "last"}
    network = hv.load(MODEL, **said, final_activation="none")
    hv.verify(network, X, 0.001, output_range=(0.1, 0.9), certify=True, out=tmp_path)
    ran = invoke("check", tmp_path, MODEL, "--activation", "tanh", *READOUT)
    assert (ran.status, "--final-activation" in ran.out) == (2, True)
    assert hv.check(tmp_path, MODEL, **said, final_activation="none")


def test_a_list_leads_to_its_models(tmp_path):
    (files := tmp_path / "lists").mkdir()
    shutil.copytree(STORED, files, dirs_exist_ok=True)
    rows = [f"{name},{name}.pt,x.npy,0,inf,0.01,{f}" for name, f in (("rnn", "tanh"), ("gru", ""))]
    (files / "own.csv").write_text("\n".join(["id,model,inputs,index,norm,eps,activation", *rows]))
    asked = [files / "own.csv", *READOUT, *FLAGS, "--certify", "--out", tmp_path / "out"]
    assert invoke("run", *asked).status == 0
    assert "2 accepted" in str(hv.check(tmp_path / "out", jobs=1))


def test_the_lower_end_of_a_radius_is_checked(tmp_path):
    (line,) = run(tmp_path, "--tolerance", "0.5", command="radius")
    assert hv.check(tmp_path, jobs=1)
    rewrite(tmp_path, [line | {"radius_lower": line["radius_upper"]}])
    assert not hv.check(tmp_path, jobs=1)


def test_a_vnnlib_row_is_held_to_its_file(tmp_path):
    names = [*(f"X_{k}" for k in range(3)), *(f"Y_{k}" for k in range(3))]
    text = [f"(declare-const {name} Real)" for name in names]
    text += [f"(assert (>= X_{k} 0.1)) (assert (<= X_{k} 0.3))" for k in range(3)]
    for end in (-1000, 1000, 2000):
        (file := tmp_path / f"{end}.vnnlib").write_text("".join(text) + f"(assert (>= Y_1 {end}))")
        invoke(
            "verify", MODEL, "--vnnlib", file, *READING, "--certify", "--out", tmp_path / str(end)
        )
        assert hv.check(tmp_path / str(end))
    (weaker,), (stronger,) = saved(tmp_path / "2000"), saved(tmp_path / "1000")
    rewrite(tmp_path / "2000", [stronger | {"certificate": weaker["certificate"]}])
    assert "in its property" in str(hv.check(tmp_path / "2000"))


@pytest.mark.parametrize("name", ["certified", "listed", "flat", "fraction"])
def test_folders_of_the_first_release_are_checked(tmp_path, name):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    checked = hv.check(tmp_path / name, jobs=1)
    assert checked, checked.lines
