"""The graph and the assessment as tables in the user's names."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from elsewise.core.assessment import Assessment
from elsewise.core.episodes import Episodes, Layout
from elsewise.core.graph import Graph, Kind


def edge_table(graph: Graph, causes: Sequence[str]) -> pl.DataFrame:
    """List every cause against every state, by falling score; own pasts come last."""
    cause, effect = np.indices(graph.lag.shape).reshape(2, -1)
    names = pl.Series(causes)
    return pl.DataFrame(
        {
            "cause": names.gather(cause),
            "effect": names.gather(effect),
            "lag": graph.lag.ravel(),
            "kind": pl.Series([kind.label for kind in Kind]).gather(graph.kind.ravel()),
            "score": graph.score.ravel(),
            "strength": graph.strength.ravel(),
            "p_value": graph.p_value.ravel(),
            "selected": graph.selected.ravel(),
            "used": graph.used.ravel(),
        }
    ).sort(pl.col("cause") != pl.col("effect"), "score", descending=True, maintain_order=True)


def state_table(states: np.ndarray, names: list[str], episodes: Episodes) -> pl.DataFrame:
    """List each row's states, by episode and step."""
    episode = episodes.episode_of(np.arange(len(states)))
    columns = {
        "episode": pl.Series(episodes.ids, dtype=pl.String).gather(episode),
        "step": np.arange(len(states)) - episodes.bounds[episode],
    }
    names = [f"{name} (state)" if name in columns else name for name in names]
    return pl.DataFrame(columns | dict(zip(names, states.T, strict=True)), nan_to_null=True)


def check_table(found: Assessment, reference: Assessment, layout: Layout) -> pl.DataFrame:
    """List each state's figures on new recordings, judged against those on held-out ones."""
    table = pl.DataFrame(
        {
            "variable": name,
            "steps": found.horizon,
            "error": new.error,
            "baseline_error": new.baseline_error,
            "coverage": new.coverage,
            "noise_ratio": new.noise / old.noise,
            "changed": new.changed_from(old),
        }
        for name, new, old in zip(layout.states, found.states, reference.states, strict=True)
    )
    units = pl.Series("unit", [layout.units.get(name) for name in layout.states], pl.String)
    return table.with_columns(units) if layout.units else table
