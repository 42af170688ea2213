"""The tutorial runs as it is printed, but for a shorter training, fewer windows and one core."""

import re
import shlex
import shutil
from pathlib import Path

import torch

from cli.commands import invoke, saved
from hybrid_verifier.hardening import checks, training

ROOT = Path(__file__).parents[2]


def test_the_tutorial(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "examples/watch", tmp_path / "watch"))
    monkeypatch.setattr(training, "_UPDATES", 250)
    monkeypatch.setattr(training, "_EASING", 0.05)
    monkeypatch.setattr(training, "_ROUNDS", 1)
    monkeypatch.setattr(checks, "_BOUNDED", 1)
    # The unhardened model would use up its time on most inputs.
    quicker = {"verify": ["--index", "0,2,4,6"], "harden": ["--validation", "few.csv"]}
    Path("few.csv").write_text("\n".join(Path("test.csv").read_text().splitlines()[:61]))
    page, names, ran = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8"), {}, {}
    for language, block in re.findall(r"```(python|sh)\n(.*?)```", page, re.DOTALL):
        if language == "python":
            exec(block, names)
            continue
        _, command, *words = shlex.split(block.replace("\\\n", ""))
        more = [*quicker[command], "--jobs", 1] if command in quicker else []
        ran[command] = invoke(command, *words, *more)
        assert ran[command].status in (0, 3, 4), ran[command].err

    plain, hardened = (
        [line["verdict"] for line in saved(Path(folder))] for folder in ("plain", "hardened")
    )
    assert hardened.count("verified") > plain.count("verified")
    assert "gained a proof" in ran["compare"].words
    assert "Accuracy proved" in ran["harden"].words
    assert "hardened.pt" in Path("hardened/report.html").read_text(encoding="utf-8")
    names["model"].load_state_dict(torch.load("hardened.pt"))
    assert (names["model"](names["x"]).argmax(1) == names["y"]).float().mean() > 0.9
