"""The auxiliary variables, in the forms that contrast and the noise model take."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from elsewise.core.episodes import Episodes

# Every recording has these two, so --auxiliary may name them without a column.
CLOCKS = ("time", "episode")

_MOST_LABELS, _MOST_SEGMENTS = 256, 64
_ROWS_PER_LABEL, _ROWS_PER_SEGMENT = 20, 100
_KNOTS = 6


@dataclass(frozen=True)
class Conditions:
    # Centred indicators of labels, and tents over continuous values.
    design: Float[np.ndarray, "row term"]
    # Rows of like conditions share a class.
    classes: Int[np.ndarray, " row"]
    names: tuple[str, ...]


def conditions_of(
    episodes: Episodes, rows: Int[np.ndarray, " row"], clocks: Sequence[str], with_controls: bool
) -> Conditions:
    """Describe these rows by the auxiliary columns and `clocks`; without either, by time."""
    roles = ("auxiliary", "control") if with_controls else ("auxiliary",)
    episode = episodes.episode_of(rows)
    step = rows - episodes.bounds[episode]
    parts = {
        column.name: _describe(values[rows], bool(column.categories))
        for column, values in zip(episodes.layout.columns, episodes.values.T, strict=True)
        if column.role in roles
    }
    if "episode" in clocks:
        parts["episode"] = _indicators(episode)
    if "time" in clocks or not parts:
        length = max(_ROWS_PER_SEGMENT, len(rows) // _MOST_SEGMENTS)
        if "time" not in clocks and len(rows) >= _ROWS_PER_SEGMENT * len(episodes):
            # Long episodes need not keep one schedule, so each has segments of its own.
            parts["time"] = _indicators(np.arange(len(rows)) // length)
        else:
            parts["time"] = _tents(step, int(np.clip(step.max() // 10, _KNOTS, _MOST_SEGMENTS)))
    classes = np.zeros(len(rows), int)
    for part in sorted(parts.values(), key=lambda part: -part.shape[1]):
        finer = np.unique(classes * part.shape[1] + part.argmax(axis=1), return_inverse=True)[1]
        if finer.max() < _MOST_LABELS:
            classes = finer
    design = np.hstack(list(parts.values()))
    return Conditions(design - design.mean(axis=0), classes, tuple(parts))


def _describe(values: Float[np.ndarray, " row"], text: bool) -> Float[np.ndarray, "row term"]:
    """A column of a few distinct numbers is a label too. An empty cell matches nothing."""
    known = np.isfinite(values)
    if not known.any():
        return np.zeros((len(values), 1), np.float32)
    seen = values[known]
    most = min(_MOST_LABELS, len(seen) // _ROWS_PER_LABEL) if (seen % 1 == 0).all() else _KNOTS
    terms = _indicators(seen) if text or len(np.unique(seen)) <= most else _tents(seen, _KNOTS)
    described = np.zeros((len(values), terms.shape[1]), np.float32)
    described[known] = terms
    return described


def _indicators(labels: np.ndarray) -> Float[np.ndarray, "row term"]:
    """Mark each label. Past the limit, only the commonest have marks of their own."""
    distinct, counts = np.unique(labels, return_counts=True)
    kept = distinct[np.argsort(-counts, kind="stable")[:_MOST_LABELS]]
    return (labels[:, None] == kept).astype(np.float32)


def _tents(values: np.ndarray, count: int) -> Float[np.ndarray, "row term"]:
    knots = np.unique(np.quantile(values, np.linspace(0, 1, count)))
    tents = [np.interp(values, knots, peak) for peak in np.eye(len(knots))]
    return np.stack(tents, axis=1, dtype=np.float32)
