"""What a report shows of the dynamics: response curves, held-out forecasts and what-ifs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
import torch
from jaxtyping import Float

from elsewise.core.channels import Series
from elsewise.core.episodes import Episodes
from elsewise.core.graph import controllers_of
from elsewise.core.intervention import Intervention
from elsewise.core.sensors import BadStretch
from elsewise.core.split import Mask
from elsewise.core.system import System
from elsewise.fitted.manifest import DynamicsSummary
from elsewise.inference.smoothing import StatePosterior
from elsewise.queries.answering import forecast, whatif
from elsewise.queries.request import Request
from elsewise.report.plots import Plot, answer_plots, held_out_plots
from elsewise.results.results import Answer
from elsewise.statespace.findings import bad_stretches
from elsewise.training.devices import one_thread
from elsewise.training.windows import Split, Windows

MOST_CURVES, MOST_REJECTED = 150, 300
_GRID, _CURVE_ROWS = 17, 48
_FORECASTS, _WHATIFS = 3, 6
# An edge that adds less than this many standard deviations, as one that never opens, has no curve.
_IDLE = 1e-4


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
    answer: Answer
    most_moved: dict
    episodes: Episodes
    react: Sequence[str] = ()

    @property
    def plots(self) -> list[Plot]:
        return answer_plots(self.answer.table, self.episodes, "what-if")


@dataclass(frozen=True)
class ReportData:
    curves: list[Curve]
    forecasts: list[Plot]
    trials: list[ShownWhatIf]
    rejected: list[BadStretch]


def gather(
    system: System, summary: DynamicsSummary, episodes: Episodes, unseen: Mask, blind: bool
) -> ReportData:
    """Ask about the longest `unseen` stretch. With `blind`, forecasts precede the refit."""
    posterior, rejected = system.infer(episodes), []
    if isinstance(posterior, StatePosterior):
        rejected = bad_stretches(posterior.faults, episodes, MOST_REJECTED)
    states = posterior.states(Series.of(episodes, system.scaling))
    split = Split.of(states, summary.slots - 1, unseen)
    horizon, tested = summary.held_out.horizon, system.blind if blind else system
    forecasts, episode, start = _forecasts(tested, episodes, split.held_out, horizon)
    plots = held_out_plots(forecasts, episode)
    if summary.kind == "objects":
        # Every keypoint may move every other, and films show their what-ifs.
        return ReportData([], plots, [], rejected)
    trials = [_trial(system, episode, start, horizon, cause) for cause in _levers(system)]
    with one_thread():
        return ReportData(_curves(system, split.everything), plots, trials, rejected)


def _forecasts(
    tested: System, episodes: Episodes, held_out: Windows, horizon: int
) -> tuple[list[pl.DataFrame], Episodes, int]:
    """Return successive forecasts of the longest stretch, its episode, and their first step."""
    longest = int(held_out.ahead.argmax())
    count = min(_FORECASTS, int(held_out.ahead[longest]) // horizon)
    row = int(held_out.rows[longest] + (held_out.ahead[longest] - count * horizon) // 2)
    index = int(episodes.episode_of(row))
    episode, start = episodes.select([index]), row - int(episodes.bounds[index])
    forecasts = [
        forecast(tested, episode, Request(start + k * horizon, horizon, None, (), True)).table
        for k in range(count)
    ]
    return forecasts, episode, start


def _levers(system: System) -> list[int]:
    """Return the loops' inputs and the controls that drive most, or else the state that does."""
    graph = system.graph.with_causes(len(system.layout.variables))
    n_states = system.scaling.n_states
    drive = (graph.score * graph.used * graph.across).sum(axis=1)
    ranked = [k for k in np.argsort(-drive, kind="stable").tolist() if drive[k] > 0]
    looped = [k for k, own in enumerate(system.layout.columns) if own.looped]
    return [*dict.fromkeys([*looped, *(k for k in ranked if k >= n_states)])][:_WHATIFS] or ranked[
        :1
    ]


