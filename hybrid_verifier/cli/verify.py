"""`verify`."""

from hybrid_verifier.cli import flags
from hybrid_verifier.cli.terminal import console
from hybrid_verifier.options import Mode


def verify(
    model: flags.ModelFile,
    inputs: flags.InputsFile,
    *,
    eps: flags.Radii,
    norm: flags.NormName = "inf",
    index: flags.Index = None,
    question: flags.QuestionFlags,
    min_margin: flags.MinMargin = 0.0,
    reading: flags.ModelFlags,
    mode: flags.ModeName = Mode.COMPLETE,
    search: flags.SearchFlags,
    running: flags.RunFlags,
) -> int:
    """Give a verdict for each input: verified, falsified or unknown.

    Exits 0 if all are verified, 3 if any is falsified, and else 4.
    """
    radii, options = flags.radii(eps), search.options(mode)
    from hybrid_verifier.cli.session import run_jobs
    from hybrid_verifier.cli.verdicts import show_subject

    subject = question.subject(
        model, inputs, reading, norm=norm, index=index, min_margin=min_margin
    )
    instances = subject.instances(radii, options)
    if not running.as_json:
        show_subject(console(), subject)
    return run_jobs(instances, running, from_list=False)
