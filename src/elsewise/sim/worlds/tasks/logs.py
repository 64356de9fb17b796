"""Logs of mixed quality: a teacher that trembles, and is at times told the wrong context."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from jaxtyping import Float

from elsewise.core.errors import ElsewiseError, require
from elsewise.core.limits import MAX_STEPS
from elsewise.sim.worlds.manifest import (
    CONTEXT,
    MANIFEST,
    TEACHER,
    SimulationManifest,
    read_manifest,
    step_table,
    write_manifest,
    write_tables,
)
from elsewise.sim.worlds.tasks.task import Task, Teacher
from elsewise.sim.worlds.world import require_size
from elsewise.training.process_group import process_group
from elsewise.training.progress import Progress, progress_bar

# An episode's action noise, and the share of its stretches in which the teacher is misled.
NOISE, MISLED = (0.05, 0.4), (0.0, 0.3, 0.7)
_STRETCH = 25


class Logs(NamedTuple):
    # The states, the controls, and the reward for them.
    rows: Float[np.ndarray, "episode time column"]
    context: Float[np.ndarray, "episode time context"]


def record(
    task: Task,
    teacher: Teacher,
    episodes: int,
    steps: int,
    seed: int,
    progress: Progress = lambda *_: None,
) -> Logs:
    """An episode's chances depend on the seed and on its own number alone."""
    own = process_group().share(np.arange(episodes))
    # A member without episodes plays one all the same, to learn the shapes.
    drawn = (_draw(task, np.random.default_rng([seed, 1, k]), steps) for k in own.tolist() or [0])
    bodies, context, told, trembling, jolts = map(np.stack, zip(*drawn, strict=True))
    rows = []
    for step in range(steps):
        progress(f"Simulating {task.name}", step, steps)
        seen = task.observe(bodies)
        actions = (teacher(seen, told[:, step]).clip(-1, 1) + trembling[:, step]).clip(-1, 1)
        bodies, rewards = task.advance(bodies, actions, context[:, step])
        bodies = bodies + jolts[:, step]
        rows.append(np.column_stack([seen, actions, rewards]))
    parts = np.stack(rows, axis=1), context
    logs = Logs(*(np.zeros((episodes, *part.shape[1:])) for part in parts))
    for whole, part in zip(logs, parts, strict=True):
        whole[own] = part[: len(own)]
    return Logs(*map(process_group().total, logs))


def write_logs(
    task: Task,
    folder: Path,
    episodes: int | None = None,
    seed: int = 0,
    steps: int | None = None,
    system_seed: int = 0,
    resume: bool = False,
) -> None:
    """Write `data.csv` and `truth/`. `resume` goes on with the teacher that is there."""
    episodes = task.default_episodes if episodes is None else episodes
    steps = task.default_steps if steps is None else steps
    require("`steps`", steps, 2, MAX_STEPS)
    require("`seed`", seed, 0)
    require("`system_seed`", system_seed, 0)
    require_size(episodes, steps, 3 * steps * len(task.states + task.controls))
    manifest = SimulationManifest(
        name=task.name,
        system_seed=system_seed,
        options={},
        seed=seed,
        episodes=episodes,
        steps=steps,
        states=task.states,
        controls=task.controls,
        scale=(),
        context=task.context,
        task=True,
    )
    from elsewise.training.checkpoint import Checkpoint
    from elsewise.training.loop import Trainer

    checkpoint = Checkpoint(folder / TEACHER, f"{task.name} {system_seed}")
    if resume:
        _require_same(folder, manifest)
        checkpoint.resume()
    process_group().wait()
    with progress_bar() as progress:
        teacher = task.teacher(Trainer(system_seed, checkpoint=checkpoint, progress=progress))
        logs = record(task, teacher, episodes, steps, seed, progress)
    if not process_group().is_main:
        return
    checkpoint.write()
    table = step_table(logs.rows, (*task.states, *task.controls, "reward"))
    table = table.with_columns(pl.col("step") / task.rate).rename({"step": "time"})
    tables = {
        "data.csv": table.drop("reward") if task.goal else table,
        CONTEXT: step_table(logs.context, task.context),
    }
    write_tables(folder, tables, digits=6)
    write_manifest(folder, manifest)


def _draw(task: Task, rng: np.random.Generator, steps: int) -> tuple[np.ndarray, ...]:
    body, context, wrong = task.start(rng), *(task.draw_context(rng, steps) for _ in range(2))
    stretch = np.cumsum(rng.random(steps) < 1 / _STRETCH)
    misled = (rng.random(steps + 1) < rng.choice(MISLED))[stretch]
    # Where the context is only the teacher's own aim, no other is wrong.
    told = context if task.goal else np.where(misled[:, None], wrong, context)
    trembling = rng.normal(0, rng.uniform(*NOISE), (steps, len(task.controls)))
    return body, context, told, trembling, np.array([task.jolt(rng) for _ in range(steps)])


def _require_same(folder: Path, asked: SimulationManifest) -> None:
    """Finished logs may grow, but are not replaced by others."""
    if not (folder / MANIFEST).exists():
        return
    found = read_manifest(folder)
    if found.model_copy(update={"episodes": max(found.episodes, asked.episodes)}) != asked:
        raise ElsewiseError(
            f"Cannot resume: {folder} holds {found.name} with `episodes={found.episodes}` "
            f"`steps={found.steps}` `seed={found.seed}` `system_seed={found.system_seed}`. "
            "Give the same settings, or start again with `overwrite=True`."
        )
