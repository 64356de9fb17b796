"""What is odd about the values, and will limit what can be learned from them."""

import numpy as np

from elsewise.core.episodes import Episodes
from elsewise.core.errors import counted, listing

# Exact relations show in any sample of rows.
_SAMPLE_ROWS = 20_000


def check_values(episodes: Episodes) -> list[str]:
    """Return one sentence for each kind of doubt."""
    columns = episodes.layout.columns[: len(episodes.layout.variables)]
    values = episodes.variables
    still = ~(np.fmax.reduce(values) > np.fmin.reduce(values))
    notes = _empty_cells(episodes)
    for role, sentence in (
        ("state", "Constant, so without edges, and kept at their value in forecasts: {}."),
        ("control", "These controls never varied, so their effect cannot be learned: {}."),
    ):
        names = [
            c.name for c, fixed in zip(columns, still, strict=True) if fixed and c.role == role
        ]
        if names:
            notes.append(sentence.format(listing(names)))
    if lone := [episodes.ids[k] for k in np.flatnonzero(np.diff(episodes.bounds) == 1)]:
        notes.append(f"These episodes have a single row, so check their labels: {listing(lone)}.")
    if angles := [column.name for column in columns if column.wraps]:
        notes.append(f"Treated as angles that wrap around: {listing(angles)}.")
    return notes + _collinear(episodes) + _leaks(episodes)


def _empty_cells(episodes: Episodes) -> list[str]:
    empty = np.isnan(episodes.variables)
    if not empty.any():
        return []
    names = np.array(episodes.layout.variables)[empty.any(axis=0)]
    rows = empty.any(axis=1)
    return [
        f"Empty or infinite cells in {listing(names)} touch {counted(rows.sum(), 'row')} of "
        f"{len(rows):,} ({rows.mean():.1%})."
    ]


def _sample(episodes: Episodes, window: int) -> np.ndarray:
    rows = np.flatnonzero(episodes.run_lengths >= window)
    if len(rows) > _SAMPLE_ROWS:
        rows = np.random.default_rng(0).choice(rows, _SAMPLE_ROWS, replace=False)
    return rows


def _unit_columns(values: np.ndarray) -> np.ndarray:
    """Centre each column and give it length one; a constant one becomes zero."""
    values = values - values[0]
    values = values / np.maximum(np.abs(values).max(axis=0), np.finfo(float).tiny)
    values -= values.mean(axis=0)
    return values / np.maximum(np.linalg.norm(values, axis=0), np.finfo(float).tiny)


def _collinear(episodes: Episodes) -> list[str]:
    names = np.array(episodes.layout.variables)
    rows = _sample(episodes, 1)
    if len(rows) < len(names) + 3 or len(names) < 2:
        return []
    unit = _unit_columns(episodes.variables[rows])
    spread, directions = np.linalg.eigh(unit.T @ unit)
    # The threshold allows for values rounded to about five digits.
    exact = directions[:, spread < 1e-8]
    linked = np.abs(exact @ exact.T) > 1e-4
    groups: list[set[int]] = []
    for row in linked[linked.sum(axis=1) > 1]:
        group = set(np.flatnonzero(row).tolist())
        touching = [other for other in groups if other & group]
        groups = [other for other in groups if not other & group] + [group.union(*touching)]
    if not groups:
        return []
    shown = "; ".join(listing(names[sorted(group)]) for group in sorted(groups, key=min)[:8])
    more = f"; and {len(groups) - 8} more groups" if len(groups) > 8 else ""
    return [
        "Duplicate or collinear columns, whose effects cannot be told apart: "
        f"{shown}{more}. Consider leaving one of each group out with `ignore`."
    ]


def _leaks(episodes: Episodes) -> list[str]:
    states, controls = episodes.layout.states, episodes.layout.controls
    rows = _sample(episodes, 2)
    if len(rows) < 8 or not controls or not states:
        return []
    before = _unit_columns(episodes.variables[rows - 1])
    after = _unit_columns(episodes.variables[rows, : len(states)])
    unexplained = 1 - (before.T @ after) ** 2
    # A slow state is close to its own next value, and so is anything that tracks it.
    own = np.diagonal(unexplained)
    leaking = (unexplained[len(states) :] < np.minimum(1e-4, 0.01 * own)) & (own > 1e-12)
    pairs = [f"'{controls[c]}' equals the next '{states[s]}'" for c, s in np.argwhere(leaking)]
    if not pairs:
        return []
    return [
        f"A control leaks the answer: {', '.join(pairs[:8])}, units aside. "
        "Forecasts will look better than they are. Record the command, not its result."
    ]
