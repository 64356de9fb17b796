"""A recording with hidden states on disk: videos and a log for anyone, the states in `truth/`."""

import os
import tempfile
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import polars as pl
from jaxtyping import Float

from elsewise.core.errors import ElsewiseError
from elsewise.core.storage import PathLike
from elsewise.recordings import write_video
from elsewise.training.progress import Progress, progress_bar
from elsewise.worlds.camera import camera
from elsewise.worlds.hidden import HiddenWorld, Take
from elsewise.worlds.manifest import (
    GRAPH,
    RESPONSES,
    STATES,
    Comparison,
    Manifest,
    earlier_files,
    graph_table,
    reading,
    video_name,
    write_manifest,
)
from elsewise.worlds.truth import Response

# H.264's rate factor. Coarser video would blur movements of a tenth of a pixel.
QUALITY = 12

Values = Float[np.ndarray, "episode time state"]


def write_hidden_world(
    world: HiddenWorld,
    folder: PathLike,
    episodes: int | None = None,
    seed: int = 0,
    steps: int | None = None,
) -> None:
    """Simulate, and write `data.csv`, `truth/` and any `videos/`. None takes the world's size."""
    folder = Path(folder)
    episodes, steps = world.size(episodes, steps, seed)
    if world.model is not None:
        _spare_other_videos(folder, episodes)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # An earlier recording stays whole until this one is.
        with tempfile.TemporaryDirectory(prefix=".draft-", dir=folder) as name:
            draft = Path(name)
            with progress_bar() as progress:
                manifest = _record(world, draft, episodes, steps, seed, progress)
            for part in ("data.csv", GRAPH, *manifest.files()):
                (folder / part).parent.mkdir(exist_ok=True)
                (draft / part).replace(folder / part)
        write_manifest(folder, manifest)
    except OSError as error:
        raise ElsewiseError(
            f"Cannot write {folder}: {error.strerror or error}. Free some space or pick another "
            "--out."
        ) from error


def read_states(folder: Path, manifest: Manifest) -> Values:
    with reading(folder / STATES) as path:
        table = pl.read_csv(path, infer_schema_length=None, glob=False)
        return step_values(table, manifest.episodes, manifest.steps, manifest.states)


def read_responses(folder: Path, manifest: Manifest) -> tuple[Response, ...]:
    if not manifest.responses:
        return ()
    with reading(folder / RESPONSES) as path:
        table = pl.read_csv(path, infer_schema_length=None, glob=False)
        return tuple(
            Response(
                **asked.model_dump(exclude={"episodes"}),
                effect=step_values(
                    table.filter(response=number), asked.episodes, asked.steps, manifest.states
                ),
            )
            for number, asked in enumerate(manifest.responses)
        )


def _spare_other_videos(folder: Path, episodes: int) -> None:
    ours = earlier_files(folder)
    for name in map(video_name, range(episodes)):
        if name not in ours and os.path.lexists(folder / name):
            raise ElsewiseError(
                f"{folder / name} is not from an earlier simulation, and would be lost. "
                "Move it, or pick another --out."
            )


def _record(
    world: HiddenWorld, folder: Path, episodes: int, steps: int, seed: int, progress: Progress
) -> Manifest:
    logs, values = [], np.empty((episodes, steps, len(world.states)))
    with nullcontext() if world.model is None else camera(world.model) as film:
        for episode in range(episodes):
            progress(f"Simulating {world.name}", episode, episodes)
            rng, condition = world.setting(seed, episode)
            take = world.play(rng, condition, steps)
            values[episode] = take.states
            logs.append(_log(world, episode, condition, take))
            if film is not None and take.poses is not None:
                path = folder / video_name(episode)
                write_video(film(take.poses), path, world.rate, quality=QUALITY)
    progress("Working out the truth", episodes, episodes)
    responses = world.responses(episodes, steps, seed)
    (folder / "truth").mkdir()
    pl.concat(logs).write_csv(folder / "data.csv")
    graph_table(world.graph()).write_csv(folder / GRAPH)
    step_table(values, world.states).write_csv(folder / STATES)
    if responses:
        pl.concat(
            step_table(response.effect, world.states, response.start).insert_column(
                0, pl.lit(number).alias("response")
            )
            for number, response in enumerate(responses)
        ).write_csv(folder / RESPONSES)
    return Manifest(
        name=world.name,
        system_seed=world.system_seed,
        options={},
        seed=seed,
        episodes=episodes,
        steps=steps,
        states=world.states,
        controls=world.controls,
        scale=values.std(axis=(0, 1)).tolist(),
        hidden=True,
        filmed=world.model is not None,
        auxiliaries=world.auxiliaries,
        independent=world.independent,
        responses=tuple(
            Comparison(
                **{name: value for name, value in vars(response).items() if name != "effect"},
                episodes=len(response.effect),
            )
            for response in responses
        ),
    )


def _log(world: HiddenWorld, episode: int, condition: int, take: Take) -> pl.DataFrame:
    time = np.arange(len(take.states)) / world.rate
    # The condition is text, so that no reader takes its number for a quantity.
    labels = {"episode": pl.lit(episode), "condition": pl.lit(f"c{condition + 1:02}")}
    table = pl.DataFrame({"time": time, **take.logged}).with_columns(**labels)
    return table.select("episode", "time", *world.controls, *world.auxiliaries, *world.channels)


def step_table(values: Values, states: Sequence[str], start: int = 0) -> pl.DataFrame:
    episode, step = np.indices(values.shape[:2]).reshape(2, -1)
    columns = dict(zip(states, values.reshape(len(step), -1).T, strict=True))
    return pl.DataFrame({"episode": episode, "step": start + step, **columns})


def step_values(table: pl.DataFrame, episodes: int, steps: int, states: Sequence[str]) -> Values:
    rows = table.sort("episode", "step").select(states).cast(pl.Float64).drop_nulls()
    if len(rows) != episodes * steps:
        raise ValueError(f"it has {len(rows):,} whole rows where {episodes * steps:,} belong")
    return rows.to_numpy().reshape(episodes, steps, -1)
