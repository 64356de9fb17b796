"""Gives an answer in the user's own names and units, with the reasons to doubt it."""

from collections.abc import Mapping

import numpy as np
import polars as pl
import torch
from jaxtyping import Bool, Float

from elsewise.core.errors import listing
from elsewise.core.graph import controllers_of
from elsewise.dynamics.autoregression import Autoregression
from elsewise.dynamics.equations import Equations
from elsewise.inference.smoothing import Smoother
from elsewise.queries.caveats import (
    change_caveats,
    control_caveats,
    is_tangled,
    loop_caveats,
    outside_range,
)
from elsewise.queries.query import Query
from elsewise.queries.unsettled import unexcited, wide_caveat
from elsewise.results.results import Answer
from elsewise.results.video import VideoAnswer

# Answers that pass the recorded range by this share of it get a warning.
_SLACK = 0.25


def tabulate(
    query: Query,
    bands: Mapping[str, Float[np.ndarray, "3 step shown"]],
    wide: Mapping[str, Bool[np.ndarray, "step shown"]] | None = None,
) -> Answer:
    """Where a band is too `wide`, the mean is left out."""
    system, request, cases, shown = query.system, query.request, query.cases, query.shown
    names, warnings = system.layout.variables, query.warnings
    band = np.concatenate([bands[case.id] for case in cases], axis=1)
    lengths = [len(case.future) for case in cases]
    step = np.concatenate([np.arange(length) for length in lengths])
    asked = [change.variable for change in (*request.do, *request.gains)]
    changed, reacting = np.isin(system.causes, asked), [names[k] for k in shown]

    unknown, outputs = unexcited(system, changed, reacting)
    if outputs:
        first = min(change.first or request.start for change in (*request.do, *request.gains))
        set_anyway = (query.changes.active & ~query.changes.reacting).numpy()[step]
        if request.open_ended:
            set_anyway &= query.changes.gain.numpy()[step] == 0
        later = step[:, None] + request.start > first
        band[:, (unknown & ~set_anyway & later)[:, shown]] = np.nan
        warnings += control_caveats(
            [c for c in system.controls if c.fast_loop and c.name in outputs]
        )
        warnings += loop_caveats(
            [c for c in controllers_of(system.controls) if c.output in outputs]
        )
    if wide:
        vague = np.concatenate([wide[case.id] for case in cases]) & np.isfinite(band[0])
        band[0, vague] = np.nan
        if vague.any():
            warnings.append(wide_caveat(system, np.array(reacting)[vague.any(axis=0)].tolist()))
    warnings += _outside(query, band[0], step) + _caveats(query, changed, unknown)

    for place, column in enumerate(system.layout.columns[: system.scaling.n_states]):
        # The band turns with its centre, so it may reach past the point where an angle wraps.
        centre = np.where(np.isnan(band[0, :, place]), band[1, :, place], band[0, :, place])
        band[..., place] += column.wrap(centre) - centre
    ids = pl.Series([case.id for case in cases], dtype=pl.String)
    columns = {
        "episode": ids.gather(np.repeat(np.arange(len(cases)), np.multiply(lengths, len(shown)))),
        "step": np.repeat(step + request.start, len(shown)),
        "variable": pl.Series(names).gather(np.tile(shown, len(step))),
        **dict(zip(("mean", "low", "high"), band.reshape(3, -1), strict=True)),
    }
    if not request.open_ended:
        columns["recorded"] = np.concatenate([c.recorded[:, shown] for c in cases]).ravel()
    table = pl.DataFrame(columns, nan_to_null=True)
    if units := system.layout.units:
        table = table.with_columns(unit=pl.col("variable").replace_strict(units, default=None))
    video = VideoAnswer(system.observation) if system.observation.draws else None
    confounded = bool(changed.any()) and any(control.reacts for control in system.controls)
    return Answer(table, tuple(warnings), _notes(query, changed), confounded, _video=video)


def _outside(query: Query, means: Float[np.ndarray, "row shown"], step: np.ndarray) -> list[str]:
    scaling, changes, names = query.system.scaling, query.changes, query.system.layout.variables
    futures = (torch.as_tensor(case.future[None, :, scaling.n_states :]) for case in query.cases)
    controls = np.concatenate([changes.controls(own)[0] for own in futures])
    values = np.hstack([means[:, : scaling.n_states], scaling.restore(controls, scaling.n_states)])
    values[:, query.shown], active, warnings = means, changes.active.numpy()[step], []
    for kind, slack, cells in (("change", 0.0, active), ("answer", _SLACK, ~active)):
        if outside := outside_range(np.where(cells, values, np.nan), names, scaling, slack):
            more = f"; and {len(outside) - 4} more" * (len(outside) > 4)
            warnings.append(
                f"The {kind} goes outside the recorded range, where the model is untested: "
                f"{'; '.join(outside[:4])}{more}."
            )
    return warnings


def _caveats(query: Query, changed: np.ndarray, unknown: np.ndarray) -> list[str]:
    system, n_states = query.system, query.system.scaling.n_states
    modelled = isinstance(system.dynamics, Equations | Autoregression)
    doubtful = [
        control
        for index, control in enumerate(system.controls, n_states)
        if changed.any()
        if (is_tangled(control, modelled) and not control.fast_loop)
        or (changed[index] and not control.reacts)
        if not (system.scaling.variables[index].constant or system.layout.columns[index].setpoint)
    ]
    # What a controller or a joint reads has its way through that, or else a note.
    read = [one.name for own in controllers_of(system.controls) for one in own.inputs]
    spec = system.observation.spec
    read += [
        name for _, causes in (spec.settled if spec.kind == "tracks" else ()) for name in causes
    ]
    elsewhere = np.isin(system.causes, read) | np.pad(unknown, (0, len(changed) - len(unknown)))
    warnings = control_caveats(doubtful)
    warnings += change_caveats(changed, system.causes, system.graph, system.scaling, elsewhere)
    estimator = system.estimator
    if isinstance(estimator, Smoother) and estimator.sensors.lacks_clock(query.episodes):
        warnings.append(
            f"The model follows the clock, and these recordings lack '{system.layout.time_column}'."
            " They are taken to begin when the fitted ones did."
        )
    return warnings


def _notes(query: Query, changed: np.ndarray) -> tuple[str, ...]:
    names, notes = query.system.layout.variables, []
    held = [name for k, name in enumerate(names) if not changed[k] and k not in query.shown]
    if held and changed.any():
        notes.append(f"The other controls are held as recorded: {listing(held)}.")
    for own in controllers_of(query.system.controls) if changed.any() else ():
        if own.output in held and own.known:
            notes.append(
                f"The controller of {own.output} does not answer the change. "
                f"`react='{own.output}'` lets it."
            )
    return tuple(notes)
