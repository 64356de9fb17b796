"""How far each mechanism strayed in the fitted recordings, which new ones are held against."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float


@dataclass(frozen=True, eq=False)
class Norm:
    """Standardised. A test is one statistic over windows of one width."""

    centre: Float[np.ndarray, "statistic width variable"]
    # Infinite where the recordings had too few such windows.
    spread: Float[np.ndarray, "statistic width variable"]
    # How much larger residuals are in an episode's first rows, which lack their history.
    young: Float[np.ndarray, "age variable"]
    # The most rows for which a reading stood still.
    longest: Float[np.ndarray, " variable"]
    # The same for each two levels of on/off signals together.
    together: Float[np.ndarray, "switch_and_level switch_and_level"]
    correlation: Float[np.ndarray, "variable variable"]
    # Whether those recordings had spikes, which are left out of all this.
    spiky: Bool[np.ndarray, "1"]
