"""The question that a report's `counterexamples.npz` carries, so that it is asked again."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.array_files import read_arrays
from hybrid_verifier.formats.files import open_archive, parsing
from hybrid_verifier.formats.states import BESIDE_INPUTS
from hybrid_verifier.runs.asking.requirement import OF_VALUES

KEYWORDS = (*OF_VALUES, "min_margin", "task", "threshold", "at", "sometime")
"""What decides, beside the labels, whether an output is a violation."""
_OF_A_REPORT = {"x.npy", "lengths.npy", "ids.npy", "models.npy"}
_A_FILE = "a .npz file of numbers"


def carries_states(path: Path) -> bool:
    """Whether each of the inputs in `path` is a counterexample only from a state that is there."""
    return any(name.startswith(BESIDE_INPUTS) for name in _arrays_of_a_report(path))


def carried_claim(path: Path, given: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords of a claim about the inputs in `path`: those `given`, and then the file's."""
    names, stored = _arrays_of_a_report(path), {}
    if not names or any(given.get(name) is not None for name in OF_VALUES):
        return dict(given)
    if "question.npy" in names:
        with parsing(path, _A_FILE):
            stored = dict(json.loads(read_arrays(path)["question"].item()))
    if "vnnlib" in stored:
        raise InputError(
            f"{path} holds counterexamples to {stored['vnnlib']}, which has no labels: verify the "
            "model with --vnnlib and that file."
        )
    if "max_change" in stored:
        raise InputError(
            f"{path} holds counterexamples to --max-change, which is measured from each clean "
            "input: verify the model on those inputs instead."
        )
    if "y.npy" not in names and not stored.keys() & OF_VALUES:
        raise InputError(
            f"{path} holds counterexamples without the property that they break: write it again "
            "with `report`, or give --output-range."
        )
    claim = {**given, "min_margin": given.get("min_margin") or stored.get("min_margin", 0.0)}
    return claim | {k: stored[k] for k in KEYWORDS if k in stored and _unsaid(claim.get(k))}


def _arrays_of_a_report(path: Path) -> set[str]:
    """Empty for any other file."""
    if path.suffix.lower() != ".npz" or not path.is_file():
        return set()
    with parsing(path, _A_FILE), open_archive(path) as archive:
        names = set(archive.namelist())
    return names if names >= _OF_A_REPORT else set()


def _unsaid(given: Any) -> bool:
    return given is None or given is False
