"""`radius` as users call it."""

import json
import pickle
from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import save_file
from typer.testing import CliRunner

import hybrid_verifier as hv
from hybrid_verifier.cli.app import app
from hybrid_verifier.options import Options
from hybrid_verifier.radii import job
from hybrid_verifier.radii.bracket import bracket
from hybrid_verifier.runs.asking.subject import Subject

LEVELS = np.array([0, 0.125, 0.25, 0.375, 0.75])
RADII = np.maximum(0.5 - LEVELS, 0)
"""Class 1 draws level when the two frames add up to 1."""


@pytest.fixture
def files(tmp_path):
    tensors = {
        "rnn.weight_ih_l0": [[1]],
        "rnn.weight_hh_l0": [[1]],
        "rnn.bias_ih_l0": [0],
        "rnn.bias_hh_l0": [0],
        "out.weight": [[0], [1]],
        "out.bias": [1, 0],
    }
    model, inputs = tmp_path / "rnn.safetensors", tmp_path / "inputs.npz"
    arrays = {name: np.float32(numbers) for name, numbers in tensors.items()}
    save_file(arrays, model, metadata={"cell": "rnn", "nonlinearity": "relu", "readout": "last"})
    np.savez(inputs, x=LEVELS.repeat(2).reshape(-1, 2, 1), y=np.zeros(len(LEVELS), int))
    return model, inputs


def radius(files, *more):
    return CliRunner().invoke(app, ["radius", *map(str, [*files, "--jobs", 1, *more])])


def test_the_table_and_the_curve_are_printed_and_saved(files, tmp_path):
    ran = radius(files, "--out", out := tmp_path / "out")
    assert ran.exit_code == 0
    assert "4 closed, 1 misclassified" in ran.output
    rows = [line.split() for line in ran.output.splitlines()]
    assert ["0.2", "60.0%", "60.0%"] in rows
    lower, upper = next(map(float, row[2:4]) for row in rows if row[:2] == ["1", "0"])
    assert lower < 0.375 <= upper <= 1.01 * lower
    curve = np.genfromtxt(out / "curve.csv", delimiter=",", names=True)
    robust = np.mean(curve["radius"][:, None] < RADII, axis=1)
    assert (curve["certified"] <= robust).all()
    assert (robust <= curve["unrefuted"]).all()
    assert curve["certified"][0] == 0.8
    assert (out / "curve.png").read_bytes().startswith(b"\x89PNG")


def test_json_has_one_line_an_input_and_nothing_else(files):
    ran = radius(files, "--json", "--norm", 2, "--tolerance", 0.001)
    lines = sorted(map(json.loads, ran.stdout.splitlines()), key=lambda line: line["index"])
    assert [line["verdict"] for line in lines] == [*["verified"] * 4, "falsified"]
    for line, truth in zip(lines, RADII, strict=True):
        assert line["radius_lower"] <= truth <= line["radius_upper"] <= 1.001 * line["radius_lower"]


def test_a_range_without_a_counterexample_says_so(files):
    ran = radius(files, "--index", 0, "--clip", 0, 0.25)
    assert ran.output.split("─\n")[1].split()[2:5] == ["inf", "no", "counterexample"]


def test_a_run_goes_on_from_its_folder(files, tmp_path, monkeypatch):
    first = hv.radius(*files, index=0, jobs=1, out=tmp_path)
    searched, bracket = [], job.bracket
    monkeypatch.setattr(job, "bracket", lambda *given: searched.append(1) or bracket(*given))
    again = hv.radius(*files, index=0, jobs=1, out=tmp_path)
    assert not searched
    assert (again.lower, again.upper) == (first.lower, first.upper)
    assert np.array_equal(again.counterexample, first.counterexample)
    finer = hv.radius(*files, index=0, jobs=1, out=tmp_path, tolerance=1e-4)
    assert len(searched) == 1
    assert first.lower < finer.lower


def test_an_open_bracket_keeps_its_witness_until_more_time_is_given(files, tmp_path, monkeypatch):
    def open_bracket(grid, options, known, bracket=job.bracket):
        return job.Bracket(nearest=bracket(grid, options, known).nearest, reason="timeout")

    with monkeypatch.context() as patch:
        patch.setattr(job, "bracket", open_bracket)
        hv.radius(*files, index=0, jobs=1, out=tmp_path)
    kept = hv.radius(*files, index=0, jobs=1, out=tmp_path)
    assert kept.verdict == "unknown"
    assert kept.counterexample.sum() >= 1
    assert hv.radius(*files, index=0, jobs=1, out=tmp_path, timeout=61).verdict == "verified"


def test_more_time_goes_on_from_both_ends_and_keeps_the_certificate(files, tmp_path, monkeypatch):
    asked, started = {"index": 0, "jobs": 1, "out": tmp_path, "certify": True}, []

    def first_ends(grid, options, known):
        started.append((known.lower, known.upper))
        return known if len(started) > 1 else bracket(replace(grid, tolerance=0.5), options)

    monkeypatch.setattr(
        job, "bracket", lambda *given: replace(first_ends(*given), reason="timeout")
    )
    first, second = hv.radius(*files, **asked), hv.radius(*files, **asked, timeout=61)
    assert 0 < first.lower < first.upper < np.inf
    assert started == [(0, np.inf), (first.lower, first.upper)]
    assert (second.lower, second.upper, second.trust) == (first.lower, first.upper, first.trust)
    assert hv.check(second.certificate, files[0]).verdict == "verified"


def test_a_batch_gives_arrays_and_a_curve(files):
    found = hv.radius(*files, jobs=1)
    assert (found.lower <= RADII).all()
    assert (found.upper >= RADII).all()
    assert found.curve([0.2, 0.3, 0.6]).certified.tolist() == [0.6, 0.4, 0]
    assert "0.49" in repr(found[0])


def test_a_job_can_be_sent_to_a_worker(files):
    subject, options = Subject.of(hv.load(files[0]), files[1]), Options.of()
    sent = pickle.loads(pickle.dumps(job.radius_jobs(subject, 0.01, options)[2]))
    assert 0.247 < sent.decide(options).radius_lower < 0.25


@pytest.mark.parametrize("tolerance", ["0", "-0.1", "1", "5", "nan", "1e-9"])
def test_a_tolerance_that_makes_no_sense_is_refused(files, tolerance):
    ran = radius(files, "--tolerance", tolerance)
    assert ran.exit_code == 2
    assert "0.01 for 1%" in ran.output


def test_a_target_that_is_every_label_is_refused(files):
    ran = radius(files, "--target", 0)
    assert ran.exit_code == 2
    assert "own label" in ran.output


def test_the_certificate_is_of_the_lower_end(files):
    found = hv.radius(*files, index=1, certify=True, jobs=1)
    checked = hv.check(found.certificate, files[0])
    assert checked.verdict == "verified"
    assert any(f"within {found.lower} " in line for line in checked.lines)
    assert found.counterexample.sum() >= 1
