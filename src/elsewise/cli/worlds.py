"""The commands on simulated worlds."""

from pathlib import Path

import elsewise
from elsewise.cli.printing import show, tell
from elsewise.cli.queries import Model


def demo(*, out: Path, overwrite: bool = False) -> None:
    """Simulate a greenhouse, fit it, answer a what-if and write a report.

    Args:
        out: The folder to write.
        overwrite: Write beside what is there, and replace any model, simulation or whatif.png.
    """
    show(elsewise.demo(out=out, overwrite=overwrite), None)
    tell("wrote", out / "whatif.png")
    tell("wrote", out / "report.html")


def simulate(
    world: str,
    /,
    *,
    out: Path,
    episodes: int | None = None,
    steps: int | None = None,
    size: int | None = None,
    seed: int = 0,
    system_seed: int = 0,
    resume: bool = False,
    overwrite: bool = False,
) -> None:
    """Record a simulated world, with its ground truth apart.

    Args:
        world: network, greenhouse, thermostat or unrelated; with hidden causes, dual-particle,
            local-particle, springs, bounce or wind; with hidden states, mixture (channels), fall,
            arm or walker (video); as pairs of videos, blocktower, balls or collision; to act in,
            point-wind, cheetah-wind-episode, cheetah-wind-step, cheetah-speed, ant-direction or
            point-maze; as pictures before and after an action, one-object or many-objects.
        out: The folder for the recordings and truth/.
        episodes: How many episodes to record, or how many pairs.
        steps: The rows or frames in each episode.
        size: For pairs of videos or pictures, the picture's side in pixels.
        seed: Picks the episodes. Change it alone for held-out episodes of the same system.
        system_seed: Picks the system's equations, or the teacher of a legged world.
        resume: Keep the pairs of videos, or the teacher, that are in --out, and do the rest.
        overwrite: Replace the earlier simulation in --out.
    """
    path = elsewise.simulate(**locals())
    from elsewise.sim.worlds import HOUSEHOLDS, PAIRED_WORLDS, TASKS, read_truth

    tell("wrote", path)
    if world.strip().casefold() in PAIRED_WORLDS:
        tell("note", "Fit it with --perception keypoints")
        return
    if world.strip().casefold() in HOUSEHOLDS:
        tell("note", "Give it to `actions fit`")
        return
    if task := TASKS.get(world.strip().casefold()):
        aim = f"--goal {','.join(task.goal)}" if task.goal else "--reward reward"
        tell("note", f"Give it to `planner fit` with --controls {','.join(task.controls)} {aim}")
        return
    truth = read_truth(out)
    flags = {
        "--states": "" if truth.values is None else str(len(truth.states)),
        "--controls": ",".join(truth.controls),
        "--auxiliary": ",".join(truth.auxiliaries),
    }
    if causes := truth.causes:
        counts = {"--parameters": len(causes.parameters), "--context": len(causes.context)}
        flags |= {flag: str(count) for flag, count in counts.items() if count}
    if advice := " ".join(f"{flag} {value}" for flag, value in flags.items() if value):
        tell("note", f"Fit it with {advice}")


def score(model: Model, folder: Path, /, *, out: Path | None = None) -> None:
    """Score a model against a world's ground truth.

    Args:
        folder: A folder from simulate, or one with data.csv and truth.csv (cause, effect).
        out: Write csv, tsv, parquet or json instead of printing.
    """
    from elsewise.core.inputs import inputs_of
    from elsewise.model.results import Result

    Result._check(out, inputs_of(model, folder))
    scores = elsewise.score(model, folder)
    if out is not None:
        scores.save(out)
    show(scores, out)
