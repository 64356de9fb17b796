"""States that were learned from frames or channels."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from elsewise.core.episodes import Episodes, Layout
from elsewise.core.footage import Frame
from elsewise.core.observation import Observation, States, Stream
from elsewise.observation.backbones.cache import extract
from elsewise.observation.backbones.registry import restore_backbone
from elsewise.observation.backbones.spec import Arrays, Backbone
from elsewise.observation.learned.channels import Channels, ChannelScale
from elsewise.observation.learned.decoder import FrameDecoder
from elsewise.observation.learned.encoder import StateEncoder
from elsewise.observation.learned.identification import Perception
from elsewise.observation.learned.sample import FeatureRows
from elsewise.recordings import resized
from elsewise.training.progress import progress_bar

# A state may be the rate of what is itself read from a change.
_STREAMED_ROWS = 3


@dataclass(frozen=True, eq=False)
class LearnedStates(Observation):
    spec: Perception
    layout: Layout
    encoder: StateEncoder
    # What gives the features: the scale of channels, or a backbone with these weights of its own.
    channels: ChannelScale | None
    backbone_weights: Arrays
    decoder: FrameDecoder | None = None
    # The states of the fitted rows, so that they can be named without the videos.
    fitted: Episodes | None = None
    _backbones: dict[str, Backbone] = field(default_factory=dict)

    def states(self, recordings: Episodes, device: str = "auto") -> States:
        features: FeatureRows
        if self.channels:
            features = self.channels.features(recordings)
        else:
            with progress_bar() as progress:
                features = extract(self._backbone(device), recordings.footage, progress)
        states, first = self.encoder.encode(features, recordings.starts), recordings.starts[:-1]
        if self.spec.first_rates:
            rates = states[:, states.shape[1] - len(self.spec.identification.rates) :]
            rates[:-1][first] = rates[1:][first]
        return states

    def with_states(self, recordings: Episodes, states: States) -> Episodes:
        episodes = super().with_states(recordings, states)
        # One frame shows no motion, and the dynamics must not take that for standing still.
        episodes.values[np.flatnonzero(recordings.starts)[:, None], self.spec.need_two_rows] = (
            np.nan
        )
        return episodes

    def stream(self) -> Stream:
        rows: deque[np.ndarray] = deque(maxlen=_STREAMED_ROWS)
        frames: list[Frame] = []

        def see(seen: np.ndarray) -> np.ndarray:
            if self.channels:
                rows.append(self.channels.scaled(self.spec.source, seen[None])[0])
            else:
                backbone = self._backbone("auto")
                frame, needed = resized(seen, backbone.size), 1 + backbone.looks_back
                frames[:] = [*(frames or [frame] * needed), frame][-needed:]
                rows.append(backbone.features(np.stack(frames))[-1])
            return self.encoder.encode(Channels(np.stack(rows)), np.arange(len(rows)) == 0)[-1]

        return see

    def fitted_to(self, episodes: Episodes) -> "LearnedStates":
        return replace(self, fitted=episodes)

    @property
    def draws(self) -> bool:
        return self.decoder is not None

    @property
    def draws_clearly(self) -> bool:
        return self.decoder is not None and self.decoder.follows_states

    def render(self, states: States, scene: Frame | None = None) -> Iterator[Frame]:
        if (decoder := self.decoder) is None:
            return super().render(states)
        return (decoder.decode(row[None, : len(decoder.centre)])[0] for row in states)

    def _backbone(self, device: str) -> Backbone:
        """A pretrained one is fetched only when frames are read."""
        if device not in self._backbones:
            assert self.spec.backbone is not None
            weights = self.backbone_weights
            self._backbones[device] = restore_backbone(self.spec.backbone, weights, device)
        return self._backbones[device]
