"""The terms that a closed-form mechanism is chosen from."""

from collections.abc import Sequence
from functools import reduce
from itertools import combinations, combinations_with_replacement
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from elsewise.core.channels import Series

# Powers follow an input this far past its recorded range, as a share of it, then level off.
_MARGIN = 0.3
_CUBIC_INPUTS = 8
_BEND_QUANTILES = (0.05, 0.2, 0.35, 0.5, 0.65, 0.8, 0.95)


class Input(NamedTuple):
    channel: int
    lag: int


class Factor(NamedTuple):
    """An input, clipped; or with a gain, squashed as tanh(shift + gain * input)."""

    input: Input
    gain: float = 0.0
    shift: float = 0.0


Product = tuple[Factor, ...]


class Dictionary:
    """Evaluates inputs and products on recordings."""

    def __init__(self, series: Series) -> None:
        self.channels = np.ascontiguousarray(series.channels.T)
        complete = self.channels[:, series.run_lengths > 0]
        low, high = complete.min(axis=1), complete.max(axis=1)
        self.bounds = np.stack([low - _MARGIN * (high - low), high + _MARGIN * (high - low)])
        self.bends = np.quantile(complete, _BEND_QUANTILES, axis=1).T

    def products(self, inputs: Sequence[Input]) -> list[Product]:
        """Offer polynomials up to cubic, steps, bumps and saturating products of `inputs`."""
        plain = [Factor(one) for one in inputs]
        offered: list[Product] = [*combinations_with_replacement(plain, 2)]
        offered += combinations_with_replacement(plain[:_CUBIC_INPUTS], 3)
        soft = [Factor(one, 1.0) for one in inputs[:_CUBIC_INPUTS]]
        offered += combinations(soft, 2)
        for one in inputs:
            bends = np.unique(self.bends[one.channel]).tolist()
            steps = [Factor(one, 1.8, -1.8 * bend) for bend in bends]
            central = [
                Factor(one, gain, -gain * bends[len(bends) // 2]) for gain in (0.35, 0.6, 1.1, 3.5)
            ]
            offered += [(step,) * power for step in steps + central for power in (1, 2)]
            # Times the input itself, a step makes a kink, as friction and contact do.
            offered += [(Factor(one), step) for step in steps[::3] + central[2:]]
        return offered

    def columns(
        self, inputs: Sequence[Input], products: Sequence[Product], rows: Int[np.ndarray, " sample"]
    ) -> Float[np.ndarray, "column sample"]:
        """Return the inputs and then the products, on `rows`."""
        columns = np.empty((len(inputs) + len(products), len(rows)))
        for column, (channel, lag) in zip(columns, inputs, strict=False):
            column[:] = self.channels[channel, rows - lag]
        values = {}
        for factor in {factor for product in products for factor in product}:
            value = self.channels[factor.input.channel, rows - factor.input.lag]
            values[factor] = np.tanh(factor.shift + factor.gain * value) if factor.gain else value
        for column, product in zip(columns[len(inputs) :], products, strict=True):
            column[:] = reduce(np.multiply, [values[factor] for factor in product])
        return columns
