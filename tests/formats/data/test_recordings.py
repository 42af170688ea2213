"""Recordings give the windows that slicing them by hand does."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.preprocessing import StandardScaler

import hybrid_verifier as hv
import tiny
from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.inputs import DataOptions, clip_for, read_inputs

NETWORK = tiny.network(0)
RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(23, 2)).round(3), RNG.integers(0, 3, 23)
TIMES = pd.date_range("2024-01-31 23:59:50", periods=23, freq="s")
FRAME = pd.DataFrame({"time": TIMES, "speed (m/s)": X[:, 0], "angle": X[:, 1], "label": Y})
STARTS = [0, 3, 6, 9, 12, 15, 18]
WINDOWS = [X[k : k + 4] for k in STARTS]


def read(source, network=NETWORK, labels=None, **options):
    return read_inputs(source, network, DataOptions(**{"window": 4, "stride": 3} | options), labels)


@pytest.mark.parametrize("kind", ["frame", "csv", "parquet"])
def test_a_table_is_cut_into_windows_with_their_times_and_last_labels(kind, tmp_path):
    source = FRAME if kind == "frame" else tmp_path / f"a.{kind}"
    if kind != "frame":
        getattr(FRAME, f"to_{kind}")(source)
    inputs = read(source)
    assert np.array_equal(list(inputs), WINDOWS)
    assert np.array_equal(inputs.classes(), Y[3::3][:7])
    assert inputs.ids[3] == "2024-01-31 23:59:59 to 2024-02-01 00:00:02"
    assert (inputs.feature_names, inputs.units) == (("speed", "angle"), ("m/s", ""))
    assert "Left over at the end: 1 row." in inputs.notes[-1]


def test_windows_are_views_of_a_mapped_array(tmp_path):
    np.save(tmp_path / "a.npy", X)
    inputs = read(tmp_path / "a.npy", labels=Y)
    assert np.array_equal(list(inputs), WINDOWS)
    assert np.shares_memory(inputs.values[0], inputs.values[1])
    assert (inputs.ids[1], inputs.targets[1]) == ("rows 3 to 6", Y[6])
    assert np.array_equal(list(read(X, stride=None)), X[:20].reshape(5, 4, 2))


@pytest.mark.parametrize("apart", [False, True])
def test_no_window_spans_two_recordings_however_their_rows_are_mixed(apart):
    pumps = np.array([*"pqpq" * 5, *"prr"])
    frame = FRAME.assign(pump=pumps, time=range(23))
    source, labels = (frame.drop(columns="label"), Y) if apart else (frame, None)
    inputs = read(source, labels=labels, group_by="pump")
    rows = [np.flatnonzero(pumps == pump)[k : k + 4] for pump in "pq" for k in (0, 3, 6)]
    assert np.array_equal(list(inputs), X[rows])
    assert np.array_equal(inputs.classes(), Y[rows][:, -1])
    assert inputs.ids[4] == "q, 7 to 13"
    assert "Too short for one: 1 recording." in inputs.notes[-1]


def test_padded_recordings_take_a_label_each_or_one_a_row():
    x, y = X[:20].reshape(2, 10, 2).copy(), Y[:20].reshape(2, 10)
    x[0, 5:] = np.nan
    for labels, expected in (([2, 1], [2, 1, 1, 1]), (y, Y[[3, 13, 16, 19]])):
        inputs = read({"x": x, "y": labels, "lengths": [5, 10]})
        assert np.array_equal(list(inputs), [X[k : k + 4] for k in (0, 10, 13, 16)])
        assert np.array_equal(inputs.targets, expected)


def test_a_tagger_gets_the_labels_of_all_rows():
    tagger, words = replace(NETWORK, per_step=True), np.array(["sit", "run", "lie"])
    inputs = read(FRAME.assign(label=words[Y]), tagger, label_order="sit,run,lie")
    assert np.array_equal(inputs.targets, [Y[k : k + 4] for k in STARTS])
    whole = read(FRAME, tagger, window=None, stride=None)
    assert np.array_equal(whole.targets, [Y])


@pytest.mark.parametrize("stride", [1, 3, 9])
@pytest.mark.parametrize("row", [0, 10, 21])
def test_a_gap_in_any_window_is_refused_before_the_work(row, stride):
    spoilt = FRAME.assign(angle=FRAME.angle.mask(FRAME.index == row))
    with pytest.raises(InputError, match=r"Input \d+ \(2024.* holds NaN.*feature angle"):
        hv.verify(NETWORK, spoilt, eps=0.1, window=4, stride=stride)


@pytest.mark.parametrize(
    ("source", "how", "message"),
    [
        (FRAME, {"window": 24}, "has 23 rows"),
        (FRAME, {"window": 0}, "from 1 up"),
        (FRAME, {"window": None}, "give --window too"),
        (FRAME, {"network": replace(NETWORK, steps=5)}, "--window 5"),
        (FRAME[::-1], {}, "sort the rows"),
        (FRAME.rename(columns={"label": "activity"}), {"columns": "1,2"}, "--label-column"),
        (X, {"labels": Y[:9]}, "each of the 23 rows"),
        (np.ones((9, 3)), {}, "cannot cut"),
    ],
)
def test_a_recording_that_cannot_be_cut_is_explained(source, how, message):
    with pytest.raises(InputError, match=message):
        read(source, **how)


MEAN, SCALE = np.array([10, -1.5]), np.array([4, 0.5])


@pytest.mark.parametrize(
    "given",
    [
        "feature,mean,scale\nangle,-1.5,0.5\nspare,1,1\nspeed,10,4\n",
        "Scaler\n\nUnit;Std;Feature;Mean\ndeg;0,5;Angle;-1,5\nm/s;4;Speed (m/s);10\n",
        ",angle,speed\ncount,9,9\nstd,0.5,4\nmean,-1.5,10\n",
        "mean,scale\n10,4\n-1.5,0.5\n",
        (MEAN, SCALE),
        {"mean": MEAN, "std": SCALE},
        {"angle": (-1.5, 0.5), "speed": (10, 4)},
        (
            pd.Series({"angle": -1.5, "speed (m/s)": 10}),
            pd.Series({"speed (m/s)": 4, "angle": 0.5}),
        ),
    ],
)
def test_means_and_scales_are_matched_by_name(given, tmp_path):
    if isinstance(given, str):
        (tmp_path / "s.csv").write_text(given)
        given = tmp_path / "s.csv"
    inputs = read(FRAME, standardise=given, columns="speed,angle")
    assert np.array_equal(inputs[0], X[:4])
    assert np.array_equal(inputs.received(0), (X[:4] - MEAN) / SCALE)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("feature,mean,scale\nspeed,1,0\nangle,0,1\n", "speed the mean 1 and the scale 0"),
        ("feature,mean,scale\nspeed,,1\nangle,0,1\n", "the mean nan"),
        ("feature,mean,scale\nspeed,1,1\n", "angle too"),
        ("feature,mean,scale\nangle,0,1\nspeed,1,1\n", "the model's order with --columns"),
        ("feature,mean,scale\nspeed (km/h),1,1\nangle,0,1\n", "speed in km/h, and the inputs"),
        ("feature,unit,mean,scale\nspeed,km/h,1,1\nangle,,0,1\n", "speed in km/h"),
        ("feature,mean,var\nspeed,1,1\nangle,0,1\n", "no mean and scale"),
    ],
)
def test_a_standardisation_that_does_not_fit_is_explained(text, message, tmp_path):
    (tmp_path / "s.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read(FRAME, standardise=tmp_path / "s.csv")


@pytest.mark.parametrize("unit", ["m/s2", "m/s^2", "m/s²"])
def test_a_unit_may_hold_digits_and_follow_a_full_stop(unit):
    frame = FRAME.rename(columns={"speed (m/s)": "speed (m/s2)", "angle": "Angle. (°)"})
    inputs = read(frame, standardise={f"speed [{unit}]": (10, 4), "angle": (-1.5, 0.5)})
    assert np.array_equal(inputs.standardise, (MEAN, SCALE))


def test_a_scaler_need_not_centre():
    features = FRAME[["speed (m/s)", "angle"]]
    inputs = read(FRAME, standardise=StandardScaler(with_mean=False).fit(features))
    assert np.allclose(inputs.received(0), X[:4] / X.std(axis=0))


def test_an_index_of_times_names_the_windows_and_must_rise(tmp_path):
    frame = FRAME.drop(columns="time").set_index(TIMES)
    frame.to_csv(tmp_path / "x.csv")
    for source in (frame, tmp_path / "x.csv"):
        assert read(source).ids[1] == "2024-01-31 23:59:53 to 2024-01-31 23:59:56"
    with pytest.raises(InputError, match="goes back"):
        read(frame[::-1])


@pytest.mark.parametrize("shared", [["time"], ["pump"]])
def test_labels_for_each_row_must_be_in_the_rows_order(shared):
    frame = FRAME.assign(pump=["ab"[k % 2] for k in range(23)])
    labels, frame = frame[[*shared, "label"]], frame.drop(columns="label")
    inputs = read(frame, labels=labels, group_by="pump")
    assert inputs.targets.tolist() == Y[[6, 12, 18, 7, 13, 19]].tolist()
    others = labels.sort_values(shared, ascending=False).reset_index(drop=True)
    with pytest.raises(InputError, match="in the inputs' order"):
        read(frame, labels=others, group_by="pump")


def test_the_kind_of_a_space_makes_no_other_recording():
    frame = FRAME.drop(columns="label").assign(pump=["Gate\u00a02", "Gate  2"] + ["Gate 2"] * 21)
    labels = pd.DataFrame({"pump": ["Gate 3", "Gate\u00a02"], "label": [0, 2]})
    inputs = read(frame, labels=labels, group_by="pump")
    assert np.array_equal(list(inputs), WINDOWS)
    assert inputs.targets.tolist() == [2] * 7


def test_a_name_may_start_as_a_comment_does(tmp_path):
    FRAME.assign(time=["#1"] * 9 + ["B"] * 14).to_csv(tmp_path / "x.csv", index=False)
    inputs = read(tmp_path / "x.csv", group_by="time")
    assert (inputs.ids[0], len(inputs)) == ("#1, rows 0 to 3", 6)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time;a;b\n0,1;1.250;2\n0,2;1.251;3\n", "'1.250' beside decimal commas"),
        ("time,a,b\n10:00:00,ERR,ERR\n10:00:01,1,2\n10:00:02,3,5\n", "Line 2 .* 'ERR'"),
    ],
)
def test_a_cell_in_doubt_is_not_passed_over(text, message, tmp_path):
    (tmp_path / "x.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read(tmp_path / "x.csv", window=2)


def test_a_dataframe_in_a_dict_keeps_its_names():
    inputs = read({"x": FRAME.iloc[:, 1:3]}, standardise={"speed": (10, 4), "angle": (-1.5, 0.5)})
    assert inputs.feature_names == ("speed", "angle")
    assert np.array_equal(inputs.standardise, (MEAN, SCALE))


def test_a_list_of_dataframes_is_read_by_the_columns_names():
    frame = FRAME.drop(columns="label")
    inputs = read([frame[:9], frame[9:][frame.columns[::-1]]], labels=[2, 1], stride=5)
    assert np.array_equal(list(inputs), [X[k : k + 4] for k in (0, 5, 9, 14, 19)])
    assert inputs.targets.tolist() == [2, 2, 1, 1, 1]
    assert inputs.feature_names == ("speed", "angle")


def test_each_feature_may_have_its_own_range(tmp_path):
    (tmp_path / "c.csv").write_text("feature,low,high\nangle,-5,\nspeed,0,10\n")
    inputs, ends = read(FRAME), [[0, -5], [10, np.inf]]
    for given in (tmp_path / "c.csv", ("0,-5", "10,inf"), ends, pd.read_csv(tmp_path / "c.csv")):
        if isinstance(given, pd.DataFrame):
            given = given.fillna(np.inf)
        assert np.array_equal(clip_for(inputs, given), ends)
    assert clip_for(inputs, ("0", "1")) == (0, 1)
    assert np.array_equal(clip_for(inputs, (0, [1, 2])), [[0, 0], [1, 2]])
    for wrong in (([0, 3], [1, 2]), ([0, 0, 0], 1), ((0, 1), (2, 3))):
        with pytest.raises(InputError, match="The clip"):
            clip_for(inputs, wrong)


def test_a_counterexample_in_raw_units_fools_the_model_behind_its_scaler():
    raw = FRAME.drop(columns="label").assign(**{"speed (m/s)": X[:, 0] * 4 + 10})
    low, high = [-9, -4], [30, 4]
    asked = {"window": 4, "standardise": (MEAN, SCALE), "clip": (low, high), "jobs": 1}
    results = hv.verify(NETWORK, raw, eps=50, index=[0, 2], **asked)
    for result in results:
        assert result.verdict == "falsified"
        assert ((low <= result.counterexample) & (result.counterexample <= high)).all()
        assert NETWORK.logits((result.counterexample - MEAN) / SCALE).argmax() != result.label
    assert "2024-01-31 23:59:58 to" in results[1].name
