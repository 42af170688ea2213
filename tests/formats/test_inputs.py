from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import tiny
from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.inputs import as_inputs, read_inputs, read_labels, read_scale

NETWORK = tiny.network(0, features=4)
X = np.random.default_rng(0).normal(size=(5, 3, 4)).astype(np.float32)
Y = np.array([2, 0, 1, 1, 0])


@pytest.fixture
def npy(tmp_path):
    def save(array):
        np.save(tmp_path / "array.npy", array)
        return tmp_path / "array.npy"

    return save


@pytest.mark.parametrize("stored", [X, X.astype(">f4"), np.asfortranarray(X), X.astype("f8")])
def test_any_layout_gives_the_same_numbers(stored, npy, tmp_path):
    np.savez_compressed(tmp_path / "one.npz", anything=stored)
    for path in (npy(stored), tmp_path / "one.npz"):
        inputs = read_inputs(path, NETWORK)
        assert np.array_equal(list(inputs), X)
        assert inputs[0].dtype == f"f{stored.itemsize}"
        assert (inputs.labels, inputs.notes) == (None, ())


def test_an_npy_file_is_mapped_and_a_nan_spoils_only_its_sample(npy):
    spoilt = X.copy()
    spoilt[1, 2, 3] = np.nan
    inputs = read_inputs(npy(spoilt), NETWORK)
    assert isinstance(inputs.values, np.memmap)
    assert np.array_equal(inputs[2], X[2])
    with pytest.raises(InputError, match=r"Input 1 holds NaN.*step 2, feature 3"):
        inputs[1]
    with pytest.raises(InputError, match="from 0 to 4"):
        inputs[5]


def test_an_npz_gives_labels_and_cuts_the_padding(tmp_path):
    padded = X.copy()
    padded[0, 1:] = np.nan
    np.savez(tmp_path / "a.npz", X=padded, y=Y, lengths=[1, 3, 2, 3, 3])
    inputs = read_inputs(tmp_path / "a.npz", NETWORK)
    assert [len(x) for x in inputs] == [1, 3, 2, 3, 3]
    assert np.array_equal(inputs[2], X[2, :2])
    assert np.array_equal(inputs.labels, Y)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"train": X, "test": X}, "the arrays train, test"),
        ({"x": X, "lengths": [1, 2, 3, 4, 3]}, "from 1 to 3"),
        ({"x": X, "y": Y[:4]}, "each of the 5 inputs"),
        ({"x": np.array([X[0], X[1, :2]], object)}, "object values"),
        ({"x": X[:0]}, "empty array"),
    ],
)
def test_an_npz_that_does_not_fit_is_explained(arrays, message, tmp_path):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(InputError, match=message):
        read_inputs(tmp_path / "a.npz", NETWORK)


def test_torch_files_hold_a_tensor_a_pair_a_dict_or_a_dataset(tmp_path):
    x, y, path = torch.tensor(X), torch.tensor(Y), tmp_path / "a.pt"
    for content in (x, (x, y), {"x": x, "labels": y}, torch.utils.data.TensorDataset(x, y)):
        torch.save(content, path)
        inputs = read_inputs(path, NETWORK)
        assert np.array_equal(list(inputs), X)
        assert np.array_equal(inputs.labels, None if content is x else Y)
    torch.save([x[0], x[1]], path)
    with pytest.raises(InputError, match="holds a list"):
        read_inputs(path, NETWORK)


@pytest.mark.parametrize(
    ("shape", "read", "note"),
    [
        ((3, 4), (1, 3, 4), "one sequence"),
        ((5, 12), (5, 3, 4), "one flattened sequence a row"),
        ((12,), (1, 3, 4), "one flattened sequence"),
        ((5, 6, 2), (5, 3, 4), "row by row"),
        ((5, 1, 6, 2), (5, 3, 4), "row by row"),
    ],
)
def test_other_shapes_are_read_in_order_with_a_note(shape, read, note):
    array = np.arange(np.prod(shape)).reshape(shape)
    inputs = as_inputs(array, NETWORK)
    assert np.array_equal(list(inputs), array.reshape(read))
    assert note in inputs.notes[0]


