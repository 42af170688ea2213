"""No option is taken and then ignored."""

import json
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn

import hybrid_verifier as hv
from cli.commands import invoke
from forwards import Model
from hybrid_verifier.formats.inputs import DataOptions
from hybrid_verifier.formats.reading import Reading
from hybrid_verifier.runs.asking.claim import Claim
from hybrid_verifier.runs.asking.keywords import QuestionKeywords, SearchKeywords, flags_of


def test_each_keyword_reaches_a_field_and_the_manual():
    places = {item.name for kind in (Reading, DataOptions, Claim) for item in fields(kind)}
    assert flags_of(QuestionKeywords).keys() - places == {"expect", "labels", "index", "clip_file"}
    manual = (Path(__file__).parents[3] / "docs/commands.md").read_text(encoding="utf-8")
    names = flags_of(QuestionKeywords) | flags_of(SearchKeywords)
    assert [name for name in names if f"`--{name.replace('_', '-')}" not in manual] == []


def save(readout):
    torch.manual_seed(0)
    model = nn.ModuleDict({"rnn": nn.GRU(2, 3), "out": nn.Linear(3, 2)})
    save_file(model.state_dict(), "m.safetensors", metadata={"readout": readout})


@pytest.mark.filterwarnings("ignore")
def test_word_swaps_need_no_radius(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    parts = {"words": nn.Embedding(9, 2), "rnn": nn.GRU(2, 3, batch_first=True)}
    module = Model(lambda m, x: m.rnn(m.words(x))[0][:, -1], **parts)
    torch.onnx.export(module, (torch.tensor([[3, 7, 1]]),), "m.onnx", dynamo=False)
    np.save("x.npy", np.array([[3, 7, 1]]))
    Path("words.json").write_text(json.dumps({"3": [5], "1": [2]}))
    Path("list.csv").write_text("id,model,inputs,index,synonyms\na,m.onnx,x.npy,0,words.json")
    files = "m.onnx", "x.npy"
    lines = [
        *invoke("verify", *files, "--synonyms", "words.json", "--json").lines,
        *invoke("bounds", *files, "--synonyms", "words.json", "--json").lines,
        *invoke("run", "list.csv", "--json").lines,
        json.loads(hv.verify(*files, synonyms="words.json")[0].to_json()),
    ]
    assert [line["question"]["synonyms"] for line in lines] == [True] * 4
    assert "--eps" in invoke("bounds", *files).err


def test_what_must_hold_is_a_column_of_a_list(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save("steps")
    np.save("x.npy", np.full((1, 4, 2), 2.0))
    Path("names.txt").write_text("quiet\nalarm\n")
    Path("clip.csv").write_text("feature,low,high\n0,0,3\n1,1,2\n")
    row = "m.safetensors;x.npy;0;inf;0,001"
    Path("list.csv").write_text(
        "id;model;inputs;index;norm;eps;At;Sometime;label;class names;max_change;error_below\n"
        f"a;{row};1-2;TRUE;alarm;names.txt;;\nb;{row};3;FALSE;;;0.5 2;\nc;{row};;;;;;9,5\n"
    )
    ran = invoke("run", "list.csv", "--json", "--jobs", 1, "--clip", "clip.csv")
    lines = sorted(ran.lines, key=lambda line: line["id"])
    assert [line["claim"].removesuffix(", as the last layer gives it") for line in lines] == [
        "alarm is predicted at one of steps 1-2 at least",
        "every output stays within its own limit (0.5 to 2) of its clean value at step 3",
        "the mean squared error between output and input stays below 9.5",
    ]
    assert lines[0]["question"]["clip"] == [[0, 1], [3, 2]]
