"""A log without its sensor noise, its bad readings and its gaps."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from elsewise.core.channels import Series
from elsewise.core.episodes import Episodes
from elsewise.core.estimator import NORMAL_90
from elsewise.inference.smoothing import Smoother
from elsewise.statespace.faults import Fault
from elsewise.statespace.findings import left_out


def smooth(
    smoother: Smoother, episodes: Episodes, outputs: Sequence[str]
) -> tuple[pl.DataFrame, tuple[str, ...]]:
    """Return the table of the states and of some controllers' `outputs`, and the warnings."""
    sensors, layout = smoother.sensors, episodes.layout
    found = smoother.infer(Series.of(episodes, sensors.scaling), episodes.bounds).whole
    n = len(layout.states)
    shown, scaling = [*range(n), *map(layout.variables.index, outputs)], sensors.scaling
    recorded, faults = episodes.values[:, shown], found.faults[:, shown]
    mean = scaling.restore(found.signals[:, : len(layout.variables)])[:, shown]
    reach = np.pad(NORMAL_90 * found.spread**0.5 * scaling.scale[:n], ((0, 0), (0, len(outputs))))
    for state, column in enumerate(layout.columns[:n]):
        mean[:, state] = column.wrap(mean[:, state])
    mean = np.where((reach == 0) & (faults == 0) & np.isfinite(recorded), recorded, mean)
    rows = np.arange(len(mean)).repeat(len(shown))
    table = pl.DataFrame(
        {
            "episode": pl.Series(episodes.ids, dtype=pl.String).gather(episodes.episode_of(rows)),
            "step": episodes.steps[rows],
            "variable": pl.Series(layout.variables).gather(np.tile(shown, len(mean))),
            "mean": mean.ravel(),
            "low": (mean - reach).ravel(),
            "high": (mean + reach).ravel(),
            "recorded": recorded.ravel(),
            "rejected": (faults > Fault.HELD).ravel(),
        },
        nan_to_null=True,
    )
    if layout.units:
        table = table.with_columns(
            unit=pl.col("variable").replace_strict(layout.units, default=None)
        )
    return table, episodes.warnings + left_out(found.faults, episodes)
