"""The benchmarks reach into the package, so a move there must not break them unseen."""

import importlib
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[1] / "benchmarks"


@pytest.mark.parametrize("script", sorted(FOLDER.glob("*.py")), ids=lambda path: path.stem)
def test_every_script_imports(script, monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    assert Path(importlib.import_module(script.stem).__file__).samefile(script)
