# mypy: disable-error-code="import-untyped, import-not-found"
"""VARLiNGAM, with its own choice of lag (BIC) and its own pruning (adaptive lasso)."""

from typing import Any

import numpy as np

from benchmarks.problems import GRAPH_LAGS, GraphEstimate, Recording


def varlingam(recording: Recording, seed: int) -> list[GraphEstimate]:
    """Score each pair by its largest standardised coefficient, same-step or lagged."""
    import lingam

    steps = np.concatenate([np.arange(len(run)) for run in recording.runs])

    class WithinEpisodes(lingam.DirectLiNGAM):
        """VARLiNGAM takes one series. Where episodes meet, its residuals are false outliers."""

        def fit(self, residuals: np.ndarray) -> Any:
            lags = len(steps) - len(residuals)
            return super().fit(residuals[steps[lags:] >= lags])

    model = lingam.VARLiNGAM(lags=GRAPH_LAGS, lingam_model=WithinEpisodes(), random_state=seed)
    model.fit(recording.standardised().rows)
    # Its axes are lag, effect, cause.
    scores = np.abs(model.adjacency_matrices_).max(axis=0).T
    return [GraphEstimate(scores, scores > 0)]
