"""Lets a command take a whole group of options as one parameter."""

import functools
from collections.abc import Callable
from dataclasses import is_dataclass
from inspect import Parameter, Signature, signature
from typing import Annotated, Any, is_typeddict

from hybrid_verifier.cli.flags import option
from hybrid_verifier.runs.asking.keywords import Flag, flags_of


def with_groups(command: Callable[..., Any]) -> Callable[..., Any]:
    """`command` with each group spread out into its options, as typer wants them.

    A group is a class whose fields each have a `Flag`. It is built from just what was given.
    """
    own = signature(command).parameters
    groups = {
        name: [_parameter(*entry) for entry in flags_of(parameter.annotation).items()]
        for name, parameter in own.items()
        if is_typeddict(parameter.annotation) or is_dataclass(parameter.annotation)
    }
    spread = [
        part.replace(kind=part.KEYWORD_ONLY)
        for name, parameter in own.items()
        for part in groups.get(name, [parameter])
    ]

    @functools.wraps(command)
    def gathered(**values: Any) -> Any:
        for name, parts in groups.items():
            given = {p.name: value for p in parts if (value := values.pop(p.name)) is not None}
            values[name] = own[name].annotation(**given)
        return command(**values)

    gathered.__annotations__ = {parameter.name: parameter.annotation for parameter in spread}
    vars(gathered)["__signature__"] = Signature(spread)
    return gathered


def _parameter(name: str, flag: Flag) -> Parameter:
    spelling = flag.metavar if flag.kind is bool else f"--{name.replace('_', '-')}"
    declared = option(flag.panel, flag.text, spelling, metavar=flag.metavar)
    annotation = Annotated[flag.kind | None, declared]  # type: ignore[name-defined]
    return Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
