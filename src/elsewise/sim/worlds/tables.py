"""Episodes of equal length as one table, and back."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from jaxtyping import Float

Values = Float[np.ndarray, "episode time state"]


def to_frame(values: Values, names: Sequence[str]) -> pl.DataFrame:
    """Return the table of a log: episode, time, then the named columns."""
    return step_table(values, names).rename({"step": "time"})


def step_table(values: Values, states: Sequence[str], start: int = 0) -> pl.DataFrame:
    episode, step = np.indices(values.shape[:2]).reshape(2, -1)
    columns = dict(zip(states, values.reshape(len(step), -1).T, strict=True))
    return pl.DataFrame({"episode": episode, "step": start + step, **columns})


def step_values(table: pl.DataFrame, episodes: int, steps: int, states: Sequence[str]) -> Values:
    rows = table.sort("episode", "step").select(states).cast(pl.Float64).drop_nulls()
    if len(rows) != episodes * steps:
        raise ValueError(f"it has {len(rows):,} whole rows where {episodes * steps:,} belong")
    return rows.to_numpy().reshape(episodes, steps, -1)
