"""Tables as people save them give the sequences that they were made from, or a question."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import tiny
from cli.commands import DIGITS, invoke
from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.inputs import DataOptions, read_inputs

X = np.random.default_rng(0).normal(size=(3, 6, 2)).round(3)
Y = np.array([2, 0, 1])
IDS, STEPS = np.repeat([7, 3, 5], 6), np.tile(np.arange(6), 3)
LONG = pd.DataFrame(X.reshape(-1, 2), columns=["speed", "angle"])
ONE = LONG[:6]
WIDE = pd.DataFrame(X[..., 0]).add_prefix("x")
DATES = pd.date_range("2024-01-29 22:00", periods=6, freq="19h")


@pytest.fixture
def read(tmp_path):
    def from_frame(frame, features=2, steps=None, header=True, **options):
        frame.to_csv(tmp_path / "a.csv", index=False, header=header)
        network = replace(tiny.network(0), features=features, steps=steps)
        return read_inputs(tmp_path / "a.csv", network, DataOptions(**options))

    return from_frame


def before(frame, **columns):
    return frame.assign(**columns)[[*columns, *frame]]


@pytest.mark.parametrize(
    "extra",
    [
        {},
        {"time": np.arange(6) / 10},
        {"t": np.arange(6) / 10},
        {"Time (s)": np.arange(6) ** 2},
        {"timeStamp": DATES},
        {"when": DATES.strftime("%d/%m/%Y %H:%M")},
        {"time": DATES.strftime("%H:%M"), "date": DATES.strftime("%m/%d/%Y")},
        {"secs": np.arange(6) / 10},
        {"date": np.repeat(["2024-01-30", "2024-01-31"], 3)},
        {"id": range(6), "subject": 4},
        {"day": DATES.strftime("%d %b %Y %H:%M")},
        {"place": [f"Gate {k}" for k in (2, 1, 2, 3, 2, 7)]},
        {
            "place": ["2nd gate", "3 North", "Nancy", "2nd gate", "4 North", "Nancy"],
            "time": range(6),
        },
        {"spare": ""},
        {"remark": ["", "fine", "", "see 2", "fine", ""]},
    ],
)
def test_times_ids_and_remarks_are_no_features(extra, read):
    inputs = read(before(ONE, **extra))
    assert np.array_equal(inputs.values, X[:1])
    assert inputs.feature_names == ("speed", "angle")


@pytest.mark.parametrize(
    "names",
    ["x y", "T p", "time_to_go is_open", "sample unit", "f1 f2", "angle_of_attack fault_current"],
)
def test_features_may_have_names_that_others_give_to_times_or_labels(names, read):
    inputs = read(ONE.set_axis(names.split(), axis=1))
    assert np.array_equal(inputs.values, X[:1])
    assert inputs.targets is None


@pytest.mark.parametrize(
    ("frame", "options"),
    [
        (before(LONG, id=IDS, step=STEPS), {}),
        (before(LONG, id=IDS), {}),
        (before(LONG, engine=IDS, cycle=STEPS).sort_values("cycle", kind="stable"), {}),
        (before(LONG, pump=IDS), {"group_by": "pump"}),
        (before(LONG, pump=IDS, time=STEPS // 2), {"group_by": "pump"}),
        (before(LONG, id=IDS).rename(columns={"speed": "step"}), {"group_by": 0, "columns": "1,2"}),
        (before(LONG, pump=IDS, spare=0.5).iloc[:, ::-1], {"group_by": 3, "columns": "Speed,0"}),
    ],
)
def test_rows_of_many_sequences_are_kept_apart(frame, options, read):
    inputs = read(frame.assign(label=Y[frame.index // 6]), **options)
    assert np.array_equal(inputs.values, X)
    assert (inputs.ids, inputs.classes().tolist()) == (("7", "3", "5"), Y.tolist())


def test_the_labels_may_be_what_tells_the_sequences_apart(read):
    inputs = read(LONG.assign(label=np.repeat(Y, 6)), group_by="label")
    assert np.array_equal(inputs.values, X)
    assert np.array_equal(inputs.classes(), Y)


def test_sequences_may_differ_in_length(read):
    assert [len(x) for x in read(before(LONG, id=IDS, step=STEPS)[2:-1])] == [4, 6, 5]


@pytest.mark.parametrize(
    ("frame", "how"),
    [
        (WIDE.assign(target=Y), {}),
        (WIDE.set_axis([f"t-{6 - k}" for k in range(6)], axis=1).assign(Class=Y), {}),
        (before(WIDE, id=[*"pqr"], y=Y), {}),
        (before(WIDE.set_axis(range(1, 7), axis=1), label=Y), {}),
        (before(WIDE, c=Y), {"header": False, "label_column": 0}),
        (WIDE.assign(c=Y), {"header": False, "label_column": "-1"}),
        (WIDE.set_axis([*"abcdef"], axis=1).assign(label=Y), {"steps": 6}),
        (WIDE.set_axis([*"abcdef"], axis=1).assign(label=Y, id=[*"pqr"]), {"group_by": "id"}),
    ],
)
def test_a_class_is_no_step(frame, how, read):
    inputs = read(frame, features=1, **how)
    assert np.array_equal(inputs.values, X[..., :1])
    assert np.array_equal(inputs.classes(), Y)


@pytest.mark.parametrize("name", ["{f}_{t}", "t{t}_{f}", "f{k}_t{t}", "t{t}_f{k}"])
@pytest.mark.parametrize("by_step", [True, False])
def test_numbered_columns_are_put_into_frames_by_their_names(name, by_step, read):
    places = sorted(np.ndindex(6, 2), key=lambda place: place[not by_step])
    columns = {name.format(t=t, k=k, f=LONG.columns[k]): X[:, t, k] for t, k in places}
    assert np.array_equal(read(pd.DataFrame(columns)).values, X)


@pytest.mark.parametrize(
    ("names", "shape", "how"),
    [
        ([f"{row}x{column}" for row in range(1, 9) for column in range(1, 9)], (3, 8, 8), {}),
        ([f"t{step}" for step in range(4)], (50, 4, 1), {}),
        ([*"abcdefgh"], (3, 8, 1), {"columns": "0-7"}),
    ],
)
def test_pixels_steps_and_many_chosen_columns_are_read_in_order(names, shape, how, read):
    x = np.random.default_rng(0).random(shape).round(3)
    frame = pd.DataFrame(x.reshape(len(x), -1), columns=names)
    assert np.array_equal(read(frame, features=shape[2], **how).values, x)


SERIES = pd.DataFrame({"timestamp": DATES, "value": X[0, :, 0], "is_anomaly": [0, 0, 1, 0, 0, 0]})


@pytest.mark.parametrize(
    ("frame", "how", "asked"),
    [
        (before(ONE, time=range(6)), {"features": 3}, "--columns"),
        (before(LONG, Zeit=range(18)), {"features": 3}, "--columns"),
        (before(LONG, time=range(18)), {"features": 3, "header": False}, "--columns"),
        (LONG.assign(speed=np.arange(18) ** 1.5), {"features": 1, "header": False}, "--columns"),
        (pd.concat([LONG] * 2), {"features": 1, "header": False}, "like one sequence"),
        (WIDE.iloc[:, ::-1], {"features": 1}, "--columns"),
        (WIDE.set_axis([f"lag{k}" for k in range(6)], axis=1), {"features": 1}, "--columns"),
        (WIDE.set_axis([f"sensor{k}" for k in range(6)], axis=1), {"features": 1}, "--columns"),
        (WIDE.assign(x2="lost"), {"features": 1}, "--columns"),
        (ONE.assign(target=1), {"features": 3}, "--columns"),
        (ONE, {"features": 1}, "--columns"),
        (ONE.add_prefix("1"), {"features": 1, "columns": "0,1"}, "--columns"),
        (SERIES, {"features": 1}, "--label-column"),
        (SERIES, {"features": 2}, "--label-column"),
        (SERIES, {"features": 1, "header": False}, "--"),
        (before(WIDE, time=[1, 2, 3]), {"features": 1}, "--columns"),
        (WIDE.assign(digit=Y), {"features": 1}, "--columns"),
        (
            WIDE.set_axis(["x1", "x10", "x2", "x3", "x4", "x5"], axis=1),
            {"features": 1},
            "--columns",
        ),
        (before(WIDE, c=Y), {"features": 1, "header": False}, "--label-column"),
        (before(WIDE, c=1.0), {"features": 1, "header": False}, "--label-column"),
        (before(WIDE, c=Y).set_axis(range(7), axis=1), {"features": 1}, "--label-column"),
        (WIDE.assign(c=Y), {"features": 1, "header": False}, "--label-column"),
        (before(LONG, step=STEPS), {}, "--group-by"),
        (before(LONG, t=np.tile([0, 1], 9)), {}, "--group-by"),
        (before(LONG, k=STEPS), {"columns": "speed,angle"}, "--group-by"),
        (pd.concat([LONG] * 2).set_axis(["f1", "f2"], axis=1), {"features": 1}, "one sequence"),
        (before(LONG, id=IDS, time=range(18)), {}, "--group-by"),
        (before(LONG, pump=np.repeat([*"pqr"], 6)), {}, "--group-by"),
        (before(LONG, pump=IDS), {"columns": "speed,angle"}, "--group-by"),
        (before(LONG, pump=IDS), {"features": 3}, "--group-by"),
        (before(LONG, Zeit=STEPS / 10), {"features": 3}, "--group-by"),
        (before(LONG, Zeit=STEPS / 10), {"columns": "speed,angle"}, "--group-by"),
        (before(LONG, pump=np.tile([7, 3, 5], 6)), {"columns": "speed,angle"}, "--group-by"),
        (before(LONG, pump=np.repeat([*"pqr"], 6), time=range(18)), {}, "--group-by"),
        (before(WIDE, c=Y), {"features": 1, "header": False, "columns": "1-6"}, "--label-column"),
        (before(LONG, id=IDS, kind=np.repeat(Y, 6)), {"group_by": 0, "columns": "2,3"}, "kind may"),
        (LONG.assign(label=np.repeat(Y, 6)), {}, "--group-by"),
        (before(ONE, date=DATES)[::-1], {}, "sort the rows"),
        (ONE.assign(angle=""), {}, "angle of .* is empty"),
        (ONE.assign(angle=ONE.angle.astype(str) + " kg"), {}, "kg': give a number"),
        (ONE.assign(label=""), {}, "label of .* is empty"),
        (ONE, {"columns": "speed,load"}, "no columns named 'load'"),
        (ONE, {"columns": "speed,speed"}, "name each once"),
    ],
)
def test_doubt_ends_in_a_question(frame, how, asked, read):
    with pytest.raises(InputError, match=asked):
        read(frame, **how)


def test_the_options_settle_each_doubt(read):
    assert np.array_equal(read(SERIES, 1, columns="value").values, X[:1, :, :1])
    assert np.array_equal(read(SERIES, 1, label_column="none").values, X[:1, :, :1])
    timed = before(ONE, time=range(6))
    assert np.array_equal(read(timed, 3, columns="time,speed,angle")[0], timed)
    assert np.array_equal(read(before(LONG, step=STEPS), group_by="none")[0], LONG)
    whole = before(WIDE, c=Y)
    assert np.array_equal(read(whole, 1, header=False, label_column="none").values[..., 0], whole)


def test_labels_are_matched_by_the_group_whatever_its_name(tmp_path):
    (tmp_path / "y.csv").write_text("pump,label\n3,0\n5,1\n7,2\n")
    frame, options = before(LONG, pump=IDS), DataOptions(group_by="pump")
    inputs = read_inputs(frame, tiny.network(0), options, tmp_path / "y.csv")
    assert np.array_equal(inputs.classes(), Y)


@pytest.mark.parametrize("order", ["1,2,3", "1,-1,0", "walk,run,sit"])
def test_labels_that_are_not_the_models_classes_need_their_order(order, read):
    frame, how = before(WIDE, c=np.array(order.split(","))[Y]), {"features": 1, "label_column": 0}
    with pytest.raises(InputError, match="--label-order"):
        read(frame, **how).classes(3)
    assert np.array_equal(read(frame, **how, label_order=order).classes(3), Y)
    for wrong in (order.split(",")[1:], order.split(",") * 2):
        with pytest.raises(InputError, match="each once"):
            read(frame, **how, label_order=wrong)


def test_the_label_column_is_the_labels_files_if_that_has_several(tmp_path):
    (tmp_path / "y.csv").write_text("3;0\n5;1\n7;2\n")
    frame, options = before(LONG, id=IDS), DataOptions(label_column=1)
    inputs = read_inputs(frame, tiny.network(0), options, tmp_path / "y.csv")
    assert np.array_equal(inputs.values, X)
    assert np.array_equal(inputs.classes(), Y)


def test_a_dataframe_and_a_ucr_array_are_read_as_tables_are():
    network = tiny.network(0)
    frame = before(LONG, id=IDS, step=STEPS)
    for given in (frame, frame.set_index(["id", "step"])):
        assert np.array_equal(read_inputs(given, network).values, X)
    ucr, network = before(WIDE, c=Y).to_numpy(), replace(network, features=1)
    with pytest.raises(InputError, match="UCR"):
        read_inputs(ucr, network)
    inputs = read_inputs(ucr, network, DataOptions(label_column=0))
    assert np.array_equal(inputs.values, X[..., :1])
    assert np.array_equal(inputs.classes(), Y)


def test_a_ucr_file_gives_the_commands_its_labels(tmp_path):
    model, digits = DIGITS[0], np.load(DIGITS[1])
    x, y = digits["x"][:3].reshape(3, -1), digits["y"][:3].astype(int)
    np.savetxt(ucr := tmp_path / "TEST.tsv", np.c_[y + 1, x], delimiter="\t")
    order = ",".join(map(str, range(1, 11)))
    asked = ("verify", model, ucr, "--eps", "0", "--jobs", "1", "--json", "--label-column", "0")
    lines = invoke(*asked, "--label-order", order).lines
    assert [line["label"] for line in lines] == y.tolist()
