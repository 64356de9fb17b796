"""What a picture's regions look like on the whole, wherever each ripple or fold happens to be."""

import numpy as np
from jaxtyping import Float

from elsewise.observation.backbones.spec import Rows

_REGIONS = 2


def textures(maps: Float[np.ndarray, "frame height width channel"]) -> Rows:
    """Return each channel's mean and spread in each region."""
    regions = (
        region
        for band in np.array_split(maps, min(_REGIONS, maps.shape[1]), axis=1)
        for region in np.array_split(band, min(_REGIONS, maps.shape[2]), axis=2)
    )
    return np.hstack([sum_up(own, axis=(1, 2)) for own in regions for sum_up in (np.mean, np.std)])
