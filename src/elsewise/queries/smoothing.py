"""A log without its sensor noise, its bad readings and its gaps."""

import numpy as np
import polars as pl

from elsewise.core.episodes import Episodes
from elsewise.inference.smoothing import Smoother
from elsewise.queries.forecast import NORMAL_90
from elsewise.statespace.faults import Fault
from elsewise.statespace.findings import left_out


def smooth(smoother: Smoother, episodes: Episodes) -> tuple[pl.DataFrame, tuple[str, ...]]:
    """Return the table, and the warnings."""
    sensors, layout = smoother.sensors, episodes.layout
    found, n = sensors.estimate(sensors.read(episodes)), len(layout.states)
    recorded, scaling = episodes.values[:, :n], sensors.scaling
    mean, reach = (
        scaling.restore(found.signals[:, :n]),
        NORMAL_90 * found.spread**0.5 * scaling.scale[:n],
    )
    for state, column in enumerate(layout.columns[:n]):
        mean[:, state] = column.wrap(mean[:, state])
    mean = np.where(
        (reach == 0) & (found.faults[:, :n] == 0) & np.isfinite(recorded), recorded, mean
    )
    rows = np.arange(len(mean)).repeat(n)
    table = pl.DataFrame(
        {
            "episode": pl.Series(episodes.ids, dtype=pl.String).gather(episodes.episode_of(rows)),
            "step": episodes.steps[rows],
            "variable": pl.Series(layout.states).gather(np.tile(np.arange(n), len(mean))),
            "mean": mean.ravel(),
            "low": (mean - reach).ravel(),
            "high": (mean + reach).ravel(),
            "recorded": recorded.ravel(),
            "rejected": (found.faults[:, :n] > Fault.HELD).ravel(),
        },
        nan_to_null=True,
    )
    if layout.units:
        table = table.with_columns(
            unit=pl.col("variable").replace_strict(layout.units, default=None)
        )
    return table, episodes.warnings + left_out(found.faults, episodes)
