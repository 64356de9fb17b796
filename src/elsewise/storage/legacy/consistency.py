"""What the arrays of formats 1 to 6 show of their `model.json`: sizes, roles and ranges.

They hold no copy of it. Arrays and fields have the names of those formats here.
Each check yields what does not fit. Later ones rely on earlier ones, so only the first counts.
"""

from collections.abc import Iterator, Mapping
from typing import Any, get_args

import numpy as np

from elsewise.core.actions import NONE
from elsewise.core.channels import Scaling
from elsewise.core.episodes import Layout, Role
from elsewise.core.storage import under
from elsewise.fitted.manifest import ActionManifest, AnyManifest, PlannerManifest, WorldManifest

Stored = Mapping[str, np.ndarray]
Misfits = Iterator[str]

_ROLES: tuple[Role, ...] = get_args(Role)
# How far the stored bounds of mechanisms, and of attention, reach past the fitted rows.
_MECHANISM_MARGIN, _ATTENTION_MARGIN = 0.3, 0.1
_ROUNDING = 1e-4
_FEATURES_PER_GOAL = 10


def misfits(manifest: AnyManifest, arrays: Stored) -> Misfits:
    try:
        if isinstance(manifest, PlannerManifest):
            yield from _of_planner(manifest, arrays)
        elif isinstance(manifest, ActionManifest):
            yield from _of_actions(manifest, arrays)
        else:
            yield from _of_world(manifest, arrays)
    except KeyError as error:
        yield f"it needs the array {error}, which they lack"


def _same(field: str, said: Any, found: Any, witness: str = "the weights have") -> Misfits:
    if said != found:
        yield f"{field} gives {said}, where {witness} {found}"


def _has(field: str, said: object, arrays: Stored, *parts: str) -> Misfits:
    found = any(under(f"{part}.", arrays) for part in parts)
    if bool(said) != found:
        yield f"{field} says that they {'lack' if found else 'hold'} '{parts[0]}'"


def _of_columns(layout: Layout, scaling: Scaling) -> Misfits:
    roles, names = [c.role for c in layout.columns], [c.name for c in layout.columns]
    if roles != sorted(roles, key=_ROLES.index) or len(set(names)) < len(names):
        yield "layout.columns should list states, controls and auxiliaries, once each and in turn"
    said = len(layout.states), len(layout.variables)
    found = scaling.n_states, len(scaling.variables)
    yield from _same("layout.columns (states, variables)", said, found, "scaling has")
    for column, own in zip(layout.columns, scaling.variables, strict=False):
        turns, span = column.wraps is not None and not own.constant, own.high - own.low
        if turns != (own.turn_rate is not None) or len(column.categories) != own.categories:
            yield f"'{column.name}' in layout.columns is not the kind of variable that scaling has"
        # A mean lies within its range, and a standard deviation within half of it.
        slack = _ROUNDING * span + 1e-9 * abs(own.centre)
        within = own.low - slack <= own.centre <= own.high + slack and own.scale <= span / 2 + slack
        if own.scale <= 0 or not (within or turns or own.constant or own.categories):
            yield f"scaling gives '{column.name}' a centre or a scale that its range cannot have"


def _of_world(manifest: WorldManifest, arrays: Stored) -> Misfits:
    layout, dynamics, hidden = manifest.layout, manifest.dynamics, manifest.tested_hidden
    yield from _has("perception", manifest.perception, arrays, "encoder")
    yield from _has("hidden", hidden, arrays, "frame")
    yield from _has("keypoints", manifest.keypoints, arrays, "derenderer")
    yield from _has("dynamics", dynamics, arrays, "noise", "attention_noise")
    for kind, part in ("mechanisms", "dynamics"), ("objects", "cody"):
        yield from _has("dynamics.kind", dynamics and dynamics.kind == kind, arrays, part)
    shape = len(manifest.causes), len(layout.states)
    yield from _same("layout.columns (causes, states)", shape, arrays["graph.lag"].shape)
    yield from _of_columns(layout, manifest.scaling)
    used = [use.name for use in manifest.controls]
    yield from _same("layout.columns", layout.controls, used, "controls has")
    if dynamics:
        yield from _same("dynamics.held_out.states", len(dynamics.held_out.states), shape[1])
    if dynamics and dynamics.kind == "mechanisms":
        yield from _of_mechanisms(manifest, arrays)
    if hidden:
        yield from _of_attention(manifest, arrays)
    if manifest.perception:
        yield from _of_perception(manifest, arrays)
    if manifest.keypoints:
        yield from _of_keypoints(manifest, arrays)


