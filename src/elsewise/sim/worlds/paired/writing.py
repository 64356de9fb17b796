"""Records experiments on every core. Each one's folder appears whole, or not at all."""

import json
from collections.abc import Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from functools import partial
from pathlib import Path

import numpy as np
from jaxtyping import Float

from elsewise.core.errors import ElsewiseError, require, warn
from elsewise.core.storage import PathLike, writing
from elsewise.recordings import write_video
from elsewise.sim.worlds.camera import QUALITY, Film, camera
from elsewise.sim.worlds.paired.destination import drafts_in, make_room
from elsewise.sim.worlds.paired.layout import (
    INTERVENTION,
    MASSES,
    MOST_EXPERIMENTS,
    RUNS,
    STATES,
    VIDEO,
    ExperimentSetup,
)
from elsewise.sim.worlds.paired.search import find_trial
from elsewise.sim.worlds.paired.stage import film_set, poses, projection
from elsewise.sim.worlds.paired.world import RATE, Motion, PairedWorld
from elsewise.sim.worlds.sharing import in_batches
from elsewise.training.process_group import process_group
from elsewise.training.progress import progress_bar

EXPERIMENTS, STEPS, SIZE = 1000, 50, 64
_MOST_STEPS, _SIZES = 1000, (16, 1024)
# A worker starts OpenGL once for this many experiments.
_BATCH = 10


def write_experiments(
    world: PairedWorld,
    out: PathLike,
    count: int | None = None,
    seed: int = 0,
    steps: int | None = None,
    size: int | None = None,
    *,
    resume: bool = False,
    filtered: bool = True,
    filmed: bool = True,
) -> None:
    """Simulate, and write a numbered folder for each experiment. None takes the default.

    Args:
        resume: Keep the experiments that are in `out`. Otherwise they are replaced.
        filtered: Whether the observed run must reveal the masses that the other one hangs on.
        filmed: Whether to write videos.
    """
    folder = Path(out)
    count, steps, size = _checked(count, seed, steps, size)
    recipe = ExperimentSetup(
        world=world.name,
        episodes=count,
        seed=seed,
        steps=steps,
        size=size,
        filtered=filtered,
        filmed=filmed,
        projection=projection(world.view, size).tolist(),
        radius=world.radius * size / world.view.width,
    )
    with writing(folder, "Free some space and pass `resume=True`, or pick another `out`."):
        # Starting the camera first spares an earlier recording where MuJoCo or OpenGL is missing.
        with _camera(world, recipe):
            pass
        is_main = process_group().is_main
        with drafts_in(folder) if is_main else nullcontext() as place, progress_bar() as progress:
            plan = [str(place), make_room(folder, recipe, resume) if is_main else []]
            drafts, missing = json.loads(process_group().from_main(json.dumps(plan)))
            work, own = (
                partial(_draft, world, recipe, Path(drafts)),
                len(process_group().share(missing)),
            )
            progress(f"Simulating {world.name}", 0, own)
            with closing(in_batches(work, missing, _BATCH)) as finished:
                for done, draft in enumerate(finished, 1):
                    draft.rename(folder / draft.name)
                    progress(f"Simulating {world.name}", done, own)
            process_group().wait()


def _checked(
    count: int | None, seed: int, steps: int | None, size: int | None
) -> tuple[int, int, int]:
    count = EXPERIMENTS if count is None else count
    steps = STEPS if steps is None else steps
    size = SIZE if size is None else size
    require("`episodes`", count, 1, MOST_EXPERIMENTS)
    require("`seed`", seed, 0)
    require("`steps`", steps, 2, _MOST_STEPS)
    require("`size`", size, *_SIZES)
    if size % 2:
        raise ElsewiseError(f"`size` must be even for H.264, not {size}. Try {size + 1}.")
    if steps < STEPS:
        warn(
            [
                f"The filters judge {STEPS} frames, so the first {steps} may not reveal the "
                f"masses. Pass `steps={STEPS}` or more for a fair benchmark."
            ]
        )
    return count, steps, size


def _camera(world: PairedWorld, recipe: ExperimentSetup) -> AbstractContextManager[Film | None]:
    model = film_set(world)
    return camera(model, recipe.size) if recipe.filmed else nullcontext()


def _draft(
    world: PairedWorld, recipe: ExperimentSetup, drafts: Path, numbers: Sequence[int]
) -> list[Path]:
    with _camera(world, recipe) as film:
        for number in numbers:
            _write_experiment(world, recipe, number, film, drafts / str(number))
    return [drafts / str(number) for number in numbers]


def _write_experiment(
    world: PairedWorld, recipe: ExperimentSetup, number: int, film: Film | None, folder: Path
) -> None:
    trial = find_trial(world, recipe.seed, number, max(recipe.steps, STEPS), recipe.filtered)
    for run, whole in zip(RUNS, (trial.observed, trial.changed), strict=True):
        motion = whole[: recipe.steps]
        (folder / run).mkdir(parents=True)
        np.save(folder / run / STATES, published(motion))
        if film is not None:
            write_video(film(poses(world, motion)), folder / run / VIDEO, RATE, quality=QUALITY)
    np.save(folder / MASSES, np.array(trial.masses))
    (folder / INTERVENTION).write_text(trial.told, encoding="utf-8")


def published(motion: Motion) -> Float[np.ndarray, "time object 13"]:
    """Follow PyBullet, as the benchmark does: w comes last, and spin is about the world's axes."""
    from scipy.spatial.transform import Rotation

    states, present = motion.copy(), motion.any(axis=-1)
    states[..., 3:7] = np.roll(motion[..., 3:7], -1, axis=-1)
    states[present, 10:] = Rotation.from_quat(states[present, 3:7]).apply(motion[present, 10:])
    return states
