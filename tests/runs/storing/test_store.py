"""A folder of results survives whatever stops a run, and never answers another question."""

import itertools
import multiprocessing
import os
import resource
import signal
import sys
from dataclasses import dataclass, replace

import numpy as np
import pytest

import tiny
from cli.commands import answers, saved
from hybrid_verifier.errors import InputError
from hybrid_verifier.options import Options
from hybrid_verifier.runs.asking.claim import Claim
from hybrid_verifier.runs.asking.instance import Instance
from hybrid_verifier.runs.storing.store import open_store
from hybrid_verifier.search.answer import Trust
from runs.toys import Toy, run

JOBS = [Toy(number, needs=number % 2) for number in range(5)]
INSTANCE = Instance(
    id="a",
    index=0,
    network=tiny.network(0),
    x=np.zeros((3, 2)),
    claim=Claim(eps=0.1),
    options=Options(),
)


def in_a_child(function):
    child = multiprocessing.get_context("fork").Process(target=function)
    child.start()
    child.join()
    return child.exitcode


def assert_goes_on(folder, expected):
    """The next run does just the jobs with no saved line, and leaves the `expected` lines."""
    finished = {int(line["id"]) for line in saved(folder)}
    record = run(JOBS, folder)
    assert not finished & set(record.ran)
    assert answers(saved(folder)) == expected
    assert np.load(folder / record.results[3].files["counterexample"]).tolist() == [[3, 3]] * 2
    return record


@pytest.fixture
def expected(tmp_path):
    run(JOBS, tmp_path / "calm")
    return answers(saved(tmp_path / "calm"))


def test_a_kill_at_any_file_operation_loses_and_repeats_nothing(tmp_path, expected):
    def killed():
        steps = itertools.count()

        def hook(event, args):
            touches = event in ("open", "os.rename", "os.remove") and str(folder) in str(args[0])
            if touches and next(steps) == point:
                os.kill(os.getpid(), signal.SIGKILL)

        sys.addaudithook(hook)
        run(JOBS, folder)

    for point in itertools.count():
        folder = tmp_path / f"killed{point}"
        # Job 0 has its line set aside, job 1 has its line in place, and job 7 must move out.
        run(JOBS[:1], folder)
        run([JOBS[1], Toy(7)], folder)
        if (status := in_a_child(killed)) == 0:
            break
        assert status == -signal.SIGKILL
        assert not {0, 1} & set(assert_goes_on(folder, expected).ran)
        assert run([Toy(7)], folder).ran == []
    assert point > 10


@pytest.mark.parametrize("room", [0, 100, 1000, 2000])
def test_a_full_disk_is_named_and_loses_nothing(room, tmp_path, expected):
    def cramped():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
        with pytest.raises(InputError, match="make room"):
            run(JOBS, tmp_path)

    assert in_a_child(cramped) == 0
    finished = saved(tmp_path)
    assert bool(finished) == (room >= 1000)
    assert in_a_child(cramped) == 0
    assert saved(tmp_path) == finished
    assert_goes_on(tmp_path, expected)


@pytest.mark.parametrize(("kept", "zeros"), [(3, 0), (200, 0), (0, 50), (200, 50)])
def test_a_torn_last_line_is_run_again(kept, zeros, tmp_path, expected):
    last = run(JOBS, tmp_path).ran[-1]
    *whole, torn = (tmp_path / "results.jsonl").read_bytes().splitlines(keepends=True)
    (tmp_path / "results.jsonl").write_bytes(b"".join(whole) + torn[:kept] + bytes(zeros))
    assert assert_goes_on(tmp_path, expected).ran == [last]


def test_a_lost_counterexample_is_found_again(tmp_path):
    (tmp_path / run(JOBS, tmp_path).results[3].files["counterexample"]).unlink()
    assert run(JOBS, tmp_path).ran == [3]


def test_a_longer_timeout_retries_only_the_unknowns(tmp_path):
    def ran(timeout):
        options = Options(timeout=timeout)
        return run([Toy(k, needs=10 * k, options=options) for k in range(3)], tmp_path).ran

    assert [ran(timeout) for timeout in (5, 5, 15, 1, 25, 99)] == [
        [0, 1, 2],
        [],
        [1, 2],
        [],
        [2],
        [],
    ]
    assert [line["verdict"] for line in saved(tmp_path)] == ["falsified", "verified", "verified"]


def test_results_of_another_question_are_set_aside_and_come_back(tmp_path):
    assert [run([Toy(1, version=v)], tmp_path).ran for v in "aba"] == [[0], [0], []]
    assert [line["fingerprint"] for line in saved(tmp_path)] == ["a"]


def test_a_strict_run_keeps_an_earlier_proof_unless_it_is_a_solvers_word(tmp_path):
    @dataclass(frozen=True)
    class Proof(Toy):
        @property
        def blank(self):
            trust = Trust.SOLVER_TOLERANCE if self.number == 2 else Trust.ROUNDING_SAFE
            return replace(super().blank, fingerprint=str(self.options.strict), trust=trust)

    def ran(strict):
        return run([Proof(k, options=Options(strict=strict)) for k in (1, 2)], tmp_path).ran

    assert [ran(strict=False), ran(strict=True)] == [[0, 1], [1]]


def test_every_part_of_a_question_is_in_its_fingerprint():
    claims = {
        "eps": np.nextafter(0.1, 1),
        "norm": 2,
        "label": 1,
        "target": 1,
        "clip": (-1, 1),
        "frames": [0],
        "scale": [1, 2],
        "min_margin": 0.1,
        "output_range": (0, 1),
    }
    changes = [
        {"network": tiny.network(1)},
        {"network": tiny.network(0, "tanh")},
        {"network": replace(INSTANCE.network, squashing="sigmoid")},
        {"x": np.full((3, 2), 1e-300)},
        {"x": np.zeros((4, 2))},
        *({"claim": replace(INSTANCE.claim, **{name: to})} for name, to in claims.items()),
        *({"options": Options.of(**{name: True})} for name in ("trust_solver", "certify", "depth")),
    ]
    prints = {replace(INSTANCE, **change).blank.fingerprint for change in [{}, *changes]}
    assert len(prints) == 1 + len(changes)
    same = {"network": tiny.network(0), "model": "moved.pt", "options": Options(timeout=1)}
    assert replace(INSTANCE, **same).blank.fingerprint == INSTANCE.blank.fingerprint


@pytest.mark.parametrize("content", [b"my notes\n", b'{"loss": 1}\n', b'{"format": 2}\n', b"\xff"])
def test_a_strangers_file_is_left_alone(content, tmp_path):
    (tmp_path / "results.jsonl").write_bytes(content)
    with pytest.raises(InputError, match="name another folder"):
        run(JOBS, tmp_path)
    assert (tmp_path / "results.jsonl").read_bytes() == content


def test_ids_never_name_a_file_outside_the_folder_or_the_same_file(tmp_path):
    result = JOBS[0].triage()
    with open_store(tmp_path) as store:
        names = ["../../up", "a/b", "a?b", "A?B", "x" * 500, "-rf"]
        paths = [store.add(replace(result, id=name)).files["counterexample"] for name in names]
    assert {(tmp_path / path).resolve().parent for path in paths} == {tmp_path / "counterexamples"}
    assert len({path.lower() for path in paths}) == len(names)
