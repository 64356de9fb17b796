"""A recording with hidden states on disk: videos and a log for anyone, the states in `truth/`."""

import tempfile
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import polars as pl

from elsewise.core.storage import DRAFT, PathLike, copy_mode, writing
from elsewise.recordings import write_video
from elsewise.sim.worlds.camera import QUALITY, camera
from elsewise.sim.worlds.hidden import HiddenWorld, Take
from elsewise.sim.worlds.manifest import (
    GRAPH,
    RESPONSES,
    STATES,
    Comparison,
    SimulationManifest,
    Values,
    graph_table,
    step_table,
    video_name,
    write_manifest,
)
from elsewise.sim.worlds.ownership import spare_others
from elsewise.sim.worlds.sharing import gathered
from elsewise.training.process_group import process_group
from elsewise.training.progress import Progress, progress_bar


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
        spare_others(folder, map(video_name, range(episodes)))
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        # An earlier recording stays whole until this one is.
        with tempfile.TemporaryDirectory(prefix=DRAFT, dir=folder) as name:
            draft = folder / process_group().from_main(Path(name).name)
            with progress_bar() as progress:
                log, values = _play(world, draft, episodes, steps, seed, progress)
                if not process_group().is_main:
                    return
                progress("Working out the truth", episodes, episodes)
                manifest = _write_truth(world, draft, log, values, seed)
            for part in ("data.csv", *manifest.files()):
                (folder / part).parent.mkdir(exist_ok=True)
                copy_mode(folder / part, draft / part)
                (draft / part).replace(folder / part)
        write_manifest(folder, manifest)


def _play(
    world: HiddenWorld, folder: Path, episodes: int, steps: int, seed: int, progress: Progress
) -> tuple[pl.DataFrame, Values]:
    """Write this member's videos, and return all members' logs and states."""
    logs, values = [], np.zeros((episodes, steps, len(world.states)))
    with nullcontext() if world.model is None else camera(world.model) as film:
        for episode in process_group().share(range(episodes)):
            progress(f"Simulating {world.name}", episode, episodes)
            rng, condition = world.setting(seed, episode)
            take = world.play(rng, condition, steps)
            values[episode] = take.states
            logs.append(_log(world, episode, condition, take))
            if film is not None and take.poses is not None:
                path = folder / video_name(episode)
                write_video(film(take.poses), path, world.rate, quality=QUALITY)
    return gathered(logs).sort("episode", maintain_order=True), process_group().total(values)


def _write_truth(
    world: HiddenWorld, folder: Path, log: pl.DataFrame, values: Values, seed: int
) -> SimulationManifest:
    episodes, steps, _ = values.shape
    responses = world.responses(episodes, steps, seed)
    (folder / "truth").mkdir()
    log.write_csv(folder / "data.csv")
    graph_table(world.graph()).write_csv(folder / GRAPH)
    step_table(values, world.states).write_csv(folder / STATES)
    if responses:
        pl.concat(
            step_table(response.effect, world.states, response.start).insert_column(
                0, pl.lit(number).alias("response")
            )
            for number, response in enumerate(responses)
        ).write_csv(folder / RESPONSES)
    return SimulationManifest(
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
