"""The command line. Commands import what is heavy only when they run, so `--help` is instant."""

import gc
import io
import os
import sys

from hybrid_verifier.cli.status import Status
from hybrid_verifier.runs.cores import ONE_THREAD


def main() -> None:
    os.environ.update(ONE_THREAD)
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
