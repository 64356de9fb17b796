"""The benchmark's folder layout, and `truth/experiments.json`, which says how ours were made."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from elsewise.core.record import Record
from elsewise.sim.worlds.manifest import reading

RUNS = ("ab", "cd")
VIDEO, STATES, MASSES, INTERVENTION = "rgb.mp4", "states.npy", "confounders.npy", "do_op.txt"
RECIPE = "truth/experiments.json"
MOST_EXPERIMENTS = 100_000

Row = tuple[float, float, float, float]


class ExperimentSetup(Record):
    """All that the experiments depend on, and what scoring needs to know of the camera."""

    world: str
    episodes: Annotated[int, Field(le=MOST_EXPERIMENTS)]
    seed: int
    steps: int
    size: int
    filtered: bool
    filmed: bool
    projection: tuple[Row, Row, Row]
    radius: float

    def files(self) -> list[str]:
        """Name the files in each experiment's folder."""
        in_runs = (STATES, VIDEO) if self.filmed else (STATES,)
        return [MASSES, INTERVENTION, *(f"{run}/{name}" for run in RUNS for name in in_runs)]


def read_recipe(folder: Path) -> ExperimentSetup | None:
    if not (folder / RECIPE).exists():
        return None
    with reading(folder / RECIPE) as path:
        return ExperimentSetup.model_validate_json(path.read_bytes())
