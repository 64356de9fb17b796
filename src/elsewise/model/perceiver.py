"""What stands between recordings and learned states, in both directions."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float

from elsewise.core.episodes import Episodes, Layout
from elsewise.core.storage import under
from elsewise.fitted.manifest import Perception
from elsewise.observation.learned.channels import ChannelScale
from elsewise.storage.folder import Arrays
from elsewise.training.progress import progress_bar

if TYPE_CHECKING:
    from elsewise.observation.backbones.spec import Backbone
    from elsewise.observation.learned.decoder import FrameDecoder
    from elsewise.observation.learned.encoder import StateEncoder
    from elsewise.observation.learned.sample import FeatureRows

PARTS = ("channels", "backbone", "encoder", "painter")


@dataclass(frozen=True, eq=False)
class Perceiver:
    perception: Perception
    # Of the learned states, the controls and the auxiliaries.
    layout: Layout
    arrays: Arrays
    # Where a backbone runs.
    device: str = "auto"

    @property
    def source(self) -> Layout:
        return self.perception.source

    @cached_property
    def encoder(self) -> "StateEncoder":
        from elsewise.observation.learned.encoder import StateEncoder

        return StateEncoder(**under("encoder.", self.arrays))

    @cached_property
    def decoder(self) -> "FrameDecoder | None":
        from elsewise.observation.learned.decoder import FrameDecoder

        stored = under("painter.", self.arrays)
        return FrameDecoder(**stored) if stored else None

    def encode(self, recordings: Episodes) -> Float[np.ndarray, "row state"]:
        return self.encoder.encode(self._observe(recordings), recordings.starts)

    def as_states(self, recordings: Episodes, states: np.ndarray) -> Episodes:
        """Return the recordings with learned states in place of frames or channels."""
        states = states.copy()
        # One frame shows no motion, and the dynamics must not take that for standing still.
        states[np.flatnonzero(recordings.starts)[:, None], self.perception.need_two_rows] = np.nan
        others = recordings.values[:, len(recordings.layout.states) :]
        return replace(
            recordings, layout=self.layout, values=np.hstack([states, others]), footage=()
        )

    @cached_property
    def backbone(self) -> "Backbone":
        from elsewise.observation.backbones.registry import restore_backbone

        assert self.perception.backbone is not None
        return restore_backbone(
            self.perception.backbone, under("backbone.", self.arrays), self.device
        )

    def _observe(self, recordings: Episodes) -> "FeatureRows":
        if self.perception.backbone is None:
            return ChannelScale(**under("channels.", self.arrays)).features(recordings)
        from elsewise.observation.backbones.cache import extract

        with progress_bar() as progress:
            return extract(self.backbone, recordings.footage, progress)
