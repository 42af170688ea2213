"""Values that need no converting go past typer's converters, which take a tenth of a short run."""

import os
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any


def spare_converters(command: Any, kinds: Mapping[str, Any]) -> None:
    """`kinds` has each parameter's type. Typer still judges whatever it could refuse."""
    for parameter in command.params:
        if not parameter.callback:
            kind, convert = kinds[parameter.name], parameter.process_value
            parameter.process_value = partial(_value, convert, kind, parameter.required)


def _value(convert: Callable[..., Any], kind: Any, required: bool, context: Any, given: Any) -> Any:
    if isinstance(given, bool) or (given is None and not required):
        return given
    if kind in (str, str | None) and _is_text(given):
        return given
    if kind == list[str] and given and all(map(_is_text, given)):
        return list(given)
    if kind in (Path, Path | None) and _is_text(given) and os.access(given, os.R_OK):
        return Path(given)
    return convert(context, given)


def _is_text(given: object) -> bool:
    return isinstance(given, str) and given.isprintable()
