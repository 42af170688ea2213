"""Writes a question's exact encoding to a file that other solvers read."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from hybrid_encodings.leaf import Leaf
from hybrid_encodings.milp import OutOfRangeError
from hybrid_encodings.smt import smt2
from hybrid_verifier.arrays import Floats
from hybrid_verifier.errors import InputError, UnsupportedModelError
from hybrid_verifier.question.question import Question

_SUFFIXES = (".lp", ".mps", ".smt2")


def export(question: Question, lower: Floats, upper: Floats, path: str | Path) -> None:
    """Writes a problem that is feasible just when some rival has a counterexample.

    `lower` and `upper` are `[program.size]`, and must hold over the whole region.
    """
    path = Path(path)
    if (suffix := path.suffix.lower()) not in _SUFFIXES:
        raise InputError(f"The name {path.name!r} gives no format: end it in .lp, .mps or .smt2.")
    if parts := question.program.smooth_parts:
        raise UnsupportedModelError(
            f"The model uses {' and '.join(parts)}, which no linear encoding states exactly: "
            "export a piecewise-linear model, or use verify on this one."
        )
    leaf = Leaf.of(question, question.violations, lower, upper)
    # SCIP picks the format by a lower-case suffix, and reports a bad path only on the terminal.
    with TemporaryDirectory() as folder:
        _write(leaf, draft := Path(folder, f"leaf{suffix}"))
        try:
            shutil.copyfile(draft, path)
        except OSError as error:
            raise InputError(
                f"Cannot write {path} ({error.strerror}): name a file in a folder you can write to."
            ) from None


def _write(leaf: Leaf, path: Path) -> None:
    if path.suffix == ".smt2":
        path.write_text(smt2(leaf), encoding="ascii")
        return
    from hybrid_encodings.backends import scip

    try:
        scip.write(leaf, path)
    except OutOfRangeError:
        raise InputError(
            "The model's values overflow floating point in this region: export to .smt2 instead."
        ) from None
