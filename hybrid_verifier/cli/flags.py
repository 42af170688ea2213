"""The arguments and options that several commands share."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hybrid_verifier.errors import InputError
from hybrid_verifier.options import Branching, Device, Mode, Options, Preset, Readout, Solver
from hybrid_verifier.runs.scheduling.cores import cores_for

if TYPE_CHECKING:
    from hybrid_verifier.network.network import Network
    from hybrid_verifier.runs.asking.subject import Subject
    from hybrid_verifier.runs.job import Job
    from hybrid_verifier.runs.watcher import Watcher

QUESTION, MODEL, SEARCH, MACHINE = "Question", "Model", "Search", "Running"


def option(panel: str, text: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=text, rich_help_panel=panel, case_sensitive=False, **more)


ModelFile = Annotated[
    Path, typer.Argument(metavar="MODEL", help="A PyTorch, safetensors, ONNX or Keras file.")
]
INPUTS_HELP = "Sequences (samples × steps × features) in a .npy, .npz, .csv or .pt file."
InputsFile = Annotated[Path, typer.Argument(metavar="INPUTS", help=INPUTS_HELP)]
Radii = Annotated[
    list[str], option(QUESTION, "The radius, or several: 0.01,0.02.", "--eps", metavar="E")
]
Index = Annotated[
    str | None, option(QUESTION, "Only these inputs: 0,3-9.", "--index", metavar="LIST")
]
LabelsFile = Annotated[
    Path | None,
    option(
        QUESTION, "One label an input.", metavar="FILE", show_default="the inputs' y, or predicted"
    ),
]
MinMargin = Annotated[
    float, option(QUESTION, "Demand a margin above M, not just above 0.", metavar="M")
]
NormName = Annotated[
    str, option(QUESTION, "How each frame's change is measured.", "--norm", metavar="inf|2|1")
]
ModeName = Annotated[
    Mode,
    option(
        SEARCH,
        "bounds (no splits), refine (splits), complete (then solver leaves) or solver (alone).",
        "--mode",
        metavar="MODE",
    ),
]
Timeout = Annotated[float, option(MACHINE, "Seconds for each instance.", metavar="S")]
DeviceName = Annotated[
    Device, option(MACHINE, "Where bounds are computed.", metavar="auto|cpu|cuda")
]
Jobs = Annotated[
    int | None, option(MACHINE, "Cores to keep busy.", metavar="N", show_default="all")
]
Json = Annotated[bool, option(MACHINE, "Print JSON lines, and nothing else.", "--json")]
OUT_HELP = "Save results and counterexamples here, and go on from those already there."
Out = Annotated[Path | None, option(MACHINE, OUT_HELP, metavar="DIR")]


@dataclass(frozen=True)
class ModelFlags:
    activation: Annotated[
        str | None,
        option(MODEL, "A bare state dict's RNN activation: relu, tanh, …", metavar="NAME"),
    ] = None
    head_activation: Annotated[
        str | None, option(MODEL, "What lies between its dense layers.", metavar="NAME")
    ] = None
    readout: Annotated[
        Readout | None,
        option(MODEL, "What its head reads: last, final (h_n), mean or all.", metavar="NAME"),
    ] = None

    @property
    def given(self) -> dict[str, str]:
        return {name: str(value) for name, value in vars(self).items() if value is not None}

    def load(self, path: Path) -> "Network":
        from hybrid_verifier.formats import models

        return models.load(path, **vars(self))


@dataclass(frozen=True)
class QuestionFlags:
    labels: LabelsFile = None
    target: Annotated[int | None, option(QUESTION, "Only this rival.", metavar="CLASS")] = None
    clip: Annotated[
        tuple[float, float] | None, option(QUESTION, "The inputs' valid range.", metavar="LO HI")
    ] = None
    frames: Annotated[
        str | None, option(QUESTION, "Only these frames may move: 0,3-9.", metavar="LIST")
    ] = None
    scale: Annotated[
        Path | None, option(QUESTION, "A factor on the radius for each feature.", metavar="FILE")
    ] = None

    def subject(self, model: Path, inputs: Path, reading: ModelFlags, **more: Any) -> "Subject":
        from hybrid_verifier.runs.asking.subject import Subject

        return Subject.of(
            reading.load(model),
            inputs,
            model_name=str(model),
            reading=reading.given,
            **vars(self),
            **more,
        )


@dataclass(frozen=True)
class SearchFlags:
    preset: Annotated[
        Preset | None,
        option(SEARCH, "The paper's bounds, ranking and budget, with no attack.", metavar="paper"),
    ] = None
    depth: Annotated[
        int | None, option(SEARCH, "The most splits on the way to a leaf.", metavar="D")
    ] = None
    branching: Annotated[
        Branching | None,
        option(SEARCH, "How to choose splits: shap-gain, gain, shap or random.", metavar="RULE"),
    ] = None
    select_ratio: Annotated[
        float | None,
        option(SEARCH, "The share of units that the shap rule keeps, not its top 5.", metavar="R"),
    ] = None
    solver: Annotated[
        Solver, option(SEARCH, "For exact leaves: auto, scip, gurobi or z3.", metavar="NAME")
    ] = Solver.AUTO
    attack: Annotated[
        bool | None, option(SEARCH, "Run the gradient attack.", "--attack/--no-attack")
    ] = None
    certify: Annotated[
        bool, option(SEARCH, "Save a checkable proof of each verdict; needs --out.", "--certify")
    ] = False
    strict: Annotated[
        bool, option(SEARCH, "Let no verified rest on a solver's tolerance.", "--strict")
    ] = False
    seed: Annotated[int, option(SEARCH, "For every random choice.", metavar="N")] = 0
    timeout: Timeout = Options.timeout
    device: DeviceName = Device.AUTO

    def options(self, mode: str) -> Options:
        return Options.of(mode=mode, **vars(self))


@dataclass(frozen=True)
class RunFlags:
    jobs: Jobs = None
    cluster: Annotated[
        str | None,
        option(MACHINE, "Work on this Dask scheduler's workers.", metavar="ADDRESS"),
    ] = None
    as_json: Json = False
    out: Out = None

    @property
    def cores(self) -> int:
        return cores_for(self.jobs)

    def check(self, options: Options) -> None:
        if options.certify and not self.out:
            raise InputError("--certify has nowhere to save its proofs: add --out DIR.")

    def work(self, jobs: Sequence["Job"], watcher: "Watcher") -> None:
        """Does the jobs where the flags say, saving and resuming if they name a folder."""
        from hybrid_verifier.runs.scheduling.schedule import work
        from hybrid_verifier.runs.storing.store import open_store

        self.check(jobs[0].options)
        cores = self.cores
        with open_store(self.out) as store:
            work(jobs, watcher, cores=cores, store=store, cluster=self.cluster)


def radii(given: list[str]) -> list[float]:
    from hybrid_verifier.runs.asking.numbers import numbers

    return [radius for text in given for radius in numbers(text, "radius")]
