"""The one way from recordings to a world model. What trains is imported as it is needed."""

from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from typing import NamedTuple

from elsewise.core.channels import Series
from elsewise.core.controllers import Controller
from elsewise.core.episodes import Episodes
from elsewise.core.errors import warn
from elsewise.core.observation import Columns, Observation
from elsewise.core.settings import Settings
from elsewise.core.split import FittedRows, Mask
from elsewise.fitted.models import FittedWorld
from elsewise.fitting.holding_out import split_rows
from elsewise.fitting.loops import close_loops, with_controllers
from elsewise.fitting.overlooked import with_overlooked
from elsewise.fitting.problem import FamilyFit, Problem
from elsewise.fitting.run import UNNAMED, Run
from elsewise.fitting.selection import choose
from elsewise.fitting.sensors import has_sensors
from elsewise.fitting.source import Source
from elsewise.fitting.structure import find_structure
from elsewise.recordings.pace import without_gappy_states

_LEAST_HORIZON = 25


class Fit(NamedTuple):
    fitted: FittedWorld
    # The states of the recordings, and the rows that were held out.
    episodes: Episodes
    held: Mask


def fit_world(
    recordings: Episodes, source: Source, settings: Settings, run: Run, init: FittedWorld | None
) -> Fit:
    if source.kind == "none":
        recordings = with_overlooked(recordings)
    smoothed = source.kind in ("none", "kept") and has_sensors(recordings, settings, init)
    if not (smoothed or init):
        recordings = without_gappy_states(recordings, recordings.layout.spelling.kept, smoothed)
    controllers: list[Controller] = []
    if source.kind == "none" or (init and init.manifest.observation.kind == "columns"):
        recordings, controllers = close_loops(recordings, settings, init)
        smoothed = has_sensors(recordings, settings, init)
    recordings, held, seen = split_rows(
        recordings, settings, source.kind == "keypoints", init, smoothed
    )
    observation, episodes = _observe(recordings, held, source, settings, run, init)
    problem = find_structure(observation, episodes, held, settings, init, run.progress, controllers)
    return fit_systems(with_controllers(problem, controllers), seen, run)


def fit_systems(problem: Problem, seen: FittedRows, run: Run) -> Fit:
    """`name` comes in here, since its states are already known."""
    fits = [_fit_family(family, problem, run) for family in problem.families]
    if not (problem.trains or run.device in UNNAMED):
        warn([f"Closed forms sufficed, so `device='{run.device}'` had nothing to do."])
    if not problem.settings.graph_only:
        fits = _calibrated(fits, problem, run)
    fitted = choose(problem, fits, seen, run)
    if fitted.manifest.dynamics and not fitted.manifest.keypoints:
        from elsewise.fitting.explaining import explained

        fitted = explained(fitted, problem)
    return Fit(fitted, problem.episodes, problem.held)


def _observe(
    recordings: Episodes,
    held: Mask,
    source: Source,
    settings: Settings,
    run: Run,
    init: FittedWorld | None,
) -> tuple[Observation, Episodes]:
    """Return the observation model, and the recordings as its states."""
    if source.kind == "none":
        return Columns(recordings.layout), recordings
    if source.kind == "keypoints":
        from elsewise.fitting.keypoints import follow_objects

        earlier = init.parts.observation if init else None
        return follow_objects(recordings, held, source.settings, settings, run.trainer, earlier)
    if source.kind == "tracks":
        from elsewise.fitting.tracks import track_states

        if found := track_states(recordings, held, source.settings, source.optional, run.progress):
            return found
    if init is None:
        from elsewise.fitting.states import learn_states

        return learn_states(recordings, held, source, run, drawn=not settings.graph_only)
    episodes = init.encode(recordings, run.device)
    return init.parts.observation.fitted_to(episodes), episodes


def _fit_family(family: str, problem: Problem, run: Run) -> FamilyFit:
    from elsewise.training.devices import one_thread

    with one_thread():
        return import_module(f"elsewise.fitting.{family}").fit(problem, run.trainer)


def _calibrated(fits: Sequence[FamilyFit], problem: Problem, run: Run) -> list[FamilyFit]:
    """All are measured over the same steps, so that their errors compare."""
    from elsewise.queries.calibration import calibrate
    from elsewise.training.devices import one_thread
    from elsewise.training.windows import Split

    run.progress("bands", 0, 1)
    done, wanted = [], max(_LEAST_HORIZON, *(own.horizon for own in fits))
    for own in fits:
        with one_thread():
            posterior = own.system.blind.infer(problem.episodes)
            states = posterior.states(Series.of(problem.episodes, own.system.scaling))
            split = Split.of(states, own.max_lag, problem.held)
            horizon = min(wanted, split.held_out.longest())
            system, held_out = calibrate(own.system, posterior, split, horizon)
        done.append(replace(own, system=system, held_out=held_out))
    return done
