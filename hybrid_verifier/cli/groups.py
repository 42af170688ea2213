"""Lets a command take a whole group of options as one parameter."""

import functools
from collections.abc import Callable
from inspect import Parameter, Signature, signature
from typing import Annotated, Any, is_typeddict

from hybrid_verifier.cli.flags import option
from hybrid_verifier.runs.asking.keywords import Flag, flags_of


def with_groups(command: Callable[..., Any]) -> Callable[..., Any]:
    """`command` with each group spread out into its options, as typer wants them.

    A group is a dataclass, or one of `keywords.py`, which arrives holding only what was given.
    """
    own = signature(command).parameters
    groups = {name: parts for name, p in own.items() if (parts := _parts(p.annotation))}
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


def _parts(group: Any) -> list[Parameter]:
    if is_typeddict(group):
        return [_parameter(name, flag) for name, flag in flags_of(group).items()]
    return (
        list(signature(group).parameters.values()) if hasattr(group, "__dataclass_fields__") else []
    )


def _parameter(name: str, flag: Flag) -> Parameter:
    spelling = flag.metavar if flag.kind is bool else f"--{name.replace('_', '-')}"
    declared = option(flag.panel, flag.text, spelling, metavar=flag.metavar)
    annotation = Annotated[flag.kind | None, declared]  # type: ignore[name-defined]
    return Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
