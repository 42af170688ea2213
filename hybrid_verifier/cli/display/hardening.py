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
from hybrid_verifier.hardening.judging import (
    PROOF_SECONDS,
    Accuracy,
    Deviations,
    accuracy,
    at_most,
    deviations,
    held_back,
    require_labels,
)
from hybrid_verifier.hardening.trainee import Trainee
from hybrid_verifier.hardening.training import Training
from hybrid_verifier.notation import count
from hybrid_verifier.options import Options
from hybrid_verifier.runs.asking.keywords import QuestionKeywords
from hybrid_verifier.runs.asking.subject import Subject
from hybrid_verifier.runs.storing.files import replacing, writing_to

_JUDGING, _VALIDATING = 0.3, 0.5
"""The most of the time for the table: on one core, or with `--validation` on all."""
_LEAST_HELD_BACK = 10
_OF_TRAIN_ALONE = ("index", "labels", "expect", "lengths", "static")
_OF_LABELS = ("Clean accuracy", "Accuracy under attack", "Accuracy proved")
_OF_VALUES = ("Holds when clean", "Holds under attack", "Proved")
_NOTICEABLE = 0.05
"""A deviation is worse once it has grown by this share of the outputs' spread."""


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
    require_labels(subject)
    subject.checked_radii([eps])
    if validation:
        asked = {name: given for name, given in question.items() if name not in _OF_TRAIN_ALONE}
        held = Subject.of(subject.model_name, validation, **asked | subject.reading.given())
        require_labels(held)
        most = max(2 * _LEAST_HELD_BACK, math.floor(_VALIDATING * options.timeout / each))
        held = at_most(held, most, options.seed)
    else:
        most = max(_LEAST_HELD_BACK, math.floor(_JUDGING * options.timeout / (2 * PROOF_SECONDS)))
        subject, held = held_back(subject, most, options.seed)
    with TemporaryDirectory() as folder:
        trainee = Trainee(subject, eps, Path(folder, out.name))
        with writing_to(out):
            out.parent.mkdir(parents=True, exist_ok=True)
            TemporaryDirectory(dir=out.parent).cleanup()
        left = options.timeout - each * len(held.indices) - (time.monotonic() - began)
        best = _train(trainee, max(left, options.timeout / 2), options.seed, out)
        try:
            hardened, judged = replace(held, network=trainee.network(best.numpy())), []
            for model in (held, hardened):
                with Progress() as watcher:
                    judged.append(accuracy(model, eps, cores, watcher))
            apart = deviations(held, hardened) if held.claim.limits_values else None
        except KeyboardInterrupt:
            complain(f"the best weights are in {out}.", "Saved: ")
            raise
    _show(judged[0], judged[1], apart, len(held.indices), eps, out, as_json)
    return Status.DONE


def _train(trainee: Trainee, seconds: float, seed: int, out: Path) -> Tensor:
    """The best weights, which are in `out` from the moment that they are found."""
    best: list[Tensor] = []

    def keep(weights: Tensor) -> None:
        with replacing(out) as file:
            file.write(trainee.dump(weights.numpy()))
        best[:] = [weights.clone()]

    training = Training(trainee, seed, keep)
    screen = console(stderr=True)
    bar = progress.Progress(console=screen, transient=True, disable=not screen.is_interactive)
    task = bar.add_task("Round 1", total=1)
    try:
        screen.print(f"Training on {count(len(trainee.subject.indices), 'input')}.")
        with bar:
            rounds = training.run(seconds, lambda done: bar.update(task, completed=done))
            for number, now in enumerate(rounds, 1):
                screen.print(
                    f"Round {number}: of the training inputs, {now.clean:.0%} are right, "
                    f"{now.robust:.0%} survive an attack and about {now.proved:.0%} are proved."
                )
                bar.reset(task, description=f"Round {number + 1}")
    except KeyboardInterrupt:
        if not best:
            keep(training.average)
        complain(f"the best weights so far are in {out}.", "Saved: ")
        raise
    return best[0]


def _show(
    before: Accuracy,
    after: Accuracy,
    apart: Deviations | None,
    held: int,
    eps: float,
    out: Path,
    as_json: bool,
) -> None:
    pairs = zip(_OF_VALUES if apart else _OF_LABELS, before, after, strict=True)
    rows = [(name, f"{old:.0%}", f"{new:.0%}", new < old) for name, old, new in pairs]
    facts = {"before": before._asdict(), "after": after._asdict()}
    if apart:
        facts["before"]["deviation"], facts["after"]["deviation"] = old, new = apart[1:3]
        grew = new - old > _NOTICEABLE * apart.spread
        rows.append((f"Deviation from {apart.of}", f"{old:.3g}", f"{new:.3g}", grew))
    worse = [name.lower() for name, *_, fell in rows if fell]
    if as_json:
        print(
            json.dumps({"out": str(out), "eps": eps, "inputs": held, "worse": bool(worse)} | facts)
        )
        return
    heading = count(held, "held-back input") + f" at eps {eps:g}" * bool(eps)
    made, screen = table(heading, "before", "after", words=[heading]), console()
    for *row, _ in rows:
        made.add_row(*row)
    show_table(screen, made)
    screen.print(plain(f"Saved {out}. The verifier had {PROOF_SECONDS:g} s for each proof."))
    if worse:
        screen.print(plain(f"Hardening made the model worse in {', '.join(worse)}.", "yellow"))
    if worse or after.proved <= before.proved < 1:
        gain = "" if after.proved > before.proved else "No more is proved than before. "
        screen.print(f"{gain}Try a smaller --eps, a longer --timeout or more inputs.")
