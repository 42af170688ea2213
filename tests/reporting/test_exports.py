import csv
import json

import numpy as np
import pytest

from hybrid_verifier import demo
from hybrid_verifier.reporting.exports import write_counterexamples, write_summary
from hybrid_verifier.reporting.folder import read_folder


def summary(folder, **dialect):
    with write_summary(read_folder(folder), folder).open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file, **dialect))


def test_the_summary_has_every_result_with_its_numbers_exact(folder, lines):
    header, *rows = summary(folder)
    assert len(rows) == len(lines)
    by_id = {row[0]: dict(zip(header, row, strict=True)) for row in rows}
    for line in lines:
        row = by_id[line["id"]]
        assert row["verdict"] == line["verdict"]
        assert row["counterexample"] == (line["counterexample"] or "")
        for name in ("eps", "margin_lower", "margin_upper", "label"):
            assert (float(row[name]) if row[name] else None) == line[name]


def test_the_order_in_which_results_ended_does_not_show(folder, lines, rewrite):
    before = summary(folder)
    rewrite(lines[::-1])
    assert summary(folder) == before


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize(
    "name", ["=1+1", "+1+1", "-1+1", "@SUM(1)", " =1+1", "\t=1+1", "a;=1+1", 'a\t"=1+1', "a\n=1+1"]
)
def test_no_name_becomes_a_formula(folder, lines, rewrite, name, separator):
    rewrite([lines[0] | dict.fromkeys(("id", "model", "inputs", "reason"), name)])
    cells = [cell.strip() for row in summary(folder, delimiter=separator) for cell in row]
    assert not [cell for cell in cells if cell.startswith(tuple("=+-@"))]
    assert summary(folder)[1][0].replace("'", "") == name


def test_counterexamples_come_with_the_true_labels(folder, falsified):
    write_counterexamples(read_folder(folder), folder)
    with np.load(folder / "counterexamples.npz") as saved, np.load(demo.DIGITS) as digits:
        assert len(saved["x"]) == len(falsified) > 1
        for line in falsified:
            at = saved["ids"].tolist().index(line["id"])
            assert np.array_equal(saved["x"][at], np.load(folder / line["counterexample"]))
            assert saved["y"][at] == digits["y"][line["index"]]


def test_verify_reads_the_counterexamples_and_finds_each_misclassified(command, folder, falsified):
    (file,) = write_counterexamples(read_folder(folder), folder)
    ran = command("verify", demo.MODEL, file, "--eps", 0, "--jobs", 1, "--json", status=3)
    verdicts = [json.loads(line)["verdict"] for line in ran.stdout.splitlines()]
    assert verdicts == ["falsified"] * len(falsified)


def test_sequences_of_other_lengths_types_and_widths_are_kept_exactly(folder, falsified, rewrite):
    shorter, narrower = np.full((3, 28), 0.1), np.ones((7, 5), np.float32)
    for line, sequence in zip(falsified, (shorter, narrower), strict=False):
        for kind in ("counterexample", "clean"):
            np.save(folder / line[kind], sequence)
    rewrite(falsified[:3])
    first, second = write_counterexamples(read_folder(folder), folder)
    with np.load(first) as most, np.load(second) as rest:
        assert sorted(most["lengths"]) == [3, 7]
        assert np.array_equal(most["x"][most["lengths"].argmin(), :3], shorter)
        assert np.array_equal(rest["x"], [narrower])


def test_an_earlier_report_leaves_no_counterexamples_behind(folder, lines, rewrite):
    write_counterexamples(read_folder(folder), folder)
    (folder / "counterexamples.mine.npz").touch()
    rewrite([line for line in lines if line["verdict"] == "verified"])
    assert not write_counterexamples(read_folder(folder), folder)
    assert [path.name for path in folder.glob("*.npz")] == ["counterexamples.mine.npz"]
