"""Formulas as SymPy expressions and as text. Names become symbols, and are never parsed."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from math import floor, isfinite, log10, prod
from typing import Any

import polars as pl

from elsewise.core.episodes import Layout
from elsewise.core.formulas import Factor, Formula, Stops, Term
from elsewise.core.sensors import SensorSummary
from elsewise.results.results import Result


@dataclass(frozen=True, eq=False, repr=False)
class Formulas(Result):
    """Each variable's equation. It prints with the coefficients' standard errors.

    Attributes:
        terms: A Polars frame of each term, its coefficient and that one's standard error.
        expressions: Each equation's right side in SymPy, by what it gives.
    """

    terms: pl.DataFrame = field(default_factory=pl.DataFrame)
    expressions: dict[str, Any] = field(default_factory=dict)

    def to_text(self, rows: int = -1) -> str:
        lines = [
            f"{gives} = {said}" + ("" if left is None else f"    [{left:.1%} unexplained]")
            for gives, said, left in self.table.select("gives", "with_errors", "unexplained").rows()
        ]
        return "\n".join(lines[: None if rows < 0 else rows])


def tabulate_formulas(
    formulas: Sequence[Formula], layout: Layout, sensors: SensorSummary | None
) -> Formulas:
    import sympy

    names, rows, terms, expressions = {*layout.variables}, [], [], {}
    for own in formulas:
        products = [prod(_factor(f, names) for f in t.factors) * sympy.S.One for t in own.terms]
        # From row to row, a slow state's time constant lies in the last digits.
        sizes = [sympy.Float(term.coefficient, 4 if own.order else 6) for term in own.terms]
        sizes = [round(size) if abs(float(size)) == 1 else size for size in sizes]
        total = sympy.Add(*(size * product for size, product in zip(sizes, products, strict=True)))
        expressions[gives := _gives(own)] = total = _stopped(total, own.stops)
        equation, words = sympy.sstr(total, full_prec=False), [_text(one) for one in products]
        # Terms that add come first, and the constant last among its kind.
        pairs = sorted(
            zip(own.terms, words, strict=True), key=lambda p: (p[0].coefficient < 0, p[1] == "1")
        )
        said = " ".join(_with_error(*pair) for pair in pairs).removeprefix("+ ") or "0"
        said = _text(_stopped(sympy.Symbol(f"({said})"), own.stops)) if own.stops else said
        # A spreadsheet takes a leading minus for a formula of its own.
        equation, said = (f"({text})" if text[0] == "-" else text for text in (equation, said))
        rows.append((own.variable, equation, own.unexplained, gives, said))
        terms += [
            (own.variable, gives, word, term.coefficient, term.error)
            for term, word in zip(own.terms, words, strict=True)
        ]
    schema = {"variable": str, "equation": str, "unexplained": float, "gives": str}
    of_terms = {"variable": str, "gives": str, "term": str, "coefficient": float, "error": float}
    return Formulas(
        pl.DataFrame(rows, schema | {"with_errors": str}, orient="row"),
        notes=_notes(formulas, layout, sensors),
        terms=pl.DataFrame(terms, of_terms, orient="row"),
        expressions=expressions,
    )


def _text(expression: Any) -> str:
    import sympy

    return sympy.sstr(expression, full_prec=False)


def _gives(formula: Formula) -> str:
    name = formula.variable
    if formula.level is not None:
        return f"log odds of {name} = {formula.level:g}"
    return [name, f"d{name}/dt", f"d2{name}/dt2"][formula.order]


def _symbol(factor: Factor, names: Collection[str]) -> str:
    suffix = "_dot" if factor.shape == "rate" else f"_lag{factor.lag}" if factor.lag else ""
    name = factor.name + suffix
    while suffix and name in names:
        name += "_"
    return name


def _factor(factor: Factor, names: Collection[str]) -> Any:
    import sympy

    x = sympy.Symbol(_symbol(factor, names))
    a, b = (int(n) if n.is_integer() else sympy.Float(n, 6) for n in (factor.a, factor.b))
    match factor.shape:
        case "sin" | "cos" | "tanh":
            return getattr(sympy, factor.shape)(a * (x - b))
        case "clip" | "beyond":
            held = _held(x, factor.a, factor.b)
            return held if factor.shape == "clip" else x - held
        case "drag":
            return x * abs(x)
        case "level":
            return sympy.KroneckerDelta(x, a)
    return x


def _held(value: Any, low: float | None, high: float | None) -> Any:
    import sympy

    for bound, end in (sympy.Max, low), (sympy.Min, high):
        if end is not None and isfinite(end):
            value = bound(value, sympy.Float(end, 6), evaluate=False)
    return value


def _stopped(total: Any, stops: Stops | None) -> Any:
    import sympy

    if stops is None:
        return total
    held = _held(total, stops.low, stops.high)
    return held if stops.rest is None else total - held + sympy.Float(stops.rest, 6)


def _with_error(term: Term, product: str) -> str:
    size, error = abs(term.coefficient), term.error
    said = f"{size:.6g}"
    if size and error and error > 1e-6 * size:
        digits = max(floor(log10(size)) - floor(log10(error)) + 2, 1)
        said = f"({size:.{digits}g} ± {error:.2g})"
    product = (
        f"({product})" if len(term.factors) == 1 and term.factors[0].shape == "beyond" else product
    )
    said = said if product == "1" else product if said == "1" else f"{said}*{product}"
    return f"{'-' if term.coefficient < 0 else '+'} {said}"


def _notes(
    formulas: Sequence[Formula], layout: Layout, sensors: SensorSummary | None
) -> tuple[str, ...]:
    factors = [factor for own in formulas for term in own.terms for factor in term.factors]
    unlogged = {own.name for own in factors} - {*layout.variables}
    clocks = unlogged - {own.variable for own in formulas}
    said = {
        f"Time is in {layout.time_words}.": any(own.order for own in formulas),
        "x_lag2 is x two rows earlier.": any(own.lag for own in factors),
        "Equations from row to row are of a run that begins at the usual levels.": (
            sensors and sensors.from_rest
        ),
        "What the clock adds straight to the readings is left out.": (
            sensors and (sensors.cycles or sensors.trends) and not clocks
        ),
        "x_dot is dx/dt.": any(own.shape == "rate" for own in factors),
        "x_hidden is a slow mode or a drifting load that was not logged.": unlogged - clocks,
        "t is the time column, or the step, counted from the middle of the fitted span.": clocks,
    }
    return tuple(note for note, needed in said.items() if needed)
