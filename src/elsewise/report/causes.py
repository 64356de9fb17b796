"""What a report shows of hidden causes: their values, when edges open, and a borrowed value."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from elsewise.core.episodes import Column, Episodes
from elsewise.core.intervention import Intervention
from elsewise.core.system import System
from elsewise.figures.hidden import draw_context, draw_parameters
from elsewise.figures.timeline import draw_timeline
from elsewise.fitted.models import FittedWorld
from elsewise.queries.local import local_edges
from elsewise.report.exhibits import ShownWhatIf, show_whatif
from elsewise.report.templates import drawn
from elsewise.results.tables import context_table, parameter_table
from elsewise.training.devices import one_thread

# The rows that are read in all and of one episode, and those in a timeline.
MOST_ROWS, MOST_EACH, _TIMELINE_ROWS = 40_000, 5000, 300


@dataclass(frozen=True)
class Examples:
    """Tables of a sample of the episodes. All but `parameters` are of the same one."""

    parameters: pl.DataFrame
    smoothed: pl.DataFrame
    online: pl.DataFrame
    # Longer episodes were read only up to `MOST_EACH` rows.
    cut: bool
    timeline: pl.DataFrame | None = None
    trial: ShownWhatIf | None = None


def hidden_section(fitted: FittedWorld, episodes: Episodes) -> dict[str, Any]:
    examples, pictures, hidden = gather_examples(fitted, episodes), {}, fitted.manifest.hidden
    if hidden and hidden.parameters:
        pictures["parameters"] = drawn(lambda: draw_parameters(examples.parameters))
    if hidden and hidden.context:
        pictures["context"] = drawn(lambda: draw_context(examples.smoothed, examples.online))
    if (timeline := examples.timeline) is not None:
        pictures["timeline"] = drawn(lambda: draw_timeline(timeline))
    return {"examples": examples, "pictures": pictures, "most_each": MOST_EACH}


def gather_examples(fitted: FittedWorld, shown: Episodes) -> Examples:
    system, episodes = fitted.system(hidden=True), _sample(shown)
    hidden = system.hidden
    assert hidden is not None
    with one_thread():
        parameters = parameter_table(system.infer(episodes), hidden, episodes)
        index = _clearest(episodes, parameters)
        own = episodes.select([index])
        posterior = system.infer(own)
        smoothed, online = (context_table(posterior, hidden, own, mode) for mode in (False, True))
        cut = bool(np.diff(shown.bounds).max() > MOST_EACH)
        examples = Examples(parameters, smoothed, online, cut)
        stop = int(own.run_lengths.argmax()) + 1
        first = stop - int(own.run_lengths.max())
        if stop - first <= system.dynamics.history:
            return examples
        middle = (first + stop) // 2
        begin = max(0, min(middle - _TIMELINE_ROWS // 2, len(own.values) - _TIMELINE_ROWS))
        steps = range(begin, min(begin + _TIMELINE_ROWS, len(own.values)))
        timeline = local_edges(system, _cropped(own, [steps])).with_columns(pl.col("step") + begin)
        trial = None
        if hidden.causes and fitted.manifest.dynamics:
            first += system.dynamics.warmup
            length = min(fitted.dynamics.held_out.horizon, stop - first)
            start = (first + stop - length) // 2
            trial = _borrow(system, episodes, parameters, index, range(start, start + length))
    return replace(examples, timeline=timeline, trial=trial)


def _sample(episodes: Episodes) -> Episodes:
    """Keep about `MOST_ROWS` rows, of episodes from all over the recordings."""
    lengths = np.diff(episodes.bounds).clip(max=MOST_EACH)
    order = np.random.default_rng(0).permutation(len(episodes))
    kept = np.sort(order[lengths[order].cumsum() <= MOST_ROWS]).tolist()
    return _cropped(episodes.select(kept), [range(lengths[k]) for k in kept])


def _cropped(episodes: Episodes, steps: Sequence[range]) -> Episodes:
    starts = zip(episodes.bounds, steps, strict=False)
    rows = np.concatenate([start + np.arange(own.start, own.stop) for start, own in starts])
    return replace(
        episodes,
        values=episodes.values[rows],
        bounds=np.cumsum([0, *map(len, steps)]),
        after_pause=episodes.after_pause[rows],
        warnings=(),
        footage=(),
    )


def _clearest(episodes: Episodes, parameters: pl.DataFrame) -> int:
    """Of the episodes with a long unbroken stretch, pick the one that shows its parameters best."""
    stretches = np.maximum.reduceat(episodes.run_lengths, episodes.bounds[:-1])
    spread = sum(column.to_numpy() for column in parameters.select(pl.selectors.starts_with("sd_")))
    return int(np.argmin(np.where(2 * stretches > stretches.max(), spread, np.inf)))


def _borrow(
    system: System, episodes: Episodes, parameters: pl.DataFrame, index: int, steps: range
) -> ShownWhatIf:
    """Take the first hidden cause from the episode that differs most, or else shift it by 1."""
    assert system.hidden is not None
    name = system.hidden.names[0]
    if system.hidden.parameters:
        gaps = (parameters[name] - parameters[name][index]).abs().to_numpy(writable=True)
    else:
        context = system.infer(episodes).context.mean[:, 0].numpy()
        # An episode that ends sooner lends its last value.
        rows = np.minimum(episodes.bounds[:-1, None] + steps, episodes.bounds[1:, None] - 1)
        gaps = np.square(context[rows] - context[rows[index]]).sum(axis=1)
    gaps *= [_can_lend(label) for label in episodes.ids]
    if gaps.max() > 0:
        lender = int(gaps.argmax())
        do, chosen = f"{name}=episode:{episodes.ids[lender]}", [index, lender]
    else:
        do, chosen = f"{name}+=1", [index]
    change, shown = (
        Intervention.parse(do, [Column(name=name, role="state")]),
        episodes.select(chosen),
    )
    return show_whatif(system, shown, steps.start, len(steps), change, do)


def _can_lend(label: str) -> bool:
    """Say whether `--do` can spell an episode's label."""
    return bool(label) and label == label.strip() and not {"=", "@"} & set(label)
