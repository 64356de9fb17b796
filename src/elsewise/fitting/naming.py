"""Gives learned states the names and units of a few measurements."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy.optimize import linear_sum_assignment

from elsewise.core.episodes import Column, Layout
from elsewise.core.errors import ElsewiseError, listing, match_name, warn
from elsewise.core.inputs import inputs_of
from elsewise.core.settings import Settings
from elsewise.core.storage import PathLike, real
from elsewise.graph.knowledge import Knowledge
from elsewise.model.loading import load_world
from elsewise.model.perceiver import Perceiver
from elsewise.model.world import WorldModel
from elsewise.storage.codecs import pack, unpack_recordings
from elsewise.storage.destination import model_destination
from elsewise.training.progress import progress_bar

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
        out: The model folder to write.
        overwrite: Replace the model in `out`.
    """
    model = load_world(model)
    if model._manifest.keypoints:
        raise ElsewiseError("This model's states are keypoints, in pixels. They take no names.")
    if not isinstance(perceiver := model._perceiver, Perceiver):
        raise ElsewiseError("This model's states are columns. Rename those, and fit it again.")
    # A model may replace itself here: nothing of it is lost.
    inputs = tuple(
        path
        for path in model._inputs(measurements, data)
        if not (out is not None and path in model._home and real(path) == real(out))
    )
    with model_destination(out, False, overwrite, inputs) as destination:
        named, warnings = _named(model, perceiver, measurements, data, state)
        destination.save(named)
    named._fitted_on = inputs_of(measurements, data)
    warn(warnings)
    return named


def _named(
    model: WorldModel, perceiver: Perceiver, measurements: Any, data: Any, state: str | None
) -> tuple[WorldModel, list[str]]:
    from elsewise.fitting.pipeline import build_model
    from elsewise.recordings.measurements import read_measurements
    from elsewise.training.loop import Trainer

    fitted = unpack_recordings(model._manifest, model._arrays)
    seen = fitted if data is None else model._read(data)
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
    perceiver, gain, offset = _renamed(perceiver, lines)
    values = fitted.values.copy()
    values[:, : len(gain)] = values[:, : len(gain)] * gain + offset
    episodes = replace(
        fitted, layout=perceiver.layout, values=values, warnings=(*fitted.warnings, *warnings)
    )
    settings = _with_new_names(model, perceiver.layout)
    with progress_bar() as progress:
        trainer = Trainer(settings.seed, progress=progress)
        named = build_model(episodes, settings, perceiver, None, lambda _: trainer, progress)
    return named, warnings


def _partners(
    measured: dict[str, np.ndarray],
    states: Float[np.ndarray, "measurement state"],
    names: list[str],
    state: str | None,
) -> dict[str, int]:
    """Return the position of the state that each quantity names."""
    if state is not None and len(measured) > 1:
        raise ElsewiseError(f"--state is for one quantity, and these are {listing(measured)}.")
    if len(measured) > len(names):
        raise ElsewiseError(f"The model has fewer states than {listing(measured)}. Measure fewer.")
    for heading, values in measured.items():
        if len(np.unique(values[np.isfinite(values)])) < _LEAST:
            raise ElsewiseError(f"'{heading}' needs at least {_LEAST} different measured values.")
    fits = np.array([[_correlation(v, column) for column in states.T] for v in measured.values()])
    chosen = linear_sum_assignment(-fits)[1].tolist()
    if state is not None:
        chosen = [names.index(match_name(state, names, "--state", "the model"))]
    for heading, fit, position in zip(measured, fits, chosen, strict=True):
        if fit[position] < _FAIR:
            raise ElsewiseError(
                f"'{heading}' does not follow {names[position]}{'' if state else ' or another'} "
                f"(correlation {fit[position]:.2f}). Check the episodes and steps, or fit with "
                "more --states."
            )
        error = 1 - fit**2 + 1e-6
        near = [k for k in np.flatnonzero(error < _CLEARLY * error[position]) if k not in chosen]
        if near and state is None:
            raise ElsewiseError(
                f"'{heading}' follows {listing(names[k] for k in [position, *near])} alike. "
                "Add measurements, or choose with --state."
            )
    return dict(zip(measured, chosen, strict=True))


def _correlation(measured: np.ndarray, state: np.ndarray) -> float:
    known = np.isfinite(measured + state)
    if known.sum() < _LEAST or not np.ptp(measured[known]) * np.ptp(state[known]):
        return 0.0
    return abs(float(np.corrcoef(measured[known], state[known])[0, 1]))


def _renamed(
    perceiver: Perceiver, lines: dict[int, tuple[str, float, float]]
) -> tuple[Perceiver, np.ndarray, np.ndarray]:
    """Return the perceiver in the new names and units, and each state's slope and intercept."""
    layout, encoder, perception = perceiver.layout, perceiver.encoder, perceiver.perception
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
    parts: dict[str, Any] = {
        "encoder": replace(encoder, gain=encoder.gain * gain, offset=encoder.offset * gain + offset)
    }
    if decoder := perceiver.decoder:
        shown = slice(len(decoder.centre))
        centre, spread = decoder.centre * gain[shown] + offset[shown], decoder.spread * gain[shown]
        parts["painter"] = replace(decoder, centre=centre, spread=spread)
    columns = (*(Column(name=label, role="state") for label in names), *others)
    renamed = Perceiver(
        perception.model_copy(update={"identification": identification}),
        layout.model_copy(update={"columns": columns}),
        perceiver.arrays | pack(**parts),
    )
    return renamed, gain, offset


def _with_new_names(model: WorldModel, layout: Layout) -> Settings:
    """Return the model's settings, with its edges and objects in the new names."""
    from elsewise.dynamics.attention.objects import parse_objects

    settings, new = model._manifest.settings, layout.variables
    known = Knowledge.parse(model._manifest.layout, settings.forbid, settings.require)
    forbid, require = (
        tuple(f"{new[cause]}->{new[effect]}" for cause, effect in np.argwhere(edges))
        for edges in (known.forbidden, known.required)
    )
    groups = parse_objects(settings.objects, model._manifest.layout, model._manifest.scaling)
    objects = tuple(",".join(new[variable] for variable in group) for group in groups)
    return settings.model_copy(update={"forbid": forbid, "require": require, "objects": objects})
