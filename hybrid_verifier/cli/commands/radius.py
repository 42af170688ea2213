"""`radius`."""

from typing import Annotated

from hybrid_verifier.cli import flags
from hybrid_verifier.options import Options
from hybrid_verifier.runs.asking.keywords import QUESTION, QuestionKeywords, SearchKeywords


def radius(
    model: flags.ModelFile,
    inputs: flags.InputsFile,
    *,
    tolerance: Annotated[
        float, flags.option(QUESTION, "Stop when the bounds differ by this share.", metavar="SHARE")
    ] = 0.01,
    question: QuestionKeywords,
    search: SearchKeywords,
    running: flags.RunFlags,
) -> int:
    """Find how far each input is from its nearest counterexample, from below and from above."""
    options = Options.of(**search)
    running.check(options)
    from hybrid_verifier.cli.display.brackets import run_radii
    from hybrid_verifier.radii.job import radius_jobs

    subject = flags.subject(model, inputs, question, quiet=running.as_json)
    return run_radii(radius_jobs(subject, tolerance, options), running, subject.notes)
