"""What a report shows of the dynamics: response curves, held-out forecasts and what-ifs."""

from dataclasses import dataclass

import numpy as np
import polars as pl
import torch
from jaxtyping import Float

from elsewise.core.episodes import Episodes
from elsewise.core.intervention import Intervention
from elsewise.queries.answering import Answerer, Reply
from elsewise.queries.request import Request
from elsewise.training.windows import Split, Windows

MOST_CURVES = 150
_GRID, _CURVE_ROWS = 17, 48
_FORECASTS, _WHATIFS = 3, 6
# A gated edge that adds less than this many standard deviations never opened.
_SHUT = 1e-6


@dataclass(frozen=True)
class Curve:
    """How an effect's next value answers a lasting shift of one cause, in the user's units."""

    cause: int
    effect: int
    levels: Float[np.ndarray, " level"]
    # The 10th percentile, mean and 90th percentile over recorded situations.
    response: Float[np.ndarray, "3 level"]


@dataclass(frozen=True)
class ShownWhatIf:
    """One what-if, and the last row of the state that it moves most."""

    do: str
    start: int
    steps: int
    reply: Reply
    most_moved: dict


@dataclass(frozen=True)
class ReportData:
    curves: list[Curve]
    forecasts: list[pl.DataFrame]
    recorded: Float[np.ndarray, "time state"]
    trials: list[ShownWhatIf]


def gather_exhibits(
    final: Answerer, tested: Answerer, episodes: Episodes, split: Split, horizon: int
) -> ReportData:
    """Question the model on its longest held-out stretch, which `tested` has never seen."""
    forecasts, episode, start = held_out_forecasts(tested, episodes, split.held_out, horizon)
    trials = [_trial(final, episode, start, horizon, cause) for cause in _levers(final)]
    recorded = episode.values[:, : final.scaling.n_states]
    return ReportData(_curves(final, split.everything), forecasts, recorded, trials)


def held_out_forecasts(
    tested: Answerer, episodes: Episodes, held_out: Windows, horizon: int
) -> tuple[list[pl.DataFrame], Episodes, int]:
    """Return successive forecasts of the longest stretch, its episode, and their first step."""
    longest = int(held_out.ahead.argmax())
    count = min(_FORECASTS, int(held_out.ahead[longest]) // horizon)
    row = int(held_out.rows[longest] + (held_out.ahead[longest] - count * horizon) // 2)
    index = int(episodes.episode_of(row))
    episode, start = episodes.select([index]), row - int(episodes.bounds[index])
    forecasts = [
        tested.forecast(episode, Request(start + k * horizon, horizon, None, (), True)).table
        for k in range(count)
    ]
    return forecasts, episode, start


def _levers(answerer: Answerer) -> list[int]:
    """Return the controls that drive most, or else the state that does."""
    graph = answerer.graph.with_causes(len(answerer.layout.variables))
    n_states = answerer.scaling.n_states
    drive = (graph.score * graph.used * graph.across).sum(axis=1)
    ranked = [k for k in np.argsort(-drive, kind="stable").tolist() if drive[k] > 0]
    return [k for k in ranked if k >= n_states][:_WHATIFS] or ranked[:1]


def _trial(
    answerer: Answerer, episode: Episodes, start: int, steps: int, cause: int
) -> ShownWhatIf:
    column, scale = answerer.layout.columns[cause], answerer.scaling.variables[cause]
    now = episode.values[start : start + steps, cause]
    if column.categories:
        other = (int(now[0]) + 1) % len(column.categories)
        do = f"{column.name}={column.categories[other]}"
        change = Intervention(column.name, "=", other)
    else:
        # Half a standard deviation, towards the side that has more room.
        sign = "+" if scale.high - now.max() >= now.min() - scale.low else "-"
        amount = float(f"{sign}{scale.scale / 2:.1g}")
        do = f"{column.name}{sign}={abs(amount):g}"
        change = Intervention(column.name, "+=", amount)
    return show_whatif(answerer, episode, start, steps, change, do)


def show_whatif(
    answerer: Answerer, episodes: Episodes, start: int, steps: int, change: Intervention, do: str
) -> ShownWhatIf:
    """Replay the first of `episodes`. Another may lend a value. `do` is only shown."""
    reply = answerer.whatif(episodes, Request(start, steps, episodes.ids[0], [change], False))
    last = reply.table.tail(answerer.scaling.n_states)
    moved = (last["mean"] - last["recorded"]).abs().to_numpy() / answerer.scaling.scale[: len(last)]
    moved -= 1e30 * (last["variable"] == change.variable).to_numpy()
    return ShownWhatIf(do, start, steps, reply, last.row(int(np.argmax(moved)), named=True))


def _curves(answerer: Answerer, windows: Windows) -> list[Curve]:
    scaling, dynamics = answerer.scaling, answerer.causal
    graph, n_states = answerer.graph.with_causes(len(scaling.variables)), scaling.n_states
    edges = np.argwhere(graph.used & graph.across).tolist()
    edges.sort(key=lambda edge: (not graph.selected[*edge], -graph.score[*edge]))
    rows = torch.cat(windows.evenly(1, _CURVE_ROWS), dim=1)
    curves = []
    for cause, effect in edges[:MOST_CURVES]:
        variable, seen = scaling.variables[cause], windows.series.values[windows.rows, cause]
        if variable.categories:
            levels = np.linspace(0, variable.categories - 1, variable.categories)
        elif wraps := answerer.layout.columns[cause].wraps:
            levels = np.linspace(wraps[0], wraps[1], _GRID) / variable.scale
        else:
            levels = np.linspace(np.quantile(seen, 0.01), np.quantile(seen, 0.99), _GRID)
        # The cause's whole history shifts, so that its speed stays as recorded.
        shifted = rows.repeat(len(levels), 1, 1, 1)
        anchor = 0 if variable.categories else rows[:, -1 - graph.lag[cause, effect], cause, None]
        shifted[..., cause] *= not variable.categories
        shifted[..., cause] += torch.as_tensor(levels)[:, None, None] - anchor
        history, last = shifted.flatten(0, 1)[:, :-1], shifted.flatten(0, 1)[:, -1]
        _, prediction = dynamics.step(
            dynamics.start(history), history[:, -1, :n_states], last[:, n_states:]
        )
        if answerer.hidden:
            # Attention rescales its noise and shares it among states, so its mean is read instead.
            added = dynamics.settle(prediction)[:, effect] - history[:, -1, effect]
        else:
            # With the effect held as recorded, its noise falls by what its mechanism gains.
            added = -dynamics.abduct(prediction, last[:, :n_states])[:, effect]
        added = added.view(len(levels), -1)
        if answerer.hidden and (added - added[0]).abs().max() < _SHUT:
            continue
        gain = (added - added.mean(dim=0)).numpy() * scaling.variables[effect].scale
        low, high = np.quantile(gain, [0.1, 0.9], axis=1)
        response = np.stack([low, gain.mean(axis=1), high])
        curves.append(Curve(cause, effect, levels * variable.scale + variable.centre, response))
    return curves
