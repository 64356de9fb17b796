"""Groups of options. Each is written once, here or beside its method, with its default and help.

A public function takes a group as one parameter, and `flat` offers its fields as keywords.
"""

import inspect
from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any, Self, TypeVar

from pydantic import ConfigDict, Field, SkipValidation, ValidationError

from elsewise.core.errors import ElsewiseError
from elsewise.core.record import Record

Names = str | Iterable[str] | None
Returned = TypeVar("Returned")


class Options(Record):
    model_config = ConfigDict(use_attribute_docstrings=True)

    @classmethod
    def checked(cls, **values: Any) -> Self:
        """Create the group, or name the option that is wrong."""
        try:
            return cls(**values)
        except ValidationError as error:
            problem = error.errors()[0]
            rule = problem["msg"].removeprefix("Input ")
            raise ElsewiseError(
                f"`{problem['loc'][0]}` {rule}, not {problem['input']!r}."
            ) from None

    @property
    def given(self) -> list[str]:
        """The options that are set to something other than their default."""
        fields = type(self).model_fields
        return [name for name, value in self if value and value != fields[name].default]


class Seeded(Options):
    seed: int = Field(default=0, ge=0, lt=2**63)
    """The same seed and data give the same model."""


class TableReading(Options):
    """The readers check these, since they know the data."""

    controls: SkipValidation[Names] = ()
    """Columns that were set from outside, such as motor commands, as a,b."""
    ignore: SkipValidation[Names] = ()
    """Columns to leave out. Every other column of numbers is a state."""
    episode_column: SkipValidation[str | None] = None
    """The column that labels episodes, if it is not found; a,b if two do so together."""
    time_column: SkipValidation[str | None] = None
    """The column that holds the time, if it is not found."""
    fps: SkipValidation[float | None] = None
    """The true number of rows per second."""
    resample: SkipValidation[bool | float | str | None] = None
    """Align sensors to one rate: rows per second, 50Hz or 20ms. Without a rate, one is picked."""
    keep: SkipValidation[Names] = ()
    """Columns that are states as recorded, though they look like counters or hold codes."""
    name_column: SkipValidation[Names] = ()
    """In a long table, the column that names each row's signal, if it is not found."""
    time_unit: SkipValidation[str | None] = None
    """What the time column counts: ns, us, ms, s, min, h or d."""
    day_first: bool = False
    """01/02/2024 is the first of February."""
    month_first: bool = False
    """01/02/2024 is the second of January."""
    encoding: SkipValidation[str | None] = None
    """That of text files which are not Unicode, such as cp1250."""
    topics: SkipValidation[Names] = ()
    """The topics to read from a bag or a flight log, as a,b."""

    @property
    def given(self) -> list[str]:
        # Names may come as an array, which has no truth value.
        lists = {name: list(x) for name, x in self if isinstance(x, Iterable)}
        return [name for name, value in self if lists.get(name, value)]


class Reading(TableReading):
    auxiliary: SkipValidation[Names] = ()
    """Columns that describe the conditions, or time or episode. They help to learn states."""
    camera: SkipValidation[Names] = ()
    """The cameras to use, as a,b; all by default. none reads no frames."""


class RunOptions(Options):
    minutes: float | None = Field(default=None, gt=0)
    """Stop training after about this long, and keep the best model so far."""
    device: str = "auto"
    """Where to train: auto, cpu, cuda or mps."""
    resume: bool = False
    """Go on from the checkpoint that a cut-off fit left in `out`."""
    overwrite: bool = False
    """Replace the model in `out`."""


def flat(function: Callable[..., Returned]) -> Callable[..., Returned]:
    """Replace each parameter that is a group by its fields. The docstring must end in `Args`."""
    signature, groups, offered = inspect.signature(function), {}, []
    lines = [inspect.getdoc(function) or ""]
    for name, parameter in signature.parameters.items():
        group = parameter.annotation
        if not (isinstance(group, type) and issubclass(group, Options)):
            offered.append(parameter)
            continue
        groups[name] = group
        for key, field in group.model_fields.items():
            offered.append(
                parameter.replace(name=key, default=field.default, annotation=field.annotation)
            )
            lines.append(f"    {key}: {' '.join((field.description or '').split())}")
    public = signature.replace(parameters=offered)

    @wraps(function)
    def call(*data: Any, **given: Any) -> Returned:
        public.bind(*data, **given)
        made = {
            name: group.checked(
                **{key: given.pop(key) for key in group.model_fields if key in given}
            )
            for name, group in groups.items()
        }
        return function(*data, **given, **made)

    call.__signature__, call.__doc__ = public, "\n".join(lines)  # type: ignore[attr-defined]
    del call.__wrapped__
    return call
