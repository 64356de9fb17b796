"""Rough, quick looks at which terms go with a residual. Single precision is enough for them."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from jaxtyping import Float, Float32

from elsewise.graph.features import CLIP, N_CURVES, LaggedColumns, Term, blocks

Residuals = Float32[np.ndarray, "state place"]

# Multiplications that one scan of all products may take; past it, the scan thins its rows.
_PRODUCT_WORK = 1.5e9
_LEAST_ROWS = 800
_GUIDES = 8
_LEAST_BLOCK = 1024


def scan_lags(features: LaggedColumns, residuals: Residuals, max_lag: int) -> list[np.ndarray]:
    """Return chi-squares (state, lag, channel) of straight and of curved terms."""
    table = features.table.reshape(-1, features.table.shape[-1])
    # Moving the residuals, not the table, makes all lags one product.
    padded = np.pad(residuals, ((0, 0), (features.max_lag, max_lag)))
    moved = np.lib.stride_tricks.sliding_window_view(padded, table.shape[1], axis=1)
    sums = np.zeros((len(residuals) * (max_lag + 1), len(table)), np.float32)
    for block in blocks(table.shape[1], len(sums), _LEAST_BLOCK):
        part = np.ascontiguousarray(moved[..., block]).reshape(len(sums), -1)
        sums += np.matmul(part, table[:, block].T)
    squares = sums.reshape(len(residuals), max_lag + 1, -1, 1 + N_CURVES) ** 2 / len(features)
    return [squares[..., 0], squares[..., 1:].sum(axis=-1)]


class Products:
    """Finds the products of two inputs, at lags 1 to `lags`, that go best with a residual.

    Every pair is tried on as many rows as can be afforded. If that is not all, the inputs whose
    size goes with the residual's are also paired with every other, on all rows.
    """

    def __init__(self, features: LaggedColumns, lags: int, n_states: int) -> None:
        self.features, self.lags, self.n_channels = features, lags, len(features.owner)
        self.width = lags * self.n_channels
        self.stride = int(np.ceil(n_states * len(features) * self.width**2 / 2 / _PRODUCT_WORK))

    def likeliest(self, residuals: Residuals, count: int, turn: int) -> list[list[Term]]:
        """Return about `count` for each state. Each `turn` looks at other rows."""
        pairs = []
        if self.stride == 1 or len(self.features) >= _LEAST_ROWS * self.stride:
            pairs.append(self._among_all(residuals, count // min(self.stride, 2), turn))
        if self.stride > 1:
            pairs.append(self._guided(residuals, count // 2))
        return [
            [
                Term(
                    "product", tuple((k % self.n_channels, 1 + k // self.n_channels) for k in pair)
                )
                for pair in own
                if pair[0] != pair[1]
            ]
            for own in np.sort(np.concatenate(pairs, axis=1)).tolist()
        ]

    def _among_all(self, residuals: Residuals, count: int, turn: int) -> np.ndarray:
        places = self.features.places[turn % self.stride :: self.stride]
        inputs, own = self._inputs(places), residuals[:, places]
        own = np.ascontiguousarray((own - own.mean(axis=1, keepdims=True)).T)
        sums = [np.matmul(inputs[k] * inputs[k + 1 :], own) for k in range(self.width)]
        upper = np.triu_indices(self.width, 1)
        squares = np.concatenate(sums).T ** 2 / self._sizes[upper]
        return np.transpose(upper)[largest(squares, count)]

    def _guided(self, residuals: Residuals, count: int) -> np.ndarray:
        tested = self.features.tested.astype(np.float32)
        swell = residuals**2 - tested
        evidence = np.zeros((len(residuals), self.width), np.float32)
        for block, inputs in self._blocks():
            evidence += np.matmul(swell[:, block], (inputs**2).T)
        guides = largest(np.abs(evidence) / np.sqrt(self._sizes.diagonal()), _GUIDES)
        sums = np.zeros((guides.size, self.width), np.float32)
        for block, inputs in self._blocks():
            weighted = inputs[guides]
            weighted *= residuals[:, None, block]
            sums += np.matmul(weighted.reshape(guides.size, -1), inputs.T)
        squares = sums.reshape(*guides.shape, -1) ** 2 / self._sizes[guides]
        guide, other = np.divmod(largest(squares.reshape(len(guides), -1), count), self.width)
        return np.stack([np.take_along_axis(guides, guide, 1), other], axis=-1)

    @cached_property
    def _sizes(self) -> Float[np.ndarray, "input input"]:
        """The variance of each product."""
        second, first = np.zeros((2, self.width, self.width), np.float32)
        for block, inputs in self._blocks():
            inputs *= self.features.tested[block].astype(np.float32)
            first += np.matmul(inputs, inputs.T)
            second += np.matmul(np.square(inputs, out=inputs), inputs.T)
        return (second / len(self.features) - (first / len(self.features)) ** 2).clip(1e-6)

    def _blocks(self) -> Iterator[tuple[slice, np.ndarray]]:
        for block in blocks(self.features.length, 4 * self.width, _LEAST_BLOCK):
            yield block, self._inputs(block)

    def _inputs(self, at: slice | np.ndarray) -> Float32[np.ndarray, "input place"]:
        lines, back = self.features.table[:, 0], self.features.back
        inputs = np.concatenate([lines[:, back(lag, at)] for lag in range(1, self.lags + 1)])
        return np.ascontiguousarray(inputs.clip(-CLIP, CLIP, out=inputs))


def largest(values: Float[np.ndarray, "row entry"], count: int) -> np.ndarray:
    """Return the positions of each row's `count` largest entries, in no order."""
    if values.shape[1] <= count:
        return np.indices(values.shape)[1]
    return np.argpartition(values, -count, axis=1)[:, -count:]
