"""`--certify` and `check`, as users run them."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import hybrid_verifier as hv
from cli.commands import invoke, saved
from proof.proofs import X, opened

SAMPLES = Path(__file__).parent / "format_1"
MODEL, PROOF = SAMPLES / "model.safetensors", SAMPLES / "label.hvc"
HERE = {"jobs": 1, "device": "cpu", "solver": "scip"}
FLAGS = [word for name, value in HERE.items() for word in (f"--{name}", value)]
READOUT = ["--readout", "last"]


def test_each_verdict_of_a_run_is_checked_with_the_flags_that_it_used(tmp_path):
    np.save(tmp_path / "x.npy", X[None])
    asked = [MODEL, tmp_path / "x.npy", "--eps", "0.01,5", "--activation", "tanh", *READOUT, *FLAGS]
    assert invoke("verify", *asked, "--certify", "--out", tmp_path).status == 3
    lines = saved(tmp_path)
    assert {line["verdict"] for line in lines} == {"verified", "falsified"}
    for line in lines:
        ran = invoke("check", tmp_path / line["certificate"], MODEL)
        assert ran.status == 0
        assert ran.out.startswith(f"Accepted: {line['verdict']}.")
        for words in (f"class {line['label']} ", f"{line['eps']} ", line["input_sha256"], "tanh"):
            assert words in ran.out


@pytest.mark.parametrize(("end", "verdict"), [(1000.1, "verified"), (-1000.1, "falsified")])
def test_a_vnnlib_property_is_certified(tmp_path, end, verdict):
    names = [*(f"X_{k}" for k in range(3)), *(f"Y_{k}" for k in range(3))]
    text = [f"(declare-const {name} Real)" for name in names]
    text += [f"(assert (>= X_{k} 0.1)) (assert (<= X_{k} 0.3))" for k in range(3)]
    (tmp_path / "p.vnnlib").write_text("\n".join([*text, f"(assert (>= Y_1 {end}))"]))
    asked = [MODEL, "--vnnlib", tmp_path / "p.vnnlib", "--activation", "relu", *READOUT, *FLAGS]
    invoke("verify", *asked, "--certify", "--out", tmp_path)
    (line,) = saved(tmp_path)
    checked = hv.check(tmp_path / line["certificate"], MODEL)
    assert checked.verdict == line["verdict"] == verdict
    assert f"y[1] ≥ {end}" in str(checked)


def test_a_rejection_exits_with_5():
    ran = invoke("check", PROOF, MODEL, "--activation", "tanh")
    assert ran.status == 5
    assert ran.out.startswith("Rejected: it was written for another model")


def test_files_that_are_no_certificates_exit_with_2(tmp_path):
    shutil.copy(PROOF, tmp_path / "x.npy")
    for path, words in [
        (tmp_path / "none.hvc", "does not exist"),
        (tmp_path / "x.npy", "verify with --certify"),
        (MODEL, "is not a certificate"),
    ]:
        ran = invoke("check", path, MODEL)
        assert (ran.status, ran.out) == (2, "")
        assert words in ran.err


def test_python_checks_a_result_against_a_network_or_a_file():
    model = hv.load(MODEL, activation="relu", readout="last")
    content = hv.verify(model, X, 0.01, certify=True, **HERE).certificate
    checked = hv.check(content, model)
    assert checked.accepted
    assert checked.reason is None
    assert np.array_equal(checked.x, X)
    assert opened(content).eps == 0.01
    assert hv.check(content, MODEL, activation="relu")
    assert hv.check(PROOF, model)
    with pytest.raises(hv.InputError, match="certify=True"):
        hv.check(hv.verify(model, X, 0.01, **HERE).certificate, model)
