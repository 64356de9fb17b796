"""Gives learned states the names and units of a few measurements."""

import re
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float
from scipy.optimize import linear_sum_assignment

from elsewise.core.episodes import Column, Episodes, Layout
from elsewise.core.errors import ElsewiseError, listing, match_name, warn
from elsewise.core.inputs import inputs_of
from elsewise.core.observation import Observation
from elsewise.core.options import RunOptions
from elsewise.core.settings import Settings
from elsewise.core.storage import PathLike, real
from elsewise.fitted.manifest import WorldManifest
from elsewise.fitting.holding_out import held_rows
from elsewise.fitting.pipeline import fit_systems
from elsewise.fitting.run import Run, running
from elsewise.fitting.structure import find_structure
from elsewise.fitting.world import page_of
from elsewise.graph.knowledge import Knowledge
from elsewise.model.asking import read_states
from elsewise.model.loading import load_world
from elsewise.model.stored import inputs_for
from elsewise.model.world import WorldModel

if TYPE_CHECKING:
    from elsewise.observation.learned.observation import LearnedStates

_UNIT = re.compile(r"(?P<name>.+?)\s*[\[(\uff08](?P<unit>[^\[\]()]+)[\])\uff09]")
_LEAST = 3
# Correlations that allow a name, and that give it without a warning.
_FAIR, _CLOSE = 0.8, 0.95
# A state is chosen if any other would leave at least this many times its squared error.
_CLEARLY = 3.0


def name(
    model: WorldModel | PathLike,
    measurements: Any,
    *,
    data: Any = None,
    state: str | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
) -> WorldModel:
    """Return a model whose learned states have the names and units of a few measurements.

    Each measured quantity names the state that follows it best, and scales it by a straight line.
    That state's rate follows suit. The graph and the dynamics are then fitted again.

    Args:
        model: A model with learned states, or its folder.
        measurements: A table with episode, step, and a column for each quantity: 'height [m]'.
        data: The recordings that were measured, if not those that were fitted.
        state: The state that a single quantity names, where the measurements leave it open.
        out: The model folder to write. On the command line, the model is replaced by default.
        overwrite: Replace the model in `out`.
    """
    model = load_world(model)
    if model.fitted.manifest.keypoints:
        raise ElsewiseError("This model's states are keypoints, in pixels. They take no names.")
    if model.fitted.manifest.tracks:
        raise ElsewiseError(
            "This model's states are tracks. Fit it again with `point` for their names and `scale` "
            "for metres, or with `perception='video'` for learned states."
        )
    if not model.fitted.manifest.perception:
        raise ElsewiseError("This model's states are columns. Rename those, and fit it again.")
    # A model may replace itself here: nothing of it is lost.
    inputs = tuple(
        path
        for path in inputs_for(model, measurements, data)
        if not (out is not None and path in model.home and real(path) == real(out))
    )
    earlier = model.fitted
    with running(
        RunOptions(overwrite=overwrite), earlier.manifest.settings.seed, out, inputs
    ) as run:
        observation, episodes, warnings = _named(model, measurements, data, state)
        settings, seen = _with_new_names(earlier.manifest, observation.layout), earlier.seen
        held = seen.unseen(np.arange(len(episodes)), episodes.bounds)
        held = held if len(seen.keys) else held_rows(episodes, settings)
        problem = find_structure(observation, episodes, held, settings, progress=run.progress)
        run.inputs = inputs_of(measurements, data)
        found = fit_systems(problem, seen, Run(run.seed, progress=run.progress))
        named = run.finish(WorldModel, found.fitted, page_of(found, episodes))
    warn(warnings)
    return named


def _named(
    model: WorldModel, measurements: Any, data: Any, state: str | None
) -> tuple[Observation, Episodes, list[str]]:
    """Return the observation model and the fitted states in their new names, and warnings."""
    from elsewise.recordings.measurements import read_measurements

    observation: Any = model.fitted.parts.observation
    fitted = observation.fitted
    seen = fitted if data is None else read_states(model.fitted, data)
    rows, measured = read_measurements(measurements, seen)
    states = seen.values[rows, : len(model.states)]
    lines, warnings = {}, []
    for heading, position in _partners(measured, states, model.states, state).items():
        known = np.isfinite(measured[heading] + states[:, position])
        slope, intercept = np.polyfit(states[known, position], measured[heading][known], 1)
        lines[position] = heading, slope, intercept
        if (fit := _correlation(measured[heading], states[:, position])) < _CLOSE:
            warnings.append(
                f"'{heading}' follows {model.states[position]} only roughly (correlation "
                f"{fit:.2f}), so values in its unit are rough too."
            )
    observation, gain, offset = _renamed(observation, lines)
    values = fitted.values.copy()
    values[:, : len(gain)] = values[:, : len(gain)] * gain + offset
    episodes = replace(
        fitted, layout=observation.layout, values=values, warnings=(*fitted.warnings, *warnings)
    )
    return observation.fitted_to(episodes), episodes, warnings


