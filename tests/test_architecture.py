"""Imports run one way, from the command line down to the network."""

import ast
from pathlib import Path

import hybrid_verifier

PACKAGE = Path(hybrid_verifier.__file__).parent
ORDER = """
    errors arrays deadline notation limits options demo
    network question kernel trusted bounding accelerated solving search
    formats proof runs api radii report cli __init__ __main__
""".split()  # noqa: SIM905
"""Each part may import only those before it."""
UPWARDS = {
    # The types that a check is handed.
    *(("trusted/backward.py", f"bounding.{name}") for name in ("layout", "problem", "rows")),
    # The one place that asks for a GPU, and only once it is wanted.
    ("bounding/devices.py", "accelerated.accelerator"),
    # A solver's outcome is told in the search's words.
    ("solving/leaf.py", "search.answer"),
}


def imports(path):
    """The modules of the package that a file imports, inside functions too."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        names = []
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            from_the_top = node.module == PACKAGE.name
            names = [f"{node.module}.{a.name}" if from_the_top else node.module for a in node.names]
        for package, _, module in (name.partition(".") for name in names):
            if package == PACKAGE.name:
                yield module or "__init__"


def rank(name):
    return ORDER.index(name.replace("/", ".").split(".")[0])


def test_each_part_imports_only_those_before_it():
    files = {path.relative_to(PACKAGE).as_posix(): path for path in PACKAGE.rglob("*.py")}
    pairs = {(name, module) for name, path in files.items() for module in imports(path)}
    assert {(name, module) for name, module in pairs if rank(module) > rank(name)} == UPWARDS
