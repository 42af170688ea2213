"""Imports run one way, and what `verified` trusts stays in one folder."""

import ast
import re
from collections import Counter
from functools import cache
from pathlib import Path

import hybrid_verifier

PACKAGE = Path(hybrid_verifier.__file__).parent
ORDER = """
    errors processes arrays deadline notation limits options verdicts demo
    network question solving kernel trusted bounding accelerated search
    formats proof runs checks radii hardening api reporting cli __init__ __main__
""".split()  # noqa: SIM905
"""Each part may import only those before it."""
UPWARDS = {
    # The one place that asks for a GPU, and only once it is wanted.
    ("bounding/devices.py", "accelerated.accelerator"),
}
TRUSTED_ELSEWHERE = {
    *("arrays", "deadline", "errors", "options", "verdicts"),
    *("network", "network.activations", "network.program", "network.roundoff"),
    *("question.question", "question.region"),
    *("kernel", "kernel.compiling", "kernel.lanes", "solving.leaf"),
}
"""All that `trusted/` may import from outside itself. docs/trust.md accounts for these."""

FILES = {path.relative_to(PACKAGE).as_posix(): path for path in PACKAGE.rglob("*.py")}


@cache
def nodes(path):
    return list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))


def within(*folders):
    return [(name, path) for name, path in FILES.items() if name.startswith(folders)]


def imports(path):
    """The modules of the package that a file imports, inside functions too."""
    for node in nodes(path):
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
    pairs = {(name, module) for name, path in FILES.items() for module in imports(path)}
    assert {(name, module) for name, module in pairs if rank(module) > rank(name)} == UPWARDS


def test_the_trusted_folder_imports_only_what_its_guide_names():
    used = {module for _, path in within("trusted/") for module in imports(path)}
    assert {module for module in used if not module.startswith("trusted")} <= TRUSTED_ELSEWHERE
    guide = (PACKAGE.parent / "docs" / "trust.md").read_text(encoding="utf-8")
    names = [path.name for _, path in within("trusted/") if path.name != "__init__.py"]
    assert [name for name in names if f"`{name}`" not in guide] == []


def test_the_search_neither_makes_verified_nor_reaches_into_private_state():
    for name, path in within("bounding/", "accelerated/", "search/", "radii/"):
        compared = [
            part for n in nodes(path) if isinstance(n, ast.Compare) for part in n.comparators
        ]
        for node in (node for node in nodes(path) if isinstance(node, ast.Attribute)):
            # The curve only takes a verdict's colour, and the job a stored result's lower end.
            copies = name in ("radii/curve.py", "radii/job.py")
            assert node.attr != "VERIFIED" or node in compared or copies, name
            assert node.attr not in trusted_privates() or ast.unparse(node.value) == "self", name


@cache
def trusted_privates():
    return {
        node.attr
        for _, path in within("trusted/state", "trusted/domain", "trusted/leaves")
        for node in nodes(path)
        if isinstance(node, ast.Attribute) and re.fullmatch(r"_(?!_|replace).*", node.attr)
    }


def test_a_preset_is_read_only_where_it_picks_options_and_strategies():
    readers = {
        name
        for name, path in FILES.items()
        for node in nodes(path)
        if isinstance(node, ast.Attribute) and node.attr == "PAPER"
    }
    assert readers == {"options.py", "search/strategies.py"}


def test_only_the_input_sets_and_their_kernels_ask_which_norm_it_is():
    askers = {
        name
        for name, path in FILES.items()
        for node in nodes(path)
        if (isinstance(node, ast.Attribute) and ast.unparse(node.value) == "Norm")
        or (isinstance(node, ast.Name) and node.id in ("LINF", "L2", "L1"))
    }
    assert {name for name in askers if not name.startswith(("question/", "proof/checker/"))} == {
        *("trusted/packing.py", "trusted/input_sets.py", "trusted/device_inputs.py"),
        *("bounding/minimiser.py", "bounding/sketch.py", "accelerated/minimiser.py"),
        "runs/asking/claim.py",  # the flag's default
    }


def type_names(path):
    """Its classes, and its aliases, which are the globals that are named like classes."""
    for node in nodes(path):
        if isinstance(node, ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Assign) and node.col_offset == 0:
            name = ast.unparse(node.targets[0])
            if re.fullmatch(r"_?[A-Z]\w*[a-z]\w*", name):
                yield name


def test_no_two_types_share_a_name():
    files = [*FILES.values(), *(PACKAGE.parent / "encodings").rglob("*.py")]
    names = Counter(name for path in files for name in type_names(path))
    assert [name for name, count in names.items() if count > 1] == []
