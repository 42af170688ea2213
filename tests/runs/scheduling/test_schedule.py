"""The order of work, and workers on this machine."""

import os
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from unittest.mock import Mock

import psutil
import pytest

from cli.commands import DIGITS, answers, invoke
from hybrid_verifier.options import Options
from hybrid_verifier.runs.job import Attempt, OnDemand
from hybrid_verifier.runs.scheduling import schedule, sharing
from hybrid_verifier.runs.scheduling.sharing import Sharing
from hybrid_verifier.runs.scheduling.workers import Workers
from hybrid_verifier.runs.storing.store import open_store
from hybrid_verifier.runs.watcher import Watcher
from runs.toys import Killer, Reporter, Toy, run


@pytest.fixture
def eager(monkeypatch):
    """Workers are started at the first chance, however little there is to do."""
    for name in ("_TINY", "_SAMPLE_SECONDS", "_START_UP"):
        monkeypatch.setattr(schedule, name, 0)


def test_every_easy_job_ends_before_any_hard_one_starts():
    assert run([Toy(k, needs=k % 2 == 0) for k in range(6)]).ran == [1, 3, 5, 0, 2, 4]


def test_triage_counts_against_the_timeout():
    @dataclass(frozen=True)
    class Slow(Reporter):
        def triage(self):
            time.sleep(0.05)

    for result in run([Slow(1), Slow(2)]).results:
        assert result.statistics["timeout"] <= Options.timeout - 0.05
        assert result.seconds >= 0.05


@pytest.mark.parametrize("cores", [1, 4])
def test_a_lone_hard_job_gets_every_core_and_no_worker(cores):
    _, hard = run([Toy(0), Reporter(1, needs=1)], cores=cores).results
    assert (hard.statistics["threads"], hard.statistics["pid"]) == (cores, os.getpid())


def test_the_last_few_searches_divide_the_free_cores():
    class FiveCores(ThreadPoolExecutor):
        cores = largest_share = 5

    def attempt(position, threads):
        return Attempt(Reporter(position), Options(threads=threads))

    with FiveCores(1) as pool:
        outcomes = dict(Sharing(pool, range(2), attempt).outcomes())
    assert [outcomes[k][0].statistics["threads"] for k in range(2)] == [2, 3]


def test_a_gpu_s_batches_reach_the_workers_whole(monkeypatch):
    class TwoCores(ThreadPoolExecutor):
        cores = largest_share = 2

    monkeypatch.setattr(sharing, "_BATCH_SECONDS", 1e-12)
    monkeypatch.setattr(sharing, "perform_all", sent := Mock(wraps=sharing.perform_all))
    with TwoCores(1) as pool:
        outcomes = dict(Sharing(pool, range(12), lambda k, _: Attempt(Toy(k)), 5).outcomes())
    assert sorted(outcomes) == list(range(12))
    assert [len(call.args[0]) for call in sent.call_args_list] == [5, 5, 2]


def test_workers_take_the_gpus_in_turn_and_one_thread_each():
    pool = Workers(2, ["3", "5"])
    try:
        gpus = [pool.submit(os.getenv, "CUDA_VISIBLE_DEVICES") for _ in range(2)]
        assert {gpu.result() for gpu in gpus} == {"3", "5"}
        assert pool.submit(os.getenv, "OMP_NUM_THREADS").result() == "1"
        worker = pool.submit(os.getpid).result()
    finally:
        pool.shutdown()
    assert not psutil.pid_exists(worker)


def test_a_job_that_kills_workers_is_an_error_row_and_its_batch_is_not(eager):
    jobs = [Killer(k) if k == 40 else Toy(k) for k in range(80)]
    record = run(jobs, cores=2)
    assert sorted(record.ran) == list(range(80))
    (error,) = (result for result in record.results if result.verdict == "error")
    assert error.id == "40"
    assert "Its worker died 3 times" in error.reason


def test_workers_give_the_answers_of_one_core(eager):
    words = ("verify", *DIGITS, "--eps", "0.001,0.04", "--index", "0-5", "--mode", "refine")
    one, two = (invoke(*words, "--json", "--jobs", jobs).lines for jobs in (1, 2))
    assert {"verified", "falsified"} <= {line["verdict"] for line in one}
    assert answers(one) == answers(two)


def test_memory_grows_by_no_more_than_a_few_numbers_a_job(tmp_path):
    def peak(count):
        """Of a run, and of the same run resumed."""
        tracemalloc.start()
        for _ in range(2):
            with open_store(tmp_path / str(count)) as store:
                schedule.work(OnDemand(count, lambda k: Toy(3 * k + 1)), Watcher(), store=store)
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    run([Toy(0)], tmp_path / "imports")
    assert peak(1100) - peak(100) < 1000 * 200
