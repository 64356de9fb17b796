"""The way back from states to pixels."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from elsewise.core.episodes import Episodes
from elsewise.core.errors import ElsewiseError
from elsewise.core.footage import Frames, Size
from elsewise.observation.backbones.spec import frame_size
from elsewise.observation.frames import Picks, SampleStage, pick_rows, read_frames
from elsewise.observation.learned.blobs import first_weights, pixel_points, place
from elsewise.training.loop import Trainer

STEPS = 1400
_SAMPLED_PIXELS = 4000 * 96**2
_JUDGED_FRAMES = 200
_BATCH = 32
# In each frame, a step looks at this many pixels of three kinds: marked as unlike the
# background, near to those, and anywhere. The later kinds stand for more of the picture.
_POINTS = 64
_IMPORTANCE = (1, 2, 8)
_MARKS = 128
_NEAR_PIXELS = 3
# A change of colour by less than this is noise, or a soft shadow.
_FAINT = 25
_LAYERS = ("first", "second", "third", "last")


@dataclass(frozen=True, eq=False)
class FrameDecoder:
    centre: Float[np.ndarray, " state"]
    spread: Float[np.ndarray, " state"]
    background: Float[np.ndarray, "height width 3"]
    first: Float[np.ndarray, "state_and_one hidden"]
    second: Float[np.ndarray, "hidden_and_one hidden"]
    third: Float[np.ndarray, "hidden_and_one hidden"]
    last: Float[np.ndarray, "hidden_and_one output"]
    # On held-out frames, in decibels: this decoder's PSNR, then the mean frame's.
    scores: Float[np.ndarray, " 2"]
    # In those frames: the mean change from the background, and that of it which is not redrawn.
    motion: Float[np.ndarray, "2 height width"] | None = None

    @property
    def size(self) -> Size:
        return self.background.shape[0], self.background.shape[1]

    @property
    def psnr(self) -> float:
        """NaN if no frame was held out."""
        return float(self.scores[0])

    @property
    def mean_frame_psnr(self) -> float:
        return float(self.scores[1])

    @property
    def follows_states(self) -> bool:
        """Whether it clearly beats the mean frame. Velocities alone, for one, fix no picture."""
        return not self.psnr < self.mean_frame_psnr + 0.5

    @property
    def explained(self) -> float | None:
        """The share of what moves that it redraws."""
        return (
            None
            if self.motion is None
            else float(1 - self.motion[1].sum() / (self.motion[0].sum() + 1e-9))
        )

    def decode(self, states: Float[np.ndarray, "frame state"]) -> Frames:
        """Return a picture for each row. An empty cell counts as that state's mean."""
        weights = {name: torch.tensor(getattr(self, name)) for name in _LAYERS}
        background, points = torch.tensor(self.background).view(-1, 3), pixel_points(self.size)
        frames = np.empty((len(states), *self.size, 3), np.uint8)
        for frame, state in zip(frames, _standard(states, self.centre, self.spread), strict=True):
            colours = place(weights, state[None]).over(background, points[None])
            frame[:] = (255 * colours).round().clamp(0, 255).view(frame.shape).numpy()
        return frames


