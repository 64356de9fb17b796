"""Simulated worlds: recording them, and the demo."""

import os
from collections.abc import Iterable
from pathlib import Path

from elsewise.core.errors import ElsewiseError, listing, match_name
from elsewise.core.extras import import_extra
from elsewise.core.ownership import REPORT, check_destination, check_output, is_page, not_ours
from elsewise.core.storage import PathLike, check_folder, real, write_text
from elsewise.results.results import Result
from elsewise.sim.worlds import (
    HIDDEN_WORLDS,
    HOUSEHOLDS,
    PAIRED_WORLDS,
    TASKS,
    WORLDS,
    holds_experiments,
    read_truth,
    remove_experiments,
    write_experiments,
    write_hidden_world,
    write_logs,
    write_pairs,
    write_world,
)
from elsewise.sim.worlds.household.writing import remove_pairs
from elsewise.sim.worlds.manifest import TEACHER, TRUTH
from elsewise.sim.worlds.ownership import PICTURES, PLACES, TABLE, UNCHANGED, spare_others
from elsewise.sim.worlds.paired.destination import check_removable, remove_other_world
from elsewise.sim.worlds.paired.layout import RECIPE
from elsewise.sim.worlds.tasks.legged import Legged
from elsewise.storage.destination import held
from elsewise.training.process_group import process_group

_DEMO_WORLD, _PICTURE = "greenhouse", "whatif.png"


def simulate(
    world: str,
    *,
    out: PathLike,
    episodes: int | None = None,
    steps: int | None = None,
    size: int | None = None,
    seed: int = 0,
    system_seed: int = 0,
    resume: bool = False,
    overwrite: bool = False,
) -> Path:
    """Record a simulated world in `out`, with its ground truth apart in truth/.

    Returns what a fit takes: the table in `out`, or `out` itself for hidden states and videos.

    Args:
        world: network, greenhouse, thermostat or unrelated; with hidden causes, dual-particle,
            local-particle, springs, bounce or wind; with hidden states, mixture (channels), fall,
            arm or walker (video); as pairs of videos, blocktower, balls or collision; to act in,
            point-wind, cheetah-wind-episode, cheetah-wind-step, cheetah-speed, ant-direction or
            point-maze; as pictures before and after an action, one-object, many-objects or
            revisited.
        out: The folder to write.
        episodes: How many episodes to record, or how many pairs.
        steps: The rows or frames in each episode.
        size: For pairs of videos or pictures, the picture's side in pixels.
        seed: Picks the episodes. Change it alone for held-out episodes of the same system.
        system_seed: Picks the system's equations, or the teacher of a legged world.
        resume: Keep the pairs of videos, or the teacher, that are in `out`, and do the rest.
        overwrite: Replace the earlier simulation in `out`.
    """
    known = [*WORLDS, *HIDDEN_WORLDS, *PAIRED_WORLDS, *TASKS, *HOUSEHOLDS]
    world, out = match_name(world, known, "simulate", "the list of worlds"), Path(out)
    _refuse_idle_flags(world, steps, size, system_seed, resume, overwrite)
    if world in HOUSEHOLDS or world in PAIRED_WORLDS:
        # Earlier recordings go before these start, so nothing may be missing then.
        import_extra("joblib")
    with held(out, lambda: _check_room(world, real(out), resume, overwrite)):
        if world in HOUSEHOLDS:
            write_pairs(HOUSEHOLDS[world](system_seed), out, episodes, seed, size)
        elif world in PAIRED_WORLDS:
            write_experiments(
                PAIRED_WORLDS[world](), out, episodes, seed, steps, size, resume=resume
            )
        elif world in TASKS:
            write_logs(TASKS[world](), out, episodes, seed, steps, system_seed, resume)
        elif world in HIDDEN_WORLDS:
            write_hidden_world(HIDDEN_WORLDS[world](system_seed), out, episodes, seed, steps)
        elif process_group().is_main:
            # These worlds run all episodes as one array, in seconds.
            write_world(WORLDS[world](system_seed), out, episodes, seed, steps)
        if process_group().is_main:
            _remove_other_kinds(world, out)
        process_group().wait()
    return out if world in HIDDEN_WORLDS or world in PAIRED_WORLDS else out / _table_of(world)


