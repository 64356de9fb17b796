"""When which action happened in a video."""

from collections.abc import Callable, Iterator
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from elsewise.deltas.classifier import Classification

# The frames that are looked at in one window's length.
LOOKS = 4
# An action lasts from this share of its change until so much is left.
_BEGUN = 0.1

# Reads the change between frames, given their positions among those that are looked at.
Compare = Callable[[Int[np.ndarray, "pair 2"]], Classification]


class Event(NamedTuple):
    # The last look before it, and the first after it.
    start: int
    end: int
    logits: Float[np.ndarray, " action"]

    @property
    def action(self) -> int:
        return int(self.logits.argmax())


def find_events(compare: Compare, looks: int) -> list[Event]:
    """A sliding window finds where something changes. Each such stretch is then named from its
    two ends, since pictures of half an action were never trained on."""
    if looks < 2:
        return []
    span = min(LOOKS, looks - 1)
    logits = compare(np.arange(looks - span)[:, None] + [0, span]).logits
    none = logits.shape[1] - 1

    def named(start: int, end: int) -> Event:
        return Event(start, end, compare(np.array([[start, end]])).logits[0])

    events: list[Event] = []
    for start, end in _stretches(logits.argmax(1), none, span):
        event = named(start, end)
        if events and events[-1].end >= start and events[-1].action == event.action:
            whole = named(events[-1].start, end)
            event = whole if whole.action == event.action and events.pop() else event
        if event.action != none:
            events.append(event)
    timed = [_timed(compare, event) for event in events]
    # Windows overlap, and actions may not.
    starts = [max(now.start, last.end) for last, now in pairwise(timed)]
    clipped = [now._replace(start=start) for now, start in zip(timed[1:], starts, strict=True)]
    return [event for event in timed[:1] + clipped if event.start < event.end]


def _stretches(names: np.ndarray, none: int, span: int) -> Iterator[tuple[int, int]]:
    """Yield the first and last look of each run of busy windows, cut where its action changes."""
    for busy, group in groupby(range(len(names)), lambda window: names[window] != none):
        windows = list(group)
        # A change that is real shows in every window that spans it.
        if not busy or len(windows) < min(2, windows[0] + 1, len(names) - windows[-1]):
            continue
        runs = [list(run) for _, run in groupby(windows, names.__getitem__)]
        steady = [run for run in runs if len(run) >= span - 1]
        cuts = [
            (a[-1] + span + b[0]) // 2 for a, b in pairwise(steady) if names[a[0]] != names[b[0]]
        ]
        yield from pairwise([windows[0], *cuts, windows[-1] + span])


def _timed(compare: Compare, event: Event) -> Event:
    """Narrow an event to the looks between which its embedding grows."""
    looks = np.arange(event.start, event.end + 1)
    path = compare(np.column_stack([np.full_like(looks, event.start), looks])).embeddings
    done = path @ path[-1] / max(path[-1] @ path[-1], 1e-12)
    half = max(1, int(np.argmax(done >= 0.5)))
    start = np.flatnonzero(done[:half] <= _BEGUN)[-1]
    end = half + np.argmax(done[half:] >= 1 - _BEGUN)
    return event._replace(start=int(looks[start]), end=int(looks[end]))
