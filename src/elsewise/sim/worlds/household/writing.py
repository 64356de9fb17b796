"""Writes pairs of pictures, on every core."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl

from elsewise.core.actions import NONE
from elsewise.core.errors import require
from elsewise.core.limits import MAX_PAIRS
from elsewise.core.storage import atomic_file, first_bytes, writing
from elsewise.sim.worlds.household.studio import in_picture, studio
from elsewise.sim.worlds.household.world import OneObject, Scene
from elsewise.sim.worlds.manifest import write_tables
from elsewise.sim.worlds.ownership import (
    EDGES,
    PICTURES,
    PLACES,
    TABLE,
    UNCHANGED,
    pair_tables,
    spare,
)
from elsewise.sim.worlds.sharing import gathered, in_batches
from elsewise.training.process_group import process_group
from elsewise.training.progress import progress_bar

# Each picture names its maker, since a run that is cut off leaves no table to list them.
_MAKER = "elsewise simulate"
_PAIRS, _SIZE = 2000, 112
# For so many pairs there is one more in which only the camera shook.
_PER_UNCHANGED = 10
_BATCH = 100


def write_pairs(
    world: OneObject, folder: Path, count: int | None, seed: int, size: int | None
) -> None:
    """Simulate, and write `pairs.csv`, its pictures and `truth/`. None takes the default."""
    count, size = _PAIRS if count is None else count, _SIZE if size is None else size
    require("`episodes`", count, 1, MAX_PAIRS)
    require("`seed`", seed, 0)
    require("`system_seed`", world.system_seed, 0)
    require("`size`", size, 16, 1024)
    # Starting the camera first spares earlier pairs where MuJoCo or OpenGL is missing.
    with studio(size):
        pass
    wanted = [(k, True) for k in range(count)]
    wanted += [(k, False) for k in range(-(-count // _PER_UNCHANGED))]
    if process_group().is_main:
        _spare_pictures(folder, wanted)
    process_group().wait()
    work, rows = partial(_photograph, world, folder.absolute(), seed, size), []
    with writing(folder):
        # A table never stays beside the pictures of another recording.
        if process_group().is_main:
            remove_pairs(folder)
        (folder / PICTURES).mkdir(parents=True, exist_ok=True)
        with progress_bar() as progress:
            for row in in_batches(work, wanted, _BATCH):
                rows.append(row)
                progress(f"Simulating {world.name}", len(rows), len(process_group().share(wanted)))
    columns = ["still", "number", "before", "after", "action", "object", *EDGES]
    own = [pl.DataFrame(rows, columns, orient="row")] * bool(rows)
    table = gathered(own).sort(columns[:2]).drop(columns[:2])
    if not process_group().is_main:
        return
    pairs, places = table.drop(EDGES), table[:count].select(EDGES)
    still = pairs[count:].with_columns(pl.col("before", "after").str.replace("^", "../"))
    write_tables(folder, {PLACES: places, UNCHANGED: still, TABLE: pairs[:count]}, digits=3)


def remove_pairs(folder: Path) -> None:
    """Remove the tables. Pictures stay, since a user's own may lie among them."""
    for name in pair_tables(folder):
        (folder / name).unlink(missing_ok=True)


def _spare_pictures(folder: Path, wanted: Sequence[tuple[int, bool]]) -> None:
    listed: set[str] = set()
    for table in pair_tables(folder):
        with suppress(FileNotFoundError):
            text = (folder / table).read_text(encoding="utf-8", errors="replace")
            listed |= set(re.findall(rf"{PICTURES}/\w+\.png", text))
    for name in (name for pair in wanted for name in _names(*pair)):
        if os.path.lexists(path := folder / name):
            spare(path, name in listed or _MAKER.encode() in first_bytes(path, 100))


def _names(number: int, changes: bool) -> tuple[str, str]:
    stem = f"{PICTURES}/{'' if changes else 'unchanged_'}{number}"
    return f"{stem}_before.png", f"{stem}_after.png"


def _photograph(
    world: OneObject, folder: Path, seed: int, size: int, wanted: Sequence[tuple[int, bool]]
) -> list[tuple[str | float, ...]]:
    from PIL import Image, PngImagePlugin

    notes = PngImagePlugin.PngInfo()
    notes.add_text("Software", _MAKER)
    rows: list[tuple[str | float, ...]] = []
    with studio(size) as photograph:
        for number, changes in wanted:
            # Every pair has a scene of its own, so none is another reversed.
            rng = np.random.default_rng([seed, number, changes])
            before, action = world.draw(rng)
            after = world.later(before.under(action, changes), rng)
            names = _names(number, changes)
            for name, scene in zip(names, (before, after), strict=True):
                # A whole file appears at once, and another name for the earlier one keeps that.
                with atomic_file(folder / name) as draft:
                    Image.fromarray(photograph(scene)).save(draft, compress_level=1, pnginfo=notes)
            label = action if changes else NONE
            rows.append(
                (not changes, number, *names, label, before.things[0].name, *_bounds(before, after))
            )
    return rows


def _bounds(*scenes: Scene) -> list[float]:
    """Return the `EDGES` around the first object in these scenes."""
    signs, seen = np.array(list(product((-1, 1), repeat=3))), []
    for scene in scenes:
        corners = [s.place + (signs * s.size) @ s.axes.T for s in scene.things[0].shapes]
        seen.append(in_picture(scene.view, np.vstack(corners)))
    points = np.vstack(seen).clip(0, 1)
    return [*points.min(axis=0), *points.max(axis=0)]
