"""Opening users' files, so that whatever is wrong with one ends in a sentence."""

import gzip
import io
import os
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hybrid_verifier import limits
from hybrid_verifier.arrays import Floats
from hybrid_verifier.errors import InputError, UnsupportedModelError, VerifierError

Location = str | os.PathLike[str]

_NAMES_SHOWN = 8
_LETTERS_SHOWN = 80
_LFS_POINTER = b"version https://git-lfs"


def existing_file(location: Location, limit: limits.Limit | None = None) -> Path:
    """The path of a plain file that can be read, holds something and is within `limit`."""
    path = Path(location)
    try:
        if not path.is_file():
            problem = "is not a file" if path.exists() else "does not exist"
            raise InputError(f"{path} {problem}: give the path of a saved file.")
        start = first_bytes(path, len(_LFS_POINTER))
    except OSError as error:
        raise InputError(f"{path} cannot be opened ({error.strerror}): check the path.") from None
    if not start:
        raise InputError(f"{path} is empty: save it again.")
    if start == _LFS_POINTER:
        raise InputError(f"{path} is only a Git LFS pointer: run `git lfs pull`.")
    if limit:
        limit.check(path.stat().st_size, str(path))
    return path


def first_bytes(path: Path, count: int) -> bytes:
    with path.open("rb") as file:
        return file.read(count)


def suffix_of(path: Path) -> str:
    """In lower case, and without a final `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def content_of(path: Path, limit: limits.Limit) -> bytes:
    """The file's bytes. A `.gz` file is unpacked, no further than just past the limit."""
    if path.suffix.lower() != ".gz":
        return path.read_bytes()
    with parsing(path, "a gzip file"), gzip.open(path) as file:
        content = file.read(limit.most + 1)
    limit.check(len(content), f"Once unpacked, {path}")
    return content


@contextmanager
def parsing(path: Path, kind: str) -> Iterator[None]:
    """Blames the file for any error inside: parsers fail on damage in too many ways to list."""
    try:
        yield
    except VerifierError:
        raise
    except Exception as error:
        cause = shown(f"{type(error).__name__}: {error}")
        raise InputError(f"{path} is damaged or is not {kind} ({cause}): save it again.") from error


def open_archive(path: Path) -> zipfile.ZipFile:
    """A zip file whose members are within the limits."""
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
    limits.ENTRIES.check(len(members), str(path))
    limits.UNPACKED_BYTES.check(sum(member.file_size for member in members), str(path))
    if {member.compress_type for member in members} - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
        raise InputError(f"{path} was packed again by another tool: give the file as it was saved.")
    return zipfile.ZipFile(path)


def unpack(archive: zipfile.ZipFile, name: str) -> bytes:
    """A member's bytes. Unlike `ZipFile.read`, this inflates no more than the declared size."""
    with archive.open(name) as file:
        return file.read(archive.getinfo(name).file_size)


def zipped(members: Mapping[str, bytes | bytearray]) -> bytes:
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def exact_weights(name: str, stored: NDArray[Any]) -> Floats:
    """The same numbers in float64."""
    if stored.dtype.kind != "f" or stored.dtype.itemsize > 8:
        raise UnsupportedModelError(
            f"{shown(name)} holds {stored.dtype.name} values: save the model with float weights."
        )
    if not np.isfinite(stored).all():
        raise InputError(f"{shown(name)} holds NaN or infinity: save a trained model.")
    return stored.astype(np.float64, order="C")


def shown(text: str, letters: int = _LETTERS_SHOWN) -> str:
    """Text from a file, as one short printable line."""
    line = "".join(c if c.isprintable() else " " for c in text[:letters])
    return line + "…" * (len(text) > letters)


def listed(names: Iterable[str]) -> str:
    names = list(names)
    rest = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(map(shown, names[:_NAMES_SHOWN])) + rest
