"""The examples in the manual's pages on commands run, and the pages leave nothing out."""

import json
import re
import shlex
from pathlib import Path

from cli.commands import DIGITS, invoke
from hybrid_verifier.runs.result import Result

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


def test_the_examples_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("list.csv").write_text(*blocks("commands.md", "csv"))
    commands = [shlex.split(line)[1:] for line in blocks("commands.md", "sh")]
    statuses = {words[0]: invoke(*words).status for words in commands}
    assert statuses == dict.fromkeys(statuses, 0) | {"verify": 3}
    assert Path("demo/rnn.safetensors").read_bytes() == DIGITS[0].read_bytes()
    exec(*blocks("results.md", "python"))
    assert capsys.readouterr().out == "counterexample (7, 28)\n"


def test_the_examples_of_radii_reports_and_certificates_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("demo").symlink_to(DIGITS[0].parent)
    statuses = []
    for page in ("radius.md", "report.md", "certificates.md"):
        for line in "".join(blocks(page, "sh")).splitlines():
            words = [next(Path().glob(w)) if "*" in w else w for w in shlex.split(line)[1:]]
            statuses.append(invoke(*words).status)
    assert statuses == [0, 3, 0, 3, 0, 0, 0]


def test_every_field_of_a_line_is_described():
    page = (DOCS / "results.md").read_text()
    assert [name for name in json.loads(Result(id="").to_json()) if f"`{name}`" not in page] == []
