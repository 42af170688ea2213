"""Writing files so that a kill or a full disk leaves either the old content or the new."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from hybrid_verifier.errors import InputError

_NAME_LENGTH = 80


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Reports whatever the file system refuses as bad input."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(
            f"Cannot write to {path} ({error.strerror or error}): make room there or name another "
            "place, and run the command again."
        ) from None


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole."""
    draft = path.with_name(f".{path.name}.draft")
    with writing_to(path):
        try:
            with draft.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


@contextmanager
def sole_use_of(folder: Path | None) -> Iterator[None]:
    """Makes the folder, if any, and keeps other runs out of it. The lock ends with the process."""
    if folder is None:
        yield
        return
    if folder.is_file():
        raise InputError(f"{folder} is a file: name a folder for the results.")
    from filelock import FileLock, Timeout

    lock = FileLock(folder / ".lock")
    with writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise InputError(
                f"Another run is writing to {folder}: wait for it, or name another folder."
            ) from None
    try:
        yield
    finally:
        lock.release()


def safe_name(text: str) -> str:
    """`text` as part of a file name on any system. Different texts may give the same name."""
    return re.sub(r"^[.-]|[^A-Za-z0-9@.=+-]", "_", text[:_NAME_LENGTH])