def _trial(system: System, episode: Episodes, start: int, steps: int, cause: int) -> ShownWhatIf:
    column, scale = system.layout.columns[cause], system.scaling.variables[cause]
    now = episode.values[start : start + steps, cause]
    now = np.append(now[np.isfinite(now)], [scale.centre] * bool(np.isnan(now).all()))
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
    react = [
        own.output
        for own in controllers_of(system.controls)
        if own.output != column.name and not own.policy
    ]
    return show_whatif(system, episode, start, steps, change, do, react if column.setpoint else ())


def show_whatif(
    system: System,
    episodes: Episodes,
    start: int,
    steps: int,
    change: Intervention,
    do: str,
    react: Sequence[str] = (),
) -> ShownWhatIf:
    """Replay the first of `episodes`. Another may lend a value. `do` is only shown."""
    answer = whatif(
        system, episodes, Request(start, steps, episodes.ids[0], [change], False, react)
    )

    def states_at_the_end(table: pl.DataFrame) -> pl.DataFrame:
        return table.filter(step=table["step"][-1]).head(system.scaling.n_states)

    last = states_at_the_end(answer.table)
    if last["recorded"].has_nulls():
        idle = whatif(system, episodes, Request(start, steps, episodes.ids[0], [], False))
        last = last.with_columns(recorded=states_at_the_end(idle.table)["mean"])
    # An effect without a value is the one to show.
    moved = (last["mean"] - last["recorded"]).abs().fill_null(1e20).to_numpy()
    moved = moved / system.scaling.scale[: len(last)]
    moved -= 1e30 * (last["variable"] == change.variable).to_numpy()
    return ShownWhatIf(
        do, start, steps, answer, last.row(int(np.argmax(moved)), named=True), episodes, react
    )


def _curves(system: System, windows: Windows) -> list[Curve]:
    scaling, dynamics = system.scaling, system.causal
    graph, n_states = system.graph.with_causes(len(scaling.variables)), scaling.n_states
    edges = np.argwhere(graph.used & graph.across).tolist()
    # A switch's noise has no unit to draw a curve in.
    edges = [edge for edge in edges if not scaling.variables[edge[1]].levels]
    edges.sort(key=lambda edge: (not graph.selected[*edge], -graph.score[*edge]))
    rows = torch.cat(windows.evenly(1, _CURVE_ROWS), dim=1)
    curves = []
    for cause, effect in edges[:MOST_CURVES]:
        variable, seen = scaling.variables[cause], windows.series.values[windows.rows, cause]
        if variable.categories:
            levels = np.linspace(0, variable.categories - 1, variable.categories)
        elif wraps := system.layout.columns[cause].wraps:
            levels = np.linspace(wraps[0], wraps[1], _GRID) / variable.scale
        else:
            low, high = np.quantile(seen, [0.01, 0.99])
            # A switch may be thrown in under one row in a hundred.
            levels = np.linspace(*((low, high) if low < high else (seen.min(), seen.max())), _GRID)
        # The cause's whole history shifts, so that its speed stays as recorded.
        shifted = rows.repeat(len(levels), 1, 1, 1)
        lag = min(graph.lag[cause, effect], rows.shape[1] - 1)
        anchor = 0 if variable.categories else rows[:, -1 - lag, cause, None]
        shifted[..., cause] *= not variable.categories
        shifted[..., cause] += torch.as_tensor(levels)[:, None, None] - anchor
        history, last = shifted.flatten(0, 1)[:, :-1], shifted.flatten(0, 1)[:, -1]
        _, prediction = dynamics.step(
            dynamics.start(history), history[:, -1, :n_states], last[:, n_states:]
        )
        if system.hidden:
            # Attention rescales its noise and shares it among states, so its mean is read instead.
            added = dynamics.settle(prediction)[:, effect] - history[:, -1, effect]
        else:
            # With the effect held as recorded, its noise falls by what its mechanism gains.
            added = -dynamics.abduct(prediction, last[:, :n_states])[:, effect]
        added = added.view(len(levels), -1)
        if (added - added[0]).abs().max() < _IDLE:
            continue
        gain = (added - added.mean(dim=0)).numpy() * scaling.variables[effect].scale
        low, high = np.quantile(gain, [0.1, 0.9], axis=1)
        response = np.stack([low, gain.mean(axis=1), high])
        curves.append(Curve(cause, effect, levels * variable.scale + variable.centre, response))
    return curves
