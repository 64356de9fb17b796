"""Small systems with known answers."""

from types import SimpleNamespace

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


def drives(seed=0, episodes=250, rows=40, windy=False):
    """Hidden causes with known values: gain -> a, and kick -> b only while u > 0.8.

    With `windy` there is no kick, and u and a drifting wind -> b.
    """
    rng = np.random.default_rng(seed)
    gain, kick = rng.uniform(0.5, 1.5, episodes), rng.uniform(-1, 1, episodes) * (not windy)
    u, wind = rng.normal(size=(episodes, rows)), rng.normal(size=(episodes, rows))
    for step in range(1, rows):
        wind[:, step] = 0.96 * wind[:, step - 1] + 0.28 * wind[:, step]
    noise = 0.1 * rng.normal(size=(2, episodes, rows))

    def run(gain=gain, kick=kick, wind=wind * windy, start=0, earlier=None):
        a, b = noise.copy() if earlier is None else earlier.copy()
        for t in range(start, rows - 1):
            a[:, t + 1] = 0.6 * a[:, t] + gain * u[:, t] + noise[0, :, t + 1]
            pushed = kick * (u[:, t] > 0.8) + 0.3 * wind[:, t] + 0.5 * windy * u[:, t]
            b[:, t + 1] = 0.5 * b[:, t] + pushed + noise[1, :, t + 1]
        return np.stack([a, b])

    states = run()
    columns = {"episode": np.repeat(np.arange(episodes), rows), "u": u.ravel()}
    return SimpleNamespace(
        frame=pl.DataFrame(columns | {"a": states[0].ravel(), "b": states[1].ravel()}),
        **{"gain": gain, "kick": kick, "wind": wind, "u": u, "states": states},
        replay=lambda start, **other: run(start=start, earlier=states, **other),
    )


def hidden_tank():
    """u -> y through two unlogged stages, which only training on free runs models well."""

    def advance(past, draw):
        hidden = 0.9 * past["hidden"][-1] + 0.3 * past["u"][-1]
        clean = 0.8 * past["clean"][-1] + np.tanh(2 * past["hidden"][-1])
        return {"hidden": hidden, "clean": clean, "y": clean + draw()}

    log = simulate(advance, ["hidden", "clean", "y"], "u", 20, noise=0.2, episodes=60)
    return log.drop("hidden", "clean")
