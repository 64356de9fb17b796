"""The plain way to hidden parameters: fit each episode by itself, and unmix what differs."""

import numpy as np
import polars as pl
from sklearn.decomposition import FastICA

LAWS = "a linear law for each episode, then ICA, told the number"


def unmixed_laws(log: pl.DataFrame, controls: list[str], fitted: int, count: int) -> np.ndarray:
    """Return `count` components of the episodes after the first `fitted`. All are as long."""
    columns = log.drop("episode", "time", "step", strict=False)
    runs = columns.select((pl.all() - pl.all().mean()) / pl.all().std()).to_numpy()
    runs = runs.reshape(log["episode"].n_unique(), -1, columns.width)
    inputs = np.pad(runs[:, :-1], ((0, 0), (0, 0), (0, 1)), constant_values=1)
    outputs = runs[:, 1:, [name not in controls for name in columns.columns]]
    pooled = np.concatenate(inputs[:fitted])
    left = outputs - inputs @ np.linalg.lstsq(pooled, np.concatenate(outputs[:fitted]))[0]
    moments = pooled.T @ pooled / len(pooled) + 1e-4 * np.eye(pooled.shape[1])
    white = inputs @ np.linalg.inv(np.linalg.cholesky(moments)).T
    shrunk = white.mT @ white + 0.3 * white.shape[1] * np.eye(white.shape[2])
    laws = np.linalg.solve(shrunk, white.mT @ (left / left.std(axis=(0, 1)).clip(1e-4)))
    laws = laws.reshape(len(laws), -1)
    return FastICA(count, random_state=0).fit(laws[:fitted]).transform(laws[fitted:])
