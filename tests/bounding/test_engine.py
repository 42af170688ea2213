"""Work that is spread over threads."""

import threading
import time

import pytest

from hybrid_verifier.bounding.engine import Engine


@pytest.mark.parametrize("threads", [1, 3])
def test_the_results_keep_their_order(threads):
    def work(k):
        time.sleep(k % 3 / 1000)
        return -k

    assert Engine(threads=threads).spread(work, range(20)) == [-k for k in range(20)]


@pytest.mark.parametrize("caller_fails", [False, True])
def test_after_an_error_no_thread_is_at_work_and_no_item_is_begun(caller_fails):
    both, ended = threading.Barrier(2, timeout=30), []

    def work(k):
        both.wait()
        if (threading.current_thread() is threading.main_thread()) == caller_fails:
            raise KeyError
        time.sleep(0.2)
        ended.append(k)

    with pytest.raises(KeyError):
        Engine(threads=2).spread(work, range(9))
    assert len(ended) == 1
