"""The arguments and options that several commands share."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hybrid_verifier.errors import InputError
from hybrid_verifier.options import Device, Mode, Options
from hybrid_verifier.runs.asking.keywords import MACHINE, QUESTION, SEARCH
from hybrid_verifier.runs.scheduling.cores import cores_for

if TYPE_CHECKING:
    from hybrid_verifier.runs.job import Job
    from hybrid_verifier.runs.watcher import Watcher


def option(panel: str, text: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=text, rich_help_panel=panel, case_sensitive=False, **more)


ModelFile = Annotated[
    Path, typer.Argument(metavar="MODEL", help="A PyTorch, safetensors, ONNX or Keras file.")
]
INPUTS_HELP = "Sequences (samples × steps × features) in a .npy, .npz, .csv or .pt file."
InputsFile = Annotated[Path, typer.Argument(metavar="INPUTS", help=INPUTS_HELP)]
Eps = Annotated[
    list[str], option(QUESTION, "The radius, or several: 0.01,0.02.", "--eps", metavar="E")
]
ModeOption = Annotated[
    Mode,
    option(
        SEARCH,
        "bounds (no splits), refine (splits), complete (then solver leaves) or solver (alone).",
        "--mode",
        metavar="MODE",
    ),
]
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