def advice(world: str, out: Path) -> str:
    """Say how a simulation that was just written is fitted, on the command line."""
    if (world := world.strip().casefold()) in PAIRED_WORLDS:
        return "Fit it with --perception keypoints"
    if world in HOUSEHOLDS:
        return "Give it to `actions fit`"
    if task := TASKS.get(world):
        aim = f"--goal {','.join(task.goal)}" if task.goal else "--reward reward"
        return f"Give it to `planner fit` with --controls {','.join(task.controls)} {aim}"
    truth = read_truth(out)
    flags = {
        "--states": "" if truth.values is None else str(len(truth.states)),
        "--controls": ",".join(truth.controls),
        "--auxiliary": ",".join(truth.auxiliaries),
    }
    if causes := truth.causes:
        counts = {"--parameters": len(causes.parameters), "--context": len(causes.context)}
        flags |= {flag: str(count) for flag, count in counts.items() if count}
    words = " ".join(f"{flag} {value}" for flag, value in flags.items() if value)
    return words and f"Fit it with {words}"


def _table_of(world: str) -> str:
    return TABLE if world in HOUSEHOLDS else "data.csv"


def _check_room(world: str, out: Path, resume: bool, overwrite: bool) -> None:
    check_folder(out, out)
    resumable = resume and ((out / TEACHER).is_file() if world in TASKS else holds_experiments(out))
    if not (overwrite or resumable):
        _require_free(out, (_table_of(world), *[PICTURES] * (world in HOUSEHOLDS), "truth"))
    if world in HOUSEHOLDS:
        spare_others(out, (TABLE, UNCHANGED, PLACES))
    else:
        spare_others(out, (RECIPE,) if world in PAIRED_WORLDS else ("data.csv", *TRUTH))
    if not resume:
        check_removable(out)


def _require_free(out: Path, names: Iterable[str]) -> None:
    for name in names:
        if os.path.lexists(out / name):
            raise ElsewiseError(
                f"{out} already holds {name}. Pick another `out`, or pass `overwrite=True`."
            )


def _remove_other_kinds(world: str, out: Path) -> None:
    if world not in PAIRED_WORLDS:
        remove_experiments(out)
    if world in HOUSEHOLDS:
        remove_other_world(out)
    else:
        remove_pairs(out)


def demo(*, out: PathLike, overwrite: bool = False) -> Result:
    """Simulate a greenhouse, fit it, ask a what-if and write a report.

    Returns the model's scores on episodes that it never saw.

    Args:
        out: The folder to write.
        overwrite: Write beside what is there, and replace any model, simulation or whatif.png.
    """
    from elsewise.fitting.world import fit
    from elsewise.sim.scoring.score import score

    out = Path(out)
    with held(out, lambda: _check_demo(real(out), overwrite)):
        recordings = simulate(_DEMO_WORLD, out=out / "recordings", overwrite=True)
        held_out = simulate(_DEMO_WORLD, out=out / "held-out", episodes=5, seed=1, overwrite=True)
        controls = WORLDS[_DEMO_WORLD].controls
        model = fit(recordings, controls=controls, out=out / "model", overwrite=True)
        model.whatif(held_out, 50, steps=50, do="fan=0.9@60:80", episode=0, out=out / _PICTURE)
        write_text(out / REPORT, (out / "model" / REPORT).read_text(encoding="utf-8"))
        return score(model, held_out.parent)


def _check_demo(out: Path, overwrite: bool) -> None:
    check_folder(out, out)
    # An earlier demo is ours to replace; other files of these names are not.
    if not (overwrite or (out / "held-out/truth/world.json").is_file()):
        _require_free(out, (REPORT, _PICTURE, "recordings", "held-out", "model"))
    for part in "recordings", "held-out":
        _check_room(_DEMO_WORLD, out / part, resume=False, overwrite=True)
    check_destination(out / "model", True, ())
    for path in out / REPORT, out / _PICTURE:
        check_output(path, ())
        if path.is_symlink() or (path.name == REPORT and path.exists() and not is_page(path)):
            raise not_ours(path)


def _refuse_idle_flags(
    world: str, steps: int | None, size: int | None, system_seed: int, resume: bool, overwrite: bool
) -> None:
    for flag, given, served in (
        ("`resume=True`", resume, [*PAIRED_WORLDS, *TASKS]),
        ("`size`", size is not None, [*PAIRED_WORLDS, *HOUSEHOLDS]),
    ):
        if given and world not in served:
            raise ElsewiseError(
                f"{flag} serves only {listing(served, len(served))}, not '{world}'. Leave it out."
            )
    fixed = world in PAIRED_WORLDS or (world in TASKS and not issubclass(TASKS[world], Legged))
    if fixed and system_seed != 0:
        raise ElsewiseError(
            f"`system_seed` has nothing to pick in '{world}', whose physics is fixed. Pass `seed` "
            "for other episodes."
        )
    if world in HOUSEHOLDS and steps is not None:
        raise ElsewiseError(f"'{world}' gives two pictures of each scene. Leave `steps` out.")
    if resume and overwrite:
        raise ElsewiseError(
            "`resume=True` keeps what `overwrite=True` would replace. Pass one of them."
        )
