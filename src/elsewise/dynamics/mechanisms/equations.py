"""A state's sparse equation, the least squares that fit it, and the mechanisms that these make."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from jaxtyping import Float, Int

from elsewise.core.channels import Series
from elsewise.core.dynamics import FAR
from elsewise.dynamics.mechanisms.dictionary import Dictionary, Factor, Input, Product
from elsewise.dynamics.mechanisms.model import STRETCH_ENDS, Mechanisms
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


def assemble(equations: Sequence[Equation], series: Series, max_lag: int) -> Mechanisms:
    """Return mechanisms that compute `equations`, with no units or memory yet."""
    scaling, n_states = series.scaling, len(equations)
    owner, bounds = scaling.owner, Dictionary(series).bounds

    def place(one: Input) -> int:
        return int((one.lag - (owner[one.channel] < n_states)) * len(owner) + one.channel)

    inputs = [equation.reads() for equation in equations]
    factors = {factor for e in equations for product in e.products for factor in product}
    clipped = sorted(factor for factor in factors if not factor.gain)
    squashed = sorted(factor for factor in factors if factor.gain)
    table: dict[Factor, int] = {factor: k for k, factor in enumerate([*clipped, *squashed], 1)}
    width = max(1, *map(len, inputs))
    terms = np.zeros((3, n_states, max(len(e.products) for e in equations)), dtype=np.int64)
    head, links = np.zeros((n_states, 1, width + terms.shape[2])), np.zeros((n_states, n_states))
    for state, equation in enumerate(equations):
        ends = np.cumsum([len(equation.linked), len(equation.inputs)])
        of_links, of_inputs, of_products = np.split(equation.weights, ends)
        links[equation.linked, state] = of_links
        head[state, 0, : len(of_inputs)] = of_inputs
        head[state, 0, width : width + len(of_products)] = of_products
        for term, product in enumerate(equation.products):
            terms[: len(product), state, term] = [table[factor] for factor in product]

    turning = any(variable.turn_rate is not None for variable in scaling.variables)
    places = _padded([[place(one) for one in own] for own in inputs])
    arrays = {
        "inputs": places,
        "input_bounds": bounds[:, places % len(owner), None],
        "clipped": np.array([place(factor.input) for factor in clipped], dtype=np.int64),
        "squashed": np.array([place(factor.input) for factor in squashed], dtype=np.int64),
        "clip": bounds[:, [factor.input.channel for factor in clipped], None],
        "squash": np.array([[f.shift for f in squashed], [f.gain for f in squashed]])[..., None],
        "terms": terms,
        "head": head,
        "head_bias": np.array([equation.bias for equation in equations])[:, None, None],
        "units": np.zeros((n_states, 0, width)),
        "unit_bias": np.zeros((n_states, 0, 1)),
        "leak": np.zeros((n_states, 0, 1)),
        "parents": _padded([sorted({one.channel for one in own}) for own in inputs]),
        "encoder": np.zeros((n_states, 0, 0)),
        "links": links,
        "limits": _limits(series),
        "head_shifts": np.zeros((n_states, head.shape[2] + 1, 1)),
    }
    return Mechanisms(
        scaling,
        slots=max_lag + 1,
        warmup=max([1, *(one.lag for own in inputs for one in own)]) + turning,
        **{name: torch.as_tensor(array).contiguous() for name, array in arrays.items()},
    )


def with_units(mechanisms: Mechanisms, units: int, generator: torch.Generator) -> Mechanisms:
    """Give mechanisms that have no learned units some, with no weight yet."""
    old = mechanisms.units
    if old.shape[1]:
        return mechanisms
    return replace(
        mechanisms,
        head=torch.nn.functional.pad(mechanisms.head, (0, units)),
        units=old.new_zeros(len(old), units, old.shape[2]),
        unit_bias=0.7 * torch.randn(len(old), units, 1, generator=generator).to(old),
    )


def with_memory(mechanisms: Mechanisms, cells: int) -> Mechanisms:
    """Give mechanisms that have no memory some cells, from quick to slow, with no weight yet."""
    old, (n_states, width) = mechanisms.head, mechanisms.inputs.shape
    if mechanisms.leak.numel():
        return mechanisms
    pad = torch.nn.functional.pad
    head = torch.cat([pad(old[..., :width], (0, cells)), old[..., width:]], dim=2)
    seen = mechanisms.parents.shape[1] * (1 + len(STRETCH_ENDS))
    return replace(
        mechanisms,
        head=pad(head, (0, 0, 0, cells)),
        head_bias=pad(mechanisms.head_bias, (0, 0, 0, cells)),
        units=pad(mechanisms.units, (0, cells)),
        leak=torch.logspace(-0.6, -1.7, cells).to(old).repeat(n_states, 1)[..., None],
        encoder=old.new_zeros(n_states, cells, seen),
    )


def _padded(lists: Sequence[Sequence[int]]) -> np.ndarray:
    """Pad with -1, which marks a place that is not read."""
    padded = np.full((len(lists), max(1, *map(len, lists))), -1, dtype=np.int64)
    for row, values in zip(padded, lists, strict=True):
        row[: len(values)] = values
    return padded


def _limits(series: Series) -> Float[np.ndarray, "2 state"]:
    """Return each state's stops: an extreme that it rests at, as a full tank does."""
    limits = np.full((2, series.scaling.n_states), [[-FAR], [FAR]])
    for state, carried in enumerate(series.scaling.carried):
        values = series.values[:, state]
        levels, counts = np.unique(values[np.isfinite(values)], return_counts=True)
        if carried:
            limits[:, state] = -1e30, 1e30
            continue
        for side, (end, next_level) in enumerate([(0, 1), (-1, -2)]):
            resting = np.mean((values[1:] == levels[end]) & (values[:-1] == levels[end]))
            if resting > 0.001 and counts[end] > max(10, 3 * counts[next_level]):
                limits[side, state] = levels[end]
    return limits
