"""The tutorial runs as it is printed, but for a shorter training and one core."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np

from cli.commands import invoke, saved
from hybrid_verifier.hardening import training

ROOT = Path(__file__).parents[2]


def test_the_tutorial(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "examples/speakers", tmp_path / "speakers"))
    monkeypatch.setattr(training, "_UPDATES", 200)
    monkeypatch.setattr(training, "_CHECKS", 3)
    monkeypatch.setattr(training, "_BOUNDED", 4)
    # The unhardened model would use up its time on most inputs.
    quicker = {"verify": ["--index", "0-3"], "harden": ["--validation", "few.npz"]}
    np.savez("few.npz", **{name: array[:3] for name, array in np.load("test.npz").items()})
    page, names, ran = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8"), {}, {}
    for language, block in re.findall(r"```(python|sh)\n(.*?)```", page, re.DOTALL):
        if language == "python":
            exec(block, names)
            continue
        _, command, *words = shlex.split(block)
        more = [*quicker[command], "--jobs", 1] if command in quicker else []
        ran[command] = invoke(command, *words, *more)
        assert ran[command].status in (0, 3, 4), ran[command].err
    names["test_most_speakers_are_proved"]()

    plain, hardened = (
        [line["verdict"] for line in saved(Path(folder))] for folder in ("plain", "hardened")
    )
    assert "falsified" in plain
    assert hardened.count("verified") > plain.count("verified")
    before, after = re.search(r"Accuracy proved (\d+)% (\d+)%", ran["harden"].words).groups()
    assert int(after) > int(before)
    assert Path("hardened/report.html").is_file()
    assert (names["model"](names["x"]).argmax(1) == names["y"]).float().mean() > 0.9
