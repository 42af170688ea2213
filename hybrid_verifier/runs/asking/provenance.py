"""Where a result's model and data came from, so that a report of it needs neither."""

import hashlib
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from hybrid_verifier.formats.expected import is_path
from hybrid_verifier.runs.asking.keywords import InputKeywords, ModelKeywords, flags_of

_MOST_SPELT = 64
_OF_THE_DATA = [
    name
    for name in flags_of(InputKeywords)
    if name not in {*flags_of(ModelKeywords), "task", "threshold"}
]


def provenance(
    model: Any, x: Any, reading: Mapping[str, Any], given: Mapping[str, Any], units: Sequence[str]
) -> dict[str, Any]:
    """A result's `provenance`. `given` holds `QuestionKeywords`, and the objects may be paths."""
    found = {
        "model_sha256": _of_file(model),
        "inputs_sha256": _of_file(x),
        "reading": _as_text(reading, list(reading)),
        "data": _as_text(given, [*_OF_THE_DATA, "synonyms"]),
        "units": list(units),
    }
    return {name: value for name, value in found.items() if value}


def _as_text(options: Mapping[str, Any], names: Sequence[str]) -> dict[str, str]:
    return {name: _spelt(value) for name in names if (value := options.get(name)) is not None}


def _spelt(value: Any) -> str:
    """An array, a long list or an object is not spelt out."""
    few = value if isinstance(value, list | tuple) and len(value) <= _MOST_SPELT else [value]
    is_plain = all(is_path(item) or isinstance(item, int | float) for item in few)
    return ",".join(map(str, few)) if is_plain else "(from Python)"


def _of_file(source: Any) -> str | None:
    if not is_path(source) or not (path := Path(source).resolve()).is_file():
        return None
    status = path.stat()
    return _sha256(path, status.st_mtime_ns, status.st_size)


@lru_cache(maxsize=128)
def _sha256(path: Path, modified: int, size: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
