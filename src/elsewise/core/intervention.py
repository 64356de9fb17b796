"""What `--do` asks for. The text is parsed, never evaluated."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from elsewise.core.episodes import Column
from elsewise.core.errors import ElsewiseError, listing, match_name

Operation = Literal["=", "+=", "*="]

# The name is greedy, so it may hold "=" itself.
_FORM = re.compile(r"(?P<name>.+)=(?P<value>[^=@]+)(?:@(?P<steps>[^=@]*))?", re.DOTALL)
_STEPS = re.compile(r"\s*([0-9]{0,12})\s*(:?)\s*([0-9]{0,12})\s*")
_LENDER = re.compile(r"episode\s*:\s*(?P<label>.+)", re.IGNORECASE | re.DOTALL)
_EXAMPLES = "Write fan=0.8, fan+=0.1, fan*=2 or fan=0.8@10:20."
# What stands for 1 and 0, in a table's cells and in a change.
SWITCH_WORDS = {
    word: value
    for value, words in (
        (1, "true on yes open running active enabled wahr ein ja vrai oui verdadero"),
        (0, "false off no closed stopped inactive disabled falsch aus nein faux non falso"),
    )
    for word in words.split()
}


@dataclass(frozen=True)
class Intervention:
    """A change to one variable over steps `first` to `stop` - 1; None leaves that end open."""

    variable: str
    operation: Operation
    value: float
    first: int | None = None
    stop: int | None = None
    # The episode whose values, step by step, take the place of `value`.
    lender: str | None = None
    # Or those values themselves.
    course: tuple[float, ...] = ()

    @classmethod
    def parse(
        cls, text: str, columns: Sequence[Column], flag: str = "do", examples: str = _EXAMPLES
    ) -> "Intervention":
        """Read `x=1`, `x+=1`, `x-=1`, `x*=1` or `x=episode:7`, and any `@first:stop`."""
        for column in columns:
            # A category may itself hold the signs of this language, as ">=5" does.
            if text.strip() in (spelt := [f"{column.name}={own}" for own in column.categories]):
                return cls(column.name, "=", float(spelt.index(text.strip())))
        form, said = _FORM.fullmatch(text.strip()), f"`{flag}='{text}'`"
        if form is None:
            raise ElsewiseError(
                f"{said} is not a {'change' if flag == 'do' else 'value'}. {examples}"
            )
        by_name = {column.name: column for column in columns}
        name, sign = form["name"], ""
        # A column may itself end in a sign, as Na+ does.
        if name[-1] in "+-*" and name not in by_name:
            name, sign = name[:-1], name[-1]
        column = by_name[match_name(name.strip(), by_name, f"`{flag}`", "the model")]
        word, (first, stop) = form["value"].strip(), _steps(form["steps"], said, examples)
        lent = _LENDER.fullmatch(word)
        if lent and word.casefold() not in map(str.casefold, column.categories):
            if sign:
                raise ElsewiseError(f"{said} can only set a borrowed value. Use = alone.")
            return cls(column.name, "=", math.nan, first, stop, lent["label"])
        value = _value(word, column, sign, said, examples)
        operation: Operation = "=" if not sign else "*=" if sign == "*" else "+="
        return cls(column.name, operation, -value if sign == "-" else value, first, stop)

    def active(self, steps: np.ndarray) -> np.ndarray:
        """Say on which of `steps` the change holds."""
        return (steps >= (self.first or 0)) & (steps < (np.inf if self.stop is None else self.stop))

    def apply(self, values: np.ndarray) -> np.ndarray:
        """Return what the change makes of `values`."""
        if self.operation == "=":
            return np.full_like(values, self.value)
        return values + self.value if self.operation == "+=" else values * self.value


def _value(word: str, column: Column, sign: str, said: str, examples: str) -> float:
    if column.categories:
        if sign:
            raise ElsewiseError(
                f"{said} shifts or scales a text column. "
                f"Set it to one of {listing(column.categories)}."
            )
        category = match_name(word, column.categories, said, f"'{column.name}'")
        return float(column.categories.index(category))
    try:
        value = float(SWITCH_WORDS.get(word.lower(), word.removesuffix(column.unit)))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise ElsewiseError(f"{said} needs a finite number, not '{word}'. {examples}")
    return value


def _steps(words: str | None, said: str, examples: str) -> tuple[int | None, int | None]:
    if words is None:
        return None, None
    steps = _STEPS.fullmatch(words)
    if steps is None or not (steps[1] or steps[3]) or (steps[3] and not steps[2]):
        raise ElsewiseError(f"{said} has no range of steps after '@'. {examples}")
    first = int(steps[1]) if steps[1] else None
    stop = int(steps[3]) if steps[3] else None
    if first is not None and not steps[2]:
        stop = first + 1
    if stop is not None and stop <= (first or 0):
        raise ElsewiseError(f"{said} covers no step: @10:20 means steps 10 to 19.")
    return first, stop
