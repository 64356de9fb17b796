"""From logs with controls, and perhaps rewards, to a planner."""

from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from elsewise.control.endings import reaching_discount
from elsewise.control.settings import IMITATING, LARGE, Limits, PlannerSettings, PlanOptions
from elsewise.core.episodes import Column, Episodes
from elsewise.core.errors import ElsewiseError, listing, warn
from elsewise.core.inputs import inputs_of
from elsewise.core.options import Names, Reading, RunOptions, TableReading, flat
from elsewise.core.storage import PathLike
from elsewise.fitted.manifest import PlannerManifest
from elsewise.fitted.models import FittedPlanner, FittedWorld
from elsewise.fitting.planner_logs import goal_columns, parse_limits, to_act_on, with_endings
from elsewise.fitting.run import Run, fingerprint, require_device, running
from elsewise.fitting.source import first_change
from elsewise.model.loading import load_world
from elsewise.model.planner import Planner
from elsewise.model.stored import inputs_for
from elsewise.model.world import WorldModel
from elsewise.recordings import read_like, read_with

_LEAST_STEPS, _ENOUGH_STEPS = 200, 5000
_CANDIDATES = 16
# Narrower networks gain nothing from more threads.
_SHARED_UNITS = 256
# Training steps: this many for each variable, or one for this many rows, within bounds.
# With fewer rows than the last for each, the networks learn them by heart.
_STEPS_PER_VARIABLE, _ROWS_PER_STEP, STEPS, _LEAST_ROWS = 80, 100, (600, 5000), 10
# Above this share of the mean action's error, the logs' actions are as good as random.
_AIMLESS = 0.95


@flat
def fit(
    *data: Any,
    out: PathLike | None = None,
    reward: str | None = None,
    goal: Names = (),
    limit: Names = (),
    reading: TableReading,
    world: PathLike | WorldModel | None = None,
    mode: str | None = None,
    plan: PlanOptions,
    candidates: int | None = None,
    large: bool = False,
    options: RunOptions,
) -> Planner:
    """Learn to act from logged episodes, in a way that adapts to hidden conditions.

    An action is the values of the controls, at the rate of the logs as they were read.

    Args:
        data: Tables, robot data sets, or folders of them. With `world`, also videos.
        out: The model folder to write.
        reward: The column that holds the reward for each row's action.
        goal: States to steer to values that are given when acting, as x,y.
        limit: A range that a control never leaves, as NAME=LOW:HIGH. Either end may be empty.
        world: A fitted model, whose states are planned on and whose dynamics rank the plans.
        mode: plan (actions and outcomes), states (outcomes, with inverse dynamics) or policy
            (actions). The default is plan, or policy without a reward or a goal.
        candidates: With `world`, the plans to choose among. The default is 16.
        large: Train networks of the paper's size. That takes a GPU, or days.
    """
    aims = bool(reward or goal)
    ranks = world is not None and aims
    settings = PlannerSettings.checked(
        **{name: own for name, own in plan if own is not None},
        fallback=None if ranks or goal or plan.context is not None else mode or "policy",
        candidates=(_CANDIDATES if ranks else 1) if candidates is None else candidates,
        **(LARGE if large else {}) | ({} if aims else IMITATING) | ({"mode": mode} if mode else {}),
    )
    if settings.chunk > settings.horizon:
        raise ElsewiseError(
            f"`chunk={plan.chunk}` is longer than a plan. Add `horizon={plan.chunk}`."
        )
    if settings.candidates > 1 and not (ranks and settings.passes > 1):
        raise ElsewiseError(
            "Ranking plans needs `world`, a `reward` or `goal`, and `passes=2` or more. Add what "
            "is missing, or pass `candidates=1`."
        )
    if "discount" in plan.given and (goal or not reward):
        raise ElsewiseError("`discount` weighs rewards, and none are planned for. Drop it.")
    # The context model, which also ranks plans, trains in double precision.
    doubles = settings.context > 0 or settings.candidates > 1
    require_device(options.device, doubles)
    model, frame_size = None if world is None else load_world(world), None
    inputs = inputs_for(model, data) if model else inputs_of(data)
    with running(options, plan.seed, out, inputs, paged=False) as run:
        if model is None:
            episodes = read_with(data, Reading(**dict(reading), camera="none"), reward, True)
        else:
            if option := first_change(reading, model.fitted.manifest.layout):
                raise ElsewiseError(
                    f"`world` reads the logs as that model does, with the controls "
                    f"{listing(model.controls) or 'none'}. Drop `{option}`."
                )
            if settings.candidates > 1:
                model.fitted.dynamics  # noqa: B018 - refuses a model without dynamics
            episodes, frame_size = _states_by(model.fitted, data, reward, run.device)
        episodes = to_act_on(episodes if model else with_endings(episodes), reward)
        found: dict[str, Any] = {"goal": goal_columns(goal, episodes)}
        if reward and not (goal or plan.discount):
            found["discount"] = reaching_discount(episodes, settings.discount)
        # Ranking reads the critic as the discounted return.
        found["choosing"] = bool(reward) and not goal and settings.candidates == 1
        settings = settings.model_copy(update=found)
        limits, known = parse_limits(limit, episodes.layout), model.fitted if model else None
        run.prepare(partial(fingerprint, settings, episodes), run.device, large, doubles)
        fitted = learn_planner(episodes, settings, run, known, frame_size, limits)
        planner = run.finish(Planner, fitted)
    warn(fitted.manifest.warnings)
    return planner


