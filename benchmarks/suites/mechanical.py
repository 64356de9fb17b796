"""Small machines drawn at random, whose episodes differ in up to three hidden quantities."""

import time
import warnings
from typing import Any

import numpy as np
import polars as pl

import elsewise
from benchmarks.suites.suite import HIDDEN_CAP, Bench, Heading, Job, Method, Scores, Suite
from elsewise.sim import metrics

_STEPS, _SUBSTEPS, _PERIOD, _TESTED = 50, 5, 0.1, 100
# The episodes, and the sensors' noise as a share of each state's spread.
_FAMILIES = {"many_clean": (1300, 0.0), "few_noisy": (150, 0.05)}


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


def _measure(options: dict[str, Any], job: Job, bench: Bench) -> list[Scores]:
    episodes, noise = _FAMILIES[job.family]
    log, true = machine(int(job.instance), episodes + _TESTED, noise)
    fitted, tested = log[: episodes * _STEPS], log[episodes * _STEPS :]
    with warnings.catch_warnings(action="ignore", category=elsewise.ElsewiseWarning):
        clock = time.process_time()
        model = elsewise.fit(fitted, controls="push", seed=job.seed, **options)
        scores = {"fit_cpu_seconds": time.process_time() - clock}
        names = model.fitted.manifest.hidden.parameters
        found = model.parameters(tested).table[list(names)].to_numpy() if names else None
    if true.size:
        matched = found is not None and metrics.match_states(true[episodes:], found, rank=True).mcc
        scores |= {"mcc": float(matched)}
    return [scores | {"right": float(len(names) == true.shape[1])}]


MECHANICAL: Suite[dict[str, Any]] = Suite(
    tuple(_FAMILIES),
    lambda family, data: [str(seed) for seed in range(100, 112)],
    {"elsewise": Method(("elsewise `--parameters auto`",), {"parameters": "auto"})},
    _measure,
    tables={
        f"From {episodes:,} episodes with {noise:.0%} noise": [
            Heading("MCC", family, "mcc"),
            Heading("median", family, "mcc", spread=False, summary=np.median),
            Heading("the right number", family, "right", ".0%", spread=False),
            Heading("CPU seconds", family, "fit_cpu_seconds", ".0f", spread=False),
        ]
        for family, (episodes, noise) in _FAMILIES.items()
    },
    cap=HIDDEN_CAP,
)
