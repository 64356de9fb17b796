"""How well a model does on recordings that it was not fitted to."""

import math

from elsewise.core.record import Record


class StateFit(Record):
    """One state's figures. Errors are in the user's units."""

    # Root mean squared error of forecasts over the horizon, and of repeating the last value.
    error: float
    baseline_error: float
    coverage: float
    # The mean size of the one-step noise, and that figure's relative standard error.
    noise: float
    noise_error: float
    # The share of the noise that other variables still predict, where that is beyond chance.
    pattern: float

    def changed_from(self, reference: "StateFit") -> bool:
        """Say whether the mechanism fits clearly worse here than on the `reference` rows."""
        error = (self.noise_error**2 + reference.noise_error**2) ** 0.5
        larger = self.noise > reference.noise * (1.15 + 3 * error)
        return larger or self.pattern > 0.02 + 3 * reference.pattern


class Assessment(Record):
    horizon: int
    states: tuple[StateFit, ...]

    def worse_than(self, reference: "Assessment") -> list[bool]:
        """Mark the states that fit clearly worse than on the `reference` rows."""
        return [
            new.changed_from(old) for new, old in zip(self.states, reference.states, strict=True)
        ]

    def error_beside(self, other: "Assessment") -> float:
        """Return the geometric mean over states of the forecast error, as a share of `other`'s."""
        logs = [
            math.log((one.error + rounding) / (two.error + rounding))
            for one, two in zip(self.states, other.states, strict=True)
            if (rounding := 1e-4 * one.baseline_error)
        ]
        return math.exp(sum(logs) / max(len(logs), 1))
