"""What `verify` and `run` print and save, and how they exit."""

import re

import numpy as np
import pytest

from cli.commands import DIGITS, invoke, saved, torch_logits
from hybrid_verifier.cli.display import progress
from hybrid_verifier.runs.result import Result
from hybrid_verifier.runs.watcher import Phase
from hybrid_verifier.search import decide
from hybrid_verifier.search.answer import Verdict

MODEL, INPUTS = DIGITS
VERIFY = ("verify", *DIGITS, "--clip", 0, 1, "--jobs", 1)
OPEN = ("--mode", "bounds", "--no-attack")


@pytest.mark.parametrize(
    ("words", "verdicts", "status"),
    [
        (("--index", "6,7", "--eps", 0.001), {"verified"}, 0),
        (("--index", 6, "--eps", "0.001,0.0507", *OPEN), {"verified", "unknown"}, 4),
        (("--index", "6,11", "--eps", 0.0507, *OPEN), {"unknown", "falsified"}, 3),
        (("--index", "0,11", "--eps", 0.001, "--target", 2), {"error", "falsified"}, 2),
    ],
)
def test_the_worst_verdict_sets_the_exit_status(words, verdicts, status):
    ran = invoke(*VERIFY, *words, "--json")
    assert ({line["verdict"] for line in ran.lines}, ran.status) == (verdicts, status)


def test_a_fault_of_ours_exits_1_and_is_tried_again(monkeypatch, tmp_path):
    words = (*VERIFY, "--index", "0,1", "--eps", 0.001, "--json", "--out", tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(decide, "triage", lambda *_: 1 / 0)
        ran = invoke(*words)
    assert (ran.status, [line["verdict"] for line in ran.lines]) == (1, ["error"] * 2)
    assert "ZeroDivisionError" in ran.err
    assert invoke(*words).status == 0
    assert [line["verdict"] for line in saved(tmp_path)] == ["verified"] * 2


def test_json_is_the_saved_lines_and_a_counterexample_fools_torch(tmp_path):
    ran = invoke(*VERIFY, "--index", 6, "--eps", "0.01,0.1", "--json", "--out", tmp_path)
    assert ran.out == (tmp_path / "results.jsonl").read_text()
    proved, broken = ran.lines
    clean, changed = np.load(INPUTS)["x"][6], np.load(tmp_path / broken["counterexample"])
    moves, logits = np.abs(changed.astype(float) - clean).max(axis=1), torch_logits(changed)
    assert (proved["verdict"], proved["label"], proved["counterexample"]) == ("verified", 4, None)
    assert logits.argmax() != broken["label"] == 4
    assert moves.max() <= 0.1
    assert 0 <= changed.min() <= changed.max() <= 1
    assert broken["change"]["distances"] == pytest.approx(moves)
    assert broken["change"]["logits"] == pytest.approx(logits)
    assert broken["change"]["clean_logits"] == pytest.approx(torch_logits(clean))
    assert (np.load(tmp_path / broken["clean"]) == clean).all()


def test_the_table_says_what_was_read_and_what_changed():
    shown = invoke(*VERIFY, "--index", "6,11", "--eps", "0.001,0.5", "--frames", "4-6").words
    assert "2 sequences of 7 frames × 28 features, each frame in an L∞ ball" in shown
    assert re.search(r"\n6 4 0.001 verified bounds ≥ 4\.\d+ ", shown)
    assert re.search(
        r"Input 6 at radius 0.5: class 4 becomes class \d\n"
        r"margin 4.809 clean, -[\d.]+ changed\nframes moved 0 0 0 0( 0\.\d+){3}\n",
        shown,
    )
    assert "Input 11 at radius 0.001: class 2 beats the label 3 with no change at all" in shown
    assert "1 verified, 3 falsified in " in shown


def test_the_last_lines_say_what_to_do_next(tmp_path):
    proved = invoke(*VERIFY, "--index", 6, "--eps", 0.001, "--certify", "--out", tmp_path).out
    assert f"are in {tmp_path / 'certificates'}." in proved
    assert "--timeout" not in proved
    cut_short = invoke(*VERIFY, "--index", 6, "--eps", 0.0507, "--timeout", 1e-9).out
    assert "A longer --timeout may decide 1 instance." in cut_short


def test_a_second_run_says_what_it_reused_and_what_it_set_aside(tmp_path):
    invoke(*VERIFY, "--index", "0-2", "--eps", 0.001, "--out", tmp_path)
    shown = invoke(*VERIFY, "--index", "1-3", "--eps", 0.001, "--out", tmp_path).words
    assert "(2 from an earlier run)" in shown
    assert "1 earlier result did not answer this run's questions" in shown


def test_a_bad_row_does_not_stop_a_list_and_its_text_stays_text(tmp_path):
    (listing := tmp_path / "list.csv").write_text(
        "id,model,inputs,index,norm,eps,colour,note\n"
        f"[red]a\x1b[2J,{MODEL},{INPUTS},0,inf,0.001\n"
        f"b,absent.pt,{INPUTS},0,inf,0.001\n"
        f"c,{MODEL},{INPUTS},1,2,0.001\n"
    )
    ran = invoke("run", listing, "--jobs", 1, "--clip", 0, 1, "--out", tmp_path / "out")
    lines = saved(tmp_path / "out")
    assert [line["verdict"] for line in lines] == ["verified", "error", "verified"]
    assert lines[2]["question"]["clip"] == [0, 1]
    assert ran.status == 2
    assert r"[red]a\x1b[2J" in ran.out
    assert "Error: b: Line 3: " in ran.err
    assert "'colour'" in ran.err
    assert "'note'" not in ran.err


def test_a_list_prints_a_note_once(tmp_path):
    np.savez(tmp_path / "x.npz", x=np.load(INPUTS)["x"], colours=np.zeros((2, 2)))
    rows = "".join(f"\n{k},{MODEL},x.npz,{k},inf,0" for k in range(3))
    (listing := tmp_path / "list.csv").write_text(f"id,model,inputs,index,norm,eps{rows}")
    ran = invoke("run", listing, "--jobs", 1)
    assert (ran.status, ran.out.count("colours")) == (0, 1)


def test_a_terminal_shows_live_counts_and_the_time_left(monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "100")
    monkeypatch.setattr(progress.time, "monotonic", lambda: now)
    now = 0.0
    with progress.Progress() as bar:
        bar.begin(Phase.SEARCH, 10)
        now = 4.0
        bar.finish(0, Result(id="a", verdict=Verdict.VERIFIED))
        bar.finish(1, Result(id="b", verdict=Verdict.FALSIFIED))
    out, err = capsys.readouterr()
    assert not out
    assert "2/10, 16.0 s left  1 verified, 1 falsified" in re.sub(r"\x1b\[[\d;]*m", "", err)
