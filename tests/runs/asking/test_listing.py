"""Lists of instances, as people and spreadsheets save them."""

import shutil
import tracemalloc

import numpy as np
import pytest

from hybrid_verifier import demo
from hybrid_verifier.errors import InputError
from hybrid_verifier.options import Options
from hybrid_verifier.runs.asking.listing import Listing
from hybrid_verifier.runs.asking.numbers import numbers, pair, selection

HEADER = "id,model,inputs,index,norm,eps"
FILES = "files/rnn.safetensors,files/digits.npz"


@pytest.fixture
def read(tmp_path):
    shutil.copytree(demo.MODEL.parent, tmp_path / "files")

    def listed(text, **defaults):
        (tmp_path / "list.csv").write_bytes(text.encode())
        return Listing(tmp_path / "list.csv", Options(), defaults).jobs

    return listed


@pytest.mark.parametrize(
    "text",
    [
        f'\ufeff{HEADER},clip,min-margin\r\na,{FILES},3,inf,0.025,"0,1",0.5\r\n,,,,,,,\r\n',
        "My runs\n\nID;Model;Inputs;Index;Norm;Eps;Clip;Min Margin\n"
        "a;files\\rnn.safetensors;files\\digits.npz;3,0;Linf;0,025;0 1;0,5\n",
        f"min_margin,clip,{HEADER}\n.5, [0 1] , a ,{FILES},3.0,INF,2.5E-02".replace(",", "\t"),
    ],
)
def test_any_way_of_saving_a_list_asks_the_same_question(text, read):
    (clean,) = read(f"{HEADER},clip,min_margin\na,{FILES},3,inf,0.025,0 1,0.5\n")
    (job,) = read(text)
    assert (job.id, job.claim.eps, job.claim.min_margin) == ("a", 0.025, 0.5)
    assert job.blank.fingerprint == clean.blank.fingerprint


def test_a_row_overrides_the_flags_and_the_files_label(read):
    text = f"{HEADER},label,frames\na,{FILES},0,2,0.1,7,1-2\nb,{FILES},0,2,0.1\n"
    asked = [(job.claim.label, job.claim.frames) for job in read(text, frames="5")]
    assert asked == [(7, [1, 2]), (np.load(demo.DIGITS)["y"][0], [5])]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (f"{FILES},0,inf,", "eps is empty"),
        (f"{FILES},0,inf,-1", "zero or more"),
        (f"{FILES},0,inf,#N/A", "#N/A"),
        (f'{FILES},0,inf,"1,000"', "decimals or thousands"),
        (f"{FILES},1.5,inf,1", "whole number"),
        (f"{FILES},20,inf,1", "no input 20"),
        (f"{FILES},0,max,1", "norm 'max'"),
        ("absent.pt,files/digits.npz,0,inf,1", "absent.pt"),
    ],
)
def test_a_bad_row_is_an_error_that_names_its_line(row, cause, read):
    bad, good = read(f"{HEADER}\na,{row}\nb,{FILES},0,inf,1\n")
    result = bad.triage()
    assert (result.id, result.verdict, result.fault, good.id) == ("a", "error", None, "b")
    assert result.reason.startswith("Line 2: ")
    assert cause in result.reason


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (HEADER, "no instances"),
        ("id,model,inputs,index,norm\n", "no column eps"),
        (f"{HEADER},treshold\na,{FILES},0,inf,1,0.7", "looks like 'threshold'"),
        (f"{HEADER},True Label\na,{FILES},0,inf,1,7", "looks like 'label'"),
        (f"{HEADER},clip_min,clip_max\na,{FILES},0,inf,1,0,1", "looks like 'clip'"),
        (HEADER + f"\na,{FILES},0,inf,1" * 2, "Lines 2 and 3"),
    ],
)
def test_a_list_that_cannot_be_used_is_refused(text, cause, read):
    with pytest.raises(InputError, match=cause):
        read(text)


def test_a_long_list_is_kept_in_little_more_than_its_text(read):
    text = HEADER + "".join(f"\nrow{k},{FILES},{k % 20},inf,{k}" for k in range(3000))
    tracemalloc.start()
    jobs = read(text)
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept < 3000 * 300
    assert [jobs[k].claim.eps for k in (2999, 0, 256, 255)] == [2999, 0, 256, 255]


def test_a_column_named_after_a_search_option_is_no_misspelling(read):
    (job,) = read(f"{HEADER},mode\na,{FILES},0,inf,1,fast")
    assert job.claim.eps == 1


def test_a_comma_that_may_mark_decimals_is_not_guessed():
    for text in ("0,5", "0,25", "1,05", "0,1;0,2"):
        with pytest.raises(InputError, match="decimal comma"):
            numbers(text, "radius")
    assert numbers("0,0.5,10,20,0,1e-3", "radius") == [0, 0.5, 10, 20, 0, 0.001]
    for text in ("0,1", "0 1", "[0, 1]", "0;1", "0.0,1.0", "0,0 1,0"):
        assert pair(text, "clip") == [0, 1]
    assert pair("-0,5 0,25", "clip") == [-0.5, 0.25]


def test_numbers_as_they_are_typed():
    assert selection("0, 3 – 5;4", 9, "input") == [0, 3, 4, 5]
    assert selection(np.array([2, 1]), 9, "input") == [2, 1]
    assert numbers("0.01,2e-2 −1", "radius") == [0.01, 0.02, -1]
    for text in ("5-3", "-1", "", "0-99999999999", "one"):
        with pytest.raises(InputError):
            selection(text, 9, "input")
