"""The first stage: learning to draw a frame from its keypoints and another frame of its clip."""

import time
from dataclasses import dataclass, replace

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor
from torch.nn.functional import avg_pool2d, binary_cross_entropy_with_logits, max_pool2d

from elsewise.core.episodes import Episodes
from elsewise.core.footage import Frames, Size
from elsewise.core.keypoints import PRESENCE, SHAPE, ObjectKind, Recipe
from elsewise.observation.frames import Picks, SampleStage, pick_rows, read_frames
from elsewise.observation.keypoints.heaps import Heaps, make_heaps
from elsewise.observation.keypoints.kinds import UNLIKE, Guess, guess_kinds
from elsewise.observation.keypoints.network import DeRenderer, Pictures, as_pictures
from elsewise.training.loop import Trainer, seeded
from elsewise.training.process_group import process_group
from elsewise.training.soap import LayerSoap

_BATCH, _GUESSED_FRAMES, _JUDGED_FRAMES = 16, 400, 256
_LABEL_SHARE, _LEAST_LABEL_STEPS, _LABEL_WEIGHT = 0.15, 50, 20.0
# The pasted pictures that votes are first learned from, and their weight beside reconstruction.
_HEAPS, _HEAP_SHARE, _HEAP_WEIGHT = 2000, 0.5, 3.0
_LEARNING_RATE, _GRADIENT_WEIGHT = 0.008, 0.3
# Coefficients are shaken and drawn to the middle, so they carry only what is worth a picture's
# while, and carry it smoothly. The dynamics must predict all that they hold.
_SHAKE, _PULL = 0.01, 0.7
# A clip of a few frames is learned by heart long before the usual budget is spent.
_STEPS_PER_FRAME = 4


@dataclass(frozen=True)
class LearnedKeypoints:
    network: DeRenderer
    recipe: Recipe
    kinds: tuple[ObjectKind, ...]
    psnr: float
    empty_psnr: float


def learn_keypoints(
    episodes: Episodes,
    held: Bool[np.ndarray, " row"],
    size: Size,
    recipe: Recipe,
    count: int | None,
    trainer: Trainer,
    earlier: tuple[DeRenderer, tuple[ObjectKind, ...]] | None = None,
) -> LearnedKeypoints:
    """Without a `count`, each object gets one keypoint."""
    rng = np.random.default_rng(trainer.seed)
    rows = pick_rows(episodes, np.ones_like(held), recipe.sampled_frames, rng)
    if held[rows].all():
        # One long clip filled the sample.
        rows = pick_rows(episodes, ~held, recipe.sampled_frames, rng)
    frames = read_frames(episodes, rows, size, trainer.progress)
    training, held_out = np.flatnonzero(~held[rows]), np.flatnonzero(held[rows])
    guess = guess_kinds(frames[rng.permutation(training)[:_GUESSED_FRAMES]], rng)
    if earlier is not None:
        guess = guess.like(earlier[1])
    elif count is not None:
        if count > sum(kind.count for kind in guess.kinds):
            # Votes would all go to an object's middle, and leave none for its other keypoints.
            recipe = recipe.model_copy(update={"votes": False})
        guess = guess.with_count(count)
    with seeded(trainer.seed):
        network = DeRenderer(size, guess.kinds, recipe)
    if earlier is not None:
        network.load_state_dict(earlier[0].state_dict() | {"scene": network.scene})
    network.scene.data = torch.tensor(guess.scene).permute(2, 0, 1).contiguous()
    sample = _Sample(network.to(trainer.device), frames, episodes.episode_of(rows), guess)
    if recipe.votes:
        count = min(_HEAPS, 4 * len(training))
        sample.heaps = make_heaps(frames[training], sample.labels[training], guess, count, rng)
    steps = min(recipe.picture_steps, _STEPS_PER_FRAME * len(frames))
    detector = dict(network.detector.named_parameters())
    voter = {name: p for name, p in network.named_parameters() if name.startswith("voter")}
    everything = {name: p for name, p in network.named_parameters() if name != "scene"}
    label_steps = max(_LEAST_LABEL_STEPS, round(_LABEL_SHARE * steps))
    for name, budget, rate, parameters, error in (
        ("objects", label_steps, 0.01, detector, sample.label_error),
        *[("middles", round(_HEAP_SHARE * steps), 0.01, voter, sample.vote_error)] * recipe.votes,
        ("keypoints", steps, _LEARNING_RATE, everything, sample.error),
    ):
        stage = SampleStage(name, budget, rate, parameters, error, _BATCH, training, held_out)
        # Without its detector a model would have no states, so that stage is sure of a minute.
        patient = replace(trainer, deadline=max(trainer.deadline, time.monotonic() + 60))
        (trainer if name == "keypoints" else patient).train(stage, LayerSoap)
    judged = rng.permutation(held_out if len(held_out) else training)[:_JUDGED_FRAMES]
    return LearnedKeypoints(network, recipe, guess.kinds, *sample.psnrs(judged, rng))


