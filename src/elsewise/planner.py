"""`elsewise planner ...` in Python."""

import gc
from pathlib import Path
from typing import Any

from elsewise.core.errors import ElsewiseError, require
from elsewise.core.limits import MAX_EVALUATED_EPISODES, MAX_STEPS
from elsewise.core.ownership import check_output
from elsewise.core.storage import PathLike, real
from elsewise.evaluation.playing import play_episodes
from elsewise.fitting.planner import fit
from elsewise.model.loading import load_as
from elsewise.model.planner import Planner
from elsewise.model.stored import inputs_for
from elsewise.results.results import Evaluation, check_out, deliver
from elsewise.results.video import VIDEOS
from elsewise.sim.worlds import make_environment
from elsewise.sim.worlds.camera import share_opengl

__all__ = ["environment", "evaluate", "fit"]


def environment(name: str, *, steps: int | None = None, render: bool = False) -> Any:
    """Return one of our worlds to act in, or any of Gymnasium's, as a Gymnasium environment.

    Args:
        name: A world such as point-wind, or an id such as Pendulum-v1.
        steps: The steps in an episode, if not the environment's own.
        render: Let `render()` return RGB frames.
    """
    if steps is not None:
        require("`steps`", steps, 1, MAX_STEPS)
    if render:
        share_opengl()
    return make_environment(name, steps, render)


def evaluate(
    model: PathLike | Planner,
    *,
    env: str | object,
    episodes: int = 20,
    steps: int | None = None,
    seed: int = 0,
    out: PathLike | None = None,
    video: PathLike | None = None,
) -> Evaluation:
    """Play episodes, and give their mean return beside the logs' and that of random actions.

    Args:
        model: A planner, or its folder.
        env: A world such as point-wind, a Gymnasium id such as Pendulum-v1, or MODULE:ID. In
            Python, also an environment or a function that makes one.
        episodes: How many episodes to play.
        steps: The most steps in one. The default is the environment's limit, or else the logs'.
        seed: Episode k is reset with this plus k.
        out: Write csv, tsv, parquet or json, or the returns and the context as png or svg.
        video: Film the first episode, as mp4 or gif.
    """
    require("`episodes`", episodes, 1, MAX_EVALUATED_EPISODES)
    require("`steps`", 1 if steps is None else steps, 1, MAX_STEPS)
    require("`seed`", seed, 0)
    if video is not None and Path(video).suffix.lower() not in VIDEOS:
        raise ElsewiseError(f"`video='{video}'` names no format. End it in {' or '.join(VIDEOS)}.")
    planner = load_as(Planner, model)
    check_out(Evaluation, out, inputs := inputs_for(planner))
    if video is not None:
        check_output(video, inputs)
        if out is not None and real(out) == real(video):
            raise ElsewiseError(f"`out='{out}'` and `video='{video}'` are one file. Pick another.")
    if video is not None or planner.fitted.manifest.frame_size:
        share_opengl()
    result = play_episodes(planner, env, make_environment, episodes, steps, seed, video)
    # Left to the interpreter's exit, Gymnasium's renderer would print an error.
    gc.collect()
    return deliver(result, inputs, out)
