"""What several runs need and only the first makes: simulated recordings, and the peers' inputs."""

import fcntl
from collections.abc import Callable
from pathlib import Path

import numpy as np
from jaxtyping import Float

import elsewise
from benchmarks.problems import Observed, flat
from elsewise.core.episodes import Episodes
from elsewise.recordings import read_like
from elsewise.sim import metrics
from elsewise.sim.worlds import (
    PAIRED_WORLDS,
    Balls,
    Blocktower,
    Collision,
    read_truth,
    write_experiments,
)

PARTS = ("train", "test")
Table = Float[np.ndarray, "row feature"]

_COMPONENTS = 64
# Principal axes are found on this many frames, which bounds the memory.
_SAMPLE = 4000


class RedTower(Blocktower):
    colours = ("red",) * 4


class RedBalls(Balls):
    colours = ("red",) * 4


class RedCollision(Collision):
    colours = ("red",) * 2


PAIRED = PAIRED_WORLDS | {f"red_{own.name}": own for own in (RedTower, RedBalls, RedCollision)}


def once(path: Path, make: Callable[[Path], object]) -> Path:
    """Return `path`, made by whichever process asks first. Work that was cut off is done again."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_name(f"{path.name}.lock").open("a+") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        lock.seek(0)
        if not (lock.read() and path.exists()):
            lock.truncate(0)
            make(path)
            lock.write("made")
    return path


def recordings(
    workshop: Path, world: str, system_seed: int, episodes: tuple[int | None, int]
) -> Path:
    """Return a folder with `train/` and `test/`: other episodes of the same system."""

    def simulate(folder: Path) -> None:
        for seed, (part, count) in enumerate(zip(PARTS, episodes, strict=True)):
            options = {"episodes": count, "seed": seed, "system_seed": system_seed}
            elsewise.simulate(world, out=folder / part, overwrite=True, **options)

    name = f"{world}-{system_seed}-{episodes[0] or 'default'}-{episodes[1]}"
    return once(workshop / "worlds" / name, simulate)


def experiments(
    workshop: Path, world: str, count: int, seed: int, steps: int, size: int, *, filtered: bool
) -> Path:
    """Return a folder of paired experiments. Unfiltered ones have true states, and no video."""

    def simulate(folder: Path) -> None:
        options = {"resume": True, "filtered": filtered, "filmed": filtered}
        write_experiments(PAIRED[world](), folder, count, seed, steps, size, **options)

    name = f"{world}{'' if filtered else '-unfiltered'}-{count}x{steps}x{size}px-seed{seed}"
    return once(workshop / "experiments" / name, simulate)


def observations(folder: Path, flow: bool, backbone: str = "pixels") -> list[Observed]:
    """Return what a peer is given of a folder from `recordings`, for training and for testing."""

    def prepare(path: Path) -> None:
        truths = [read_truth(folder / part) for part in PARTS]
        roles = {"controls": truths[0].controls, "auxiliary": truths[0].auxiliaries}
        training = elsewise.read(truths[0].data, **roles)
        parts = [training, read_like(training.layout, truths[1].data)]
        inputs = (
            _video_inputs(parts, backbone, flow) if parts[0].footage else _channel_inputs(parts)
        )
        arrays = []
        for episodes, own in zip(parts, inputs, strict=True):
            names = [column.name for column in episodes.layout.columns]
            logged = (episodes.values[:, [names.index(n) for n in role]] for role in roles.values())
            order = np.argsort([int(label) for label in episodes.ids])
            arrays += [np.stack(np.split(rows, len(episodes)))[order] for rows in (own, *logged)]
        np.savez(path, *arrays)

    with np.load(once(folder / f"observed-{backbone}.npz", prepare)) as stored:
        arrays = list(stored.values())
    return [Observed(*arrays[:3]), Observed(*arrays[3:])]


def principal_axes(training: Episodes, backbone: str, count: int) -> Callable[[Episodes], Table]:
    """Return what takes footage to the leading principal components of a backbone's features."""
    from sklearn.decomposition import PCA

    from elsewise.observation.backbones.cache import extract
    from elsewise.observation.backbones.registry import create_backbone
    from elsewise.training.loop import Trainer

    frozen = create_backbone(backbone, training, Trainer())
    features = extract(frozen, training.footage)
    sample = features.take(np.random.default_rng(0).permutation(len(features))[:_SAMPLE])
    axes = PCA(min(count, *sample.shape), svd_solver="randomized", random_state=0).fit(sample)
    return lambda episodes: np.vstack(
        [axes.transform(chunk) for chunk in extract(frozen, episodes.footage).chunks(1024)]
    )


def _channel_inputs(parts: list[Episodes]) -> list[Table]:
    channels = [part.values[:, : len(part.layout.states)] for part in parts]
    return [metrics.standardise(own, like=channels[0]) for own in channels]


def _video_inputs(parts: list[Episodes], backbone: str, flow: bool) -> list[Table]:
    """Stack each frame with its change since the one before, and give each block equal weight."""
    frames = list(map(principal_axes(parts[0], backbone, _COMPONENTS), parts))
    if backbone == "flow":
        # It is a change already, and is given alone, as elsewise has it.
        return [rows / frames[0].std() for rows in frames]
    changes = []
    for part, rows in zip(parts, frames, strict=True):
        episodes = np.stack(np.split(rows, len(part)))
        changes.append(flat(np.diff(episodes, axis=1, prepend=episodes[:, :1])))
    blocks = [frames, changes]
    if flow:
        blocks.append(list(map(principal_axes(parts[0], "flow", _COMPONENTS), parts)))
    return [np.hstack([block[k] / block[0].std() for block in blocks]) for k in range(len(parts))]
