from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import tiny
from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.inputs import DataOptions, outputs_for, read_inputs, scale_for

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
        assert (inputs.classes(), inputs.notes) == (None, ())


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
    padded[0, 1:] = padded[2, 2:] = np.nan
    np.savez(tmp_path / "a.npz", X=padded, y=Y, lengths=[1, 3, 2, 3, 3])
    inputs = read_inputs(tmp_path / "a.npz", NETWORK)
    assert [len(x) for x in inputs] == [1, 3, 2, 3, 3]
    assert np.array_equal(inputs[2], X[2, :2])
    assert np.array_equal(inputs.classes(), Y)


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
        assert np.array_equal(inputs.classes(), None if content is x else Y)
    torch.save([x[0], x[1]], path)
    with pytest.raises(InputError, match="holds a list"):
        read_inputs(path, NETWORK)


@pytest.mark.parametrize(
    ("shape", "read", "note"),
    [
        ((3, 4), (1, 3, 4), "one sequence"),
        ((5, 12), (5, 3, 4), "one flattened sequence a row"),
        ((12,), (1, 3, 4), "one flattened sequence"),
        ((5, 8, 8), (5, 16, 4), "row by row"),
        ((5, 1, 8, 8), (5, 16, 4), "row by row"),
        ((5, 3, 2, 2), (5, 3, 4), "one sequence a sample"),
    ],
)
def test_other_shapes_are_read_in_order_with_a_note(shape, read, note):
    array = np.random.default_rng(0).normal(size=shape)
    inputs = read_inputs(array, NETWORK)
    assert np.array_equal(list(inputs), array.reshape(read))
    assert note in inputs.notes[0]


@pytest.mark.parametrize(
    "shape", [(), (5, 7), (5, 4, 2), (5, 2, 6), (5, 3, 2), (5, 3, 2, 3), (2, 4)]
)
def test_a_shape_that_is_ambiguous_or_does_not_fit_is_refused(shape):
    with pytest.raises(InputError, match=r"give \[samples, 3, 4\]"):
        read_inputs(np.ones(shape), replace(NETWORK, steps=3))


def test_tensors_and_lists_are_inputs():
    tensor = torch.tensor(X, requires_grad=True).bfloat16()
    assert np.array_equal(read_inputs(tensor, NETWORK)[1], tensor[1].detach().float())
    assert np.array_equal(read_inputs(X.tolist(), NETWORK)[1], X[1])
    with pytest.raises(InputError, match="one length"):
        read_inputs([[[1, 2], [3]]], NETWORK)


@pytest.mark.parametrize("index", [True, False])
@pytest.mark.parametrize("style", [{}, {"sep": ";", "decimal": ","}, {"sep": "\t"}])
def test_csv_files_from_pandas_give_the_same_numbers(style, index, tmp_path):
    frame, path = pd.DataFrame(X.reshape(5, 12).astype("f8")), tmp_path / "a.csv"
    for table in (frame, frame.assign(label=Y), frame.add_prefix("x").assign(Label=Y)):
        table.to_csv(path, index=index, **style)
        inputs = read_inputs(path, NETWORK)
        assert np.array_equal(list(inputs), X)
        assert np.array_equal(inputs.classes(), None if table is frame else Y)


