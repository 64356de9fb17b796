"""Makes room for experiments: what a resumed recording keeps, and what a new one may remove."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import product
from pathlib import Path

from elsewise.core.errors import ElsewiseError
from elsewise.core.storage import DRAFT, check_file, write_text
from elsewise.sim.worlds.manifest import video_name
from elsewise.sim.worlds.ownership import not_simulated, world_files
from elsewise.sim.worlds.paired.layout import RECIPE, RUNS, ExperimentSetup, read_recipe

_DRAFTS = f"{DRAFT}experiments"
_SETTINGS = {
    "world": "the world {}",
    "seed": "`seed={}`",
    "steps": "`steps={}`",
    "size": "`size={}`",
    "filtered": "filtered={}",
    "filmed": "filmed={}",
}


@contextmanager
def drafts_in(folder: Path) -> Iterator[Path]:
    """Yield a place for drafts in a folder that the caller has claimed."""
    (folder / _DRAFTS).mkdir(parents=True, exist_ok=True)
    try:
        yield Path(tempfile.mkdtemp(dir=folder / _DRAFTS)).absolute()
    finally:
        # What a killed run left behind goes with it.
        shutil.rmtree(folder / _DRAFTS, ignore_errors=True)


def make_room(folder: Path, recipe: ExperimentSetup, resume: bool) -> list[int]:
    """Record `recipe` as the folder's own, and return the experiments that are still to come."""
    earlier = read_recipe(folder) if resume else _readable_recipe(folder)
    missing = list(range(recipe.episodes))
    if resume and earlier is not None:
        _require_same(folder, earlier, recipe)
        whole = {number for number in range(earlier.episodes) if _is_whole(folder, number, recipe)}
        missing = [number for number in missing if number not in whole]
    for number in missing:
        _spare_other_files(folder, number, earlier)
    if earlier is not None:
        for number in missing if resume else range(earlier.episodes):
            _remove(folder, number, earlier)
    if not resume:
        remove_other_world(folder)
    write_text(folder / RECIPE, recipe.model_dump_json(indent=2) + "\n")
    return missing


def check_removable(folder: Path) -> None:
    """Refuse to replace experiments of which a file is read-only."""
    if earlier := _readable_recipe(folder):
        for number, name in product(range(earlier.episodes), earlier.files()):
            if (path := folder / str(number) / name).is_file() and not path.is_symlink():
                check_file(path)


def remove_experiments(folder: Path) -> None:
    """Remove the experiments that an earlier simulation wrote, and nothing else."""
    if earlier := _readable_recipe(folder):
        for number in range(earlier.episodes):
            _remove(folder, number, earlier)
        (folder / RECIPE).unlink()


def _readable_recipe(folder: Path) -> ExperimentSetup | None:
    with suppress(ElsewiseError):
        return read_recipe(folder)
    return None


def _require_same(folder: Path, earlier: ExperimentSetup, recipe: ExperimentSetup) -> None:
    changed = [
        (words, getattr(earlier, name), getattr(recipe, name))
        for name, words in _SETTINGS.items()
        if getattr(earlier, name) != getattr(recipe, name)
    ]
    # No experiment depends on how many there are, so a recording may grow.
    if recipe.episodes < earlier.episodes:
        changed.append(("`episodes={}`", earlier.episodes, recipe.episodes))
    if changed:
        were = ", ".join(f"{words.format(old)} (not {new})" for words, old, new in changed)
        raise ElsewiseError(
            f"Cannot resume: {folder} was started with {were}. Give the same settings, or start "
            "again with `overwrite=True`."
        )


def _is_whole(folder: Path, number: int, recipe: ExperimentSetup) -> bool:
    return all((folder / str(number) / name).is_file() for name in recipe.files())


def _spare_other_files(folder: Path, number: int, earlier: ExperimentSetup | None) -> None:
    place = folder / str(number)
    if not os.path.lexists(place):
        return
    others = [place]
    if earlier is not None and number < earlier.episodes and _is_ours(place):
        ours = {place / name for name in (*RUNS, *earlier.files())}
        others = sorted(set(place.rglob("*")) - ours)
    if others:
        raise not_simulated(others[0])


def _is_ours(place: Path) -> bool:
    """A simulation writes no links, and what lies beyond one is not its to remove."""
    return place.is_dir() and not any((place / name).is_symlink() for name in ("", *RUNS))


def _remove(folder: Path, number: int, earlier: ExperimentSetup) -> None:
    place = folder / str(number)
    if _is_ours(place):
        for name in earlier.files():
            (place / name).unlink(missing_ok=True)
        _remove_empty(*(place / run for run in RUNS), place)


def remove_other_world(folder: Path) -> None:
    for name in (names := world_files(folder)):
        (folder / name).unlink(missing_ok=True)
    if video_name(0) in names:
        _remove_empty((folder / video_name(0)).parent)


def _remove_empty(*folders: Path) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()
