"""The command line. Commands import what is heavy only when they run, so `--help` is instant."""

import _thread
import gc
import io
import os
import sys
import threading

from hybrid_verifier.cli.status import Status
from hybrid_verifier.runs.scheduling.cores import ONE_THREAD

_RETRY_SECONDS = 0.01


def main() -> None:
    sys.unraisablehook = _interrupt_again
    gc.callbacks.append(_KeepImports())
    os.environ.update(ONE_THREAD, PYDANTIC_DISABLE_PLUGINS="1")  # typer checks values with it
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    try:
        from hybrid_verifier.cli.app import app

        app(prog_name="hybrid-verifier")
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        sys.exit(Status.INTERRUPTED)
    finally:
        gc.freeze()  # a last collection of numba's objects would take a fifth of a short command


class _KeepImports:
    """What an import makes lives on, and to scan it for garbage takes an eighth of the start-up."""

    modules = 0

    def __call__(self, phase: str, _: object) -> None:
        if phase == "start" and len(sys.modules) > self.modules:
            self.modules = len(sys.modules)
            gc.freeze()


def _interrupt_again(ignored: "sys.UnraisableHookArgs") -> None:
    """Python drops a Ctrl-C that lands in one of the compiler's callbacks."""
    if ignored.exc_type is KeyboardInterrupt:
        threading.Timer(_RETRY_SECONDS, _thread.interrupt_main).start()
    else:
        sys.__unraisablehook__(ignored)
