"""Solver processes: reused, killed when they overrun, and never left behind."""

import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from hybrid_encodings.leaf import Leaf
from hybrid_encodings.pool import SolverPool
from hybrid_encodings.task import SolverStatus, SolverTask
from hybrid_verifier.deadline import Deadline
from hybrid_verifier.options import Solver
from solving.oracles import TRAPS, hard_leaf, intervals

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Uses signals and /proc.")


def easy(name="blunt needle", **settings):
    question, _ = TRAPS[name]
    return SolverTask(
        Solver.SCIP, Leaf.of(question, question.rivals, *intervals(question)), **settings
    )


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


@pytest.fixture
def pool():
    pool = SolverPool()
    assert pool.run(easy()).status == SolverStatus.EMPTY
    yield pool
    pool.stop()


def test_a_short_deadline_spares_a_process_that_is_starting():
    pool = SolverPool()
    assert pool.run(easy(deadline=Deadline.after(0))).status == SolverStatus.TIMEOUT
    (pid,) = pool.process_ids
    assert pool.run(easy()).status == SolverStatus.EMPTY
    assert pool.process_ids == [pid]
    pool.stop()
    assert not is_running(pid)


def test_a_process_that_overruns_is_killed(pool):
    (pid,) = pool.process_ids
    os.kill(pid, signal.SIGSTOP)
    assert (
        pool.run(SolverTask(Solver.SCIP, hard_leaf(), Deadline.after(0.05))).status
        == SolverStatus.TIMEOUT
    )
    assert not is_running(pid)


def test_a_killed_process_proves_nothing_and_is_replaced(pool):
    threading.Timer(0.1, os.kill, (*pool.process_ids, signal.SIGKILL)).start()
    assert pool.run(SolverTask(Solver.SCIP, hard_leaf())).status == SolverStatus.MEMORY
    assert pool.run(easy()).status == SolverStatus.EMPTY


def test_threads_get_their_own_answers(pool):
    with ThreadPoolExecutor(2) as threads:
        results = threads.map(pool.run, [easy(), easy("needle")] * 4)
    assert [result.status for result in results] == [SolverStatus.EMPTY, SolverStatus.FOUND] * 4


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGKILL])
def test_no_process_outlives_its_parent(tmp_path, sent):
    tasks = tmp_path / "tasks"
    tasks.write_bytes(pickle.dumps([easy(), SolverTask(Solver.SCIP, hard_leaf())]))
    code = (
        "import pickle, signal, sys; from hybrid_encodings.pool import SolverPool\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "pool, (easy, hard) = SolverPool(), pickle.load(open(sys.argv[1], 'rb'))\n"
        "pool.run(easy); print(*pool.process_ids, flush=True); pool.run(hard)"
    )
    with subprocess.Popen([sys.executable, "-c", code, tasks], stdout=subprocess.PIPE) as parent:
        worker = int(parent.stdout.readline())
        time.sleep(0.3)
        assert is_running(worker)
        parent.send_signal(sent)
        assert parent.wait(30) == -sent
    patience = time.monotonic() + 10
    while is_running(worker) and time.monotonic() < patience:
        time.sleep(0.02)
    assert not is_running(worker)
