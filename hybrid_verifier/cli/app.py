"""Gathers the commands, and turns whatever goes wrong in one into a message and an exit status."""

import errno
import os
import re
import sys
from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import Annotated, Any, get_type_hints

import typer
from typer.core import TyperCommand, TyperGroup

from hybrid_verifier.cli.display.terminal import complain
from hybrid_verifier.cli.groups import with_groups
from hybrid_verifier.cli.status import Status
from hybrid_verifier.cli.unconverted import spare_converters
from hybrid_verifier.errors import InputError

_NAMES = "demo verify run radius harden report compare check inspect bounds sweep export"
"""In the order of the help. Each is the function of that name in `commands/NAME.py`."""
_DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_TABLE = re.compile(r"\.[A-Za-z]{3,}$")
_EXTRA_NUMBER = re.compile(r"extra argument\S* \([\d., e-]+\)")


class _Command(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        return _with_plain_flags(super().get_params(ctx))

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        # An option takes a fixed number of values, and a file stands for both ends.
        args = [
            "--clip-file" if word == "--clip" and _TABLE.search(after) else word
            for word, after in zip(args, [*args[1:], ""], strict=False)
        ]
        try:
            return super().parse_args(ctx, args)
        except typer.TyperException as error:
            vars(error)["ctx"] = ctx  # the parser's own errors do not say which command they are of
            raise


class _ByName(Mapping[str, Any]):
    """Builds a command when it is asked for. All of them would add a tenth to a short run."""

    def __getitem__(self, name: str) -> Any:
        if name not in _NAMES.split():
            raise KeyError(name)
        function = getattr(import_module(f"hybrid_verifier.cli.commands.{name}"), name)
        alone = typer.Typer(add_completion=False)
        alone.command(cls=_Command)(spread := with_groups(function))
        spare_converters(command := typer.main.get_command(alone), get_type_hints(spread))
        return command

    def __iter__(self) -> Iterator[str]:
        return iter(_NAMES.split())

    def __len__(self) -> int:
        return len(_NAMES.split())


class _Commands(TyperGroup):
    def __init__(self, **settings: Any) -> None:
        settings["commands"] = _ByName()
        super().__init__(**settings)

    def get_params(self, ctx: Any) -> list[Any]:
        return _with_plain_flags(super().get_params(ctx))

    def main(self, *args: Any, **named: Any) -> Any:
        named["standalone_mode"] = False
        try:
            status = super().main(*args, **named)
        except InputError as error:
            status = Status.BAD_INPUT
            complain(str(error))
        except typer.TyperException as error:
            status = Status.BAD_INPUT
            complain(_usage_message(error))
        except OSError as error:
            if error.errno not in _DISK_FULL:
                raise
            status = Status.BAD_INPUT
            # Python would try to print the rest as it exits, and fail again.
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
            complain(f"{error.strerror}: make room, and run the command again.")
        if status == Status.INTERRUPTED:
            raise KeyboardInterrupt
        sys.exit(status or 0)


def _usage_message(error: Any) -> str:
    context = getattr(error, "ctx", None)
    command = context.command_path if context else "hybrid-verifier"
    message = " ".join(error.format_message().replace("Value error, ", "").split()).rstrip(".")
    if context and _EXTRA_NUMBER.search(message) and "threshold" in context.params:
        return f"{message}: join several values with commas, as in --eps 0.01,0.02."
    return f"{message}{' See' if message.endswith('?') else ': see'} `{command} --help`."


def _with_plain_flags(parameters: list[Any]) -> list[Any]:
    for parameter in parameters:
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""  # the help would show `<bool>`, as if the flag took a value
        if parameter.name == "help":
            parameter.default = False  # for None, typer would load its converters
    return parameters


app = typer.Typer(
    cls=_Commands,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["--help", "-h"]},
)


@app.callback(invoke_without_command=True)
def _start(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Prove that an RNN's label cannot change within a radius, or find an input that changes it.

    New here? Try: hybrid-verifier demo
    """
    if version:
        from importlib import metadata

        typer.echo(metadata.version("hybrid-verifier"))
        raise typer.Exit
    if context.invoked_subcommand is None:
        typer.echo(context.get_help())
        raise typer.Exit(Status.BAD_INPUT)
