"""When which action happened in a video."""

from collections.abc import Iterator
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.ndimage import gaussian_filter1d
from scipy.special import softmax

from elsewise.deltas.classifier import Compare

# The frames that are looked at in one window's length.
LOOKS = 4
# An action lasts from this share of its change until so much is left.
_BEGUN = 0.1
# Only some of the windows around a brief motion show it, so this share of none's chance will do.
_LIKELY = 0.25


class Event(NamedTuple):
    # The last look before it, and the first after it.
    start: int
    end: int
    action: int
    logits: Float[np.ndarray, " action"]


def find_events(compare: Compare, looks: int) -> list[Event]:
    """A sliding window finds where something changes. Each such stretch is then named from its
    two ends, since pictures of half an action were never trained on."""
    if looks < 2:
        return []
    span = min(LOOKS, looks - 1)
    logits = compare(np.arange(looks - span)[:, None] + [0, span]).logits
    none = logits.shape[1] - 1

    def named(start: int, end: int) -> Event:
        own = compare(np.array([[start, end]])).logits[0]
        return Event(start, end, int(own.argmax()), own)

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


def find_motions(compare: Compare, looks: int, span: int, temperature: float) -> list[Event]:
    """A motion shows while it lasts, and not from two ends that lie far apart.

    So neighbouring windows of `span` looks vote, and an event is a run of them that agree.
    """
    if looks < 2:
        return []
    span = min(span, looks - 1)
    logits = compare(np.arange(looks - span)[:, None] + [0, span]).logits
    chances = gaussian_filter1d(softmax(logits / temperature, axis=1), span / 3, axis=0)
    none, events = chances.shape[1] - 1, []
    names = np.where(chances[:, :none].max(1) > _LIKELY * chances[:, none], 0, none)
    names = np.maximum(names, chances[:, :none].argmax(1))
    for action, group in groupby(range(len(names)), names.__getitem__):
        if len(run := list(group)) > 1 and action != none:
            mean = temperature * np.log(chances[run].mean(0).clip(1e-30))
            events.append(Event(run[0] + span // 2, run[-1] + span // 2 + 1, int(action), mean))
    return events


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
