"""Lets a command take a dataclass of options as one parameter, so that each is declared once."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from typing import Any


def with_groups(command: Callable[..., Any]) -> Callable[..., Any]:
    """`command` with each dataclass parameter spread out into its fields, as typer wants them."""
    own = inspect.signature(command).parameters
    groups: dict[str, Any] = {n: p.annotation for n, p in own.items() if is_dataclass(p.annotation)}
    spread = [
        part.replace(kind=part.KEYWORD_ONLY)
        for name, parameter in own.items()
        for part in (
            inspect.signature(groups[name]).parameters.values() if name in groups else [parameter]
        )
    ]

    @functools.wraps(command)
    def gathered(**values: Any) -> Any:
        for name, group in groups.items():
            values[name] = group(**{item.name: values.pop(item.name) for item in fields(group)})
        return command(**values)

    gathered.__annotations__ = {parameter.name: parameter.annotation for parameter in spread}
    vars(gathered)["__signature__"] = inspect.Signature(spread)
    return gathered
