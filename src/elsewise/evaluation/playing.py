"""Plays a planner in a Gymnasium environment, and sums up how it did."""

import gc
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from elsewise.core.errors import ElsewiseError, require
from elsewise.core.limits import MAX_EVALUATED_EPISODES, MAX_STEPS
from elsewise.core.storage import PathLike, real
from elsewise.evaluation.adapter import EnvAdapter, Played, frame_of, play, play_at_random
from elsewise.model.loading import load_as
from elsewise.model.planner import Planner
from elsewise.model.results import Evaluation
from elsewise.model.video import VIDEOS
from elsewise.recordings import write_video
from elsewise.sim.worlds import make_environment
from elsewise.sim.worlds.camera import share_opengl
from elsewise.storage.ownership import check_output
from elsewise.training.progress import progress_bar

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SIDE_BY_SIDE, _LEAST_PROBED, _MOST_FRAMES = 50, 5, 1000


def environment(name: str, *, steps: int | None = None, render: bool = False) -> Any:
    """Return one of our worlds to act in, or any of Gymnasium's, as a Gymnasium environment.

    Args:
        name: A world such as point-wind, or an id such as Pendulum-v1.
        steps: The steps in an episode, if not the environment's own.
        render: Let `render()` return RGB frames.
    """
    if steps is not None:
        require("--steps", steps, 1, MAX_STEPS)
    if render:
        share_opengl()
    return make_environment(name, steps, render)


def evaluate(
    model: PathLike | Planner,
    *,
    env: Any,
    episodes: int = 20,
    steps: int | None = None,
    seed: int = 0,
    out: PathLike | None = None,
    video: PathLike | None = None,
) -> Evaluation:
    """Play episodes, and give their mean return beside the logs' and that of random actions.

    Args:
        model: A planner, or its folder.
        env: A name for `environment`, a Gymnasium environment, or a function that makes one.
        episodes: How many episodes to play.
        steps: The most steps in one. The default is the environment's limit, or else the logs'.
        seed: Episode k is reset with this plus k.
        out: Also save the result: as a table, or as a picture of the returns and the context.
        video: Film the first episode, as mp4 or gif.
    """
    require("--episodes", episodes, 1, MAX_EVALUATED_EPISODES)
    require("--steps", 1 if steps is None else steps, 1, MAX_STEPS)
    require("--seed", seed, 0)
    if video is not None and Path(video).suffix.lower() not in VIDEOS:
        raise ElsewiseError(f"--video {video} names no format. End it in {' or '.join(VIDEOS)}.")
    planner = load_as(Planner, model)
    Evaluation._check(out, inputs := planner._inputs())
    if video is not None:
        check_output(video, inputs)
        if out is not None and real(out) == real(video):
            raise ElsewiseError(f"--out {out} and --video {video} are one file. Pick another.")
    if video is not None or planner._manifest.frame_size:
        share_opengl()
    result = _played(planner, env, episodes, steps, seed, video)
    # Left to the interpreter's exit, Gymnasium's renderer would print an error.
    gc.collect()
    return result._delivered(inputs, out)


def _played(
    planner: Planner, env: Any, episodes: int, steps: int | None, seed: int, video: PathLike | None
) -> Evaluation:
    reused = hasattr(env, "step") and not callable(env)
    if not (reused or isinstance(env, str) or callable(env)):
        raise ElsewiseError(f"env should be a name or a Gymnasium environment, not {env!r}.")
    sees = planner._manifest.frame_size is not None
    with ExitStack() as stack, progress_bar() as progress:

        def make(filmed: bool) -> Any:
            made = env() if callable(env) else make_environment(env, steps, filmed)
            return stack.enter_context(closing(made))

        envs = [env if reused else make(sees or video is not None)]
        name = env if isinstance(env, str) else type(envs[0].unwrapped).__name__
        coupling = EnvAdapter(planner, envs[0], name)
        if (video is not None or coupling.rendered) and envs[0].render_mode != "rgb_array":
            raise ElsewiseError(f"'{name}' gives no frames. Make it with render_mode='rgb_array'.")
        # Several renderers in one process would draw into each other's pictures.
        if not reused and not coupling.rendered:
            envs += [make(False) for _ in range(1, min(episodes, _SIDE_BY_SIDE))]
        limit = steps or _limit(envs[0]) or planner._manifest.training.longest
        played, frames = list[Played](), list[np.ndarray]()

        def watch(moved: bool) -> None:
            progress("playing", len(played), episodes)
            if video is not None and not played and moved and len(frames) < _MOST_FRAMES:
                frames.append(frame_of(envs[0], name))

        for first in range(seed, seed + episodes, len(envs)):
            seeds = range(first, min(first + len(envs), seed + episodes))
            played += play(coupling, envs[: len(seeds)], seeds, limit, watch)
        aimless = [play_at_random(envs[-1], seed + k, limit) for k in range(episodes)]
        if video is not None:
            write_video(frames, video, envs[0].metadata.get("render_fps", 25))
    return _summary(planner, name, played, aimless, limit)


def _limit(env: Any) -> int | None:
    """Our own worlds are not registered, so they have no spec."""
    return env.spec.max_episode_steps if env.spec else getattr(env.unwrapped, "most_steps", None)


def _summary(
    planner: Planner, name: str, played: list[Played], aimless: list[Played], limit: int
) -> Evaluation:
    from elsewise.evaluation.returns import (
        Interval,
        mean_interval,
        probe_errors,
        probed,
        share_interval,
    )

    found, notes = planner._manifest.training, []
    returns, chance = ([own.total for own in runs] for runs in (played, aimless))
    rows: dict[str, Interval] = {"return": mean_interval(returns)}
    if found.mean_return is not None:
        rows["return of the logs"] = found.mean_return, None, None
        if limit != found.longest:
            notes.append(f"The logs' episodes have up to {found.longest} steps, and these {limit}.")
    rows["return of random actions"] = mean_interval(chance)
    if any(own.success is not None for own in played):
        for measure, runs in (("success", played), ("success of random actions", aimless)):
            rows[measure] = share_interval([bool(own.success) for own in runs])
    rows["steps"] = mean_interval([own.steps for own in played])
    shown = {"online": np.array(played[0].online)} if found.context else {}
    scored = [own for own in played if len(own.true) == own.steps > 1]
    if found.context and scored:
        true = [np.array(own.true[:-1], dtype=float) for own in scored]
        if len(scored) < _LEAST_PROBED or not np.ptp(np.vstack(true), axis=0).max() > 1e-5:
            notes.append(f"Scoring the context needs {_LEAST_PROBED} episodes in which it differs.")
        else:
            online = probed([np.array(own.online[:-1]) for own in scored], true)
            hindsight = probed([np.array(own.hindsight) for own in scored], true)
            rows["context error, online"] = mean_interval(probe_errors(online, true))
            rows["context error, in hindsight"] = mean_interval(probe_errors(hindsight, true))
            shown = {"true": true[0], "online": online[0], "hindsight": hindsight[0]}

    def draw() -> "Figure":
        from elsewise.figures.returns import draw_returns

        title = f"{name}, where random actions get {np.mean(chance):,.4g}"
        return draw_returns(
            title, returns, found.mean_return if limit == found.longest else None, shown
        )

    schema = {"measure": pl.String} | dict.fromkeys(("value", "low", "high"), pl.Float64)
    table = pl.DataFrame([(key, *own) for key, own in rows.items()], schema, orient="row")
    return Evaluation(table, (), tuple(notes), tuple(returns), draw)
