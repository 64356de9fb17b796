"""A few measured values, each at one step of an episode."""

from typing import Any

import numpy as np
from jaxtyping import Float, Int

from elsewise.core.episodes import Episodes
from elsewise.core.errors import ElsewiseError, match_name
from elsewise.recordings.joining import respell
from elsewise.recordings.keys import counts_frames, find_episode_column
from elsewise.recordings.labels import as_labels
from elsewise.recordings.numbers import is_text, parse_numbers, refuse_words
from elsewise.recordings.opening import Opening
from elsewise.recordings.sources import flatten, load_sources
from elsewise.recordings.table import Stack
from elsewise.recordings.video.cameras import CameraChoice
from elsewise.recordings.video.clips import plain_label

_FORM = "Give it the columns episode, step, and one for each quantity, such as 'height (m)'."


def read_measurements(
    source: Any, episodes: Episodes
) -> tuple[Int[np.ndarray, " measurement"], dict[str, Float[np.ndarray, " measurement"]]]:
    """Return each measurement's row in `episodes`, and each quantity's values."""
    tables, _ = load_sources(flatten([source]), Opening(CameraChoice.of("none")), [])
    stack = Stack(respell(tables))
    step = next(filter(counts_frames, stack.names), None)
    label = find_episode_column(stack, ())
    if step is None or (label is None and len(episodes) > 1):
        raise ElsewiseError(f"{stack.name} names no {'episode' if step else 'step'}. {_FORM}")
    measured = {}
    for name in stack.names:
        values, words = parse_numbers(stack, name)
        unnamed = any(name in table.unnamed for table in stack.tables)
        if name == step or not (
            name == label or unnamed or is_text(stack.column(name), values, words)
        ):
            refuse_words(stack, name, words)
            measured[name] = values
    steps = measured.pop(step)
    measured = {name: values for name, values in measured.items() if np.isfinite(values).any()}
    if not measured:
        raise ElsewiseError(f"{stack.name} holds no column of plain numbers to use. {_FORM}")

    ids = {plain_label(own): k for k, own in enumerate(episodes.ids)}
    ids |= {own: k for k, own in enumerate(episodes.ids)}
    labels = as_labels(stack.column(label)).forward_fill() if label else episodes.ids * len(steps)
    rows = []
    for row, (given, number) in enumerate(zip(labels, steps, strict=True)):
        key = next((key for key in (given, plain_label(given or "")) if key in ids), None)
        episode = ids[key or match_name(given or "", episodes.ids, stack.where(row), "the data")]
        first, stop = episodes.bounds[episode : episode + 2]
        if not (0 <= number < stop - first and number % 1 == 0):
            raise ElsewiseError(
                f"{stack.where(row)}: '{step}' should be a whole number from 0 to "
                f"{stop - first - 1}, not {number:g}."
            )
        rows.append(first + int(number))
    return np.array(rows), measured