@pytest.mark.parametrize(
    "shape", [(), (5, 7), (5, 4, 2), (5, 2, 6), (5, 3, 2), (5, 3, 2, 2), (2, 4)]
)
def test_a_shape_that_is_ambiguous_or_does_not_fit_is_refused(shape):
    with pytest.raises(InputError, match=r"give \[samples, 3, 4\]"):
        as_inputs(np.ones(shape), replace(NETWORK, steps=3))


def test_tensors_and_lists_are_inputs():
    tensor = torch.tensor(X, requires_grad=True).bfloat16()
    assert np.array_equal(as_inputs(tensor, NETWORK)[1], tensor[1].detach().float())
    assert np.array_equal(as_inputs(X.tolist(), NETWORK)[1], X[1])
    with pytest.raises(InputError, match="one length"):
        as_inputs([[1, 2], [3]], NETWORK)


@pytest.mark.parametrize("index", [True, False])
@pytest.mark.parametrize("style", [{}, {"sep": ";", "decimal": ","}, {"sep": "\t"}])
def test_csv_files_from_pandas_give_the_same_numbers(style, index, tmp_path):
    frame, path = pd.DataFrame(X.reshape(5, 12).astype("f8")), tmp_path / "a.csv"
    for table in (frame, frame.assign(label=Y), frame.add_prefix("x").assign(Label=Y)):
        table.to_csv(path, index=index, **style)
        inputs = read_inputs(path, NETWORK)
        assert np.array_equal(list(inputs), X)
        assert np.array_equal(inputs.labels, None if table is frame else Y)


def test_a_time_column_is_a_feature_only_if_the_model_has_room_for_it(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("time,a,b,c,d\n12:00,1,2,3,4\n12:01,5,6,7,8\n")
    assert read_inputs(path, NETWORK)[0].tolist() == [[1, 2, 3, 4], [5, 6, 7, 8]]
    path.write_text("time,a,b,c\n1,2,3,4\n")
    assert read_inputs(path, NETWORK)[0].tolist() == [[1, 2, 3, 4]]


def test_remarks_units_and_totals_are_left_out_and_named(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text(
        "id,a,b,c,d,Remark\n,-,(m),-,-,-\np,1,2,3,4,fine\nq,5,6,7,8,\nTotal,6,8,10,12,\n"
    )
    inputs = read_inputs(path, NETWORK)
    assert inputs[0].tolist() == [[1, 2, 3, 4], [5, 6, 7, 8]]
    for told in ("Line 5", "in this order: a, b, c, d.", "not read: id, remark."):
        assert told in " ".join(inputs.notes)


def test_labels_come_as_numbers_one_hot_rows_or_text(npy, tmp_path):
    for stored in (Y, Y.astype("f4")[:, None], np.eye(3)[Y]):
        assert read_labels(npy(stored), 5).tolist() == Y.tolist()
    for text in ("2\n0\n1\n1\n0", "2,0,1,1,0", "id,Label\na,2\nb,0\nc,1\nd,1\ne,0"):
        (tmp_path / "y.csv").write_text(text)
        assert read_labels(tmp_path / "y.csv", 5).tolist() == Y.tolist()
    for stored in (Y - 1, Y + 0.5, Y[:4], Y * np.nan, Y.astype(str)):
        with pytest.raises(InputError):
            read_labels(npy(stored), 5)


def test_a_scale_has_one_factor_a_feature(npy, tmp_path):
    (tmp_path / "s.csv").write_text("feature;scale\npulse;0,5\nheat;20\n")
    assert read_scale(tmp_path / "s.csv", 2).tolist() == [0.5, 20]
    assert read_scale(npy([[0, 2]]), 2).tolist() == [0, 2]
    for stored in ([1, 2, 3], [1, -1], [1, np.inf]):
        with pytest.raises(InputError):
            read_scale(npy(stored), 2)