def _partners(
    measured: dict[str, np.ndarray],
    states: Float[np.ndarray, "measurement state"],
    names: list[str],
    state: str | None,
) -> dict[str, int]:
    """Return the position of the state that each quantity names."""
    if state is not None and len(measured) > 1:
        raise ElsewiseError(f"`state` is for one quantity, and these are {listing(measured)}.")
    if len(measured) > len(names):
        raise ElsewiseError(f"The model has fewer states than {listing(measured)}. Measure fewer.")
    for heading, values in measured.items():
        if len(np.unique(values[np.isfinite(values)])) < _LEAST:
            raise ElsewiseError(f"'{heading}' needs at least {_LEAST} different measured values.")
    fits = np.array([[_correlation(v, column) for column in states.T] for v in measured.values()])
    chosen = linear_sum_assignment(-fits)[1].tolist()
    if state is not None:
        chosen = [names.index(match_name(state, names, "`state`", "the model"))]
    for heading, fit, position in zip(measured, fits, chosen, strict=True):
        if fit[position] < _FAIR:
            raise ElsewiseError(
                f"'{heading}' does not follow {names[position]}{'' if state else ' or another'} "
                f"(correlation {fit[position]:.2f}). Check the episodes and steps, or fit with "
                "more `states`."
            )
        error = 1 - fit**2 + 1e-6
        near = [k for k in np.flatnonzero(error < _CLEARLY * error[position]) if k not in chosen]
        if near and state is None:
            raise ElsewiseError(
                f"'{heading}' follows {listing(names[k] for k in [position, *near])} alike. "
                "Add measurements, or choose with `state`."
            )
    return dict(zip(measured, chosen, strict=True))


def _correlation(measured: np.ndarray, state: np.ndarray) -> float:
    known = np.isfinite(measured + state)
    if known.sum() < _LEAST or not np.ptp(measured[known]) * np.ptp(state[known]):
        return 0.0
    return abs(float(np.corrcoef(measured[known], state[known])[0, 1]))


def _renamed(
    observation: "LearnedStates", lines: dict[int, tuple[str, float, float]]
) -> tuple["LearnedStates", np.ndarray, np.ndarray]:
    """Return the model in the new names and units, and each state's slope and intercept."""
    layout, encoder, perception = observation.layout, observation.encoder, observation.spec
    names, checks = layout.states, list(perception.identification.states)
    gain, offset = np.ones(len(names)), np.zeros(len(names))
    seconds = layout.period
    # In order of position, so that a rate's own measurements have the last word.
    for position, (heading, slope, intercept) in sorted(lines.items()):
        form = _UNIT.fullmatch(heading)
        label, unit = (form["name"], form["unit"].strip()) if form else (heading, "")
        changes = {position: (label, unit, slope, intercept)}
        if (rate := perception.identification.rates.get(position)) is not None:
            factor = slope * encoder.gain[position] / encoder.gain[rate] / (seconds or 1)
            per = f"{unit or 1}/{'s' if seconds else 'step'}"
            changes[rate] = f"{label}_rate", per, factor, -factor * encoder.offset[rate]
        for k, (names[k], unit, gain[k], offset[k]) in changes.items():
            checks[k] = checks[k].model_copy(update={"unit": unit})
    others = layout.columns[len(names) :]
    every = [text.casefold() for text in ("episode", "step", *names, *(c.name for c in others))]
    if twice := [label for label in dict.fromkeys(names) if every.count(label.casefold()) > 1]:
        raise ElsewiseError(f"The model already uses {listing(twice)}. Pick another heading.")
    identification = perception.identification.model_copy(update={"states": tuple(checks)})
    encoder = replace(encoder, gain=encoder.gain * gain, offset=encoder.offset * gain + offset)
    if decoder := observation.decoder:
        shown = slice(len(decoder.centre))
        centre, spread = decoder.centre * gain[shown] + offset[shown], decoder.spread * gain[shown]
        decoder = replace(decoder, centre=centre, spread=spread)
    columns = (*(Column(name=label, role="state") for label in names), *others)
    renamed = replace(
        observation,
        spec=perception.model_copy(update={"identification": identification}),
        layout=layout.model_copy(update={"columns": columns}),
        encoder=encoder,
        decoder=decoder,
    )
    return renamed, gain, offset


def _with_new_names(manifest: WorldManifest, layout: Layout) -> Settings:
    """Return the model's settings, with its edges and objects in the new names."""
    from elsewise.dynamics.attention.objects import parse_objects

    settings, new = manifest.settings, layout.variables
    known = Knowledge.parse(manifest.layout, settings.forbid, settings.require)
    forbid, require = (
        tuple(f"{new[cause]}->{new[effect]}" for cause, effect in np.argwhere(edges))
        for edges in (known.forbidden, known.required)
    )
    groups = parse_objects(settings.objects, manifest.layout, manifest.scaling)
    objects = tuple(",".join(new[variable] for variable in group) for group in groups)
    return settings.model_copy(update={"forbid": forbid, "require": require, "objects": objects})