def fit_decoder(
    states: Float[np.ndarray, "row state"],
    episodes: Episodes,
    trainer: Trainer,
    held_out: Bool[np.ndarray, " row"],
) -> FrameDecoder:
    """Learn what the frames look like in each state. Rows with an empty cell are skipped."""
    size, rng = frame_size(episodes, 96), np.random.default_rng(trainer.seed)
    known = np.isfinite(states).all(axis=1)
    training = pick_rows(episodes, known & ~held_out, _SAMPLED_PIXELS // (size[0] * size[1]), rng)
    if not len(training):
        raise ElsewiseError("No frame with known states is left to learn pictures from. Give more.")
    rows = np.union1d(training, pick_rows(episodes, known & held_out, _JUDGED_FRAMES, rng))
    frames = read_frames(episodes, rows, size, trainer.progress)
    learned, judged = np.flatnonzero(~held_out[rows]), np.flatnonzero(held_out[rows])
    centre, spread = states[training].mean(axis=0), states[training].std(axis=0)
    spread = np.where(spread > 0, spread, 1)
    some = frames[rng.permutation(learned)[:256]]
    canvas = _Canvas(frames, _standard(states[rows], centre, spread), some, trainer.device, rng)
    # Colours alone would never draw a blob to a small object that it does not touch yet.
    for name, share, error in [
        ("placing", 0.25, canvas.misplacement),
        ("painting", 0.75, canvas.error),
    ]:
        steps = max(1, round(share * STEPS))
        trainer.train(
            SampleStage(name, steps, 1e-2, canvas.weights, error, _BATCH, learned, judged)
        )
    arrays = {name: value.detach().cpu().numpy() for name, value in canvas.weights.items()}
    decoder = FrameDecoder(centre, spread, canvas.background, scores=np.full(2, np.nan), **arrays)
    if not len(judged):
        return decoder
    guesses = decoder.decode(states[rows[judged]]), some.mean(axis=0)
    scores = np.array([_psnr(guess, frames[judged]) for guess in guesses])
    moved, missed = (
        np.linalg.norm(frames[judged] - own, axis=3)
        for own in (255 * canvas.background, guesses[0] * 1.0)
    )
    weights = (moved - _FAINT).clip(0)
    motion = np.array(
        [weights.mean(axis=0), np.mean(weights * (2 * missed > moved), axis=0)], np.float32
    )
    return replace(decoder, scores=scores, motion=motion)


class _Canvas:
    """The weights in training, and their errors on a few pixels of each frame."""

    def __init__(
        self,
        frames: Frames,
        states: Tensor,
        some: Frames,
        device: torch.device,
        rng: np.random.Generator,
    ) -> None:
        background = np.median(some, axis=0).astype(np.float32)
        self.size, self.device = background.shape[:2], device
        self.pixels, self.states = frames.reshape(len(frames), -1, 3), states.to(device)
        self.points = pixel_points(self.size).to(device)
        self.marks = np.stack([_mark(frame, background, rng) for frame in frames])
        self.background = background / 255
        self.weights = {
            name: torch.tensor(value, dtype=torch.float32, device=device, requires_grad=True)
            for name, value in first_weights(states.shape[1], rng).items()
        }

    def misplacement(self, picks: Picks, rng: np.random.Generator) -> Tensor:
        points = self.points[self._marked(picks, rng)]
        return -place(self.weights, self.states[picks]).log_density(points).mean()

    def error(self, picks: Picks, rng: np.random.Generator) -> Tensor:
        marked = self._marked(picks, rng)
        moved = np.unravel_index(marked, self.size) + rng.normal(
            0, _NEAR_PIXELS, (2, *marked.shape)
        )
        near = np.ravel_multi_index(tuple(moved.round().astype(int)), self.size, mode="clip")
        where = np.hstack([marked, near, rng.integers(len(self.points), size=marked.shape)])
        behind = torch.tensor(self.background.reshape(-1, 3)[where], device=self.device)
        drawn = place(self.weights, self.states[picks]).over(behind, self.points[where])
        actual = torch.tensor(self.pixels[picks[:, None], where], device=self.device) / 255
        weight = drawn.new_tensor(_IMPORTANCE).repeat_interleave(_POINTS)[:, None]
        return ((drawn - actual).square() * weight).mean()

    def _marked(self, picks: Picks, rng: np.random.Generator) -> Int[np.ndarray, "frame point"]:
        return self.marks[picks[:, None], rng.integers(_MARKS, size=(len(picks), _POINTS))]


def _mark(frame: np.ndarray, background: np.ndarray, rng: np.random.Generator) -> Picks:
    """Draw pixels by how much they differ from the background, beyond a codec's noise."""
    difference = (np.square(frame - background).reshape(-1, 3) @ np.ones(3, np.float32) - 300).clip(
        1e-3
    )
    total = np.cumsum(difference, dtype=float)
    return np.searchsorted(total, rng.random(_MARKS) * total[-1])


def _standard(states: np.ndarray, centre: np.ndarray, spread: np.ndarray) -> Tensor:
    return torch.tensor(
        np.nan_to_num((states - centre) / spread).clip(-10, 10), dtype=torch.float32
    )


def _psnr(guess: np.ndarray, frames: Frames) -> float:
    # Rounding to whole levels leaves an error of a twelfth.
    error = max(float(np.square(guess.astype(np.float32) - frames).mean()), 1 / 12)
    return 10 * np.log10(255**2 / error)
