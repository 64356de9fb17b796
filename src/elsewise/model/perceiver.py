"""What stands between recordings and learned states, in both directions."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float

from elsewise.core.episodes import Episodes, Layout
from elsewise.core.storage import under
from elsewise.model.folder import Arrays
from elsewise.model.manifest import Perception
from elsewise.perception.channels import ChannelScale
from elsewise.training.progress import progress_bar

if TYPE_CHECKING:
    from elsewise.alignment.encoder import Encoder
    from elsewise.alignment.sample import Observations
    from elsewise.perception.painter import Painter
    from elsewise.perception.spec import Backbone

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
    def encoder(self) -> "Encoder":
        from elsewise.alignment.encoder import Encoder

        return Encoder(**under("encoder.", self.arrays))

    @cached_property
    def painter(self) -> "Painter | None":
        from elsewise.perception.painter import Painter

        stored = under("painter.", self.arrays)
        return Painter(**stored) if stored else None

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
        from elsewise.perception.backbones import restore_backbone

        assert self.perception.backbone is not None
        return restore_backbone(
            self.perception.backbone, under("backbone.", self.arrays), self.device
        )

    def _observe(self, recordings: Episodes) -> "Observations":
        if self.perception.backbone is None:
            return ChannelScale(**under("channels.", self.arrays)).features(recordings)
        from elsewise.perception.cache import extract

        with progress_bar() as progress:
            return extract(self.backbone, recordings.footage, progress)
