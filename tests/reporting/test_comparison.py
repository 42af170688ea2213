import json

import pytest

import hybrid_verifier as hv
from cli.commands import invoke
from hybrid_verifier import demo


@pytest.fixture
def compare(tmp_path, lines):
    """Compares two folders whose rows differ from one real line as given."""

    def run(old, new, *words):
        for name, rows in (("old", old), ("new", new)):
            (tmp_path / name).mkdir(exist_ok=True)
            whole = (lines[0] | {"id": f"row{k}"} | row for k, row in enumerate(rows))
            (tmp_path / name / "results.jsonl").write_text("\n".join(map(json.dumps, whole)))
        return invoke("compare", tmp_path / "old", tmp_path / "new", *words)

    return run


@pytest.mark.parametrize("old", ["verified", "unknown", "falsified"])
@pytest.mark.parametrize("new", ["verified", "unknown", "falsified"])
def test_only_a_refuted_proof_exits_3(compare, old, new):
    ran = compare([{}, {"verdict": old}], [{}, {"verdict": new}], "--json")
    assert ran.status == 3 * ((old, new) == ("verified", "falsified"))
    changed = [(line["id"], line["old"], line["new"]) for line in ran.lines]
    assert changed == [("row1", old, new)] * (old != new)


def test_a_proof_of_another_prediction_refutes_the_old_one(compare):
    same = {"verdict": "verified", "label_source": "predicted"}
    ran = compare([same | {"label": 1}], [same | {"label": 2}])
    assert (ran.status, "1 → 2" in ran.out) == (3, True)


@pytest.mark.parametrize(
    ("lower", "upper", "outcome"),
    [(0.2, 0.3, None), (0.4, 0.5, "grew"), (0.1, 0.25, "shrank"), (0.1, 0.2, "broken")],
)
def test_radii_move(compare, lower, upper, outcome):
    def row(*ends):
        return [
            {"eps": None, "verdict": "unknown", "radius_lower": ends[0], "radius_upper": ends[1]}
        ]

    ran = compare(row(0.2, 0.3), row(lower, upper), "--json")
    assert ran.status == 3 * (outcome == "broken")
    moved = [(line["outcome"], line["new_radius"]) for line in ran.lines]
    assert moved == [(outcome, [lower, upper])] * bool(outcome)
    assert f"from 0.2 to {lower}" in ran.err


@pytest.mark.parametrize(("upper", "status"), [(None, 0), (0.9, 3)])
def test_a_proof_of_the_whole_range_is_broken_only_by_a_counterexample(compare, upper, status):
    def row(upper):
        ends = {"eps": None, "radius_lower": 0.895, "radius_upper": upper}
        return [ends | {"verdict": "verified", "statistics": {"whole_range": upper is None}}]

    assert compare(row(None), row(upper)).status == status


@pytest.mark.parametrize(
    ("new", "cause"),
    [
        ([{"id": "other"}], "no id in common"),
        ([{"eps": 7}], "radius"),
        ([{"label": 9}], "label"),
        ([{"input_sha256": "0", "provenance": {}}], "input"),
        ([{"question": {"clip": [0, 2]}}], "clip"),
        ([{"question": {"clip": [0, 1], "target": 0}}], "target"),
        ([{}], "does not answer 1 row"),
        ([{}, {"verdict": "error"}], "does not answer 1 row"),
    ],
)
def test_other_or_unanswered_questions_never_pass(compare, new, cause):
    ran = compare([{}, {}], new)
    assert (ran.status, cause in ran.err) == (2, True)


def test_python_compares_results_with_a_folder_of_the_release(tmp_path):
    asked = {"index": [0, 6], "jobs": 1, "clip": (0, 1), "attack": False, "mode": "bounds"}
    hv.verify(demo.MODEL, demo.DIGITS, 0.01, out=tmp_path, **asked)
    lines = map(json.loads, (tmp_path / "results.jsonl").read_text().splitlines())
    newer = ("provenance", "arithmetic", "claim", "label_source", "name")
    older = ({k: v for k, v in line.items() if k not in newer} for line in list(lines))
    (tmp_path / "results.jsonl").write_text("\n".join(map(json.dumps, older)))
    found = hv.compare(tmp_path, hv.verify(demo.MODEL, demo.DIGITS, 0.01, **asked))
    assert (found.changes, found.broken) == ((), ())
    assert "real arithmetic, and the new in float32" in repr(found)
