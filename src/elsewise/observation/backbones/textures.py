"""What a picture's regions look like on the whole, wherever each ripple or fold happens to be."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from scipy.ndimage import gaussian_filter

from elsewise.core.footage import Frames
from elsewise.observation.backbones.spec import Backbone, BackboneSpec, Rows

_REGIONS, _SCALES, _DIRECTIONS = 2, (0.7, 1.4, 2.8), 4


@dataclass
class Textures(Backbone):
    """The strength of edges by scale and direction, of spots by scale, and the colours."""

    spec: BackboneSpec

    def features(self, frames: Frames) -> Rows:
        # As a share of the whole, so that the exposure does not count.
        pictures = frames / (frames.mean(axis=(1, 2, 3), keepdims=True, dtype=np.float32) + 1)
        angles, grey = np.arange(_DIRECTIONS) * np.pi / _DIRECTIONS, pictures.mean(axis=3)
        maps = [pictures]
        for scale in _SCALES:
            smooth = gaussian_filter(grey, scale, axes=(1, 2))
            slopes = np.stack(np.gradient(smooth, axis=(1, 2)), axis=3)
            spots = (smooth - gaussian_filter(smooth, scale, axes=(1, 2)))[..., None]
            edges = 2 * scale * slopes @ np.array([np.sin(angles), np.cos(angles)], np.float32)
            maps += [abs(edges), 2 * spots.clip(min=0), 2 * spots.clip(max=0)]
        return textures(np.concatenate(maps, axis=3))


def textures(maps: Float[np.ndarray, "frame height width channel"]) -> Rows:
    """Return each channel's mean and spread in each region."""
    regions = (
        region
        for band in np.array_split(maps, min(_REGIONS, maps.shape[1]), axis=1)
        for region in np.array_split(band, min(_REGIONS, maps.shape[2]), axis=2)
    )
    return np.hstack([sum_up(own, axis=(1, 2)) for own in regions for sum_up in (np.mean, np.std)])
