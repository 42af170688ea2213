import io
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn

import properties

os.environ["KERAS_BACKEND"] = "torch"

import keras

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

ROUNDS = os.environ.get("FUZZ_ROUNDS", "40")
SECONDS = 5 * int(ROUNDS)


def fuzz(folder, rounds=ROUNDS):
    """The numbers of files that were read and that were refused."""
    command = [sys.executable, Path(__file__).with_name("fuzzer.py"), rounds]
    command += sorted(folder.glob("*/*"))
    paths = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(command, capture_output=True, text=True, timeout=SECONDS, env=paths)
    assert done.returncode == 0, done.stderr[-3000:]
    return [int(count) for count in done.stdout.split()]


def place(folder, name):
    """A path in a folder of its own: the fuzzer picks its reader by the file's name."""
    home = folder / str(len(list(folder.iterdir())))
    home.mkdir()
    return home / name


def test_damaged_files_are_read_or_refused(tmp_path):
    torch.manual_seed(0)
    head = nn.Sequential(nn.BatchNorm1d(2), nn.Linear(2, 4))
    module = nn.ModuleDict({"rnn": nn.LSTM(3, 2, 2), "head": head})
    for content in (module, {"model": module.state_dict(), "epoch": 3}):
        for zipped in (True, False):
            torch.save(content, place(tmp_path, "model.pt"), _use_new_zipfile_serialization=zipped)
    save_file(module.state_dict(), place(tmp_path, "model.safetensors"), {"cell": "lstm"})
    keras.utils.set_random_seed(0)
    start = keras.Input((2, 3))
    state = keras.layers.Bidirectional(keras.layers.GRU(2))(start)
    model = keras.Model(start, keras.layers.Dense(2, activation="softmax")(state))
    for name in ("model.keras", "model.h5"):
        model.save(place(tmp_path, name))
    x = np.arange(18.0).reshape(3, 2, 3)
    np.save(place(tmp_path, "inputs.npy"), x)
    np.savez(place(tmp_path, "inputs.npz"), x=x, y=[0, 1, 2], lengths=[2, 2, 2])
    torch.save((torch.tensor(x), torch.arange(3)), place(tmp_path, "inputs.pt"))
    place(tmp_path, "inputs.csv").write_text("Title\na;b;c;label\n0,5;1;2;1\n3;4;5;1\n")
    place(tmp_path, "inputs.csv").write_text(",0,1,2\n0,0.5,1,2\n1,3,4,5\n")
    place(tmp_path, "labels.csv").write_text("label\n0\n1\n2\n")
    place(tmp_path, "list.csv").write_text('id,eps\n"a",0.5\nb,1\n')
    place(tmp_path, "scale.csv").write_text("feature,scale\na,0.5\nb,1\nc,2\n")
    read, refused = fuzz(tmp_path)
    assert min(read, refused) > int(ROUNDS)


def test_damaged_properties_are_read_or_refused(tmp_path):
    unsafe = "(assert (or (and (<= Y_0 Y_1) (> (+ Y_2 (* 0.5 Y_1)) -1.0)) (== (- Y_0) 0.1)))"
    boxes = f"(assert (or {properties.box(0, 1, 2)} {properties.box(-0.1, -0.1, 2)}))"
    for version in (1, 2):
        text = properties.text(boxes + unsafe, version, steps=1)
        place(tmp_path, "property.vnnlib").write_text(text)
    read, refused = fuzz(tmp_path, str(5 * int(ROUNDS)))
    assert min(read, refused) > int(ROUNDS) / 5


def test_properties_that_multiply_out_or_nest_without_end_are_refused(tmp_path):
    endless = [
        "(assert (or (<= Y_0 0) (<= Y_1 0)))" * 200,
        "(assert (or (<= X_0 0.5) (<= X_1 0.5)))" * 200,
        "(assert " + "(not " * 30_000 + "(<= Y_0 0)" + ")" * 30_001,
        "(assert (<= Y_0 (* " + "1e999 " * 30_000 + ")))",
        "(assert (<= Y_0 " + "9" * 100_000 + "))",
        "(assert (<= Y_0 1e999999999))",
        "".join(f"(assert (<= Y_0 (/ 1 {10**20 + k})))" for k in range(5000)),
    ]
    for assertions in endless:
        text = properties.text(f"(assert {properties.box(0, 1, 2)})" + assertions, steps=1)
        place(tmp_path, "property.vnnlib").write_text(text)
    huge = properties.text("", 2, steps=10**8)
    place(tmp_path, "property.vnnlib").write_text(huge)
    assert fuzz(tmp_path, rounds="0") == [0, len(endless) + 1]


def test_deeply_nested_and_swollen_files_are_refused(tmp_path):
    def archive(name, members):
        with zipfile.ZipFile(place(tmp_path, name), "w", zipfile.ZIP_DEFLATED) as file:
            for member, data in members.items():
                file.writestr(member, data)

    deep = 30_000
    pickles = [
        b"}K\x00" * deep + b"}" + b"s" * deep,
        b"})" + b"\x85" * deep + b"K\x00s",
        b"})" + b"q\x00h\x00\x86" * 100 + b"K\x00s",
        b"}q\x00K\x00h\x00s",
        b"}r\xff\xff\xff\x7f",
        b"\x8e" + (2**40).to_bytes(8, "little"),
    ]
    for pickle in pickles:
        archive("model.pt", {"model/data.pkl": b"\x80\x02" + pickle + b"."})
    swollen = torch.zeros(1).expand(2**14, 2**14)
    torch.save({"rnn.weight_ih": swollen, "rnn.weight_hh": swollen}, place(tmp_path, "model.pt"))
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f8", "fortran_order": False, "shape": (2**20, 2**20, 3)}
    )
    archive("inputs.npz", {"x.npy": header.getvalue()})
    place(tmp_path, "inputs.npy").write_bytes(header.getvalue())
    brackets = b"[" * deep
    place(tmp_path, "model.safetensors").write_bytes(deep.to_bytes(8, "little") + brackets)
    with h5py.File(place(tmp_path, "model.h5"), "w") as file:
        file.attrs.update(model_config=brackets, keras_version="3.0")
    with h5py.File(place(tmp_path, "model.h5"), "w") as file:
        file["loop"] = file["/"]
    with h5py.File(place(tmp_path, "model.h5"), "w") as file:
        file.create_dataset("huge", (2**20, 2**20), "f4", chunks=(8, 8))
    assert fuzz(tmp_path, rounds="0") == [0, len(pickles) + 7]