class _Sample:
    def __init__(self, network: DeRenderer, frames: Frames, clip: Picks, guess: Guess) -> None:
        self.network, self.frames, self.clip = network, frames, clip
        chunks = np.array_split(frames, len(frames) // _GUESSED_FRAMES + 1)
        self.labels = np.concatenate([guess.labels(chunk) for chunk in chunks])
        self.heaps: Heaps | None = None

    def label_error(self, picks: Picks, rng: np.random.Generator) -> Tensor:
        pictures = as_pictures(self.frames[picks], self.network)
        return self._against_labels(self.network.logits(pictures), pictures, picks)

    def vote_error(self, picks: Picks, rng: np.random.Generator) -> Tensor:
        """Return how far the votes in pasted pictures are from their objects, in reaches."""
        assert self.heaps is not None
        network, picks = self.network, picks % len(self.heaps.frames)
        votes = network.votes(as_pictures(self.heaps.frames[picks], network))
        frame, row, column = np.nonzero(cover := self.heaps.cover[picks])
        kind = self.heaps.kind[picks][frame, row, column].astype(int)
        middle = torch.as_tensor(self.heaps.middle[picks][frame, :, row, column]).to(votes)
        miss = (votes[frame, kind, :, row // 2, column // 2] - middle) / network.reach[kind, None]
        weights = torch.as_tensor(cover[frame, row, column]).to(votes)
        return (miss.square().sum(dim=1) + 1e-3).sqrt() @ weights / (weights.sum() + 1e-6)

    def error(self, picks: Picks, rng: np.random.Generator) -> Tensor:
        network = self.network
        pictures, static = as_pictures(self.frames[picks], network), self._static(picks, rng)
        logits = network.logits(pictures)
        points = network.locate(pictures, logits.sigmoid())
        shape, present = points[..., SHAPE:], points[..., PRESENCE, None].detach()
        shaken = shape + torch.as_tensor(rng.normal(0, _SHAKE, shape.shape)).to(shape)
        miss = network.draw(torch.cat([points[..., :SHAPE], shaken], dim=2), static)[0] - pictures
        edges = miss.diff(dim=2).square().mean() + miss.diff(dim=3).square().mean()
        return (
            process_group().log_of_mean(miss.square().mean() + _GRADIENT_WEIGHT * edges + 1e-5)
            + _PULL * (present * (shape - 0.5).square()).sum(dim=2).mean()
            + _LABEL_WEIGHT * self._against_labels(logits, pictures, picks)
            + (_HEAP_WEIGHT * self.vote_error(picks[::2], rng) if self.heaps else 0)
        )

    @torch.no_grad()
    def psnrs(self, picks: Picks, rng: np.random.Generator) -> tuple[float, float]:
        """Return the mean PSNR of frames as they are drawn, and with no object drawn."""
        network = self.network
        pictures, static = as_pictures(self.frames[picks], network), self._static(picks, rng)
        points = network.locate(pictures, network.logits(pictures).sigmoid())
        drawn, empty = (
            float(
                -10
                * (shown.clamp(0, 1) - pictures).square().mean((1, 2, 3)).add(1e-6).log10().mean()
            )
            for shown in (network.draw(points, static)[0], static)
        )
        return drawn, empty

    @torch.no_grad()
    def _static(self, picks: Picks, rng: np.random.Generator) -> Pictures:
        first, stop = (np.searchsorted(self.clip, self.clip[picks], s) for s in ("left", "right"))
        sources = as_pictures(self.frames[rng.integers(first, stop)], self.network)
        return self.network.erased(sources, self.network.logits(sources).sigmoid())[0]

    def _against_labels(self, logits: Tensor, pictures: Pictures, picks: Picks) -> Tensor:
        return (
            binary_cross_entropy_with_logits(logits, self._cover(pictures, picks)) * logits.shape[1]
        )

    @torch.no_grad()
    def _cover(self, pictures: Pictures, picks: Picks) -> Float[Tensor, "batch kind row column"]:
        """Give each object its rim back, by how far each pixel there is from the scene."""
        labels = torch.as_tensor(self.labels[picks], device=pictures.device)[:, None]
        kinds = torch.arange(1, len(self.network.reach) + 1, device=pictures.device)
        inside = (labels == kinds[:, None, None]).float()
        distance = (pictures - self.network.scene).square().sum(dim=1, keepdim=True).sqrt()
        whole = max_pool2d(
            (inside * distance).contiguous(memory_format=torch.channels_last), 3, 1, 1
        )
        rim = (whole > 0) * (labels == 0) * (distance / whole.clamp(min=UNLIKE)).clamp(max=1)
        return avg_pool2d(inside + rim, 2)
