"""Small recursive filters. Importing scipy.signal would take longer than a whole fit needs them."""

import numpy as np
from jaxtyping import Float, Int
from scipy.linalg import lapack

_ORDER = 3


def ar_weights(series: Float[np.ndarray, " row"]) -> tuple[Float[np.ndarray, " lag"], float]:
    """Return the stable polynomial that whitens a series, and the size of what it leaves (Burg)."""
    poles, forward, backward = np.ones(1), series[1:], series[:-1]
    power = series @ series / len(series)
    for _ in range(min(_ORDER, len(series) // 4)):
        partial = -2 * forward @ backward / (forward @ forward + backward @ backward + 1e-300)
        poles = np.append(poles, 0) + partial * np.append(poles, 0)[::-1]
        forward, backward = (forward + partial * backward)[1:], (backward + partial * forward)[:-1]
        power *= 1 - partial**2
    return poles, float(power) ** 0.5 + 1e-150


def filtered(
    poles: Float[np.ndarray, " lag"], series: Float[np.ndarray, "series row"]
) -> np.ndarray:
    """Divide each series by a polynomial in the lag."""
    band = np.asfortranarray(np.repeat(poles[:, None], series.shape[1], axis=1))
    return lapack.dtbtrs(band, series.T, uplo="L", diag="U")[0].T


def leaky_sums(
    series: Float[np.ndarray, "series row"], keep: float, age: Int[np.ndarray, " row"]
) -> np.ndarray:
    """Sum each series, keeping a share from row to row. A stretch starts in balance."""
    band = np.ones((2, len(age)), order="F")
    band[1] = -keep * np.append(age[1:] > 0, False)
    pushes = np.where(age == 0, series / (1 - keep), series)
    return lapack.dtbtrs(band, pushes.T, uplo="L", diag="U")[0].T
