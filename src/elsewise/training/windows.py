"""The windows of recordings that rollouts are trained and judged on."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from elsewise.core.channels import Series

_FEW_WINDOWS = 8


@dataclass(frozen=True, eq=False)
class Windows:
    """Stretches of complete rows that can be predicted, with the history before each."""

    series: Series
    history: int
    # The rows that may be predicted, and how many such rows in a row start at each.
    rows: Int[np.ndarray, " sample"]
    ahead: Int[np.ndarray, " sample"]

    @classmethod
    def of(cls, series: Series, max_lag: int, within: Bool[np.ndarray, " row"]) -> "Windows":
        rows = series.rows_after(max_lag)
        rows = rows[within[rows]]
        last = np.flatnonzero(np.diff(rows, append=-1) != 1)
        index = np.arange(len(rows))
        return cls(series, max_lag + 1, rows, last[np.searchsorted(last, index)] - index + 1)

    def longest(self) -> int:
        """Return the longest horizon that a fair part of the rows allow."""
        return int(np.quantile(self.ahead, 0.6))

    def starts(self, horizon: int, most: int | None = None) -> Int[np.ndarray, " window"]:
        """Return the first predicted rows of windows; with `most`, that many evenly spread."""
        starts = self.rows[self.ahead >= horizon]
        if most is not None and len(starts) > most:
            starts = starts[np.linspace(0, len(starts) - 1, most).astype(int)]
        return starts

    def evenly(self, horizon: int, most: int) -> tuple[Tensor, Tensor]:
        """Cut up to `most` evenly spread windows."""
        return self.cut(self.starts(horizon, most), horizon)

    def cut(
        self, starts: Int[np.ndarray, " window"], horizon: int
    ) -> tuple[Float[Tensor, "window history variable"], Float[Tensor, "window step variable"]]:
        """Return the history and the future of each window. Short histories repeat their first."""
        rows = starts[:, None] + np.arange(-self.history, horizon)
        first = starts - self.series.run_lengths[starts] + 1
        values = torch.as_tensor(self.series.values[np.maximum(rows, first[:, None])])
        return values[:, : self.history], values[:, self.history :]


@dataclass(frozen=True)
class Split:
    training: Windows
    held_out: Windows
    everything: Windows
    # Every row that is held out, those with too little history for a window included.
    held: Bool[np.ndarray, " row"]

    @classmethod
    def of(cls, series: Series, max_lag: int, held: Bool[np.ndarray, " row"]) -> "Split":
        training, held_out, everything = (
            Windows.of(series, max_lag, within) for within in (~held, held, held | True)
        )
        return cls(training, held_out, everything, held)

    def score(self, measure: Callable[[Windows], Tensor], horizon: int) -> Tensor:
        """Return `measure` of the held-out rows.

        When those hold only a few separate windows, they may miss whole regimes. The training rows
        then count too, for at most the share that Efron's .632 rule gives them.
        """
        share = 0.368 / (1 + (len(self.held_out.rows) / horizon / _FEW_WINDOWS) ** 2)
        if share < 0.05:
            return measure(self.held_out)
        return (1 - share) * measure(self.held_out) + share * measure(self.training)
