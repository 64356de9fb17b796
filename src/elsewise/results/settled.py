"""Adds to an answer the coordinates that follow from its states."""

from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from elsewise.core.episodes import Episodes
from elsewise.core.estimator import NORMAL_90

if TYPE_CHECKING:
    from elsewise.observation.tracks.observation import TrackedThings

# Places within a band at which the others are worked out, since they may peak inside it.
_GRID = np.linspace(0, 1, 7)


def with_settled(
    table: pl.DataFrame, tracks: "TrackedThings", recordings: Episodes
) -> pl.DataFrame:
    """A what-if keeps how far each reading lay off its curve. A forecast's band allows for that."""
    if not tracks.spec.settled:
        return table
    count = len(tracks.layout.states)
    rows = table.filter(pl.col("variable").is_in(tracks.layout.states))
    keys = rows.gather_every(count)
    mean, low, high = (rows[own].to_numpy().reshape(-1, count) for own in ("mean", "low", "high"))
    centre, reach = tracks.settled(mean), np.zeros((2, len(keys), len(tracks.spec.settled)))
    # Each state crosses its band in turn, and their reaches add.
    for state in range(count):
        trials = np.tile(mean, (len(_GRID), 1, 1))
        trials[..., state] = low[:, state] + np.outer(_GRID, (high - low)[:, state])
        moved = (
            tracks.settled(trials.reshape(-1, count)).reshape(len(_GRID), *centre.shape) - centre
        )
        reach += -moved.min(axis=0).clip(max=0), moved.max(axis=0).clip(0)
    numbers = {}
    if "recorded" in table:
        firsts = keys["episode"].replace_strict(
            dict(zip(recordings.ids, recordings.bounds.tolist(), strict=False))
        )
        numbers["recorded"] = read = tracks.settled_readings(recordings)[
            (firsts + keys["step"]).to_numpy()
        ]
        change = centre - tracks.settled(rows["recorded"].to_numpy().reshape(-1, count))
        centre = np.where(np.isnan(read + change), centre, read + change)
    else:
        reach = np.hypot(reach, NORMAL_90 * tracks.scatter)
    numbers |= {"mean": centre, "low": centre - reach[0], "high": centre + reach[1]}
    added = (
        keys.with_columns(
            (pl.Series(key, own[:, k], nan_to_null=True) for key, own in numbers.items()),
            variable=pl.lit(name),
            unit=pl.lit(tracks.spec.unit_of(name)),
        )
        for k, (name, _) in enumerate(tracks.spec.settled)
    )
    order = pl.col("episode").cast(pl.Enum(table["episode"].unique(maintain_order=True)))
    return pl.concat([table, *added]).sort(order, "step", maintain_order=True)
