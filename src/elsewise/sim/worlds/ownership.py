"""Which files in a folder a simulation wrote. No others are replaced or removed."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from elsewise.core.errors import ElsewiseError
from elsewise.core.ownership import is_checkpoint
from elsewise.core.storage import check_file, first_bytes
from elsewise.sim.worlds.manifest import MANIFEST, TEACHER, read_manifest
from elsewise.sim.worlds.paired.layout import RECIPE, read_recipe

TABLE, PICTURES = "pairs.csv", "pictures"
UNCHANGED, PLACES = "truth/unchanged.csv", "truth/places.csv"
EDGES = ("left", "top", "right", "bottom")


def world_files(folder: Path) -> list[str]:
    """Name the files of the recording that `truth/world.json` describes, with that one last."""
    with suppress(ElsewiseError):
        return ["data.csv", *read_manifest(folder).files(), MANIFEST]
    return []


def pair_tables(folder: Path) -> list[str]:
    """Name the tables of simulated pairs, with the one that shows them to be such last."""
    header = ",".join(EDGES).encode()
    return [TABLE, UNCHANGED, PLACES] if first_bytes(folder / PLACES, len(header)) == header else []


def spare_others(folder: Path, names: Iterable[str]) -> None:
    """Refuse to write these names over a user's own files, or to replace read-only ones."""
    ours = {*world_files(folder), *pair_tables(folder)}
    if is_checkpoint(folder / TEACHER):
        ours.add(TEACHER)
    with suppress(ElsewiseError):
        ours |= {RECIPE} if read_recipe(folder) else set()
    for name in sorted({*names, *ours}):
        spare(folder / name, name in ours)


def spare(path: Path, ours: bool) -> None:
    """A simulation writes no links, so what lies beyond one is the user's."""
    if os.path.lexists(path) and (not ours or path.is_symlink()):
        raise not_simulated(path)
    check_file(path)


def not_simulated(path: Path) -> ElsewiseError:
    return ElsewiseError(
        f"{path} is not from an earlier simulation, and would be lost. "
        "Move it, or pick another `out`."
    )
