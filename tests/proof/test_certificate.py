"""The file: format 1 stays readable, and what is not a certificate is refused cleanly."""

import json
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from hybrid_verifier import limits
from hybrid_verifier.errors import InputError
from hybrid_verifier.proof import certificate as stored
from hybrid_verifier.proof.checker import tree
from hybrid_verifier.proof.checking import check
from proof.proofs import members_of, opened, with_header, zipped

SAMPLES = Path(__file__).parent / "format_1"
"""Written by the first release. They are never written again: every later one must accept them."""
MODEL = SAMPLES / "model.safetensors"
PROOF = (SAMPLES / "label.hvc").read_bytes()
RANGE = (SAMPLES / "range.hvc").read_bytes()


@pytest.mark.parametrize(
    ("name", "verdict", "words"),
    [
        ("label.hvc", "verified", "4 relu units"),
        ("range.hvc", "verified", "4 tanh units"),
        ("counterexample.hvc", "falsified", "FAILS"),
    ],
)
def test_format_1_is_accepted(name, verdict, words):
    checked = check(SAMPLES / name, MODEL)
    assert checked.verdict == verdict
    assert words in str(checked)


@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_gated_cells_keep_the_numbering_of_format_1(cell):
    assert check(SAMPLES / cell / "label.hvc", SAMPLES / cell / "model.safetensors")


@pytest.mark.parametrize(
    ("name", "cell", "words"),
    [
        ("splits", "", "splits 2,"),
        ("cuts", "", "splits 9,"),
        ("cases", "", "cases 3"),
        ("counterexample", "", "FAILS"),
        ("offset", "gru", "parts of the inputs 30"),
        ("frames", "gru", "at most 1 of the frames"),
        ("change", "gru", "within 1.0 of its clean value"),
        ("forward", "lstm", "forward passes 1"),
    ],
)
def test_format_2_is_accepted(name, cell, words):
    """These too are never written again."""
    file = SAMPLES.with_name("format_2") / f"{name}.hvc"
    checked = check(file, SAMPLES / cell / "model.safetensors")
    assert checked.arithmetic == ("real" if name == "counterexample" else "float32")
    assert checked.accepted
    assert words in str(checked)


def test_reading_and_writing_change_nothing():
    for content in (PROOF, RANGE):
        again = opened(content).to_bytes()
        assert str(check(again, MODEL)) == str(check(content, MODEL))
        assert opened(again).to_bytes() == again


def test_a_later_format_asks_for_an_upgrade():
    with pytest.raises(InputError, match="format 3: upgrade"):
        check(with_header(PROOF, format=3), MODEL)


@pytest.mark.parametrize(
    "entries",
    [
        {"eps": -0.1},
        {"eps": float("nan")},
        {"eps": 2**53 + 1},
        {"eps": "0.1"},
        {"eps": None, "norm": "2"},
        {"norm": "0"},
        {"shape": [-1, 3]},
        {"shape": [2**31, 2**31]},
        {"reading": {"example": "x"}},
        {"label": {"label": -1, "target": None, "min_margin": 0}},
        {"label": {"label": True, "target": None, "min_margin": 0}},
        {"label": {"label": 0, "target": None, "min_margin": -1}},
    ],
    ids=str,
)
def test_a_malformed_claim_is_refused(entries):
    with pytest.raises(InputError, match="is not a certificate"):
        check(with_header(PROOF, **entries), MODEL)


@pytest.mark.parametrize(
    "entries",
    [
        {"rivals": []},
        {"rivals": [[]]},
        {"rivals": [[99]]},
        {"biases": []},
        {"weights": [[[1], []]]},
    ],
    ids=str,
)
def test_malformed_conditions_are_refused(entries):
    conditions = json.loads(members_of(RANGE)["claim.json"])["conditions"]
    with pytest.raises(InputError, match="is not a certificate"):
        check(with_header(RANGE, conditions=conditions | entries), MODEL)


@pytest.mark.parametrize(
    ("part", "number"),
    [
        ("floor", 9.0),
        ("ceiling", np.nan),
        ("scale", -1.0),
        ("center", np.inf),
        ("witness", np.nan),
    ],
)
def test_an_empty_or_undefined_region_is_refused(part, number):
    altered = replace(opened(PROOF), **{part: np.full((3, 3), number)})
    with pytest.raises(InputError, match="invalid"):
        check(altered.to_bytes(), MODEL)


def test_what_unpacks_past_the_limit_is_not_unpacked(monkeypatch):
    monkeypatch.setattr(stored, "unpack", None)
    content = bytearray(PROOF)
    entry = content.rindex(b"PK\x01\x02")
    content[entry + 24 : entry + 28] = (2**31 + 1).to_bytes(4, "little")
    with pytest.raises(InputError, match="past the limit"):
        check(bytes(content), MODEL)


def test_an_oversized_file_or_claim_is_refused(tmp_path):
    with (tmp_path / "huge.hvc").open("wb") as file:
        file.write(PROOF)
        file.truncate(limits.CERTIFICATE_BYTES.most + 1)
    spaces = {"claim.json": b" " * (limits.CLAIM_BYTES.most + 1)}
    for given in (tmp_path / "huge.hvc", zipped(spaces)):
        with pytest.raises(InputError, match="past the limit"):
            check(given, MODEL)


def test_a_tree_too_deep_for_memory_is_refused(monkeypatch):
    monkeypatch.setattr(tree, "OPEN_INTERVALS", replace(limits.OPEN_INTERVALS, most=10))
    with pytest.raises(InputError, match="past the limit"):
        check(PROOF, MODEL)


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"not a zip",
        zipped({}),
        zipped({"claim.json": "[" * 100_000}),
        zipped(members_of(PROOF), zipfile.ZIP_BZIP2),
    ],
    ids=["empty", "text", "no members", "nested", "bzip2"],
)
def test_other_files_are_refused(content):
    with pytest.raises(InputError, match="is not a certificate"):
        check(content, MODEL)


def damaged(rng, content):
    content = bytearray(content)
    for at in rng.integers(len(content), size=rng.integers(1, 4)) if content else ():
        content[at] = rng.choice([0, 255, ord("-"), ord("9"), rng.integers(256)])
    return bytes(content[: rng.integers(len(content) + 1)] if rng.random() < 0.2 else content)


def odd_json(rng, value):
    """`value` with one part, at any depth, replaced."""
    if isinstance(value, dict | list) and value and rng.random() < 0.85:
        keys = list(value) if isinstance(value, dict) else range(len(value))
        key = keys[rng.integers(len(keys))]
        value[key] = odd_json(rng, value[key])
        return value
    odd = [None, True, -1, 0, 1, 9, 10**400, 1e308, 5e-324, "", "\x1b[2J", [], [[]], {}, {"": 0}]
    return odd[rng.integers(len(odd))]


def test_damage_ends_in_a_refusal_or_a_verdict():
    rng, ends = np.random.default_rng(0), set()
    for trial in range(210):
        content = (PROOF, RANGE)[trial % 2]
        members = members_of(content)
        name = rng.choice(list(members))
        header = json.dumps(odd_json(rng, json.loads(members["claim.json"])))
        content = (
            damaged(rng, content),
            zipped(members | {name: damaged(rng, members[name])}),
            zipped(members | {"claim.json": header}),
        )[trial % 3]
        try:
            ends.add(check(content, MODEL).verdict)
        except InputError:
            ends.add("refused")
    assert {"refused", None} <= ends <= {"refused", None, "verified"}
