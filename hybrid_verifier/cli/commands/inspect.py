"""`inspect`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.text import Text

from hybrid_verifier.cli import flags
from hybrid_verifier.cli.display.terminal import (
    console,
    figure,
    plain,
    show_notes,
    show_table,
    table,
)
from hybrid_verifier.notation import count

if TYPE_CHECKING:
    from hybrid_verifier.network.network import Network
    from hybrid_verifier.runs.asking.subject import Subject


def inspect(
    model: flags.ModelFile,
    inputs: Annotated[Path | None, typer.Argument(metavar="INPUTS", help=flags.INPUTS_HELP)] = None,
    *,
    index: flags.Index = None,
    labels: flags.LabelsFile = None,
    reading: flags.ModelFlags,
    as_json: flags.Json = False,
) -> None:
    """Show a model as it was read and, with inputs, its logits."""
    from hybrid_verifier.runs.asking.subject import Subject
    from hybrid_verifier.runs.result import strict_json

    network = reading.load(model)
    if inputs and network.steps:
        network.unroll(network.steps)  # A model that is too large to bound still has logits.
    subject = inputs and Subject.of(network, inputs, index=index, labels=labels)
    if not as_json:
        _show_network(model, network)
    show_notes(console(stderr=as_json), subject.notes if subject else network.notes)
    if subject and as_json:
        for line in _predictions(subject):
            print(strict_json(line))
    elif subject:
        _show_predictions(subject)
    elif as_json:
        facts = {
            name: getattr(network, name) for name in ("features", "steps", "squashing", "notes")
        }
        print(strict_json({"layers": network.describe()} | facts))


def _show_network(model: Path, network: "Network") -> None:
    screen = console()
    steps = count(network.steps, "frame") if network.steps else "any number of frames"
    takes = f" takes {steps} of {count(network.features, 'feature')}"
    screen.print(Text.assemble(plain(model, "bold"), takes))
    for line in network.describe():
        screen.print(plain(f"  {line}"))
    if network.squashing:
        screen.print(f"  then {network.squashing}, which keeps the order and is left out")


def _predictions(subject: "Subject") -> Iterator[dict[str, Any]]:
    from hybrid_verifier.question.robustness import predict

    for index in subject.indices:
        x = subject.inputs[index].astype(float)
        program = subject.network.unroll(len(x))
        label = None if subject.labels is None else int(subject.labels[index])
        yield {
            "index": index,
            "logits": program.run(x),
            "prediction": predict(program, x),
            "label": label,
        }


def _show_predictions(subject: "Subject") -> None:
    labelled = subject.labels is not None
    made = table("input", *["label"] * labelled, "predicted", "logits", words=["logits"])
    right = 0
    for line in _predictions(subject):
        right += line["label"] == line["prediction"]
        style = "red" if labelled and line["label"] != line["prediction"] else ""
        top = line["logits"].max()
        logits = (
            Text(f"{y:5.1f}" if 1 < abs(top) < 1e3 else figure(y), "bold" if y == top else "")
            for y in line["logits"]
        )
        made.add_row(
            str(line["index"]),
            *[str(line["label"])] * labelled,
            Text(str(line["prediction"]), style),
            Text(" ").join(logits),
        )
    show_table(console(), made)
    if labelled:
        console().print(f"\n{right:,} of {len(subject.indices):,} right", style="bold")
