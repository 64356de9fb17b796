"""A state's sparse equation, and the least squares that fit one."""

from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Float, Int

from elsewise.core.channels import Series
from elsewise.dynamics.mechanisms.dictionary import Dictionary, Input, Product
from elsewise.dynamics.mechanisms.stepwise import Stepwise

_MOST_ROWS = 25_000

Rows = Int[np.ndarray, " sample"]


@dataclass(frozen=True)
class Equation:
    """response = bias + weights @ (same-step parents' responses, inputs, products)"""

    state: int
    linked: list[int]
    inputs: list[Input]
    products: list[Product]
    weights: Float[np.ndarray, " column"] = field(default_factory=lambda: np.empty(0))
    bias: float = 0.0

    def reads(self) -> list[Input]:
        """Return the inputs, then any others that the products read."""
        factors = [factor.input for product in self.products for factor in product]
        return list(dict.fromkeys([*self.inputs, *factors]))

    def narrowed(self, moments: Stepwise, chosen: list[int]) -> "Equation":
        """Solve for the chosen columns alone. Inputs stay in their order of entry."""
        first_input, first_product = len(self.linked), len(self.linked) + len(self.inputs)
        inputs = [column for column in chosen if first_input <= column < first_product]
        products = [column for column in chosen if column >= first_product]
        return Equation(
            self.state,
            self.linked,
            [self.inputs[column - first_input] for column in inputs],
            [self.products[column - first_product] for column in products],
            *moments.solve([*range(first_input), *inputs, *products]),
        )


class EquationFitter:
    """Fits equations on `rows`, and judges them on `held_out`."""

    def __init__(self, series: Series, rows: Rows, held_out: Rows, blur: float = 0.0) -> None:
        """With `blur`, inputs get that much noise, which keeps equations tame off the data."""
        self.series, self.dictionary, self.owner = series, Dictionary(series), series.scaling.owner
        self.rows, self.held_out = (
            x[:: int(np.ceil(len(x) / _MOST_ROWS))] for x in (rows, held_out)
        )

        if blur:
            channels = self.dictionary.channels
            self.dictionary.channels = channels + blur * np.random.default_rng(0).standard_normal(
                channels.shape
            )

    def moments(self, pool: Equation, rough: Equation | None = None) -> Stepwise:
        """Take the moments of all columns of `pool`.

        The rows that `rough` fits worst are weighed down, so that no term is chosen for a glitch.
        """
        weights = np.ones(len(self.rows))
        if rough is not None:
            size = np.abs(self._residual(rough, self.rows)) + 1e-12
            weights = np.minimum(1, np.quantile(size, 0.98) / size) ** 2
        return Stepwise(*self._columns(pool, self.rows), weights)

    def refit(self, equation: Equation) -> Equation:
        """Keep an equation's form, and fit its weights on this fitter's rows."""
        moments = self.moments(equation, rough=equation)
        return equation.narrowed(moments, list(range(len(equation.weights))))

    def error(self, equation: Equation) -> float:
        """Return the mean absolute one-step error on held-out rows."""
        return float(np.mean(np.abs(self._residual(equation, self.held_out))))

    def _columns(self, equation: Equation, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        responses = self.series.responses(rows).T
        columns = self.dictionary.columns(equation.inputs, equation.products, rows)
        if equation.linked:
            columns = np.concatenate([responses[equation.linked], columns])
        return columns, responses[equation.state]

    def _residual(self, equation: Equation, rows: Rows) -> np.ndarray:
        columns, response = self._columns(equation, rows)
        return response - equation.weights @ columns - equation.bias
