"""The solver process: answers pickled requests from standard input until that is closed."""

import os
import pickle
import queue
import sys
import threading
import traceback
from importlib import import_module

from hybrid_encodings.task import Backend, Result, Status, Task


def answer(request: Task | Backend) -> Result:
    """Solves a task. A bare back end is only loaded, ahead of its first task."""
    backend = request.backend if isinstance(request, Task) else request
    try:
        module = import_module(f"hybrid_encodings.backends.{backend}")
        return module.solve(request) if isinstance(request, Task) else Result(Status.UNDECIDED)
    except ImportError as error:
        return Result(Status.UNAVAILABLE, detail=str(error))
    except MemoryError:
        return Result(Status.MEMORY)
    except Exception as error:
        return Result(Status.UNDECIDED, detail=traceback.format_exception_only(error)[-1].strip())


def main() -> None:
    # Solvers write to the standard output whatever they are told, so the replies move off it.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    sys.set_int_max_str_digits(0)
    requests: queue.SimpleQueue[Task | Backend] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests,), daemon=True).start()
    while True:
        pickle.dump(answer(requests.get()), replies)
        replies.flush()


def _listen(requests: "queue.SimpleQueue[Task | Backend]") -> None:
    """The pipe closes however the parent ends, and this process then ends too, even mid-solve."""
    try:
        while True:
            requests.put(pickle.load(sys.stdin.buffer))
    finally:
        os._exit(0)


if __name__ == "__main__":
    main()
