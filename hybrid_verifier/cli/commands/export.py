"""`export`."""

from pathlib import Path
from typing import Annotated

from hybrid_verifier.cli import flags
from hybrid_verifier.cli.display.terminal import console, plain
from hybrid_verifier.errors import InputError
from hybrid_verifier.options import Device, Method, Mode, Options
from hybrid_verifier.runs.asking.keywords import MACHINE, QUESTION, QuestionKeywords


def export(
    model: flags.ModelFile,
    inputs: flags.InputsFile,
    *,
    eps: Annotated[str | None, flags.option(QUESTION, "The radius.", metavar="E")] = None,
    question: QuestionKeywords,
    device: flags.DeviceName = Device.AUTO,
    out: Annotated[Path, flags.option(MACHINE, "A .lp, .mps or .smt2 file.", metavar="FILE")],
) -> None:
    """Write a MILP or SMT problem that is feasible just when a counterexample exists."""
    from hybrid_verifier.bounding.enclosure import enclose
    from hybrid_verifier.cli.display.progress import Progress
    from hybrid_verifier.runs.job import prepare
    from hybrid_verifier.runs.storing.files import writing_to
    from hybrid_verifier.solving import export as encoding

    options = Options.of(mode=Mode.BOUNDS, attack=False, device=device)
    subject = flags.subject(model, inputs, question, quiet=False)
    instances = subject.instances(flags.radii([eps] if eps else [], question), options)
    if len(instances) > 1:
        raise InputError("A file holds one problem: give one input with --index, and one radius.")
    (instance,) = instances
    posed = instance.claim.pose(instance.network, instance.x)
    with Progress():
        prepare(options)
    (box,) = enclose([posed], Method.OPTIMISED, device)
    with writing_to(out):
        out.parent.mkdir(parents=True, exist_ok=True)
        encoding.export(posed, box.lower, box.upper, out)
    assert posed.prop is not None
    fails = f"this claim fails within {instance.claim.eps:.10g} of input {instance.index}"
    console().print(plain(f"Wrote {out}, feasible just when {fails}: {posed.prop.words()}."))