def _of_mechanisms(manifest: WorldManifest, arrays: Stored) -> Misfits:
    assert manifest.dynamics is not None
    owner, slots, lags = manifest.scaling.owner, manifest.dynamics.slots, manifest.settings.lags
    read = arrays["dynamics.inputs"] >= 0
    slot, channel = np.divmod(arrays["dynamics.inputs"][read], max(len(owner), 1))
    if not len(owner) or slot.max(initial=0) >= slots:
        yield f"dynamics.slots gives {slots}, where the weights read {slot.max(initial=0) + 1}"
    if lags is not None:
        yield from _same("settings.lags", lags, slots - 1, "dynamics.slots has")
    if manifest.dynamics.warmup < (needed := slot.max(initial=1)):
        yield f"dynamics.warmup gives {manifest.dynamics.warmup}, where the weights need {needed}"
    bounds = arrays["dynamics.input_bounds"][..., 0][:, read]
    yield from _of_ranges(manifest, owner[channel], _narrowed(bounds, _MECHANISM_MARGIN))


def _of_attention(manifest: WorldManifest, arrays: Stored) -> Misfits:
    hidden, taps = manifest.hidden, arrays["frame.taps"]
    assert hidden is not None
    yield from _same("scaling (channels)", len(manifest.scaling.owner), taps.shape[2])
    context = arrays["drift.prior.weight_ih"].shape[1] if under("drift.", arrays) else 0
    yield from _same("hidden.n_parameters", hidden.n_parameters, len(hidden.causes) - context)
    # The other inputs are changes between rows.
    levels = np.count_nonzero(taps, axis=(1, 2)) == 1
    bounds = _narrowed(arrays["frame.bounds"][..., 0], _ATTENTION_MARGIN) - arrays["frame.offset"]
    seen = bounds[:, levels] / taps[levels].sum(axis=(1, 2))
    yield from _of_ranges(manifest, arrays["frame.cause"][levels], seen)


def _narrowed(bounds: np.ndarray, margin: float) -> np.ndarray:
    return bounds + np.array([[1], [-1]]) * np.diff(bounds, axis=0) * margin / (1 + 2 * margin)


def _of_ranges(manifest: WorldManifest, variables: np.ndarray, seen: np.ndarray) -> Misfits:
    """`seen` holds the standardised ends of the rows that were fitted, which may be fewer."""
    for variable, (low, high) in zip(variables.tolist(), seen.T, strict=True):
        own = manifest.scaling.variables[variable]
        if own.constant or own.categories or own.turn_rate is not None:
            continue
        least, most = ((end - own.centre) / own.scale for end in (own.low, own.high))
        slack = _ROUNDING * (most - least)
        # Fewer rows do not draw both ends in by just the same factor, as a smaller scale does.
        shrunk = 0 < high < 0.9 * most and abs(low * most - high * least) < 1e-6 * -least * high
        if low < least - slack or high > most + slack or shrunk:
            name = manifest.layout.variables[variable]
            yield f"scaling gives '{name}' another range than the weights were fitted on"


def _of_perception(manifest: WorldManifest, arrays: Stored) -> Misfits:
    perception, layout = manifest.perception, manifest.layout
    assert perception is not None
    source, states = perception.source, len(arrays["encoder.gain"])
    yield from _same("perception.identification", len(perception.identification.states), states)
    yield from _has("perception.backbone", not perception.backbone, arrays, "channels")
    yield from _of_source("perception", source, layout)
    yield from _same("layout.columns", len(layout.columns), arrays["recordings.values"].shape[1])
    if perception.backbone is None:
        channels = sum(
            1 + bool(column.wraps) for column in source.columns if column.role == "state"
        )
        found = len(arrays["channels.centre"])
        yield from _same("perception.source.columns (channels)", channels, found)
    elif perception.backbone.kind == "colours":
        pixels, found = int(np.prod(perception.backbone.size)), len(arrays["backbone.background"])
        yield from _same("perception.backbone.size (pixels)", pixels, found)


def _of_source(field: str, source: Layout, layout: Layout) -> Misfits:
    said, found = (
        [(c.name, c.role) for c in own.columns[len(own.states) :]] for own in (source, layout)
    )
    yield from _same(f"{field}.source.columns", said, found, "layout.columns has")


