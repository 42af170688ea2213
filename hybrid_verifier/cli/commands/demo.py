"""`demo`."""

import shlex
import shutil
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console
from rich.text import Text

from hybrid_verifier import demo as bundle
from hybrid_verifier.cli import flags
from hybrid_verifier.cli.display.terminal import console, plain, show_table, table
from hybrid_verifier.errors import VerifierError
from hybrid_verifier.notation import count, duration
from hybrid_verifier.options import Device, Mode, Options

if TYPE_CHECKING:
    from hybrid_verifier.arrays import Floats
    from hybrid_verifier.runs.result import Result

_SHADES = " ░▒▓█"
_INTRODUCTION = """\
A ReLU RNN with 16 units reads a handwritten MNIST digit, two rows at a time.
Can a small change to every pixel make it read another digit?"""
_HEADINGS = {
    bundle.PROOF: "1. A proof: let each pixel move by up to {eps}",
    bundle.COUNTEREXAMPLE: "2. A counterexample: let each pixel move by up to {eps}",
    bundle.TOO_HARD: "3. A hard case: {eps} is at the very edge, and splits go only {depth} deep",
    bundle.SETTLED: "   The complete mode hands what is still open to an exact solver",
}


def demo(*, device: flags.DeviceName = Device.AUTO, running: flags.RunFlags) -> None:
    """Watch a proof, a counterexample and a hard case on a bundled RNN.

    With --out, its model, inputs and results are saved there, to try the other commands on.
    """
    screen = console(stderr=running.as_json)
    if not running.as_json:
        screen.print(_INTRODUCTION)
    results = _decide(device, running)
    if running.out:
        _copy_files(running.out)
    for case, result in zip(bundle.CASES, results, strict=True):
        if running.as_json:
            print(result.to_json())
        else:
            _show_case(screen, case, result)
    if not running.as_json:
        _show_next_steps(screen, running.out)


def _decide(device: Device, running: flags.RunFlags) -> list["Result"]:
    from hybrid_verifier.cli.display.progress import Progress
    from hybrid_verifier.runs.asking.subject import Subject
    from hybrid_verifier.runs.watcher import Collector

    subject = Subject.of(bundle.MODEL, bundle.DIGITS, clip=bundle.CLIP)
    instances = []
    for case in bundle.CASES:
        options = Options.of(mode=case.mode, depth=case.depth, device=device)
        instance = subject.instance(bundle.INDEX, case.eps, options)
        instances.append(
            replace(instance, id=case.id, model=bundle.MODEL.name, inputs=bundle.DIGITS.name)
        )
    with Progress() as progress:
        collector = Collector(progress)
        # These few are done before a second core would be ready.
        replace(running, jobs=running.jobs or 1).work(instances, collector)
    for result in collector.results:
        if result.verdict == "error":
            raise VerifierError(result.fault or result.reason)
    return collector.results


def _copy_files(folder: Path) -> None:
    from hybrid_verifier.runs.storing.files import writing_to

    for file in (bundle.MODEL, bundle.DIGITS):
        with writing_to(folder):
            # A file of that name may be the user's own.
            if not (folder / file.name).exists():
                shutil.copyfile(file, folder / file.name)


def _show_case(screen: Console, case: bundle.Case, result: "Result") -> None:
    from hybrid_verifier.cli.display.verdicts import COLOURS

    screen.print("\n" + _HEADINGS[case].format(**vars(case)), style="bold")
    screen.print(f"   $ {_command(case)}", style="dim")
    verdict = Text(result.verdict, f"bold {COLOURS[result.verdict]}")
    screen.print(Text.assemble("   ", verdict, f" in {duration(result.seconds)}: {_why(result)}"))
    if result.change and result.clean is not None and result.counterexample is not None:
        names = (f"read as {result.label}", f"read as {result.change.rival}")
        made = table(*names, words=names)
        made.add_row(_picture(result.clean), _picture(result.counterexample))
        show_table(screen, made, indent=3)


def _command(case: bundle.Case) -> str:
    words: list[object] = ["hybrid-verifier verify", bundle.MODEL.name, bundle.DIGITS.name]
    words += ["--index", bundle.INDEX, "--clip", *bundle.CLIP, "--eps", case.eps]
    if case.mode != Mode.COMPLETE:
        words += ["--mode", case.mode]
    if case.depth is not None:
        words += ["--depth", case.depth]
    return " ".join(map(str, words))


def _why(result: "Result") -> str:
    if result.change:
        return f"this change turns the {result.label} into a {result.change.rival}."
    if result.verdict != "verified":
        return f"neither a proof nor a counterexample was found ({result.reason})."
    leaves = result.statistics["solver_leaves"]
    how = f"the solver closed {count(leaves, 'leaf', 'leaves')}" if leaves else "bounds prove it"
    return f"every such image is read as {result.label}; {how}."


def _picture(sequence: "Floats") -> str:
    """A pixel is two characters wide, and so about square."""
    levels = (sequence.reshape(-1, bundle.SIDE) * (len(_SHADES) - 1) + 0.75).astype(int)
    return "\n".join("".join(2 * _SHADES[level] for level in row) for row in levels)


def _show_next_steps(screen: Console, folder: Path | None) -> None:
    screen.print("\nNext", style="bold")
    if folder:
        screen.print(plain(f"   The model, the digits and these results are in {folder}."))
        shape = ["--image-shape", str(bundle.SIDE), str(bundle.SIDE)]
        command = shlex.join(["hybrid-verifier", "report", str(folder), *shape])
        screen.print(plain(f"   See them as a page:   {command}"))
    else:
        screen.print("   Get these two files:  hybrid-verifier demo --out demo")
    screen.print("   Try your own model:   hybrid-verifier verify MODEL INPUTS --eps 0.01")
