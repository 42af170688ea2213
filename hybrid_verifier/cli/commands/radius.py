"""`radius`."""

from typing import Annotated

from hybrid_verifier.cli import flags
from hybrid_verifier.cli.display.terminal import console
from hybrid_verifier.options import Mode, Options
from hybrid_verifier.runs.asking.keywords import QUESTION, QuestionKeywords, SearchKeywords

_Tolerance = Annotated[
    float,
    flags.option(QUESTION, "Stop when the bounds differ by this share.", metavar="SHARE"),
]


def radius(
    model: flags.ModelFile,
    inputs: flags.InputsFile,
    *,
    tolerance: _Tolerance = 0.01,
    question: QuestionKeywords,
    mode: flags.ModeOption = Mode.COMPLETE,
    search: SearchKeywords,
    running: flags.RunFlags,
) -> int:
    """Find how far each input is from its nearest counterexample, from below and from above."""
    options = Options.of(mode=mode, **search)
    running.check(options)
    from hybrid_verifier.cli.display.brackets import run_radii
    from hybrid_verifier.cli.display.verdicts import show_subject
    from hybrid_verifier.radii.job import radius_jobs
    from hybrid_verifier.runs.asking.subject import Subject

    subject = Subject.of(model, inputs, **question)
    jobs = radius_jobs(subject, tolerance, options)
    if not running.as_json:
        show_subject(console(), subject)
    return run_radii(jobs, running)
