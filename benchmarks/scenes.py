"""Clips with known places: Gymnasium's own renders, and our fall under a bad camera."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import polars as pl
from jaxtyping import Float

from elsewise.recordings import write_video

Table = Float[np.ndarray, "row coordinate"]
FAULTS = "shake", "light", "twins", "occlusion"


@dataclass(frozen=True)
class Machine:
    """One of Gymnasium's, under random actions that last a few rows."""

    name: str
    # The places of its coordinates in the state, and which of them are angles.
    coordinates: tuple[int, ...]
    angles: tuple[bool, ...]
    levels: tuple[float, ...]
    episodes: int
    steps: int
    # The rows of a what-if, and what it sets the action to.
    horizon: int
    action: float

    def play(
        self, seed: int, changed_from: int | None = None
    ) -> Iterator[tuple[Any, np.ndarray, float]]:
        """Yield the environment, its coordinates, and the action that is then taken."""
        import gymnasium

        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
        env: Any = gymnasium.make(self.name, render_mode="rgb_array").unwrapped
        env.reset(seed=seed)
        # A pole may fall further than the task allows.
        env.theta_threshold_radians = np.inf
        rng = np.random.default_rng(seed)
        actions = rng.choice(self.levels, self.steps).repeat(rng.integers(1, 4, self.steps))
        for step, action in enumerate(actions[: self.steps].tolist()):
            action = action if changed_from is None or step < changed_from else self.action
            yield env, np.array(env.state)[list(self.coordinates)], action
            env.step(int(action) if hasattr(env.action_space, "n") else [action])

    def film(self, folder: Path, seeds: Sequence[int]) -> None:
        """Write videos, a table of the actions, and the coordinates beside the folder."""
        folder.mkdir(parents=True, exist_ok=True)
        rows, truth = [], []
        for seed in seeds:
            frames = []
            for step, (env, coordinates, action) in enumerate(self.play(seed)):
                frames.append(env.render())
                rows.append({"episode": seed, "step": step, "action": action})
                truth.append(coordinates)
            write_video(frames, folder / f"{seed}.mp4", 30)
        pl.DataFrame(rows).write_csv(folder / "actions.csv")
        np.save(folder.with_suffix(".npy"), truth)


MACHINES = {
    "pendulum": Machine("Pendulum-v1", (0,), (True,), (-2, -1, -0.5, 0, 0.5, 1, 2), 12, 80, 12, 2),
    "cartpole": Machine("CartPole-v1", (0, 2), (False, True), (0, 1), 30, 30, 10, 1),
    "acrobot": Machine("Acrobot-v1", (0, 1), (True, True), (0, 1, 2), 12, 80, 8, 2),
}


def film_fall(folder: Path, faults: Sequence[str], seeds: Sequence[int]) -> None:
    """Write videos, and each ball's place in the world beside the folder."""
    from elsewise.sim.worlds import Fall
    from elsewise.sim.worlds.camera import camera

    folder.mkdir(parents=True, exist_ok=True)
    world, truth = Fall(), []
    with camera(world.model, 128) as shoot:
        empty = next(shoot(np.array([[9.0, 9, 9]]))).astype(float)
        for seed in seeds:
            rng = np.random.default_rng(seed)
            flights = [world.play(rng, 0, 24).poses for _ in range(1 + ("twins" in faults))]
            frames = np.tile(empty, (24, 1, 1, 1))
            for flight in flights:
                own = np.array([*shoot(flight)], float)
                frames = np.where(np.abs(own - empty).max(axis=3, keepdims=True) > 4, own, frames)
            write_video(_spoiled(frames, faults, rng), folder / f"{seed}.mp4", 60)
            truth.append(np.hstack(flights))
    np.save(folder.with_suffix(".npy"), np.vstack(truth))


def _spoiled(
    frames: np.ndarray, faults: Sequence[str], rng: np.random.Generator
) -> Iterator[np.ndarray]:
    side = frames.shape[1]
    if "occlusion" in faults:
        frames[:, :, int(0.58 * side) : int(0.7 * side)] = 90, 60, 40
    shake = np.cumsum(rng.normal(0, [0.008 * side, 0.008 * side, 0.3], (len(frames), 3)), axis=0)
    shake = (shake - shake[0]) * ("shake" in faults)
    light = np.cumsum(rng.normal(0, 0.04, (len(frames), 2)), axis=0) + rng.normal(0, 0.1, 2)
    for frame, (*shift, turn), (level, slope) in zip(
        frames, shake, light * ("light" in faults), strict=True
    ):
        lit = frame * np.exp(level + slope * np.linspace(-1, 1, side))[:, None]
        warp = (
            cv2.getRotationMatrix2D((side / 2, side / 2), turn, 1) + np.c_[np.zeros((2, 2)), shift]
        )
        yield cv2.convertScaleAbs(
            cv2.warpAffine(lit, warp, (side, side), borderMode=cv2.BORDER_REFLECT)
        )
