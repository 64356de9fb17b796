"""Simulated worlds: recording them, and the demo."""

from pathlib import Path

from elsewise.core.errors import match_name
from elsewise.core.storage import PathLike, write_text
from elsewise.model.folder import REPORT, check_destination
from elsewise.model.results import Result
from elsewise.workflows.fitting import fit
from elsewise.workflows.scoring import score
from elsewise.worlds import HIDDEN_WORLDS, WORLDS, write_hidden_world, write_world

_DEMO_WORLD = "greenhouse"


def simulate(
    world: str,
    *,
    out: PathLike,
    episodes: int | None = None,
    steps: int | None = None,
    seed: int = 0,
    system_seed: int = 0,
    overwrite: bool = False,
) -> Path:
    """Record a simulated world in `out`, with its ground truth apart in `out/truth/`.

    Returns what `fit` takes: `out/data.csv`, or `out` itself where the states are hidden.

    Args:
        world: network, greenhouse, thermostat or unrelated; with hidden causes, dual-particle,
            local-particle, springs, bounce or wind; with hidden states, mixture (channels), fall,
            arm or walker (video).
        out: The folder to write.
        episodes: How many episodes to record.
        steps: The rows in each episode.
        seed: Picks the episodes. Change it alone for held-out episodes of the same system.
        system_seed: Picks the system's equations.
        overwrite: Replace the recordings in `out`.
    """
    world = match_name(world, [*WORLDS, *HIDDEN_WORLDS], "simulate", "the list of worlds")
    check_destination(Path(out), overwrite, ("data.csv", "truth"))
    if world in HIDDEN_WORLDS:
        write_hidden_world(HIDDEN_WORLDS[world](system_seed), out, episodes, seed, steps)
        return Path(out)
    write_world(WORLDS[world](system_seed), out, episodes, seed, steps)
    return Path(out) / "data.csv"


def demo(*, out: PathLike, overwrite: bool = False) -> Result:
    """Simulate a greenhouse, fit it, ask a what-if and write `out/report.html`.

    Returns the model's scores on episodes that it never saw.
    """
    out = Path(out)
    # An earlier demo is ours to replace; other files of these names are not.
    overwrite = overwrite or (out / "held-out/truth/world.json").is_file()
    check_destination(out, overwrite, (REPORT, "recordings", "held-out", "model"))
    recordings = simulate(_DEMO_WORLD, out=out / "recordings", overwrite=True)
    held_out = simulate(_DEMO_WORLD, out=out / "held-out", episodes=5, seed=1, overwrite=True)
    controls = WORLDS[_DEMO_WORLD].controls
    model = fit(recordings, controls=controls, out=out / "model", overwrite=True)
    model.whatif(held_out, 50, steps=50, do="fan=0.9@60:80", episode=0, out=out / "whatif.png")
    write_text(out / REPORT, (out / "model" / REPORT).read_text(encoding="utf-8"))
    return score(model, held_out.parent)
