"""From logs with controls, and perhaps rewards, to a planner."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from elsewise.control.settings import IMITATING, LARGE, PlannerSettings
from elsewise.core.episodes import Column, Episodes
from elsewise.core.errors import ElsewiseError, listing, match_name, warn
from elsewise.core.inputs import inputs_of
from elsewise.core.storage import PathLike
from elsewise.fitted.manifest import PlannerManifest
from elsewise.fitting.flags import first_change, names_in
from elsewise.fitting.placement import require_device
from elsewise.fitting.training import Training, deadline_after, fingerprint
from elsewise.model.loading import load_world
from elsewise.model.planner import Planner
from elsewise.model.world import WorldModel
from elsewise.recordings import read_like, read_with, spelling_of
from elsewise.storage.destination import model_destination
from elsewise.training.progress import progress_bar

Names = str | Sequence[str]

_LEAST_STEPS, _ENOUGH_STEPS = 200, 5000
_CANDIDATES = 16
# Narrower networks gain nothing from more threads.
_SHARED_UNITS = 256
# Training steps: this many for each variable, or one for this many rows, within bounds.
_STEPS_PER_VARIABLE, _ROWS_PER_STEP, STEPS = 80, 100, (600, 5000)
# Above this share of the mean action's error, the logs' actions are as good as random.
_AIMLESS = 0.95


def fit(
    *data: Any,
    out: PathLike | None = None,
    controls: Names = (),
    reward: str | None = None,
    goal: Names = (),
    ignore: Names = (),
    episode_column: str | None = None,
    time_column: str | None = None,
    fps: float | None = None,
    resample: bool | float | str | None = None,
    keep: Names = (),
    name_column: Names = (),
    time_unit: str | None = None,
    day_first: bool = False,
    month_first: bool = False,
    encoding: str | None = None,
    topics: Names = (),
    world: PathLike | WorldModel | None = None,
    mode: str | None = None,
    context: int = 4,
    history: int = 0,
    horizon: int = 6,
    chunk: int = 1,
    denoiser: str = "transformer",
    discount: float = 0.95,
    passes: int = 3,
    candidates: int | None = None,
    large: bool = False,
    seed: int = 0,
    minutes: float | None = None,
    device: str = "auto",
    resume: bool = False,
    overwrite: bool = False,
) -> Planner:
    """Learn to act from logged episodes, in a way that adapts to hidden conditions.

    Args:
        data: Tables, robot data sets, folders, data frames or arrays, as for `elsewise.read`.
        out: The model folder to write.
        controls: The columns of an action. A robot data set names its own.
        reward: The column that holds the reward for each row's action.
        goal: States to steer to values that are given when acting.
        ignore: Columns to leave out. Every other column of numbers is observed.
        episode_column: The column that labels episodes, if its name is not obvious.
        time_column: The column that holds the time, if its name is not obvious.
        fps: The true number of rows per second.
        resample: Aligns sensors to one rate, which is then the rate to act at.
        keep: Columns that are states as recorded, though they look like counters or hold codes.
        name_column: In a long table, the column that names each row's signal, if it is not found.
        time_unit: What the time column counts: ns, us, ms, s, min, h or d.
        day_first: 01/02/2024 is the first of February.
        month_first: 01/02/2024 is the second of January.
        encoding: That of text files which are not Unicode, such as cp1250.
        topics: The topics to read from a bag or a flight log, as a,b.
        world: A fitted model, whose states are planned on and whose dynamics rank the plans.
        mode: plan (actions and outcomes), states (outcomes, with inverse dynamics) or policy
            (actions). The default is plan, or policy without a reward or a goal.
        context: Infer up to this many hidden quantities while acting.
        history: Also read this many earlier rows, where one row does not show the whole state.
        horizon: The steps in a plan.
        chunk: The actions to take from one plan before making the next.
        denoiser: transformer or unet.
        discount: How much less a reward counts for each row that it is later.
        passes: Denoising passes for a plan. More are slower, and keep apart distinct ways to act.
        candidates: With `world`, the plans to choose among. The default is 16.
        large: Train networks of the paper's size. That takes a GPU, or days.
        seed: The same seed gives the same planner.
        minutes: Stop training after about this long, and keep the best planner so far.
        device: Where to train: auto, cpu, cuda or mps.
        resume: Go on from the checkpoint that a cut-off fit left in `out`.
        overwrite: Replace the model in `out`.
    """
    deadline, aims = deadline_after(minutes), bool(reward or goal)
    ranks = world is not None and aims
    settings = PlannerSettings.checked(
        context=context,
        history=history,
        horizon=horizon,
        chunk=chunk,
        denoiser=denoiser,
        discount=discount,
        passes=passes,
        candidates=(_CANDIDATES if ranks else 1) if candidates is None else candidates,
        seed=seed,
        **(LARGE if large else {}) | ({} if aims else IMITATING) | ({"mode": mode} if mode else {}),
    )
    if settings.chunk > settings.horizon:
        raise ElsewiseError(f"--chunk {chunk} is longer than a plan. Add --horizon {chunk}.")
    if settings.candidates > 1 and not (ranks and settings.passes > 1):
        raise ElsewiseError(
            "Ranking plans needs --world, a --reward or --goal, and --passes 2 or more. Add what "
            "is missing, or pass --candidates 1."
        )
    if discount != PlannerSettings.checked().discount and (goal or not reward):
        raise ElsewiseError("--discount weighs rewards, and none are planned for. Drop it.")
    # The context model, which also ranks plans, trains in double precision.
    doubles = settings.context > 0 or settings.candidates > 1
    require_device(device, doubles)
    columns = {
        "--controls": controls,
        "--reward": reward,
        "--ignore": ignore,
        "--keep": keep,
        "--episode-column": episode_column,
        "--time-column": time_column,
    }
    spelling = spelling_of(name_column, time_unit, day_first, month_first, encoding, topics)
    model, frame_size = None if world is None else load_world(world)._on(device), None
    inputs = model._inputs(data) if model else inputs_of(data)
    with model_destination(out, resume, overwrite, inputs, paged=False) as destination:
        if model is None:
            episodes = read_with(data, columns, fps, resample, "none", True, spelling=spelling)
        else:
            flags: dict[str, Any] = {
                "--fps": fps,
                "--resample": resample,
                "--name-column": name_column,
            }
            flags |= {"--time-unit": time_unit, "--encoding": encoding, "--topics": topics}
            flags |= {"--day-first": day_first, "--month-first": month_first}
            _refuse_rereading(model, columns | flags)
            if settings.candidates > 1:
                model._dynamics  # noqa: B018 - refuses a model without dynamics
            episodes, frame_size = _states_by(model, data, reward)
        episodes = _checked(episodes, reward)
        settings = settings.model_copy(update={"goal": _goal_columns(goal, episodes)})
        with progress_bar() as progress:
            training = Training(seed, device, deadline, destination, progress, large, doubles)
            planner = learn_planner(episodes, settings, training, model, frame_size)
        training.finish(planner)
    warn(planner._manifest.warnings)
    return planner


def learn_planner(
    episodes: Episodes,
    settings: PlannerSettings,
    training: Training,
    world: WorldModel | None = None,
    frame_size: tuple[int, int] | None = None,
) -> Planner:
    """The reward, if any, is the episodes' one auxiliary column."""
    from elsewise.control.diffusion.policy import learn_policy
    from elsewise.control.logs import complete_steps
    from elsewise.control.scaling import measure
    from elsewise.training.threads import one_thread, without_denormals

    if (steps := int(complete_steps(episodes).sum())) < _LEAST_STEPS:
        raise ElsewiseError(
            f"A planner needs at least {_LEAST_STEPS} complete rows that are followed by another, "
            f"and these logs have {steps}. Record more, or --ignore columns with empty cells."
        )
    settings = settings.model_copy(update={"steps": settings.steps or step_budget(episodes)})
    trainer = training.trainer_for(fingerprint(f"{settings!r} {episodes.layout!r}", episodes))
    interface = measure(episodes)
    with without_denormals(), one_thread() if settings.units < _SHARED_UNITS else nullcontext():
        found, arrays = learn_policy(episodes, interface, settings, trainer)
    warnings = [*episodes.warnings, *trainer.pause_if_late()]
    if steps < _ENOUGH_STEPS:
        warnings.append(
            f"{steps:,} steps are few to learn to act from. Test the planner with care."
        )
    if found.action_error > _AIMLESS and not trainer.cut_short:
        warnings.append(
            "The logs' actions hardly follow from their states or outcomes, so there is little to "
            "learn from. Check --controls, or record a better controller."
        )
    manifest = PlannerManifest(
        settings=settings,
        layout=episodes.layout,
        interface=interface,
        training=found,
        warnings=tuple(warnings),
        world=world._manifest if world else None,
        frame_size=frame_size,
    )
    borrowed = {f"world.{name}": x for name, x in world._arrays.items()} if world else {}
    return Planner(manifest, arrays | borrowed)


