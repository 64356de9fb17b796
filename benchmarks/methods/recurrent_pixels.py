"""A convolutional GRU that rolls a run out from its first frame alone, in pixel space.

Like the paper's PredRNN and PhyDNet it never sees the observed run, so it cannot know the masses.
Importing this file imports torch, so the suite does it only when this method runs.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from jaxtyping import Float, Int, UInt8
from torch import Tensor, nn
from torch.nn.functional import mse_loss, pixel_shuffle

from elsewise.core.footage import Footage, Frame, Frames
from elsewise.sim import metrics
from elsewise.sim.scoring.video_cases import frames_of

# Takes the first frame and a number of frames.
Roller = Callable[[Frame, int], Frames]

# Pixels to a cell of the memory, and frames to a step of it.
_CELL, _STRIDE = 4, 4
_BATCH, _LEARNING_RATE = 8, 4e-3
# Frames that are kept of a clip, those of them that one batch draws, and the most clips.
_KEPT, _DRAWN, _CLIPS = 16, 4, 4000


class Network(nn.Module):
    """Each frame is a blend of the first one, the empty scene, and what the memory paints."""

    def __init__(self, scene: Float[Tensor, "3 height width"], width: int) -> None:
        super().__init__()
        self.scene = scene
        self.place = nn.Parameter(0.1 * torch.randn(width, *(n // _CELL for n in scene.shape[1:])))
        self.look = nn.Conv2d(3, width, 2 * _CELL, _CELL, _CELL // 2)
        self.start = nn.Sequential(
            nn.SiLU(), _conv(width, width), nn.SiLU(), _conv(width, width, 2), nn.Tanh()
        )
        self.gates, self.candidate = nn.Conv2d(width, 2 * width, 1), _conv(width, width)
        self.decode = nn.Sequential(
            _conv(width, width), nn.SiLU(), nn.Conv2d(width, 5 * _CELL**2, 1)
        )

    def forward(
        self, first: Float[Tensor, "clip 3 height width"], times: Int[Tensor, "clip frame"]
    ) -> Float[Tensor, "clip frame 3 height width"]:
        memories = [self.start(self.look(4 * (first - self.scene)) + self.place)]
        for _ in range(int(times.max()) // _STRIDE + 1):
            update, reset = torch.sigmoid(self.gates(memories[-1])).chunk(2, dim=1)
            candidate = torch.tanh(self.candidate(2 * reset * memories[-1]) + self.place)
            memories.append(torch.lerp(memories[-1], candidate, update))
        clips, stack = torch.arange(len(first))[:, None], torch.stack(memories, dim=1)
        before, share = times // _STRIDE, (times % _STRIDE / _STRIDE)[..., None, None, None]
        memory = torch.lerp(stack[clips, before], stack[clips, before + 1], share)
        drawn = pixel_shuffle(self.decode(memory.flatten(0, 1)), _CELL).unflatten(0, times.shape)
        colour, painted, kept = torch.sigmoid(3 * drawn).split([3, 1, 1], dim=2)
        # Paint starts out thin, or the first steps would be spent on wiping it off.
        return torch.lerp(torch.lerp(self.scene, first[:, None], kept), colour, painted**3)


def train(clips: Sequence[Footage], seed: int, steps: int, width: int) -> Roller:
    """Learn to continue the clips' first frames, by the squared error of their pixels."""
    torch.manual_seed(seed)
    frames, times = _sample(clips[:_CLIPS], np.random.default_rng(seed))
    scene = metrics.empty_scenes(frames[:200, -1].numpy())[0]
    network = Network(_unit(torch.tensor(scene)), width)
    optimiser = torch.optim.AdamW(network.parameters(), _LEARNING_RATE, betas=(0.9, 0.98))
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, _LEARNING_RATE, steps, pct_start=0.1, cycle_momentum=False
    )
    for _ in range(steps):
        rows, picks = (
            torch.randint(len(frames), (_BATCH, 1)),
            torch.randint(_KEPT, (_BATCH, _DRAWN)),
        )
        drawn = network(_unit(frames[rows[:, 0], 0]), times[rows, picks + 1])
        optimiser.zero_grad()
        (100 * mse_loss(drawn, _unit(frames[rows, picks + 1]))).backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimiser.step()
        schedule.step()

    @torch.no_grad()
    def roll(first: Frame, count: int) -> Frames:
        drawn = network(_unit(torch.tensor(first))[None], torch.arange(count)[None])[0]
        return (255 * drawn).round().byte().movedim(1, -1).numpy()

    return roll


def _sample(
    clips: Sequence[Footage], rng: np.random.Generator
) -> tuple[UInt8[Tensor, "clip kept height width 3"], Int[Tensor, "clip kept"]]:
    """Keep each clip's first frame, and later ones from all along it."""
    frames = np.empty((len(clips), 1 + _KEPT, *clips[0].size, 3), dtype=np.uint8)
    times = np.zeros(frames.shape[:2], dtype=int)
    for row, clip in enumerate(clips):
        times[row, 1:] = 1 + (np.arange(_KEPT) + rng.random(_KEPT)) / _KEPT * (len(clip) - 1)
        frames[row] = frames_of(clip)[times[row]]
    return torch.from_numpy(frames), torch.from_numpy(times)


def _conv(inputs: int, outputs: int, dilation: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, padding=dilation, dilation=dilation)


def _unit(pixels: UInt8[Tensor, "*batch height width 3"]) -> Float[Tensor, "*batch 3 height width"]:
    return pixels.movedim(-1, -3) / 255
