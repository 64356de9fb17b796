"""Made-up pairs in which nothing was done: one picture, photographed twice."""

import numpy as np

from elsewise.core.footage import Frame

# The largest standard deviations: in picture widths, as shares, and in grey levels.
_SHIFT, _WARP, _LIGHT, _NOISE = 0.012, 0.006, 0.04, 6.0


def retaken(picture: Frame, rng: np.random.Generator) -> list[Frame]:
    """Return two copies that differ by camera shake, exposure and sensor noise."""
    from scipy import ndimage

    shake, light, noise = rng.random(3) * (rng.random(3) < 0.7)
    middle, copies = np.array(picture.shape[:2]) / 2, []
    for _ in range(2):
        zoom, turn = rng.normal(0, _WARP * shake, 2)
        warp = np.array([[1 + zoom, -turn], [turn, 1 + zoom]])
        offset = middle - warp @ middle + rng.normal(0, _SHIFT * shake, 2) * 2 * middle
        planes = [
            ndimage.affine_transform(plane, warp, offset, mode="nearest", output=np.float32)
            for plane in np.moveaxis(picture, 2, 0)
        ]
        copy = np.stack(planes, 2) * rng.normal(1, _LIGHT * light)
        copy += rng.normal(0, _NOISE * noise, copy.shape)
        copies.append(copy.round().clip(0, 255).astype(np.uint8))
    return copies