def learn_planner(
    episodes: Episodes,
    settings: PlannerSettings,
    run: Run,
    world: FittedWorld | None = None,
    frame_size: tuple[int, int] | None = None,
    limits: Limits | None = None,
) -> FittedPlanner:
    """The reward, if any, is the episodes' one auxiliary column."""
    from elsewise.control.diffusion.policy import learn_policy
    from elsewise.control.logs import complete_steps
    from elsewise.control.scaling import measure
    from elsewise.training.devices import one_thread, without_denormals

    if (steps := int(complete_steps(episodes).sum())) < _LEAST_STEPS:
        raise ElsewiseError(
            f"A planner needs at least {_LEAST_STEPS} complete rows that are followed by another, "
            f"and these logs have {steps}. Record more, or `ignore` columns with empty cells."
        )
    settings = settings.model_copy(update={"steps": settings.steps or step_budget(episodes)})
    interface = measure(episodes, limits or {})
    with without_denormals(), one_thread() if settings.units < _SHARED_UNITS else nullcontext():
        policy, found = learn_policy(episodes, interface, settings, run.trainer)
    warnings = [*episodes.warnings, *run.pause_if_late()]
    if steps < _ENOUGH_STEPS:
        warnings.append(
            f"{steps:,} steps are few to learn to act from. Test the planner with care."
        )
    if policy.networks.settings.context < settings.context:
        warnings.append(
            "In these few episodes, the states foretell most of what looked hidden, so no context "
            f"is used. If conditions do differ unseen, add `context={settings.context}`."
        )
    if found.action_error > _AIMLESS and not run.cut_short:
        warnings.append(
            "The logs' actions hardly follow from their states or outcomes, so there is little to "
            "learn from. Check `controls`, or record a better controller."
        )
    manifest = PlannerManifest(
        settings=policy.networks.settings,
        layout=episodes.layout,
        interface=interface,
        training=found,
        warnings=tuple(warnings),
        world=world.manifest if world else None,
        frame_size=frame_size,
    )
    return FittedPlanner(manifest, lambda: policy, world)


def step_budget(episodes: Episodes) -> int:
    by_width = _STEPS_PER_VARIABLE * len(episodes.layout.variables)
    rows = len(episodes.values)
    return int(np.clip(min(max(by_width, rows // _ROWS_PER_STEP), rows // _LEAST_ROWS), *STEPS))


def _states_by(
    world: FittedWorld, data: tuple[Any, ...], reward: str | None, device: str
) -> tuple[Episodes, tuple[int, int] | None]:
    """Return the model's states, its controls and the reward, and the size of any frames."""
    source, layout = world.manifest.source, world.manifest.layout
    columns = source.columns[: len(source.variables)]
    if reward and reward.strip().casefold() in (column.name.casefold() for column in columns):
        raise ElsewiseError(
            f"`reward` names '{reward}', which the world model reads too, but which is not known "
            f"before acting. Fit that model again with `ignore='{reward}'`."
        )
    extra = (Column(name=reward.strip(), role="auxiliary"),) if reward else ()
    episodes = read_like(source.model_copy(update={"columns": columns + extra}), *data)
    size = episodes.footage[0].size if episodes.footage else None
    episodes = world.parts.observation.encode(episodes, device)
    layout = layout.model_copy(update={"columns": layout.columns[: len(layout.variables)] + extra})
    return replace(episodes, layout=layout, footage=()), size
