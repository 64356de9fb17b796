"""A first look at a table's readings, column by column: which are bad, and what the rest allow."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Int

from elsewise.core.channels import Scaling, Series
from elsewise.core.controllers import Controller
from elsewise.core.episodes import Episodes
from elsewise.core.errors import ElsewiseError, listing
from elsewise.core.graph import ControlUse
from elsewise.core.limits import MAX_LAGS
from elsewise.core.sensors import Clock, describe_stretches
from elsewise.core.settings import Settings
from elsewise.graph.features import LaggedColumns
from elsewise.graph.feedback import control_use, most_rows
from elsewise.graph.knowledge import Knowledge
from elsewise.graph.past import choose_max_lag
from elsewise.statespace.baselines import Baseline
from elsewise.statespace.faults import MOST_LEVELS, Fault, Faults, Habits
from elsewise.statespace.findings import bad_stretches
from elsewise.statespace.log import Log
from elsewise.statespace.sampling import searched_rows
from elsewise.statespace.sensors import Raw, Sensors, as_log
from elsewise.statespace.vocabulary import Vocabulary

_LEAST_READINGS, _HANDFUL, _COMPLETE = 15, 0.001, 0.97


@dataclass(frozen=True, eq=False)
class Readings:
    episodes: Episodes
    settings: Settings
    habits: Habits
    # A spike is only suspected.
    faults: Faults
    scaling: Scaling
    clock: Clock
    # The rows that a search reads.
    rows: Int[np.ndarray, " sample"]
    controllers: Sequence[Controller]
    # Whether the clock may be a cause.
    timed: bool = True

    @classmethod
    def of(
        cls,
        episodes: Episodes,
        settings: Settings,
        earlier: Sensors | None,
        controllers: Sequence[Controller] = (),
    ) -> "Readings":
        values, age, n_states = episodes.variables, episodes.ages, len(episodes.layout.states)
        habits = Habits.of(values, age, n_states)
        # A controller's output that jumps and then stands still was set by hand.
        regulated = [own.regulated for own in episodes.layout.columns[: values.shape[1]]]
        habits.rests[regulated] = habits.switches[regulated] = True
        _require_readings(episodes, faults := habits.faults(values, age, n_states))
        scaling = earlier.scaling if earlier else _scaling(episodes.without(faults > 0), habits)
        clock = earlier.clock if earlier else Clock.of(episodes)
        return cls(
            episodes,
            settings,
            habits,
            faults,
            scaling,
            clock,
            searched_rows(np.where(faults > 0, np.nan, values), age, n_states),
            controllers,
        )

    @cached_property
    def suspects(self) -> Bool[np.ndarray, "sample variable"]:
        return self.faults[self.rows] == Fault.SPIKE

    @property
    def gappy(self) -> bool:
        return bool(self._sound.seen.all(axis=1).mean() < _COMPLETE)

    @property
    def warmup(self) -> int:
        """The longest lag at which states are read exactly."""
        n_states = self.scaling.n_states
        return min(self.vocabulary.max_lag, 4 if n_states <= 8 else 3 if n_states <= 16 else 2)

    def sound(self, faults: Faults) -> Series:
        """Return the readings for regressions, without the bad ones.

        Each gap costs those twenty rows, so a mere handful of bad states is bridged instead.
        """
        series = Series.of(
            self.episodes.without(faults > 0) if faults.any() else self.episodes, self.scaling
        )
        if 0 < np.mean(faults > 0) < _HANDFUL:
            values, rows = self.episodes.values.copy(), np.arange(len(faults))
            for state, bad in enumerate(faults.T[: self.scaling.n_states] > 0):
                known = np.isfinite(series.values[:, state])
                values[bad, state] = np.interp(
                    rows[bad], rows[known], self.episodes.variables[known, state]
                )
            controls = (faults > 0) & (np.arange(faults.shape[1]) >= self.scaling.n_states)
            return Series.of(replace(self.episodes, values=values).without(controls), self.scaling)
        return series

    def log(self, baseline: Baseline) -> Log:
        """The rows to search, with the suspects."""
        sample = Raw.of(self.episodes, self.clock, self.scaling, baseline).take(self.rows)
        return as_log(
            sample, (self.faults[self.rows] > 0) & ~self.suspects, self.scaling, self.habits
        )

    def measured_from(self, baseline: Baseline) -> Vocabulary:
        log = self.log(baseline).without(self.suspects)
        return replace(self.vocabulary, log=log, from_rest=baseline.rest is not None)

    @cached_property
    def _sound(self) -> Log:
        return self.log(Baseline()).without(self.suspects)

    @cached_property
    def _columns(self) -> LaggedColumns:
        # Only earlier readings fill a gap here: later ones would show what a control went on to do.
        series = Series(self.scaling, self._sound.latest, self._sound.age + 1)
        return LaggedColumns(
            series, choose_max_lag(series, self.settings.lags), most_rows(series.channels.shape[1])
        )

    @cached_property
    def controls(self) -> tuple[ControlUse, ...]:
        return control_use(self._columns, self.episodes.layout)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        log, settings = self._sound, self.settings
        # Under P control an output is a sum of other columns, and yet it is the cause.
        outputs = [self.episodes.layout.variables.index(own.output) for own in self.controllers]
        return Vocabulary(
            log,
            self.scaling,
            Knowledge.parse(self.episodes.layout, settings.forbid, settings.require),
            sorted({*self._columns.owner.tolist(), *outputs}),
            self.episodes.layout.at_once([own.reacts for own in self.controls]),
            settings.lags or int(np.clip(np.median(log.age + log.left + 1) // 3, 1, MAX_LAGS)),
            settings.false_discovery_rate,
            (self.habits.rounding / self.scaling.scale) ** 2,
            timed=self.timed,
        )


def _scaling(sound: Episodes, habits: Habits) -> Scaling:
    scaling = Scaling.of(sound)
    variables = list(scaling.variables)
    for state, (own, series) in enumerate(
        zip(variables[: scaling.n_states], sound.variables.T, strict=False)
    ):
        levels = np.unique(series[np.isfinite(series) & habits.discrete[state]])
        if 1 < len(levels) <= MOST_LEVELS and own.turn_rate is None:
            variables[state] = own.model_copy(update={"levels": tuple(levels.tolist())})
    return require_change(scaling.model_copy(update={"variables": tuple(variables)}), sound)


def require_change(scaling: Scaling, episodes: Episodes) -> Scaling:
    if all(variable.constant for variable in scaling.variables[: scaling.n_states]):
        raise ElsewiseError(
            f"No state varies ({listing(episodes.layout.states)}), so there is nothing to explain."
        )
    return scaling


def _require_readings(episodes: Episodes, faults: Faults) -> None:
    """Refuse a log in which a variable has next to no sound readings, and say where they went."""
    sound = np.isfinite(episodes.variables) & (faults == 0)
    if not episodes.ages.any():
        raise ElsewiseError("No episode has two rows in a row. Check the episode column.")
    if not (lacking := sound.sum(axis=0) < min(_LEAST_READINGS, len(sound) / 2)).any():
        return
    names = np.array(episodes.layout.variables)[lacking]
    reasons = [describe_stretches(bad_stretches(faults * lacking, episodes))]
    for name, empty in zip(names, np.isnan(episodes.variables).T[lacking], strict=True):
        if len(rows := np.flatnonzero(empty)):
            first, last = (
                f"step {episodes.steps[k]} of episode {episodes.ids[episodes.episode_of(k)]}"
                for k in rows[[0, -1]]
            )
            reasons.append(f"{name} is empty in {len(rows):,} rows from {first} to {last}")
    raise ElsewiseError(
        f"Too few sound readings of {listing(names)}: {'; '.join(filter(None, reasons))}. "
        "Check these sensors, or leave them out with `ignore`."
    )
