"""Every example of docs/questions.md runs, and gets an answer."""

import re
import shlex
from pathlib import Path

from cli.commands import invoke

PAGE = (Path(__file__).parents[1] / "docs" / "questions.md").read_text(encoding="utf-8")


def test_each_example_is_decided(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1], {})
    commands = re.findall(r"^hybrid-verifier (.*)", PAGE, re.MULTILINE)
    assert len(commands) >= 10
    for command in commands:
        ran = invoke(*shlex.split(command), "--json")
        assert ran.status in (0, 3), (command, ran.err)
        (line,) = ran.lines
        assert line.get("verdict") in ("verified", "falsified") or "logits_lower" in line, command
