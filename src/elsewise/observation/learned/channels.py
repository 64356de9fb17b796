"""Mixed sensor channels as features. They need no backbone."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float

from elsewise.core.episodes import Episodes, Layout


@dataclass(frozen=True, eq=False)
class ChannelScale:
    """Brings every channel to unit spread, so that units make no difference."""

    centre: Float[np.ndarray, " feature"]
    spread: Float[np.ndarray, " feature"]

    @classmethod
    def of(cls, episodes: Episodes) -> "ChannelScale":
        values = _unwrapped(episodes.layout, episodes.values)
        varies = np.nanmax(values, axis=0) > np.nanmin(values, axis=0)
        return cls(np.nanmean(values, axis=0), np.where(varies, np.nanstd(values, axis=0), np.inf))

    def features(self, episodes: Episodes) -> "Channels":
        return Channels(self.scaled(episodes.layout, episodes.values))

    def scaled(self, layout: Layout, rows: np.ndarray) -> Float[np.ndarray, "row feature"]:
        return (_unwrapped(layout, rows) - self.centre) / self.spread


class Channels:
    """A row of features per row. One with an empty cell has NaN."""

    def __init__(self, values: Float[np.ndarray, "row feature"]) -> None:
        self._values, self.width = values, values.shape[1]

    @property
    def complete(self) -> Bool[np.ndarray, " row"]:
        return np.isfinite(self._values).all(axis=1)

    def take(self, rows: np.ndarray) -> np.ndarray:
        return self._values[rows]

    def chunks(self, size: int) -> Iterator[np.ndarray]:
        return iter(np.split(self._values, range(size, len(self._values), size)))


def _unwrapped(layout: Layout, rows: np.ndarray) -> Float[np.ndarray, "row feature"]:
    """Return the state columns, with each angle as its sine and cosine."""
    features = []
    for column, values in zip(layout.columns, rows.T, strict=False):
        if column.role == "state" and column.wraps:
            angle = values * 2 * np.pi / (column.wraps[1] - column.wraps[0])
            features += [np.sin(angle), np.cos(angle)]
        elif column.role == "state":
            features.append(values)
    return np.stack(features, axis=1)
