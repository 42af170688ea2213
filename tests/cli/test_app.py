"""Help, and what each kind of mistake is answered with."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import typer

from cli.commands import DIGITS, PATIENCE, invoke, started
from hybrid_verifier.cli.app import app
from hybrid_verifier.cli.display.terminal import lower_figure, plain, upper_figure
from hybrid_verifier.notation import duration
from onnx_graphs import FEATURES, as_matlab_writes, saved

MODEL, INPUTS = DIGITS
COMMANDS = typer.main.get_command(app).commands
VERIFY = ("verify", *DIGITS, "--eps", "0.01")
HEAVY = {"torch", "pandas", "pyarrow", "scipy.linalg", "scipy.optimize", "matplotlib", "onnx"}
HEAVY |= {"h5py", "jinja2", "distributed", "loky", "pyscipopt", "z3", "shap", "numba.np.linalg"}
HEAVY |= {"ml_dtypes", "pydantic"}


def imported_by(*words):
    code = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr))"
    command = [sys.executable, "-c", f"{code}; import hybrid_verifier.cli as cli; cli.main()"]
    ran = subprocess.run([*command, *words], capture_output=True, text=True, check=True)
    return ran.stdout, set(ran.stderr.split())


def test_help_loads_nothing_heavy():
    out, loaded = imported_by("verify", "--help")
    assert "--eps" in out
    assert "typer" in loaded
    assert not loaded & {"numpy", "numba", *HEAVY}


@pytest.mark.parametrize("suffix", [".safetensors", ".onnx"])
def test_an_easy_question_loads_nothing_heavy(suffix, tmp_path):
    files = DIGITS
    if suffix == ".onnx":
        files = saved(as_matlab_writes(), tmp_path), tmp_path / "x.npy"
        np.save(files[1], np.ones((1, 2, FEATURES)))
    easy = ("verify", *files, "--eps", "0.0001", "--index", "0")
    assert invoke(*easy).status == 0  # so the kernels are cached
    out, loaded = imported_by(*easy)
    assert "1 verified" in out
    assert "numba" in loaded
    assert ("onnxruntime" in loaded) == (suffix == ".onnx")
    assert not loaded & HEAVY


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_help_and_the_manual_names_its_options(name):
    ran = invoke(name, "--help")
    assert ran.status == 0
    assert "<bool>" not in ran.out
    manual = (Path(__file__).parents[2] / "docs/commands.md").read_text()
    options = [p.opts[0] for p in COMMANDS[name].params if p.opts[0][0] == "-" and not p.hidden]
    assert [word for word in (name, *options) if not re.search(rf"`{word}[ `]", manual)] == []


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["prove"], "No such command"),
        (["check", "no-such-folder"], "does not exist"),
        (["verfy"], "'verify'? See"),
        (["verify", *DIGITS], "--eps"),
        ([*VERIFY, "0.02"], "--eps 0.01,0.02"),
        ([*VERIFY, "--clip", "0,1"], "hybrid-verifier verify --help"),
        (["check", ".", MODEL], "one .hvc file"),
        (["check", MODEL, "proof.hvc"], "and then its model"),
        (["verify", "absent.pt", INPUTS, "--eps", "1"], "absent.pt does not exist"),
        (["verify", "cut.safetensors", INPUTS, "--eps", "1"], "cut.safetensors"),
        (["verify", INPUTS, MODEL, "--eps", "1"], "is not a model"),
        (["verify", MODEL, "narrow.npy", "--eps", "1"], "28"),
        (["verify", MODEL, "nan.npy", "--eps", "1"], "NaN"),
        (["verify", *DIGITS, "--eps", "-1"], "zero or more"),
        (["verify", *DIGITS, "--eps", "small"], "'small'"),
        (["verify", *DIGITS, "--eps", "0,02"], "decimal comma"),
        ([*VERIFY, "--activation", "tanh"], "records --activation relu"),
        ([*VERIFY, "--norm", "3"], "inf, 2 or 1"),
        ([*VERIFY, "--index", "20"], "no input 20"),
        ([*VERIFY, "--frames", "7"], "no frame 7"),
        ([*VERIFY, "--target", "10"], "no target 10"),
        ([*VERIFY, "--index", "0", "--target", "2"], "own label"),
        ([*VERIFY, "--clip", "0.5", "1"], "outside the clip range"),
        ([*VERIFY, "--mode", "fast"], "'fast' is not one of"),
        ([*VERIFY, "--jobs", "0"], "1 or more"),
        ([*VERIFY, "--timeout", "0"], "above 0"),
        ([*VERIFY, "--certify"], "--out"),
        ([*VERIFY, "--out", "nan.npy"], "is a file"),
        ([*VERIFY, "--cluster", " "], "address is empty"),
        (["export", *DIGITS, "--eps", "1", "--out", "a.lp"], "--index"),
        (["export", *DIGITS, "--eps", "1", "--index", "0", "--out", "a.txt"], ".smt2"),
        (["sweep", *DIGITS, "--from", "1", "--to", "0"], "no radii"),
        (["sweep", *DIGITS, "--step", "1e-12"], "larger --step"),
        (["run", "absent.csv"], "absent.csv does not exist"),
    ],
)
def test_bad_input_exits_2_with_one_line_that_names_the_cause(words, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("narrow.npy", np.zeros((2, 7, 5)))
    np.save("nan.npy", np.full((2, 7, 28), np.nan))
    Path("cut.safetensors").write_bytes(MODEL.read_bytes()[:1000])
    ran = invoke(*words)
    (line,) = (line for line in ran.err.splitlines() if not line.startswith("Compiling"))
    assert ran.status == 2
    assert line.startswith("Error: ")
    assert cause in line


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_output_to_a_full_disk_is_no_fault():
    with Path("/dev/full").open("w") as full, started("--version", stdout=full) as process:
        _, err = process.communicate(timeout=PATIENCE)
    assert process.returncode == 2
    assert err == "Error: No space left on device: make room, and run the command again.\n"


def test_a_shown_bound_is_still_a_bound():
    rng = np.random.default_rng(0)
    for bound in rng.normal(size=300) * 10.0 ** rng.integers(-30, 30, 300):
        low, high = float(lower_figure(bound)), float(upper_figure(bound))
        assert low <= bound <= high
        assert high - low <= abs(bound) * 1.001e-3
    assert [lower_figure(bound) for bound in (0.3, -np.inf, None)] == ["0.3", "-inf", ""]


def test_durations_and_users_text():
    assert list(map(duration, (0.0123, 12.34, 300, 9000))) == [
        "12 ms",
        "12.3 s",
        "5.0 min",
        "2.5 h",
    ]
    assert plain("\x1b[2J[red]é\n").plain == r"\x1b[2J[red]é\n"
