"""What the page says of certificates and of the weakest inputs, and the report in Python."""

import math

import pytest

import hybrid_verifier as hv
from hybrid_verifier import demo
from hybrid_verifier.reporting import weakest
from hybrid_verifier.reporting.folder import read_folder
from hybrid_verifier.reporting.record import record_of


def test_a_certificate_counts_as_checked_only_as_it_was_then(command, on_digits, tmp_path):
    def said():
        return [fact.text for fact in record_of(read_folder(tmp_path))["Certificates"]]

    on_digits("verify", "--index", "0-1", "--eps", 0.001, "--certify", "--out", tmp_path)
    assert said() == ["2 saved, and not checked"]
    command("check", tmp_path, demo.MODEL, "--jobs", 1)
    assert said()[0].startswith("all 2 checked and accepted on 20")
    first, second = (tmp_path / "certificates").iterdir()
    first.write_bytes(second.read_bytes())
    assert (said()[0][:6], said()[1]) == ("1 of 2", "1 saved, and not checked")
    command("check", tmp_path, demo.MODEL, "--jobs", 1, status=5)
    assert said()[1].startswith("1 REJECTED")


def test_the_weakest_inputs_and_classes_come_first(finished, lines):
    def ends(index, verdict):
        return [one["eps"] for one in lines if (one["index"], one["verdict"]) == (index, verdict)]

    rows = read_folder(finished).rows
    found = weakest.standings(rows)
    expected = {
        k: (min(ends(k, "falsified"), default=math.inf), max(ends(k, "verified"), default=0))
        for k in range(8)
    }
    assert {one.row.index: (one.broken, one.proved) for one in found} == expected
    assert [(one.broken, one.proved) for one in found] == sorted(expected.values())
    shares = []
    for line in weakest.weakest_classes(rows, found):
        own = [one["verdict"] == "verified" for one in lines if str(one["label"]) == line["class"]]
        shares.append(100 * sum(own) / len(own))
        assert float(line["verified"][:-1]) == pytest.approx(shares[-1], abs=0.1)
    assert shares == sorted(shares) != shares[::-1]


def test_python_reports_on_results_and_on_folders(folder, tmp_path):
    result = hv.verify(demo.MODEL, demo.DIGITS, 0.2, index=6)
    page = hv.report(result, image_shape=(14, 14))
    assert ("The instance is falsified" in page, page.path) == (True, None)
    assert hv.report([result], tmp_path / "new/a.html").path.read_text("utf-8").startswith("<!doc")
    assert hv.report(result, tmp_path / "all").path.with_name("counterexamples.npz").is_file()
    assert hv.report(folder).path == folder / "report.html"
    assert callable(hv.report)
    with pytest.raises(hv.InputError, match="no results"):
        hv.report([1, 2])
