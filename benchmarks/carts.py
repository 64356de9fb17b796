"""Small machines drawn at random, whose episodes differ in up to three hidden quantities."""

import numpy as np
import polars as pl

_STEPS, _SUBSTEPS, _PERIOD = 50, 5, 0.1


def machine(seed: int, episodes: int, noise: float) -> tuple[pl.DataFrame, np.ndarray]:
    """Return a log of two or three carts on springs, and each episode's hidden quantities.

    The first cart is pushed. Drag is partly quadratic, and the last cart may hit a padded stop.
    Seed k hides k % 4 of the springs, the drags, the push's gain and the stop's damping.
    """
    rng = np.random.default_rng(seed)
    carts = int(rng.integers(2, 4))
    usual = np.r_[rng.uniform(3, 12, carts), rng.uniform(0.4, 1.2, carts), rng.uniform(2, 5), 8.0]
    hidden = rng.choice(len(usual), seed % 4, replace=False)
    values = np.tile(usual, (episodes, 1))
    values[:, hidden] *= np.exp(rng.uniform(-0.6, 0.6, (episodes, len(hidden))))
    springs, drags, gain, pad = np.split(values, [carts, 2 * carts, -1], axis=1)
    curved, stop = rng.uniform(0, 0.5), rng.uniform(0.7, 1.1)
    x, v, rows = rng.normal(0, 0.4, (episodes, carts)), rng.normal(0, 1, (episodes, carts)), []
    for push in rng.normal(size=(_STEPS // 5, episodes, 1)).repeat(5, axis=0):
        rows.append(np.hstack([x, v, push]))
        gust = rng.normal(0, 0.15, x.shape)
        for _ in range(_SUBSTEPS):
            pulls = springs * np.diff(x, axis=1, prepend=0)
            force = np.diff(pulls, axis=1, append=0) - drags * v * (1 + curved * abs(v)) + gust
            force[:, :1] += gain * push
            force[:, -1:] -= (x[:, -1:] > stop) * (100 * (x[:, -1:] - stop) + pad * v[:, -1:])
            v = v + force * _PERIOD / _SUBSTEPS
            x = x + v * _PERIOD / _SUBSTEPS
    table = np.stack(rows, axis=1).reshape(episodes * _STEPS, -1)
    table[:, :-1] += noise * table[:, :-1].std(axis=0) * rng.normal(size=table[:, :-1].shape)
    names = [*(f"{kind}{k}" for kind in "xv" for k in range(carts)), "push"]
    log = pl.DataFrame(table, names, orient="row")
    return log.with_columns(episode=np.arange(episodes).repeat(_STEPS)), values[:, hidden]
