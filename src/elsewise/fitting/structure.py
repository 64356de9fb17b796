"""The step between the states and the dynamics: the graph, and what the controls allow."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from elsewise.core.channels import Scaling, Series
from elsewise.core.controllers import Controller
from elsewise.core.episodes import Episodes, Layout
from elsewise.core.errors import ElsewiseError, counted, listing
from elsewise.core.graph import ControlUse, Graph
from elsewise.core.observation import Observation
from elsewise.core.settings import Settings
from elsewise.core.split import Mask
from elsewise.fitted.models import FittedWorld
from elsewise.fitting.crowded import is_crowded, regress_plant
from elsewise.fitting.kinematics import LEAST_SEARCHED, steady_acceleration
from elsewise.fitting.loops import without_unseen_kicks
from elsewise.fitting.problem import Problem, select
from elsewise.fitting.readings import Readings, require_change
from elsewise.fitting.sensors import Examination, earlier_sensors, examine, has_sensors, retuned
from elsewise.graph.discovery import EdgeTests, run_edge_tests
from elsewise.graph.features import LaggedColumns
from elsewise.graph.feedback import control_use, most_rows
from elsewise.graph.hints import describe_hints, suggest_hidden_causes
from elsewise.graph.knowledge import Knowledge
from elsewise.graph.past import choose_max_lag
from elsewise.queries.caveats import control_caveats
from elsewise.statespace.baselines import Baseline
from elsewise.statespace.findings import left_out
from elsewise.statespace.identification import following
from elsewise.training.progress import Progress

_FEW_ROWS_PER_VARIABLE = 30
# Regressions need this share of the rows to follow so many complete ones.
_COMPLETE_SHARE, _COMPLETE_LAG = 0.5, 4
# The graph of keypoints is only shown. It reads about this many rows, and this many lags.
_KEYPOINT_ROWS, _KEYPOINT_LAGS = 20_000, 2


def find_structure(
    observation: Observation,
    episodes: Episodes,
    held: Mask,
    settings: Settings,
    init: FittedWorld | None = None,
    progress: Progress = lambda *_: None,
    controllers: Sequence[Controller] = (),
) -> Problem:
    """Test the edges, or keep those of `init`. Fine-tuned keypoints are tested anew."""
    progress("graph", 0, 1)
    keypoints, readings = observation.spec.kind == "keypoints", None
    crowded = is_crowded(episodes, controllers, init)
    if settings.hidden and not keypoints:
        from elsewise.fitting.attention import check_recordings

        scaling = init.manifest.scaling if init else _scaling(episodes)
        check_recordings(episodes, Series.of(episodes, scaling), settings)
    if observation.spec.kind in ("columns", "tracks") and has_sensors(episodes, settings, init):
        excited = [own for own in controllers if own.excitation.enough and not own.policy]
        # A regression would lose all the rows after a gap, which are the ones that show the plant.
        readings = Readings.of(
            episodes if crowded else without_unseen_kicks(episodes, excited),
            settings,
            earlier_sensors(init)[0] if init else None,
            excited,
        )
    if readings and observation.spec.kind == "tracks":
        if (episodes.ages > 1).sum() < LEAST_SEARCHED:
            return steady_acceleration(observation, held, init, readings)
        # A thing that swings keeps its own time, which a what-if must be free to shift.
        readings = replace(readings, timed=False)
    if crowded and (init or not (readings and readings.gappy)):
        return _in_many_loops(observation, episodes, held, settings, init, readings, controllers)
    if readings:
        return _behind_sensors(observation, held, init, progress, readings)
    kept = None if keypoints else init
    series = Series.of(episodes, kept.manifest.scaling if kept else _scaling(episodes))
    tested, sample, tests = episodes, series, None
    if keypoints:
        tested = episodes.select(
            range(0, len(episodes), -(-len(episodes.values) // _KEYPOINT_ROWS))
        )
        sample = Series.of(tested, series.scaling)
    if kept:
        max_lag = choose_max_lag(series, kept.dynamics.slots - 1)
        graph = kept.graph.with_causes(len(episodes.layout.variables))
        controls = _suspect(kept.manifest.controls, _control_use(series, max_lag, episodes.layout))
    else:
        tests = find_edges(sample, observation, settings, progress)
        max_lag, controls = tests.max_lag, tests.controls
        graph = select(tests, observation, settings).graph
    warnings = _warnings(sample, tested, max_lag, controls)
    if tests and not (keypoints or settings.hidden or settings.graph_only):
        hints = suggest_hidden_causes(series, tests, episodes.bounds, graph)
        warnings += describe_hints(hints, episodes.layout.states)
    return Problem(
        observation,
        episodes,
        series,
        held,
        settings,
        init,
        max_lag,
        graph,
        controls,
        warnings,
        tests,
    )


def _in_many_loops(
    observation: Observation,
    episodes: Episodes,
    held: Mask,
    settings: Settings,
    init: FittedWorld | None,
    readings: Readings | None,
    controllers: Sequence[Controller],
) -> Problem:
    """The same, where one regression gives both the graph and the plant."""
    series = (
        readings.sound(readings.faults)
        if readings
        else Series.of(episodes, init.manifest.scaling if init else _scaling(episodes))
    )
    max_lag = choose_max_lag(series, init.dynamics.slots - 1 if init else settings.lags)
    controls = _control_use(series, max_lag, episodes.layout)
    controls = _suspect(init.manifest.controls, controls) if init else controls
    plant, graph = regress_plant(series, episodes.layout, controls, controllers, settings, init)
    examined, warnings = None, _warnings(series, episodes, plant.max_lag, controls)
    if readings:
        examined = Examination(
            readings, following(readings.vocabulary, graph), Baseline(), False, False
        )
        warnings += left_out(examined.faults, episodes)
    given = observation, episodes, series, held, settings, init
    return Problem(*given, plant.max_lag, graph, controls, warnings, None, examined, plant)


def _behind_sensors(
    observation: Observation,
    held: Mask,
    init: FittedWorld | None,
    progress: Progress,
    readings: Readings,
) -> Problem:
    """The same, for readings that may be bad, missing or noisy."""
    episodes, settings, controllers = readings.episodes, readings.settings, readings.controllers

    def regress(series: Series) -> tuple[EdgeTests | None, Graph | None]:
        if len(series.rows_after(_COMPLETE_LAG)) >= _COMPLETE_SHARE * np.sum(
            episodes.ages >= _COMPLETE_LAG
        ):
            # Whether there are too few rows even with the gaps is for `Readings` to say.
            with suppress(ElsewiseError):
                tests = find_edges(series, observation, settings, progress)
                # Gaps may leave mechanisms no held-out rows to be judged on.
                if not held.any() or 0 < held[series.rows_after(tests.max_lag)].mean() < 1:
                    return tests, select(tests, observation, settings).graph
        return None, None

    tests, plain = (None, None) if init else regress(series := readings.sound(readings.faults))
    examined = retuned(readings, init) if init else examine(readings, tests, plain, progress)
    if init or (examined.faults != readings.faults).any():
        series = readings.sound(examined.faults)
        if tests and (examined.incomplete or not examined.searched):
            tests, plain = regress(series)
    graph, controls, max_lag = examined.identified.graph, readings.controls, readings.warmup
    hints: tuple[str, ...] = ()
    if init:
        graph = init.graph.with_causes(len(episodes.layout.variables))
        controls = _suspect(init.manifest.controls, controls)
        if init.dynamics.kind == "mechanisms":
            max_lag = choose_max_lag(series, init.dynamics.slots - 1)
    elif tests and plain:
        graph, max_lag = examined.graph(tests, plain), tests.max_lag
        controls = controls if examined.searched else tests.controls
        left = (examined.incomplete or examined.searched) and not controllers
        if left and not (settings.graph_only or settings.hidden or examined.sensors.timed):
            found = suggest_hidden_causes(series, tests, episodes.bounds, graph)
            hints = describe_hints(found, episodes.layout.states)
    usable = replace(series, run_lengths=episodes.ages + 1) if examined.searched else series
    warnings = _warnings(
        usable, episodes, readings.warmup if examined.searched else max_lag, controls
    )
    warnings += left_out(examined.faults, episodes) + hints
    # Sparse equations may miss much of a real machine, and its controller hides that from them.
    doubted, plant = examined.incomplete or examined.identified.model.curved, None
    doubted &= not any(own.between_rows for own in controllers)
    if controllers and doubted and not (init or readings.gappy or settings.graph_only):
        plant = regress_plant(series, episodes.layout, controls, controllers, settings, None)[0]
    return Problem(
        observation,
        episodes,
        series,
        held,
        settings,
        init,
        max_lag,
        graph,
        controls,
        warnings,
        tests,
        examined,
        plant,
    )


def find_edges(
    series: Series, observation: Observation, settings: Settings, progress: Progress
) -> EdgeTests:
    # A mistyped edge is refused before the tests run.
    Knowledge.parse(observation.layout, settings.forbid, settings.require)
    spec = observation.spec
    checks = spec.identification.states if spec.kind == "learned" else ()
    sums = [check.rate_of for check in checks if check.rate_of is not None]
    redundant = [position for position, check in enumerate(checks) if check.redundant]
    # A longer history of a pose would only repeat its rate. The paper's form has one lag, too.
    one_lag = sums or (checks and spec.plain)
    usual = 1 if one_lag else _KEYPOINT_LAGS if spec.kind == "keypoints" else None
    max_lag = choose_max_lag(series, settings.lags or usual)
    return run_edge_tests(series, observation.layout, max_lag, sums, redundant, progress)


def _control_use(series: Series, max_lag: int, layout: Layout) -> tuple[ControlUse, ...]:
    return control_use(LaggedColumns(series, max_lag, most_rows(series.channels.shape[1])), layout)


def _suspect(
    earlier: tuple[ControlUse, ...], now: tuple[ControlUse, ...]
) -> tuple[ControlUse, ...]:
    """A control stays suspect if it reacted in the earlier logs or in these."""
    return tuple(new if new.reacts else old for old, new in zip(earlier, now, strict=True))


def _scaling(episodes: Episodes) -> Scaling:
    if not (episodes.run_lengths >= 2).any():
        raise ElsewiseError(
            "No episode has two complete rows in a row. Check the episode column, "
            "or leave out columns with many empty cells with `ignore`."
        )
    return require_change(Scaling.of(episodes), episodes)


def _warnings(
    series: Series, episodes: Episodes, max_lag: int, controls: tuple[ControlUse, ...]
) -> tuple[str, ...]:
    rows, variables = series.rows_after(max_lag), series.scaling.variables
    warnings = []
    used = set(episodes.episode_of(rows).tolist())
    if skipped := [label for index, label in enumerate(episodes.ids) if index not in used]:
        warnings.append(
            f"Skipped {counted(len(skipped), 'episode')} without {max_lag + 1} complete rows "
            f"in a row: {listing(skipped)}."
        )
    if len(rows) < _FEW_ROWS_PER_VARIABLE * len(variables):
        warnings.append(
            f"{len(rows)} usable rows are few for {len(variables)} variables: "
            "only strong edges can be found, and forecasts are rough."
        )
    scales = variables[series.scaling.n_states :]
    varied = [use for use, scale in zip(controls, scales, strict=True) if not scale.constant]
    # Controllers and their setpoints have caveats of their own.
    looped = {own.name for own in episodes.layout.columns if own.looped}
    return (*warnings, *control_caveats([use for use in varied if use.name not in looped]))
