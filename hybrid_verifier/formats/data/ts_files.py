"""The `.ts` files of the UCR and UEA archives, in which a line is a sequence."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.array_files import Arrays
from hybrid_verifier.formats.data.padding import padded
from hybrid_verifier.formats.tables import text_of


def read_ts(path: Path) -> Arrays:
    """`x` is padded with NaN, which also stands for a missing value."""
    tags: dict[str, str] = {}
    sequences, labels = [], []
    for number, line in enumerate(map(str.strip, text_of(path).split("\n")), 1):
        if line.startswith("@"):
            tag, *values = line.lower().split()
            tags[tag] = "".join(values[:1])
        elif line and line[0] not in "#%":
            if "@data" not in tags or tags.get("@timestamps") == "true":
                raise InputError(
                    f"{path} has time stamps, or no @data line: give plain values below @data."
                )
            parts = line.replace("?", "nan").split(":")
            if "true" in (tags.get("@classlabel"), tags.get("@targetlabel")):
                labels.append(parts.pop().strip())
            try:
                sequences.append(np.array([part.split(",") for part in parts], np.float64).T)
                if not parts or len(parts) != sequences[0].shape[1]:
                    raise ValueError
            except ValueError:
                raise InputError(
                    f"Line {number} of {path} does not fit: give each feature as many numbers as "
                    "the others, and each line as many features."
                ) from None
    if not sequences:
        raise InputError(f"{path} holds no sequences: put one on each line below @data.")
    x, lengths = padded(sequences, np.nan, str(path))
    arrays: Arrays = {"x": x, "lengths": lengths}
    if labels:
        arrays["y"] = np.array([label[:80] for label in labels])
        with suppress(ValueError):
            arrays["y"] = arrays["y"].astype(np.float64)
    return arrays