def test_remarks_units_and_totals_are_left_out_and_named(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text(
        "id,a,b,c,d,Remark\n,-,(m),-,-,-\np,1,2,3,4,fine\nq,5,6,7,8,\nTotal,6,8,10,12,\n"
    )
    inputs = read_inputs(path, NETWORK)
    assert inputs[0].tolist() == [[1, 2, 3, 4], [5, 6, 7, 8]]
    for told in ("Line 5", "in this order: a, b, c, d.", "not read: id, Remark."):
        assert told in " ".join(inputs.notes)


@pytest.mark.parametrize(
    ("shape", "features", "message"),
    [
        ((5, 6, 2), 4, "reads 4 features"),
        ((5, 6, 3), 1, "reads 1 features"),
        ((5, 4, 6), 4, "features before the steps"),
        ((4, 12), 4, "one sequence with its features first"),
    ],
)
def test_another_models_inputs_and_transposes_are_not_cut_into_frames(shape, features, message):
    with pytest.raises(InputError, match=message):
        read_inputs(np.ones(shape) / 2, replace(NETWORK, features=features))


def test_labels_or_a_fixed_length_settle_a_shape():
    flat = X.reshape(5, 12)[:4]
    assert np.array_equal(read_inputs(flat, NETWORK, labels=Y[:4]).values, X[:4])
    assert np.array_equal(read_inputs(X.reshape(5, 6, 2), replace(NETWORK, steps=3)).values, X)
    with pytest.raises(InputError, match="steps first"):
        read_inputs({"x": X.swapaxes(0, 1), "y": Y}, NETWORK)


LENGTHS = np.array([1, 3, 2, 3, 2])


@pytest.mark.parametrize("value", [0, -1, np.nan])
def test_lengths_cut_only_padding_and_only_from_the_end(value):
    end = np.where((np.arange(3) < LENGTHS[:, None])[..., None], X, value)
    inputs = read_inputs({"x": end, "seq_len": LENGTHS}, NETWORK)
    assert all(np.array_equal(x, X[k, : LENGTHS[k]]) for k, x in enumerate(inputs))
    with pytest.raises(InputError, match="padded at the front"):
        read_inputs({"x": end[:, ::-1], "lengths": LENGTHS}, NETWORK)
    with pytest.raises(InputError, match="not padding"):
        read_inputs({"x": X, "lengths": LENGTHS}, NETWORK)
    mask = np.arange(3) < LENGTHS[:, None]
    assert np.array_equal(read_inputs({"x": end, "mask": mask}, NETWORK).lengths, LENGTHS)
    with pytest.raises(InputError, match="holds a mask"):
        read_inputs({"x": end, "mask": ~mask}, NETWORK)


def test_one_frame_of_front_padding_is_noticed():
    x, network = np.array([[[0], [0.5], [0.7]]]), replace(NETWORK, features=1)
    with pytest.raises(InputError, match="padded at the front"):
        read_inputs({"x": x, "lengths": [2]}, network)


SPLITS = {"X_train": X + 1, "y_train": Y[::-1], "X_test": X, "y_test": Y}


@pytest.mark.parametrize(
    ("arrays", "options"),
    [
        ({"x_test": X, "y_test": Y}, {}),
        ({"x": X, "y_test": Y, "y_pred": Y[::-1], "mean": np.zeros(5)}, {}),
        ({"testX": X, "testY": Y}, {}),
        ({"data": X, "targets": np.eye(3)[Y]}, {}),
        ({"arr_0": X, "arr_1": Y}, {"label_column": "arr_1"}),
        (SPLITS, {"label_column": "y_test"}),
        (SPLITS, {"columns": "X_test"}),
        ({"x": X + 1, "x_test": X, "y_test": Y}, {"label_column": "y_test"}),
        ({"x": X, "y": Y, "x_test": X + 1, "y_test": Y[::-1]}, {}),
        ({"x": np.dstack([X * 0, X]), "y": Y}, {"columns": "4-7"}),
    ],
)
def test_labels_are_found_under_the_names_that_people_use(arrays, options, tmp_path):
    np.savez(tmp_path / "a.npz", **arrays)
    inputs = read_inputs(tmp_path / "a.npz", NETWORK, DataOptions(**options))
    assert np.array_equal(inputs.values, X)
    assert np.array_equal(inputs.classes(3), Y)


@pytest.mark.parametrize(
    "arrays",
    [
        {"arr_0": X, "arr_1": Y},
        {"x": X, "kind": Y},
        {"x": X, "gt": Y[None]},
        {"x": X[0], "digit": 2},
        {"x": X, "x_test": X + 1, "y_test": Y},
        {"x": X, "y": Y, "labels": Y[::-1]},
    ],
)
def test_an_array_that_may_be_the_labels_is_asked_about(arrays):
    with pytest.raises(InputError, match="--label-column"):
        read_inputs(arrays, NETWORK)
    assert read_inputs(arrays, NETWORK, DataOptions(label_column="none")).targets is None


def test_times_ids_and_counts_beside_the_inputs_are_no_labels():
    beside = {"timestamps": X[..., 0], "subject": range(5), "n_classes": 3, "n_steps": 3}
    inputs = read_inputs({"x": X, **beside}, NETWORK)
    assert (inputs.targets, inputs.lengths) == (None, None)


@pytest.mark.parametrize("name", ["patient_id", "names", "filenames"])
def test_ids_are_found_under_the_names_that_people_use(name):
    labels = pd.DataFrame({"id": [*"pqrst"], "label": Y})[::-1]
    assert np.array_equal(
        read_inputs({"x": X, name: [*"pqrst"]}, NETWORK, labels=labels).targets, Y
    )


def test_labels_in_a_torch_file_are_never_dropped(tmp_path):
    torch.save({"x": torch.tensor(X), "y": Y.tolist()}, tmp_path / "a.pt")
    assert np.array_equal(read_inputs(tmp_path / "a.pt", NETWORK).classes(), Y)
    torch.save({"x": torch.tensor(X), "y": Y}, tmp_path / "a.pt")
    with pytest.raises(InputError, match="object values"):
        read_inputs(tmp_path / "a.pt", NETWORK)


def test_labels_come_as_numbers_one_hot_rows_or_text(npy, tmp_path):
    for stored in (Y, Y.astype("f4")[:, None], np.eye(3)[Y]):
        assert read_inputs(X, NETWORK, labels=npy(stored)).classes(3).tolist() == Y.tolist()
    for text in ("2\n0\n1\n1\n0", "2,0,1,1,0", "id,Label\na,2\nb,0\nc,1\nd,1\ne,0"):
        (tmp_path / "y.csv").write_text(text)
        assert read_inputs(X, NETWORK, labels=tmp_path / "y.csv").classes(3).tolist() == Y.tolist()
    for stored in (Y - 1, Y + 1, Y + 0.5, Y[:4], Y * np.nan, Y.astype(str), np.eye(4)[Y]):
        with pytest.raises(InputError):
            read_inputs(X, NETWORK, labels=npy(stored)).classes(3)


@pytest.mark.parametrize("ids", [[*"pqrst"], [14, 12, 90, 3, 7], [0, 1, 2, 3, 4]])
def test_labels_and_outputs_are_matched_by_id(ids, tmp_path):
    order, path = [3, 1, 4, 0, 2], tmp_path / "y.csv"
    np.savez(tmp_path / "x.npz", x=X, ids=ids)
    labels = pd.DataFrame({"id": ids, "label": Y}).iloc[order]
    labels.to_csv(path, index=False)
    for given in (path, labels, labels.set_index("id").label, labels.to_dict("list")):
        inputs = read_inputs(tmp_path / "x.npz", NETWORK, labels=given)
        assert np.array_equal(inputs.classes(), Y)
    pd.DataFrame(X[:, 0]).assign(id=ids).iloc[order].to_csv(path, index=False)
    np.testing.assert_allclose(outputs_for(inputs, path), X[:, 0], rtol=1e-6)
    for wrong, message in (
        (labels[1:], "no row"),
        (pd.concat([labels, labels.assign(label=0)]), "differ"),
    ):
        wrong.to_csv(path, index=False)
        with pytest.raises(InputError, match=message):
            read_inputs(tmp_path / "x.npz", NETWORK, labels=path)


def test_shuffled_ids_are_not_matched_by_position(tmp_path):
    (tmp_path / "y.csv").write_text("id,label\n1,0\n0,2\n2,1\n3,1\n4,0\n")
    with pytest.raises(InputError, match="out of order"):
        read_inputs(X, NETWORK, labels=tmp_path / "y.csv")


NAMES = ["speed", "angle", "load", "total"]


@pytest.fixture
def named(tmp_path):
    np.savez(tmp_path / "x.npz", x=X, feature_names=np.array(NAMES, object))
    return read_inputs(tmp_path / "x.npz", NETWORK)


@pytest.mark.parametrize(
    "text",
    [
        "feature,scale\nload,0\nangle,0.5\nspeed,10\ntotal,1\n",
        "Load;0\nspare;7\nTOTAL;1\nangle;0,5\nSpeed (m/s);10\n",
        ",feature,scale\n0,load,0\n1,total,1\n2,angle,0.5\n3,speed,10\n",
        "total,load,angle,speed\n1,0,0.5,10\n",
        ",total,load,angle,speed\nscale,1,0,0.5,10\n",
        "feature,scale\n2,0\n3,1\n1,0.5\n0,10\n",
        "scale\n10\n0.5\n0\n1\n",
        "10,0.5,0,1",
    ],
)
def test_a_scale_is_matched_by_name(text, named, tmp_path):
    (tmp_path / "s.csv").write_text(text)
    assert scale_for(named, tmp_path / "s.csv").tolist() == [10, 0.5, 0, 1]


def test_a_scale_may_be_an_object(named, npy):
    factors = {"total": 1, "load": 0, "angle": 0.5, "speed": 10}
    for given in (factors, pd.Series(factors), [10, 0.5, 0, 1], npy([[10, 0.5, 0, 1]])):
        assert scale_for(named, given).tolist() == [10, 0.5, 0, 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("feature,scale\nspeed,\nangle,1\nload,1\ntotal,1\n", "missing factor"),
        ("feature,scale\nsped,1\nangle,1\nload,1\ntotal,1\n", "speed too"),
        ("speed,1\nspeed,2\nangle,1\nload,1\ntotal,1\n", "speed too"),
        ("1,,2,3,4", "give 4 factors"),
        ("1,2,-3,4", "negative"),
    ],
)
def test_a_scale_that_does_not_fit_is_explained(text, message, named, tmp_path):
    (tmp_path / "s.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        scale_for(named, tmp_path / "s.csv")
