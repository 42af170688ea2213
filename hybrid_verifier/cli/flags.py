"""The arguments and options that several commands share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hybrid_verifier.cli.display.terminal import console
from hybrid_verifier.errors import InputError
from hybrid_verifier.options import Device, Options
from hybrid_verifier.runs.asking.keywords import (
    MACHINE,
    QUESTION,
    WITHOUT_RADIUS,
    Flag,
    QuestionKeywords,
)
from hybrid_verifier.runs.scheduling.cores import cores_for

if TYPE_CHECKING:
    from hybrid_verifier.runs.asking.subject import Subject
    from hybrid_verifier.runs.job import Job
    from hybrid_verifier.runs.watcher import Watcher


def option(panel: str, text: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=text, rich_help_panel=panel, case_sensitive=False, **more)


ModelFile = Annotated[
    Path, typer.Argument(metavar="MODEL", help="A PyTorch, safetensors, ONNX or Keras file.")
]
_INPUTS_HELP = "Sequences (samples × steps × features) in a .npy, .npz, .csv or .pt file."
InputsFile = Annotated[Path, typer.Argument(metavar="INPUTS", help=_INPUTS_HELP)]
OptionalInputs = Annotated[Path | None, typer.Argument(metavar="INPUTS", help=_INPUTS_HELP)]
EpsOption = Annotated[
    list[str], option(QUESTION, "The radius, or several: 0.01,0.02.", "--eps", metavar="E")
]
DeviceName = Annotated[
    Device, option(MACHINE, "Where bounds are computed.", metavar="auto|cpu|cuda")
]
_JSON_HELP = "Print JSON lines, and nothing else."
Json = Annotated[bool, option(MACHINE, _JSON_HELP, "--json")]


@dataclass(frozen=True)
class RunFlags:
    jobs: Annotated[int | None, Flag(MACHINE, "N", "Cores to keep busy. Default: all.", int)] = None
    cluster: Annotated[str | None, Flag(MACHINE, "ADDRESS", "A Dask scheduler to work on.")] = None
    as_json: Annotated[bool, Flag(MACHINE, "--json", _JSON_HELP, bool)] = False
    out: Annotated[
        Path | None, Flag(MACHINE, "DIR", "Save results here, and go on from those there.", Path)
    ] = None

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


def subject(model: Path, inputs: Path, question: QuestionKeywords, quiet: bool) -> "Subject":
    """Reads what is asked, and shows it unless `quiet`."""
    from hybrid_verifier.cli.display.verdicts import show_subject
    from hybrid_verifier.runs.asking.subject import Subject

    found = Subject.of(model, inputs, **question)
    if not quiet:
        show_subject(console(), found)
    return found


def radii(given: list[str], question: Mapping[str, Any] | None = None) -> list[float]:
    from hybrid_verifier.runs.asking.numbers import numbers

    if not given and not WITHOUT_RADIUS.intersection(question or ()):
        raise InputError("Missing option --eps: give a radius, such as --eps 0.02.")
    return [radius for text in given for radius in numbers(text, "radius")] if given else [0.0]
