"""Equations as sums of terms, in the user's names and units."""

from typing import Literal

from elsewise.core.record import Record


class Factor(Record):
    """One variable, so many rows back, through one shape.

    `sin`, `cos` and `tanh` are of a (x - b). `clip` holds x within [a, b], and `beyond` is the
    rest of x. `drag` is x |x|, `level` is 1 where x is a, and `rate` is the derivative.
    """

    name: str
    lag: int = 0
    shape: Literal["line", "sin", "cos", "tanh", "clip", "beyond", "drag", "level", "rate"] = "line"
    a: float = 1.0
    b: float = 0.0


class Term(Record):
    factors: tuple[Factor, ...]
    coefficient: float
    # Its standard error, where that is known.
    error: float | None


class Stops(Record):
    """The sum is held within these ends. With a `rest`, it stays there until it passes them."""

    low: float | None
    high: float | None
    rest: float | None = None


class Formula(Record):
    variable: str
    # Which derivative in time the sum gives. With 0, it gives the variable's value in a row.
    order: int = 0
    # Of a switch: the sum gives the log odds of this level against the lowest.
    level: float | None = None
    terms: tuple[Term, ...]
    stops: Stops | None = None
    # The share of the variance of what it gives. None for a quantity that was not logged.
    unexplained: float | None