def step_budget(episodes: Episodes) -> int:
    by_width = _STEPS_PER_VARIABLE * len(episodes.layout.variables)
    return int(np.clip(max(by_width, len(episodes.values) // _ROWS_PER_STEP), *STEPS))


def _refuse_rereading(model: WorldModel, flags: dict[str, Any]) -> None:
    if flag := first_change(flags | {"--reward": None}, model.controls):
        raise ElsewiseError(
            f"--world reads the logs as that model does, with the controls "
            f"{listing(model.controls) or 'none'}. Drop {flag}."
        )


def _states_by(
    model: WorldModel, data: tuple[Any, ...], reward: str | None
) -> tuple[Episodes, tuple[int, int] | None]:
    """Return the model's states, its controls and the reward, and the size of any frames."""
    perceiver, layout = model._perceiver, model._manifest.layout
    source = perceiver.source if perceiver else layout
    columns = source.columns[: len(source.variables)]
    if reward and reward.strip().casefold() in (column.name.casefold() for column in columns):
        raise ElsewiseError(
            f"--reward names '{reward}', which the world model reads too, but which is not known "
            f"before acting. Fit that model again with --ignore {reward}."
        )
    extra = (Column(name=reward.strip(), role="auxiliary"),) if reward else ()
    episodes = read_like(source.model_copy(update={"columns": columns + extra}), *data)
    size = episodes.footage[0].size if episodes.footage and perceiver else None
    if perceiver:
        episodes = perceiver.as_states(episodes, perceiver.encode(episodes))
    layout = layout.model_copy(update={"columns": layout.columns[: len(layout.variables)] + extra})
    return replace(episodes, layout=layout, footage=()), size


def _checked(episodes: Episodes, reward: str | None) -> Episodes:
    """Keep the states, the controls and the reward, and refuse what cannot be acted on."""
    layout, split = episodes.layout, len(episodes.layout.variables)
    if not layout.controls:
        raise ElsewiseError("A planner needs actions to learn from. Name them with --controls.")
    kept = list(range(split))
    if reward:
        names = [column.name.casefold() for column in layout.columns]
        # A vector of one number, such as `reward.0`, answers to its shorter name.
        wanted = " ".join(reward.split()).casefold()
        kept += [k for k in range(split, len(names)) if f"{names[k]}.".startswith(f"{wanted}.")][:1]
        if len(kept) == split or np.isnan(episodes.values[:, kept[-1]]).all():
            raise ElsewiseError(f"--reward names '{reward}', but the logs hold no numbers there.")
    if words := [layout.columns[k].name for k in kept if layout.columns[k].categories]:
        raise ElsewiseError(
            f"A planner works on numbers, but {listing(words)} hold text. Code them."
        )
    # An action is given as it was logged, never unwrapped.
    columns = tuple(
        column if column.role == "state" else column.model_copy(update={"wraps": None})
        for column in (layout.columns[k] for k in kept)
    )
    layout = layout.model_copy(update={"columns": columns})
    return replace(episodes, layout=layout, values=episodes.values[:, kept])


def _goal_columns(goal: Names, episodes: Episodes) -> tuple[str, ...]:
    states = episodes.layout.states
    found = (match_name(name, states, "--goal", "the list of states") for name in names_in(goal))
    return tuple(dict.fromkeys(found))
