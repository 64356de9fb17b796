"""Small systems with known answers."""

import numpy as np
import polars as pl


def simulate(advance, states, controls=(), rows=1500, seed=0, noise=1.0, episodes=1):
    """Run `advance(past, draw)`, where past["x"][-1] is the row before; controls are white."""
    rng, frames = np.random.default_rng(seed), []
    for episode in range(episodes):
        past = {name: list(0.1 * rng.standard_normal(20)) for name in (*states, *controls)}
        for _ in range(rows):
            new = advance(past, lambda: noise * rng.standard_normal())
            for name, series in past.items():
                series.append(new[name] if name in new else rng.standard_normal())
        frame = pl.DataFrame({name: series[20:] for name, series in past.items()})
        frames.append(frame.with_columns(episode=pl.lit(f"run{episode}")))
    return pl.concat(frames)


def chain(seed=0, rows=300, episodes=6, gain=0.8):
    """u -> a -> b two rows later, and apart from them v -> c."""

    def advance(past, draw):
        return {
            "a": 0.5 * past["a"][-1] + past["u"][-1] + draw(),
            "b": 0.3 * past["b"][-1] + gain * past["a"][-2] + draw(),
            "c": 0.7 * past["c"][-1] - past["v"][-1] + draw(),
        }

    return simulate(advance, "abc", "uv", rows, seed, 0.2, episodes)


def edges(model, column="selected"):
    """Return {(cause, effect): (lag, kind)} for marked edges between different variables."""
    table = model.graph(all=True).table.filter(column, pl.col("cause") != pl.col("effect"))
    return {
        (c, e): (lag, kind) for c, e, lag, kind in table["cause", "effect", "lag", "kind"].rows()
    }


def series(answer, variable, column="mean"):
    return answer.table.filter(variable=variable)[column].to_numpy()


def effect(answer, variable):
    return series(answer, variable) - series(answer, variable, "recorded")
