"""Plays a planner in a Gymnasium environment, and sums up how it did."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from elsewise.core.errors import ElsewiseError
from elsewise.core.storage import PathLike
from elsewise.evaluation.adapter import EnvAdapter, Played, frame_of, play, play_at_random
from elsewise.model.planner import Planner
from elsewise.recordings import write_video
from elsewise.results.results import Evaluation
from elsewise.training.progress import progress_bar

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SIDE_BY_SIDE, _LEAST_PROBED, _MOST_FRAMES = 50, 5, 1000


def play_episodes(
    planner: Planner,
    env: Any,
    by_name: Callable[[str, int | None, bool], Any],
    episodes: int,
    steps: int | None,
    seed: int,
    video: PathLike | None,
) -> Evaluation:
    reused = hasattr(env, "step") and not callable(env)
    if not (reused or isinstance(env, str) or callable(env)):
        raise ElsewiseError(f"env should be a name or a Gymnasium environment, not {env!r}.")
    sees = planner.fitted.manifest.frame_size is not None
    with ExitStack() as stack, progress_bar() as progress:

        def make(filmed: bool) -> Any:
            made = env() if callable(env) else by_name(env, steps, filmed)
            return stack.enter_context(closing(made))

        envs = [env if reused else make(sees or video is not None)]
        name = env if isinstance(env, str) else type(envs[0].unwrapped).__name__
        adapter = EnvAdapter(planner, envs[0], name)
        if (video is not None or adapter.rendered) and envs[0].render_mode != "rgb_array":
            raise ElsewiseError(f"'{name}' gives no frames. Make it with render_mode='rgb_array'.")
        # Several renderers in one process would draw into each other's pictures.
        if not reused and not adapter.rendered:
            envs += [make(False) for _ in range(1, min(episodes, _SIDE_BY_SIDE))]
        limit = steps or _limit(envs[0]) or planner.fitted.manifest.training.longest
        played, frames = list[Played](), list[np.ndarray]()

        def watch(moved: bool) -> None:
            progress("playing", len(played), episodes)
            if video is not None and not played and moved and len(frames) < _MOST_FRAMES:
                frames.append(frame_of(envs[0], name))

        for first in range(seed, seed + episodes, len(envs)):
            seeds = range(first, min(first + len(envs), seed + episodes))
            played += play(adapter, envs[: len(seeds)], seeds, limit, watch)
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

    found, notes = planner.fitted.manifest.training, []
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
