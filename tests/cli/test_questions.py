"""Each kind of question as a row of a list: through `run`, `check` and `report`, against torch."""

import csv
import json

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn

import hybrid_verifier as hv
from cli.commands import invoke, saved

X = np.random.default_rng(0).normal(size=(2, 4, 2))
QUIET = ("--jobs", 1, "--device", "cpu")
ROWS = {
    "offset": ({"fault": "offset", "eps": 9}, "an offset of"),
    "gain": ({"fault": "gain", "eps": 0.01, "norm": 2}, None),
    "frame": ({"max_frames": 1, "eps": 9, "frames": "0,2"}, "step 0"),
    "state": ({"state_eps": 9, "initial_state": "zero"}, "an initial state that is off"),
    "other state": ({"state_eps": 5, "index": 1, "eps": 0.1}, "an initial state that is off"),
    "calm": ({"max_change": 0.5, "fault": "drift", "eps": 0.01}, None),
    "moved": ({"max_change": 0.01, "eps": 0.5}, "moves by"),
    "steps": ({"model": "steps.safetensors", "at": "1-2", "eps": 9}, "turns from"),
    "alarm": ({"model": "steps.safetensors", "at": "2-3", "sometime": "true", "eps": 0.001}, None),
    "quiet": ({"model": "steps.safetensors", "error_below": 9, "eps": 0.01}, None),
    "loud": ({"model": "steps.safetensors", "error_above": 0.5, "eps": 3}, "squared error"),
}


@pytest.fixture(scope="module")
def module():
    torch.manual_seed(0)
    module = nn.ModuleDict({"rnn": nn.LSTM(2, 3, batch_first=True), "out": nn.Linear(3, 2)})
    module.out.weight.data *= 4
    module.out.bias.data *= 0
    return module.requires_grad_(False)


@pytest.fixture(scope="module")
def folder(module, tmp_path_factory):
    folder = tmp_path_factory.mktemp("questions")
    np.save(folder / "x.npy", X)
    for readout in ("last", "steps"):
        save_file(module.state_dict(), folder / f"{readout}.safetensors", {"readout": readout})
    usual = {"model": "last.safetensors", "inputs": "x.npy", "index": 0, "norm": "inf", "eps": 0}
    rows = [usual | {"id": name} | cells for name, (cells, _) in ROWS.items()]
    with (folder / "list.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list({column: 0 for row in rows for column in row}))
        writer.writeheader()
        writer.writerows(rows)
    ran = invoke("run", folder / "list.csv", "--out", folder / "out", "--certify", *QUIET)
    assert ran.status in (0, 3), ran
    return folder


def test_each_row_is_decided_told_checked_and_reported(folder):
    lines = {line["id"]: line for line in saved(folder / "out")}
    assert invoke("report", folder / "out").status == 0
    page = (folder / "out" / "report.html").read_text(encoding="utf-8")
    for name, (_, told) in ROWS.items():
        assert lines[name]["verdict"] == ("falsified" if told else "verified"), name
        assert not told or (told in json.dumps(lines[name]["change"]) and told in page), name
    checked = invoke("check", folder / "out", "--jobs", 1)
    assert (checked.status, f"{len(ROWS)} accepted" in checked.words) == (0, True)


def test_exported_counterexamples_carry_their_states(folder, module):
    assert invoke("report", folder / "out").status == 0
    files = sorted((folder / "out").glob("counterexamples*.npz"))
    (path,) = (path for path in files if "state.h" in np.load(path))
    arrays = np.load(path)
    assert sorted(arrays["ids"]) == ["other state", "state"]
    state = tuple(torch.tensor(arrays[f"state.{k}"]).float().transpose(0, 1) for k in "hc")
    outputs, _ = module.rnn(torch.tensor(arrays["x"]).float(), state)
    assert (module.out(outputs[:, -1]).argmax(1).numpy() != arrays["y"]).all()
    again = invoke("verify", folder / "last.safetensors", path, "--eps", 0, "--json", *QUIET)
    assert [line["verdict"] for line in again.lines] == ["falsified"] * 2


def test_a_forecast_that_may_end_in_a_sigmoid_needs_the_final_activation(module, tmp_path):
    torch.save(module.state_dict(), path := tmp_path / "bare.pt")
    asked = {"readout": "last", "max_change": 0.5, "jobs": 1}
    with pytest.raises(hv.InputError, match="--final-activation"):
        hv.verify(path, X[0].clip(0, 1), 0.01, **asked)
    for x, said in ((X[0].clip(0, 1), {"final_activation": "none"}), (X[0], {})):
        assert hv.verify(path, x, 0.01, **asked, **said).verdict == "verified"


@pytest.mark.parametrize("ask", [hv.radius, lambda *given, **more: hv.verify(*given, 1, **more)])
def test_the_clean_outputs_are_bounded_within_the_timeout(ask, folder, monkeypatch):
    monkeypatch.setattr("hybrid_verifier.runs.asking.instance.TRIAGE_SECONDS", 0)
    monkeypatch.setattr("hybrid_verifier.radii.job.TRIAGE_SECONDS", 0)
    monkeypatch.setattr("hybrid_verifier.runs.asking.clean._spread", None)  # it is never reached
    found = ask(folder / "last.safetensors", X[0] + 1, max_change=0.1, timeout=1e-9, jobs=1)
    assert (found.verdict, found.reason) == ("unknown", "timeout")


def test_frames_may_name_steps_that_a_shorter_input_lacks(folder):
    model, asked = folder / "last.safetensors", {"lengths": [4, 2], "jobs": 1}
    x = X * (np.arange(4) < [[4], [2]])[..., None]
    long, short = hv.verify(model, x, 99, frames="2-3", **asked)
    assert (long.verdict, short.verdict) == ("falsified", "verified")
