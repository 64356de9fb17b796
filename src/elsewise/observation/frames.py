"""What training on frames needs: a bounded sample of them, and a stage that learns from it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int
from torch import Tensor

from elsewise.core.episodes import Episodes
from elsewise.core.errors import ElsewiseError
from elsewise.core.footage import Frames, Size
from elsewise.recordings.video.film import as_film
from elsewise.training.process_group import process_group
from elsewise.training.progress import Progress

Picks = Int[np.ndarray, " pick"]

# Frames between those that are kept need decoding too, so a sample comes from few episodes.
_DECODED_PER_KEPT = 4
_JUDGED_BATCHES = 8


@dataclass
class SampleStage:
    """Lowers `error` on batches of the training frames."""

    name: str
    steps: int
    learning_rate: float
    parameters: dict[str, Any]
    error: Callable[[Picks, np.random.Generator], Tensor]
    batch: int
    training: Picks
    held_out: Picks

    def loss(self, rng: np.random.Generator) -> Tensor:
        return self.error(process_group().of_batch(rng.choice(self.training, self.batch), 2), rng)

    def validate(self) -> Float[Tensor, " part"]:
        rng = np.random.default_rng(0)
        judged = self.held_out if len(self.held_out) else self.training
        batches = rng.choice(judged, (min(_JUDGED_BATCHES, self.steps), self.batch))
        errors = [self.error(picks, rng) for picks in batches]
        return sum(errors[1:], errors[0]).view(1) / len(errors)


def pick_rows(
    episodes: Episodes, allowed: Bool[np.ndarray, " row"], most: int, rng: np.random.Generator
) -> Picks:
    """Return up to `most` of the allowed rows, at random and in order."""
    pool: list[Picks] = []
    count = 0
    for episode in rng.permutation(len(episodes)):
        rows = episodes.rows(episode)
        pool.append(rows.start + np.flatnonzero(allowed[rows]))
        count += len(pool[-1])
        if count >= _DECODED_PER_KEPT * most:
            break
    return np.sort(rng.choice(np.concatenate(pool), min(most, count), replace=False))


def read_frames(episodes: Episodes, rows: Picks, size: Size, progress: Progress) -> Frames:
    """Decode the frames of these distinct rows, which are in order."""
    frames = np.empty((len(rows), *size, 3), np.uint8)
    cuts = np.searchsorted(rows, episodes.bounds)
    for episode in np.flatnonzero(np.diff(cuts)):
        done, stop = cuts[episode : episode + 2].tolist()
        film = as_film(episodes.footage[episode], episodes.layout.cameras)
        for frame in film.pick(rows[done:stop] - episodes.bounds[episode]).frames(size):
            frames[done] = frame
            progress("sampling frames", done := done + 1, len(rows))
        if done < stop:
            raise ElsewiseError(
                f"{episodes.footage[episode].name} has fewer frames than when it was opened. "
                "Check that it is whole, and run again."
            )
    return frames
