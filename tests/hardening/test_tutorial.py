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
    # Both models decide these windows, so no verdict depends on the machine's speed.
    quicker = {
        "verify": ["--index", "17,24", "--timeout", 120],
        "harden": ["--validation", "few.csv"],
    }
    Path("few.csv").write_text("\n".join(Path("test.csv").read_text().splitlines()[:21]))
    page, names, ran = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8"), {}, {}
    for language, block in re.findall(r"```(python|sh)\n(.*?)```", page, re.DOTALL):
        if language == "python":
            exec(block, names)
            continue
        _, command, *words = shlex.split(block.replace("\\\n", ""))
        more = [*quicker[command], "--jobs", 1] if command in quicker else []
        ran[command, words[0]] = last = invoke(command, *words, *more)
        assert last.status in (0, 3, 4), last.err

    plain, hardened = (
        [line["verdict"] for line in saved(Path(folder))] for folder in ("plain", "hardened")
    )
    assert hardened.count("verified") > plain.count("verified")
    assert "gained a proof" in ran["compare", "plain"].words
    assert (ran["compare", "plain"].status, ran["compare", "hardened"].status) == (0, 3)
    assert "Accuracy proved" in ran["harden", "plain.pt"].words
    assert "hardened.pt" in Path("hardened/report.html").read_text(encoding="utf-8")
    names["model"].load_state_dict(torch.load("hardened.pt"))
    assert (names["model"](names["x"]).argmax(1) == names["y"]).float().mean() > 0.9
