"""Real runs that are interrupted, killed or out of time."""

import os
import signal
import subprocess
import sys

import pytest

from cli.commands import DIGITS, PATIENCE, answers, has_ended, invoke, saved, started, wait_until

# At radius 0 the answer is quick. At 0.3, Z3 will not finish with an L2 ball on 196 inputs.
ON_Z3 = ("--mode", "solver", "--solver", "z3", "--timeout", 900)
ENDLESS = ("verify", *DIGITS, "--norm", 2, "--target", 3, *ON_Z3)


@pytest.fixture(autouse=True)
def _heeding_ctrl_c():
    """A shell's background job ignores it, and so would the processes that it starts."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def busy_solvers(process):
    """The solver processes below `process` that have done more than start."""
    below = process.children(recursive=True)
    solvers = [
        child for child in below if any("libz3" in file.path for file in child.memory_maps())
    ]
    return [solver for solver in solvers if solver.cpu_times().user > 0.5]


@pytest.mark.parametrize(
    ("jobs", "how", "status"), [(1, signal.SIGINT, 130), (2, signal.SIGKILL, -9)]
)
def test_stopping_keeps_results_and_leaves_no_process(jobs, how, status, tmp_path):
    words = (*ENDLESS, "--index", "2,7", "--eps", "0,0.3", "--jobs", jobs, "--out", tmp_path)
    with started(*words) as process:
        wait_until(lambda: len(saved(tmp_path)) == jobs and len(busy_solvers(process)) >= jobs)
        family = [process, *process.children(recursive=True)]
        assert not any(member.net_connections() for member in family)
        assert "Another run is writing" in invoke(*words).err
        os.killpg(process.pid, how)
        out, err = process.communicate(timeout=PATIENCE)
    wait_until(lambda: all(map(has_ended, family)))
    assert process.returncode == status
    assert [line["verdict"] for line in saved(tmp_path)] == ["verified"] * jobs
    assert "Traceback" not in err
    if how == signal.SIGINT:
        assert "1 verified, 3 not finished" in out
        assert "Run the same command again" in out


def test_ctrl_c_in_a_callback_from_c_is_not_lost():
    script = """
import ctypes, signal, time
from hybrid_verifier.cli import app, main

def compile_kernels(**_):
    ctypes.CFUNCTYPE(None)(lambda: signal.raise_signal(signal.SIGINT))()
    for _ in range(3000):
        time.sleep(0.01)

app.app = compile_kernels
main()
"""
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (ran.returncode, ran.stderr) == (130, "Interrupted.\n")


def test_a_run_that_is_killed_again_and_again_ends_as_an_undisturbed_one(tmp_path):
    radii = ",".join(str(k / 10_000) for k in range(1, 11))
    words = ("verify", *DIGITS, "--eps", radii, "--jobs", 1, "--json", "--out")
    calm, killed = tmp_path / "calm", tmp_path / "killed"
    invoke(*words, calm)
    for lines_seen in (1, 80):
        # Nobody reads the rest of its output, so it cannot finish before the kill.
        with started(*words, killed) as process:
            seen = [process.stdout.readline() for _ in range(lines_seen)]
        assert lines_seen <= len(saved(killed)) < 200
    invoke(*words, killed)
    assert answers(saved(killed)) == answers(saved(calm))
    assert (killed / "results.jsonl").read_text().startswith("".join(seen))
    for name in filter(None, (line["counterexample"] for line in saved(calm))):
        assert (killed / name).read_bytes() == (calm / name).read_bytes()


def test_the_timeout_stops_a_solver():
    ran = invoke(*ENDLESS, "--index", 2, "--eps", 0.3, "--timeout", 0.5, "--json")
    (line,) = ran.lines
    assert (ran.status, line["reason"]) == (4, "timeout")
    assert line["seconds"] < 30
