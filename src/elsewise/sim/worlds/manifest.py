"""The tables of a simulated folder, and `truth/world.json`, which says what it holds."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import polars as pl
from jaxtyping import Float
from pydantic import ValidationError

from elsewise.core.errors import ElsewiseError
from elsewise.core.record import Record
from elsewise.core.storage import atomic_file, write_text
from elsewise.sim.worlds.world import Contact, Edge, Question

MANIFEST = "truth/world.json"
GRAPH = "truth/graph.csv"
COUNTERFACTUALS = "truth/counterfactuals.csv"
STATES = "truth/states.csv"
RESPONSES = "truth/responses.csv"
PARAMETERS = "truth/parameters.csv"
CONTEXT = "truth/context.csv"
CONTACTS = "truth/contacts.csv"
HIDDEN_GRAPH = "truth/hidden_graph.csv"
TEACHER = "truth/teacher.safetensors"
TRUTH = (
    MANIFEST,
    GRAPH,
    COUNTERFACTUALS,
    STATES,
    RESPONSES,
    PARAMETERS,
    CONTEXT,
    CONTACTS,
    HIDDEN_GRAPH,
    TEACHER,
)
Values = Float[np.ndarray, "episode time state"]


class Comparison(Question):
    """A `Response` without its numbers."""

    baseline_do: tuple[str, ...]
    state: str
    episodes: int


class SimulationManifest(Record):
    name: str
    system_seed: int
    options: dict[str, int | float]
    seed: int
    episodes: int
    steps: int
    states: tuple[str, ...]
    controls: tuple[str, ...]
    scale: tuple[float, ...]
    questions: tuple[Question, ...] = ()
    hidden: bool = False
    filmed: bool = False
    auxiliaries: tuple[str, ...] = ()
    independent: tuple[str, ...] = ()
    responses: tuple[Comparison, ...] = ()
    parameters: tuple[str, ...] = ()
    context: tuple[str, ...] = ()
    contacts: tuple[Contact, ...] = ()
    objects: tuple[str, ...] = ()
    # Questions about hidden causes. They are numbered after the others.
    borrowings: tuple[Question, ...] = ()
    # How many of the first episodes have counterfactuals, if not all.
    answered: int | None = None
    # Logs of a world to act in, which have no true graph.
    task: bool = False

    def files(self) -> Iterator[str]:
        """Name the files that some recordings have and others lack."""
        optional = {
            GRAPH: not self.task,
            COUNTERFACTUALS: self.questions,
            STATES: self.hidden,
            RESPONSES: self.responses,
            PARAMETERS: self.parameters,
            HIDDEN_GRAPH: self.parameters,
            CONTEXT: self.context,
            CONTACTS: self.contacts,
            TEACHER: self.task,
        }
        yield from (name for name, present in optional.items() if present)
        yield from map(video_name, range(self.episodes * self.filmed))


def video_name(episode: int) -> str:
    return f"videos/{episode}.mp4"


def graph_table(edges: tuple[Edge, ...]) -> pl.DataFrame:
    return pl.DataFrame(list(edges), schema=Edge._fields, orient="row")


def read_manifest(folder: Path) -> SimulationManifest:
    with reading(folder / MANIFEST) as path:
        return SimulationManifest.model_validate_json(path.read_bytes())


def earlier_files(folder: Path) -> set[str]:
    """Name the `files` of the recording that is already in `folder`, if any."""
    with suppress(ElsewiseError):
        return set(read_manifest(folder).files())
    return set()


def write_manifest(folder: Path, manifest: SimulationManifest) -> None:
    """Finish a recording, and remove what is left of the one before it."""
    stale = earlier_files(folder) - set(manifest.files())
    for name in stale:
        (folder / name).unlink(missing_ok=True)
    if video_name(0) in stale:
        # The folder stays if it holds anything else.
        with suppress(OSError):
            (folder / video_name(0)).parent.rmdir()
    write_text(folder / MANIFEST, manifest.model_dump_json(indent=2, exclude_unset=True) + "\n")


@contextmanager
def reading(path: Path) -> Iterator[Path]:
    try:
        yield path
    except (OSError, ValueError, pl.exceptions.PolarsError) as error:
        if isinstance(error, ValidationError):
            reason = ": ".join([*map(str, error.errors()[0]["loc"]), error.errors()[0]["msg"]])
        else:
            reason = str(error).partition("\n")[0] if path.exists() else "it is missing"
        raise ElsewiseError(
            f"Cannot read {path}: {reason}. Repair it, or run `elsewise simulate` again."
        ) from error


def to_frame(values: Values, names: Sequence[str]) -> pl.DataFrame:
    """Return the table of a log: episode, time, then the named columns."""
    return step_table(values, names).rename({"step": "time"})


def step_table(values: Values, states: Sequence[str], start: int = 0) -> pl.DataFrame:
    episode, step = np.indices(values.shape[:2]).reshape(2, -1)
    columns = dict(zip(states, values.reshape(len(step), -1).T, strict=True))
    return pl.DataFrame({"episode": episode, "step": start + step, **columns})


def read_steps(
    path: Path, episodes: int, steps: int, columns: Sequence[str], **where: int
) -> Values:
    """Read `step_table` back. A table without steps has one row for each episode."""
    if not columns:
        return np.empty((episodes, steps, 0))
    with reading(path):
        table = pl.read_csv(path, infer_schema_length=None, glob=False).filter(True, **where)
        order = ["episode", "step"] if steps > 1 else ["episode"]
        rows = table.sort(order).select(columns).cast(pl.Float64).drop_nulls()
        if len(rows) != episodes * steps:
            raise ValueError(f"it has {len(rows):,} whole rows where {episodes * steps:,} belong")
    return rows.to_numpy().reshape(episodes, steps, -1)


def write_tables(folder: Path, tables: dict[str, pl.DataFrame], digits: int | None = None) -> None:
    for name, table in tables.items():
        with atomic_file(folder / name) as draft:
            table.write_csv(draft, float_precision=digits)
