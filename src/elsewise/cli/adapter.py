"""Derives a command's arguments, defaults and help from the signature of its Python function."""

import inspect
import os
from collections.abc import Callable, Iterable
from operator import attrgetter
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from cyclopts import Parameter

import elsewise
from elsewise.cli.commands import Command
from elsewise.core.errors import as_flags

_MODEL = Annotated[Path, Parameter(help="The folder that the fit wrote.")]
_REPEATED = Annotated[tuple[str, ...], Parameter(show_default=False)]


def derive(command: Command) -> Callable[..., None]:
    function = attrgetter(command.target)(elsewise)
    owner = command.target.partition(".")[0]
    arguments = [_argument(own, command) for own in inspect.signature(function).parameters.values()]
    signature = inspect.Signature(sorted(arguments, key=attrgetter("kind")))

    def run(*values: Any, **given: Any) -> None:
        if inspect.isclass(kind := getattr(elsewise, owner)):
            from elsewise.model.loading import load_as

            values = load_as(kind, values[0]), *values[1:]
        if command.in_place and not given.get("out"):
            given |= {"out": values[0], "overwrite": True}
        command.show(
            function(*values, **given),
            signature.bind(*values, **given).arguments,
        )

    run.__signature__ = signature  # type: ignore[attr-defined]
    run.__annotations__ = {own.name: own.annotation for own in arguments}
    run.__doc__ = as_flags(inspect.getdoc(function) or "", signature.parameters)
    return run


def _argument(own: inspect.Parameter, command: Command) -> inspect.Parameter:
    if own.name == "self":
        return own.replace(name="model", kind=own.POSITIONAL_ONLY, annotation=_MODEL)
    if own.name == "out" and command.needs_out:
        return own.replace(annotation=Path, default=own.empty)
    if own.kind == own.POSITIONAL_OR_KEYWORD:
        # Python lets the step follow the data without its name.
        own = own.replace(kind=own.KEYWORD_ONLY if own.name == "from_" else own.POSITIONAL_ONLY)
    typed = _typed(own.annotation)
    if own.default is True:
        return own.replace(annotation=Annotated[bool, Parameter(negative=f"--no-{own.name}")])
    if typed is str and own.default not in (None, own.empty):
        own = own.replace(default=str(own.default))
    return own.replace(annotation=typed | None if own.default is None else typed)


def _typed(annotation: Any) -> Any:
    """Return what a terminal can give of a type. The function checks the values."""
    union = get_origin(annotation) in (Union, UnionType)
    choices = get_args(annotation) if union else (annotation,)
    kinds = [get_origin(choice) or choice for choice in choices]
    if Any in kinds or os.PathLike in kinds:
        return Path
    if any(isinstance(x, type) and x is not str and issubclass(x, Iterable) for x in kinds):
        return _REPEATED
    return str if str in kinds or Literal in kinds else kinds[0]