def _of_keypoints(manifest: WorldManifest, arrays: Stored) -> Misfits:
    keypoints = manifest.keypoints
    assert keypoints is not None
    recipe, count = keypoints.recipe, len(keypoints.kind_of)
    yield from _of_source("keypoints", keypoints.source, manifest.layout)
    yield from _same("keypoints (states)", count * keypoints.numbers, len(manifest.layout.states))
    yield from _same("keypoints.size", keypoints.size, arrays["derenderer.scene"].shape[1:])
    kinds, width = arrays["derenderer.detector.4.weight"].shape[:2]
    yield from _same("keypoints.kinds", len(keypoints.kinds), kinds)
    yield from _same("keypoints.recipe.width", recipe.width, width)
    yield from _has("keypoints.recipe.sprites", recipe.sprites, arrays, "derenderer.sprites")
    outcomes = manifest.dynamics and manifest.dynamics.outcomes
    yield from _has("keypoints.outcomes", outcomes, arrays, "cody")
    if outcomes:
        units, causes = len(arrays["cody.encoder.0.weight"]), len(arrays["parameters.centre"])
        yield from _same("keypoints.recipe.units", recipe.units, units)
        yield from _same("keypoints.recipe.confounders", recipe.confounders, causes // count - 2)
        said = len(manifest.hidden.causes) if manifest.hidden else 0
        yield from _same("keypoints.hidden.causes", said, causes)


def _of_planner(manifest: PlannerManifest, arrays: Stored) -> Misfits:
    settings, layout, interface = manifest.settings, manifest.layout, manifest.interface
    yield from _of_columns(layout, interface.scaling)
    states, controls, rewards = (len(layout.names(role)) for role in _ROLES)
    found = len(interface.pace), len(interface.levels), int(interface.reward is not None)
    field = "layout.columns (states, controls, rewards)"
    yield from _same(field, (states, controls, rewards), found, "interface has")
    if not set(settings.goal) <= set(layout.states):
        yield f"settings.goal names {list(settings.goal)}, which are not all states"
    plan = (settings.horizon, settings.width)
    yield from _same("settings (horizon, width)", plan, arrays["planner.place"].shape)
    size = controls * (settings.mode != "states") + (states + rewards) * (settings.mode != "policy")
    field = "layout.columns with settings.mode (numbers in a step)"
    yield from _same(field, size, arrays["planner.log_spread"].shape[1])
    context = arrays["drift.prior.weight_ih"].shape[1] if under("drift.", arrays) else 0
    yield from _same("training.context", manifest.training.context, context)
    if "context.axes" in arrays:
        yield from _same("settings.context", settings.context, len(arrays["context.axes"]))
    units, inputs = arrays["planner.trunk.0.weight"].shape
    yield from _same("settings.units", settings.units, units)
    known = int((interface.scaling.owner < states).sum()) + 2 * context + 1
    known += settings.history * sum(found) + _FEATURES_PER_GOAL * len(settings.goal)
    yield from _same("layout.columns with settings.history and goal (inputs)", known, inputs)
    unet = settings.denoiser == "unet"
    yield from _has("settings.denoiser", unet, arrays, "planner.mixer.down")
    layers = sum(
        name.endswith((".linear1.weight", ".down.weight")) for name in under("planner.", arrays)
    )
    yield from _same("settings.layers", settings.layers, layers)
    yield from _has("world", manifest.world, arrays, "world")
    if manifest.world:
        yield from _same(
            "layout.columns", layout.variables, manifest.world.layout.variables, "world has"
        )
        yield from (f"in world, {own}" for own in misfits(manifest.world, under("world.", arrays)))


def _of_actions(manifest: ActionManifest, arrays: Stored) -> Misfits:
    settings, actions = manifest.settings, manifest.actions
    yield from _same("actions", len(actions), len(arrays["deltas.signed.weight"]) + 1)
    if list(actions) != [*sorted(set(actions[:-1])), NONE]:
        yield f"actions should be in the order of the alphabet, and end in '{NONE}'"
    whole = arrays["deltas.projector.0.weight"].shape[1] > len(arrays["deltas.centre"]) + 2
    yield from _same("settings.pooling", settings.pooling, "global" if whole else "patches")
    yield from _has("settings.finetune", settings.finetune, arrays, "tuned")
