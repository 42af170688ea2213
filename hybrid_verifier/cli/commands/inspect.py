"""`inspect`."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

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
from hybrid_verifier.notation import count, label_name
from hybrid_verifier.options import Options
from hybrid_verifier.runs.asking.keywords import InspectKeywords, ModelKeywords, Task, among

if TYPE_CHECKING:
    from hybrid_verifier.network.network import Network
    from hybrid_verifier.runs.asking.subject import Subject


def inspect(
    model: flags.ModelFile,
    inputs: flags.OptionalInputs = None,
    *,
    given: InspectKeywords,
    as_json: flags.Json = False,
) -> None:
    """Show a model as it was read and, with inputs, its logits."""
    from hybrid_verifier.formats.expected import load
    from hybrid_verifier.runs.asking.subject import Subject
    from hybrid_verifier.runs.result import strict_json

    subject = inputs and Subject.of(model, inputs, "logits", **given)
    network = subject.network if subject else load(model, **among(ModelKeywords, given))
    if not as_json:
        _show_network(model, network)
        if subject and subject.reading.given():
            console().print(plain(f"  read with {subject.reading}"))
    show_notes(console(stderr=as_json), subject.notes if subject else network.notes)
    if subject and as_json:
        for line in _predictions(subject):
            print(strict_json(line))
    elif subject:
        _show_predictions(subject)
    elif as_json:
        names = ("features", "steps", "squashing", "notes")
        print(strict_json({"layers": network.describe()} | {k: getattr(network, k) for k in names}))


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
    """A prediction and a label are each a class, a 0 or 1 for each output, or those by step."""
    from hybrid_verifier.question.stepwise import layout_of

    for index in subject.indices:
        instance = subject.instance(index, 0.0, Options.of())
        network, x = instance.network, instance.claim.received(instance.network, instance.x)
        program = network.unroll(len(x))
        predicted = subject.claim.prop(network, program).at(x)
        logits, layout, facts = program.run(x), layout_of(network, program), predicted.facts()
        label = None if subject.labels is None else subject.labels[index]
        if label is not None and label.ndim > (
            subject.claim.task == Task.LABELS and layout.width > 1
        ):
            label = label[facts["steps"]]
        yield {
            "index": index,
            "logits": logits[layout.places] if network.per_step else logits,
            "prediction": facts.get("step_labels", facts.get("labels", predicted.label)),
            "label": None if label is None else label.tolist(),
        }


def _show_predictions(subject: "Subject") -> None:
    labelled, classifies = subject.labels is not None, subject.claim.says_anything
    columns = ["label"] * labelled + ["predicted"] * classifies
    made = table("input", *columns, "logits", words=["logits"])
    right, named = 0, partial(label_name, subject.claim.required())
    for line in _predictions(subject):
        right += line["label"] == line["prediction"]
        style = "red" if labelled and line["label"] != line["prediction"] else ""
        top = line["logits"].max()
        logits = (
            Text(
                f"{y:5.1f}" if classifies and 1 < abs(top) < 1e3 else figure(y),
                "bold" * (k == line["prediction"]),
            )
            for k, y in enumerate(line["logits"].ravel())
        )
        made.add_row(
            str(line["index"]),
            *[plain(named(line["label"]))] * labelled,
            *[plain(named(line["prediction"]), style)] * classifies,
            Text(" ").join(logits),
        )
    show_table(console(), made)
    if labelled:
        console().print(f"\n{right:,} of {len(subject.indices):,} right", style="bold")
