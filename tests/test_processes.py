"""Worker processes: what they return, and how they start and end."""

import multiprocessing
import os
import subprocess
import sys
import time

import psutil
import pytest

from hybrid_verifier.processes import Worker, WorkerDied


def test_a_call_returns_or_raises_and_the_worker_goes_on():
    with Worker({"COLOUR": "red"}) as worker:
        with pytest.raises(ValueError, match="invalid literal"):
            worker.call(int, "x")
        assert worker.call(os.getenv, "COLOUR") == "red"
    assert not psutil.pid_exists(worker.process.pid)


def test_a_crash_is_reported():
    with Worker() as worker, pytest.raises(WorkerDied, match="exit status 3"):
        worker.call(os._exit, 3)


def test_an_overrun_kills_the_worker_and_its_own():
    start = "import os, hybrid_verifier.processes as p; os.kept = p.Worker(); os.kept.call(abs, 1)"
    worker = Worker()
    worker.call(exec, start, {})
    (inner,) = psutil.Process(worker.process.pid).children()
    with pytest.raises(TimeoutError):
        worker.call(time.sleep, 600, seconds=0.05)
    assert not worker.is_alive
    patience = time.monotonic() + 30
    while is_active(inner) and time.monotonic() < patience:
        time.sleep(0.01)
    assert not is_active(inner)


def is_active(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_daemon_may_start_one(monkeypatch):
    monkeypatch.setattr(multiprocessing.current_process(), "daemon", True)
    with Worker() as worker:
        assert worker.call(abs, -1) == 1


def test_neither_the_script_nor_the_current_folder_runs_in_a_worker(tmp_path):
    (tmp_path / "data").mkdir()
    for name in ("signal", "random", "loky"):
        (tmp_path / "data" / f"{name}.py").write_text("raise SystemExit('run by mistake')")
    (script := tmp_path / "script.py").write_text(
        "from hybrid_verifier.processes import Worker\nprint('once', Worker().call(abs, -1))"
    )
    ran = subprocess.run(
        [sys.executable, script], cwd=tmp_path / "data", capture_output=True, text=True
    )
    assert (ran.returncode, ran.stdout, ran.stderr) == (0, "once 1\n", "")
