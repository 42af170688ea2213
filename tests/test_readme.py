"""The README's path for a newcomer works as written, and the manual's links lead somewhere."""

import re
import shlex
from pathlib import Path

import pytest

from cli.commands import invoke, saved

ROOT = Path(__file__).parents[1]
README = (ROOT / "README.md").read_text(encoding="utf-8")
BLOCKS = re.findall(r"```(\w+)\n(.*?)```", README, re.DOTALL)


def test_ci_runs_the_test_command():
    assert BLOCKS[1][1] in (ROOT / ".ci" / "run").read_text(encoding="utf-8")


def test_the_commands_lead_from_the_demo_to_a_report(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names, statuses = {}, {}
    for language, text in BLOCKS:
        if language == "python":
            exec(text, names)
        for command in re.findall(r"hybrid-verifier (.*)", text):
            words = shlex.split(command)
            statuses[words[0]] = invoke(*words).status
    assert statuses == {"demo": 0, "inspect": 0, "verify": 3, "report": 0}
    assert {line["verdict"] for line in saved(Path("results"))} == {"verified", "falsified"}
    assert Path("results/report.html").stat().st_size > 0
    verdict, radius = capsys.readouterr().out.split()
    assert verdict == "verified"
    assert float(radius) > 0.01


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page", sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]), ids=lambda page: page.name
)
def test_links_lead_to_files_and_headings(page):
    links = re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)", page.read_text(encoding="utf-8"))
    for name, anchor in links:
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), (name, anchor)
