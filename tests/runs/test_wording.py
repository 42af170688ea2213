"""What results say of themselves, and that none passes for a truth value."""

from dataclasses import replace

import numpy as np
import pytest

import hybrid_verifier as hv
from cli.commands import DIGITS, invoke
from hybrid_verifier.cli.display.terminal import console
from hybrid_verifier.cli.display.verdicts import results_table
from hybrid_verifier.runs import wording
from hybrid_verifier.runs.result import Result
from hybrid_verifier.search.answer import Reason

UNKNOWN = Result(id="a", index=0, label=1, eps=0.1, reason=Reason.TIMEOUT)


@pytest.mark.parametrize("index", [0, [0, 2]])
@pytest.mark.parametrize(
    ("function", "keywords"),
    [
        (hv.verify, {"eps": 0.3}),
        (hv.bounds, {"eps": 0.3, "method": "interval"}),
        (hv.radius, {"mode": "bounds", "tolerance": 0.5, "jobs": 1}),
    ],
)
def test_no_answer_has_a_truth_value(function, keywords, index):
    answer = function(*DIGITS, index=index, **keywords)
    with pytest.raises(TypeError):
        bool(answer)


def test_a_list_says_each_claim_and_whose_the_labels_are(tmp_path):
    with np.load(DIGITS[1]) as digits:
        np.save(tmp_path / "x.npy", digits["x"])
        label = digits["y"][0]
    (tmp_path / "list.csv").write_text(
        "id,model,inputs,index,norm,eps,output_range\n"
        f"mine,{DIGITS[0]},{DIGITS[1]},0,inf,0.001,\n"
        f"its,{DIGITS[0]},x.npy,0,inf,0.001,\n"
        f"range,{DIGITS[0]},x.npy,0,inf,0.001,-inf 99\n"
    )
    shown = invoke("run", tmp_path / "list.csv", "--jobs", 1, "--out", tmp_path / "out").words
    rows = {line.split()[0]: line for line in shown.splitlines() if line}
    assert rows["mine"].startswith(f"mine {label} given")
    assert rows["its"].startswith(f"its {label} predicted")
    assert rows["its"].endswith(f"class {label} stays the top class")
    assert rows["range"].endswith("below 99")
    invoke("report", tmp_path / "out")
    for text in (shown, (tmp_path / "out/report.html").read_text().replace("&#39;", "'")):
        assert "the label stays the top class. The labels are yours." in text
        assert "the label stays the top class. The labels are the model's own predictions" in text


@pytest.mark.parametrize(
    ("label", "question", "said"),
    [
        (1, {}, "the label stays the top class. It was not recorded whether"),
        (1, {"target": 0}, "the label stays ahead of class 0. It was not recorded"),
        (None, {"output_range": [None, 0.3]}, "stays strictly between -inf and 0.3."),
        (None, {"vnnlib": 1}, "VNN-LIB"),
    ],
)
def test_a_line_without_a_claim_is_put_in_words(label, question, said):
    assert said in wording.statement(Result(id="a", label=label, question=question))


def test_unknown_says_the_radius_proved_rounded_down(capsys):
    results = [replace(UNKNOWN, proved_eps=eps) for eps in (0.0123499, 0.05, None)]
    console().print(results_table(results, by_id=False))
    assert capsys.readouterr().out.count("0.01234\n") == 1
    known, *steps = wording.Unknowns(results).advice()
    assert known == "At --eps 0.01234, the claim is proved for 2 of 3 unknown instances."
    assert ["--timeout" in steps[0], "`radius`" in steps[1]] == [True, True]


@pytest.mark.parametrize("reason", Reason)
def test_each_reason_has_a_remedy_and_only_a_timeout_asks_for_time(reason):
    remedy, _ = wording.Unknowns([replace(UNKNOWN, reason=reason)]).advice()
    assert ("--timeout" in remedy) == (reason == Reason.TIMEOUT)
