"""`radius`."""

from typing import Annotated

from hybrid_verifier.cli import flags
from hybrid_verifier.cli.display.terminal import console
from hybrid_verifier.options import Mode

_Tolerance = Annotated[
    float,
    flags.option(flags.QUESTION, "Stop when the bounds differ by this share.", metavar="SHARE"),
]


def radius(
    model: flags.ModelFile,
    inputs: flags.InputsFile,
    *,
    tolerance: _Tolerance = 0.01,
    norm: flags.NormName = "inf",
    index: flags.Index = None,
    question: flags.QuestionFlags,
    min_margin: flags.MinMargin = 0.0,
    reading: flags.ModelFlags,
    mode: flags.ModeName = Mode.COMPLETE,
    search: flags.SearchFlags,
    running: flags.RunFlags,
) -> int:
    """Find how far each input is from its nearest counterexample, from below and from above."""
    options = search.options(mode)
    running.check(options)
    from hybrid_verifier.cli.display.brackets import run_radii
    from hybrid_verifier.cli.display.verdicts import show_subject
    from hybrid_verifier.radii.job import radius_jobs

    subject = question.subject(
        model, inputs, reading, norm=norm, index=index, min_margin=min_margin
    )
    jobs = radius_jobs(subject, tolerance, options)
    if not running.as_json:
        show_subject(console(), subject)
    return run_radii(jobs, running)
