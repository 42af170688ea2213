"""What people hold in Python, and the archives' files, give the same sequences."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, SubsetRandomSampler, TensorDataset, WeightedRandomSampler

import tiny
from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.inputs import DataOptions, read_inputs

NETWORK = tiny.network(0)
X = np.random.default_rng(0).normal(size=(5, 4, 2)).astype(np.float32)
Y, LENGTHS = np.array([2, 0, 1, 1, 0]), [2, 4, 3, 4, 1]
RAGGED = [x[:n] for x, n in zip(X, LENGTHS, strict=True)]


def is_ragged(inputs):
    return all(np.array_equal(a, b) for a, b in zip(inputs, RAGGED, strict=True))


def test_sequences_of_different_lengths_come_as_a_list_or_with_their_lengths():
    for given in (RAGGED, [torch.tensor(x) for x in RAGGED], [x.tolist() for x in RAGGED]):
        assert is_ragged(read_inputs(given, NETWORK))
    assert read_inputs({"x": RAGGED, "y": Y}, NETWORK)[0].dtype == np.float32
    x = pad_sequence([torch.tensor(x) for x in RAGGED], batch_first=True)
    assert is_ragged(read_inputs(x, NETWORK, DataOptions(lengths=torch.tensor(LENGTHS))))
    with pytest.raises(InputError, match="more than length"):
        read_inputs([X[0], X[1, :2, :1]], NETWORK)


@pytest.mark.parametrize(
    "how",
    [
        {},
        {"batch_size": 2, "shuffle": True},
        {"batch_size": 2, "drop_last": True},
        {"sampler": SubsetRandomSampler([4, 2, 0, 1, 3])},
        {"sampler": WeightedRandomSampler([9, 1, 1, 1, 1], 4)},
        {"batch_size": None},
        None,
    ],
)
def test_a_loader_gives_its_data_set_in_order(how):
    data = TensorDataset(torch.tensor(X), torch.tensor(Y))
    inputs = read_inputs(data if how is None else DataLoader(data, **how), NETWORK)
    assert np.array_equal(list(inputs), X)
    assert np.array_equal(inputs.classes(), Y)


@pytest.mark.parametrize("order", [1, -1])
def test_a_loader_may_pad_each_batch_and_give_the_lengths_in_either_place(order):
    def collate(items):
        x, y = zip(*items, strict=True)
        beside = [torch.tensor(y), torch.tensor([*map(len, x)])][::order]
        return pad_sequence([*map(torch.tensor, x)], batch_first=True), *beside

    loader = DataLoader([*zip(RAGGED, Y, strict=True)], batch_size=2, collate_fn=collate)
    inputs = read_inputs(loader, NETWORK)
    assert is_ragged(inputs)
    assert np.array_equal(inputs.classes(), Y)


def test_labels_may_be_booleans_or_words(tmp_path):
    path, truths = tmp_path / "y.csv", Y > 0
    pd.Series(truths).to_csv(path, index=False, header=False)
    for given in (truths, truths.tolist(), torch.tensor(truths), pd.Series(truths), path):
        assert read_inputs(X, NETWORK, labels=given).classes(2).tolist() == [1, 0, 1, 1, 0]
    for text in ("lie\nsit\nrun\nrun\nsit\n", "id;Label\na;lie\nb;sit\nc;Run\nd;run\ne;sit\n"):
        path.write_text(text)
        inputs = read_inputs(X, NETWORK, DataOptions(label_order="sit,run,lie"), path)
        assert np.array_equal(inputs.classes(), Y)
    path.write_text("label\nGate 2\nGate 1\nGate 1\nGate 1\nGate 2\n")
    inputs = read_inputs(X, NETWORK, DataOptions(label_order="Gate 2,Gate 1"), path)
    assert inputs.classes().tolist() == [0, 1, 1, 1, 0]


def test_a_ts_file_gives_its_dimensions_lengths_and_labels(tmp_path):
    head = "# About\n@problemName Toy\n@timeStamps false\n@classLabel true c a b\n@data\n"
    lines = [
        ":".join([*(",".join(map(repr, feature.tolist())) for feature in x.T), "abc"[y]])
        for x, y in zip(RAGGED, Y, strict=True)
    ]
    (path := tmp_path / "Toy_TEST.ts").write_text(head + "\r\n".join(lines))
    inputs = read_inputs(path, NETWORK, DataOptions(label_order="a,b,c"))
    assert is_ragged(inputs)
    assert np.array_equal(inputs.classes(), Y)
    for text, message in ((head + "1,2:3:a", "Line 6"), (head, "no sequences"), ("1:a", "@data")):
        path.write_text(text)
        with pytest.raises(InputError, match=message):
            read_inputs(path, NETWORK)
