"""A run of `harden`: its progress, and the table before and after."""

import json
import math
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from rich import progress
from torch import Tensor

from hybrid_verifier.cli.display.progress import Progress
from hybrid_verifier.cli.display.terminal import complain, console, plain, show_table, table
from hybrid_verifier.cli.status import Status
from hybrid_verifier.hardening.judging import Accuracy, accuracy, held_back, require_classifier
from hybrid_verifier.hardening.trainee import Trainee
from hybrid_verifier.hardening.training import PROOF_SECONDS, Standing, Training
from hybrid_verifier.notation import count
from hybrid_verifier.options import Options
from hybrid_verifier.runs.asking.keywords import QuestionKeywords
from hybrid_verifier.runs.asking.subject import Subject
from hybrid_verifier.runs.storing.files import replacing, writing_to

_JUDGING = 0.3
"""The most of the time that is set aside for the table."""
_LEAST_HELD_BACK = 10
_OF_TRAIN_ALONE = ("index", "labels", "expect")
_ROWS = ("Clean accuracy", "Accuracy under attack", "Accuracy proved")


def run_hardening(
    subject: Subject,
    eps: float,
    question: QuestionKeywords,
    validation: Path | None,
    out: Path,
    options: Options,
    cores: int,
    as_json: bool,
) -> int:
    began, each = time.monotonic(), 2 * PROOF_SECONDS / cores
    require_classifier(subject)
    subject.checked_radii([eps])
    if validation:
        asked = {name: given for name, given in question.items() if name not in _OF_TRAIN_ALONE}
        held = Subject.of(subject.model_name, validation, **asked | subject.reading.given())
        require_classifier(held)
    else:
        most = max(_LEAST_HELD_BACK, math.floor(_JUDGING * options.timeout / (2 * PROOF_SECONDS)))
        subject, held = held_back(subject, most, options.seed)
    with TemporaryDirectory() as folder:
        trainee = Trainee(subject, eps, Path(folder, f"model{out.suffix}"))
        with writing_to(out):
            out.parent.mkdir(parents=True, exist_ok=True)
            TemporaryDirectory(dir=out.parent).cleanup()
        left = options.timeout - each * len(held.indices) - (time.monotonic() - began)
        best = _train(trainee, max(left, (1 - _JUDGING) * options.timeout), options.seed, out)
        try:
            judged = []
            for network in (held.network, trainee.network(best.numpy())):
                with Progress() as watcher:
                    judged.append(accuracy(replace(held, network=network), eps, cores, watcher))
        except KeyboardInterrupt:
            complain(f"the best weights are in {out}.", "Saved: ")
            raise
    _show(judged[0], judged[1], len(held.indices), eps, out, as_json)
    return Status.DONE


def _train(trainee: Trainee, seconds: float, seed: int, out: Path) -> Tensor:
    """The best weights, which are in `out` from the moment that they are found."""
    best: list[Tensor] = []
    told: Standing | None = None

    def keep(weights: Tensor) -> None:
        with replacing(out) as file:
            file.write(trainee.dump(weights.numpy()))
        best[:] = [weights.clone()]

    def tell(done: float) -> None:
        nonlocal told
        bar.update(task, completed=done)
        if (now := training.standing) and now is not told:
            told = now
            screen.print(
                f"{done:4.0%} done. Of the training inputs, {now.clean:.0%} are right, "
                f"{now.robust:.0%} survive an attack and about {now.proved:.0%} are proved."
            )

    training = Training(trainee, trainee.subject.indices, seed, keep)
    screen = console(stderr=True)
    bar = progress.Progress(console=screen, transient=True, disable=not screen.is_interactive)
    task = bar.add_task("Training", total=1)
    try:
        screen.print(f"Training on {count(len(trainee.subject.indices), 'input')}.")
        with bar:
            training.run(seconds, tell)
    except KeyboardInterrupt:
        if not best:
            keep(training.average)
        complain(f"the best weights so far are in {out}.", "Saved: ")
        raise
    return best[0]


def _show(
    before: Accuracy, after: Accuracy, held: int, eps: float, out: Path, as_json: bool
) -> None:
    worse = [row.lower() for row, old, new in zip(_ROWS, before, after, strict=True) if new < old]
    if as_json:
        facts = {"out": str(out), "eps": eps, "inputs": held, "worse": bool(worse)}
        print(json.dumps(facts | {"before": before._asdict(), "after": after._asdict()}))
        return
    heading = f"{count(held, 'held-back input')} at eps {eps:g}"
    made, screen = table(heading, "before", "after", words=[heading]), console()
    for row, old, new in zip(_ROWS, before, after, strict=True):
        made.add_row(row, f"{old:.0%}", f"{new:.0%}")
    show_table(screen, made)
    screen.print(plain(f"Saved {out}. The verifier had {PROOF_SECONDS:g} s for each proof."))
    if worse:
        screen.print(plain(f"Hardening made the model worse in {', '.join(worse)}.", "yellow"))
    if worse or after.proved <= before.proved < 1:
        gain = "" if after.proved > before.proved else "No more is proved than before. "
        screen.print(f"{gain}Try a smaller --eps, a longer --timeout or more inputs.")
