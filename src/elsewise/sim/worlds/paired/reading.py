"""The ground truth of paired experiments, from our folders or from the benchmark's own."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Float

from elsewise.core.errors import ElsewiseError
from elsewise.core.storage import PathLike
from elsewise.sim.worlds.manifest import reading
from elsewise.sim.worlds.paired.layout import (
    INTERVENTION,
    MASSES,
    RECIPE,
    RUNS,
    STATES,
    ExperimentSetup,
    read_recipe,
)
from elsewise.sim.worlds.paired.world import Kind

# The authors' collisions start with a line such as "Moving ball", which names no intervention.
_VERBS: dict[str, Kind] = {"remove": "remove", "move": "shift", "rotate": "rotate"}

States = Float[np.ndarray, "time object 13"]
Centres = Float[np.ndarray, "time object 2"]


@dataclass(frozen=True)
class Experiment:
    """An observed run, `ab`, and the run after an intervention on its first frame, `cd`."""

    name: str
    masses: Float[np.ndarray, "object"]
    kind: Kind
    # Position, quaternion (w last), velocity and spin. A removed object is zeros.
    states: dict[str, States]
    # Pixels right and down from the picture's corner; NaN if absent or out of the picture.
    # It takes truth/ to know these and the objects' usual radius in pixels.
    centres: dict[str, Centres] | None
    radius: float | None


def holds_experiments(folder: PathLike) -> bool:
    folder = Path(folder)
    return (folder / RECIPE).is_file() or any(_places(folder))


def read_experiments(folder: PathLike) -> list[Experiment]:
    """Read every experiment in `folder`, in the order of their numbers."""
    folder = Path(folder)
    places = sorted(_places(folder), key=lambda place: (len(place.name), place.name))
    if not places:
        raise ElsewiseError(
            f"{folder} holds no experiment: a folder with ab/ and cd/ in it. Make some with "
            "`elsewise simulate blocktower --out DIR`."
        )
    recipe = read_recipe(folder)
    return [_read(place, recipe) for place in places]


def _places(folder: Path) -> Iterator[Path]:
    observed, changed = RUNS
    for run in folder.glob(f"[!.]*/{observed}"):
        if run.is_dir() and run.with_name(changed).is_dir():
            yield run.parent


def _read(place: Path, recipe: ExperimentSetup | None) -> Experiment:
    with reading(place / MASSES) as path:
        masses = _numbers(path)
        if masses.ndim != 1 or not masses.size or masses.min() <= 0:
            raise ValueError("it needs one positive mass for each object")
    states = {run: _read_states(place / run / STATES, len(masses)) for run in RUNS}
    with reading(place / INTERVENTION) as path:
        words = re.findall(r"\w+", path.read_text(encoding="utf-8").casefold())
        kinds = [_VERBS[word] for word in words if word in _VERBS]
        if not kinds:
            raise ValueError("it says none of Remove, Move and Rotate")
    if recipe is None:
        return Experiment(place.name, masses, kinds[0], states, None, None)
    centres = {run: _centres(states[run], recipe) for run in RUNS}
    return Experiment(place.name, masses, kinds[0], states, centres, recipe.radius)


def _read_states(path: Path, objects: int) -> States:
    with reading(path):
        states = _numbers(path)
        if states.shape[1:] != (objects, 13) or not len(states):
            raise ValueError(f"its shape is {states.shape}, not (frames, {objects}, 13)")
    return states


def _numbers(path: Path) -> np.ndarray:
    # Mapping the file refuses pickles, and a header that claims more than is there.
    stored = np.lib.format.open_memmap(path, mode="r")
    if stored.dtype.kind not in "iuf" or not np.isfinite(stored).all():
        raise ValueError("it holds other things than finite numbers")
    return np.array(stored, float)


def _centres(states: States, recipe: ExperimentSetup) -> Centres:
    matrix = np.array(recipe.projection)
    seen = states[..., :3] @ matrix[:, :3].T + matrix[:, 3]
    ahead = states.any(axis=-1, keepdims=True) & (seen[..., 2:] > 0)
    centres = seen[..., :2] / np.where(ahead, seen[..., 2:], np.nan)
    centres[((centres < 0) | (centres > recipe.size)).any(axis=-1)] = np.nan
    return centres
