"""A real Dask scheduler and its workers, on 127.0.0.1."""

import contextlib
import json
import logging
import os
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from cli.commands import DIGITS, PATIENCE, answers, has_ended, invoke, saved, wait_until
from hybrid_verifier.errors import InputError
from hybrid_verifier.runs.scheduling import cluster
from runs.toys import Killer, Reporter, Stuck, Toy, run

distributed = pytest.importorskip("distributed")

LOCAL = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


class Dask:
    """Its processes work in a folder of their own, and are told that there are two GPUs."""

    def __init__(self, folder, stack):
        self.folder, self.stack = folder, stack
        self.scheduler = self._start(
            "scheduler", "--port", "0", "--scheduler-file", "scheduler.json"
        )
        self.address = wait_until(self._announced)
        self.client = stack.enter_context(distributed.Client(self.address, set_as_default=False))

    def add_workers(self, count):
        wanted = len(self.client.nthreads()) + count
        for _ in range(count):
            self._start("worker", self.address, "--nthreads", "1", "--no-nanny")
        self.client.wait_for_workers(wanted, PATIENCE)

    def count_clients(self):
        return self.client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.clients))

    def _announced(self):
        with contextlib.suppress(OSError, ValueError):
            return json.loads((self.folder / "scheduler.json").read_text())["address"]

    def _start(self, *words):
        settings = {"PYTHONPATH": os.pathsep.join(sys.path), "CUDA_VISIBLE_DEVICES": "8,9"}
        process = subprocess.Popen(
            [sys.executable, "-m", "dask", *words, *LOCAL],
            cwd=self.folder,
            env=os.environ | settings | {"DASK_TEMPORARY_DIRECTORY": str(self.folder)},
            stderr=subprocess.DEVNULL,
        )
        self.stack.enter_context(process)
        self.stack.callback(process.kill)
        return process


@pytest.fixture(scope="module")
def dask(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        made = Dask(tmp_path_factory.mktemp("dask"), stack)
        made.add_workers(2)
        yield made


def process_stuck_at(marker):
    return psutil.Process(int(wait_until(lambda: marker.exists() and marker.read_text())))


def test_a_cluster_gives_this_machines_answers_with_no_shared_disk(dask, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = [shutil.copy(file, file.name) for file in DIGITS]
    words = ("verify", *files, "--eps", "0.001,0.04", "--index", "0-5", "--mode", "refine")
    here = invoke(*words, "--jobs", 1, "--out", "here")
    there = invoke(*words, "--cluster", dask.address, "--out", "there")
    assert there.status == here.status == 3
    assert answers(saved(tmp_path / "there")) == answers(saved(tmp_path / "here"))


def test_a_job_that_keeps_killing_its_process_is_an_error_row(dask):
    results = run([Toy(0), Killer(1, needs=1), Toy(2, needs=1)], cluster=dask.address).results
    assert [result.verdict for result in results] == ["falsified", "error", "verified"]
    assert "Its worker died 3 times" in results[1].reason


def test_a_lost_workers_job_is_run_again_and_its_gpu_is_free_for_the_next(dask, tmp_path):
    marker = tmp_path / "marker"
    jobs = [Stuck(0, needs=1, marker=marker), *(Toy(k, needs=k % 2) for k in range(1, 9))]
    with ThreadPoolExecutor(1) as background:
        running = background.submit(run, jobs, tmp_path / "lost", cluster=dask.address)
        stuck = process_stuck_at(marker)
        stuck.parent().kill()
        assert sorted(running.result(PATIENCE).ran) == list(range(9))
    run(jobs, tmp_path / "calm")
    assert answers(saved(tmp_path / "lost")) == answers(saved(tmp_path / "calm"))
    wait_until(lambda: has_ended(stuck))
    dask.add_workers(1)
    results = run([Reporter(k, needs=1) for k in range(30)], cluster=dask.address).results
    places = {(result.statistics["pid"], result.statistics["gpu"]) for result in results}
    assert sorted(gpu for _, gpu in places) == ["8", "9"]


def test_leaving_stops_the_work_and_not_the_cluster(dask, tmp_path):
    pool = cluster.Cluster(dask.address)
    pool.submit(Stuck(0, marker=tmp_path / "marker").triage)
    stuck = process_stuck_at(tmp_path / "marker")
    pool.shutdown()
    wait_until(lambda: has_ended(stuck))
    assert len(dask.client.nthreads()) == 2


def test_a_worker_of_another_version_is_refused(dask, monkeypatch):
    monkeypatch.setattr(cluster, "_version", lambda: "0.0.0")
    with pytest.raises(InputError, match=r"not 0\.0\.0: install this version"):
        run([Toy(0)], cluster=dask.address)


def test_a_lost_scheduler_ends_the_run_with_one_sentence(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 2)
    monkeypatch.setattr(logging.getLogger("distributed"), "propagate", True)
    with ThreadPoolExecutor(1) as background, contextlib.ExitStack() as stack:
        dask = Dask(tmp_path, stack)
        waiting = background.submit(run, [Toy(0)], cluster=dask.address)
        # The scheduler counts itself, the test and then the run.
        wait_until(lambda: waiting.done() or dask.count_clients() == 3)
        dask.client.close()
        dask.scheduler.kill()
        with pytest.raises(InputError, match=dask.address):
            waiting.result(PATIENCE)
    assert "Traceback" not in caplog.text


def test_an_address_where_nothing_answers_is_bad_input(monkeypatch):
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="No Dask scheduler answers"):
            run([Toy(0)], cluster=f"tcp://127.0.0.1:{deaf.getsockname()[1]}")
