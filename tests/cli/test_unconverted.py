"""A value that goes past typer's converters is what they would have made of it."""

import pytest
import typer

from cli.commands import DIGITS
from hybrid_verifier.cli import app

MODEL, INPUTS = map(str, DIGITS)


def parsed(name, words):
    command = typer.main.get_command(app.app).commands[name]
    try:
        return repr(command.make_context(name, list(words)).params)
    except typer.TyperException as error:
        return error.format_message()


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("verify", []),
        ("verify", [MODEL, INPUTS, "--eps", "1", "--eps", " 2,3", "--index", "", "--json"]),
        ("verify", ["missing", "--no-attack", "--out", ".", "--clip", "0", "1", "--seed", "2"]),
        ("verify", [MODEL, "--label", "\udcff", "--eps", "\udcff"]),
        ("verify", [MODEL, "--timeout", "soon"]),
        ("compare", [".", "."]),
    ],
)
def test_the_values_are_typers(name, words, monkeypatch):
    ours = parsed(name, words)
    monkeypatch.setattr(app, "spare_converters", lambda *_: None)
    assert ours == parsed(name, words)
