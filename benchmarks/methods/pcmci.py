# mypy: disable-error-code="import-untyped, import-not-found"
"""Tigramite's PCMCI and PCMCI+ with partial correlation, without and with its correction."""

from typing import Any

import numpy as np

from benchmarks.problems import GRAPH_LAGS, SIGNIFICANCE, GraphEstimate, Recording

# PCMCI+ has one level for everything; this is its default.
PLUS_SIGNIFICANCE = 0.01


def pcmci(recording: Recording, seed: int) -> list[GraphEstimate]:
    """Find lagged links."""
    search = _search(recording)
    found = search.run_pcmci(
        tau_min=1, tau_max=GRAPH_LAGS, pc_alpha=SIGNIFICANCE, alpha_level=SIGNIFICANCE
    )
    return _estimates(search, found, 1, SIGNIFICANCE)


def pcmci_plus(recording: Recording, seed: int) -> list[GraphEstimate]:
    """Find lagged and same-step links; one left unoriented counts both ways."""
    search = _search(recording)
    found = search.run_pcmciplus(tau_min=0, tau_max=GRAPH_LAGS, pc_alpha=PLUS_SIGNIFICANCE)
    return _estimates(search, found, 0, PLUS_SIGNIFICANCE)


def _search(recording: Recording) -> Any:
    from tigramite.data_processing import DataFrame
    from tigramite.independence_tests.parcorr import ParCorr
    from tigramite.pcmci import PCMCI

    episodes = DataFrame(dict(enumerate(recording.standardised().runs)), analysis_mode="multiple")
    return PCMCI(episodes, ParCorr())


def _estimates(
    search: Any, found: dict[str, np.ndarray], least_lag: int, level: float
) -> list[GraphEstimate]:
    # Tigramite's axes are cause, effect, lag.
    against = found["graph"] == "<--"
    links = (found["graph"] != "") & ~against
    scores = np.where(against, 0, np.abs(found["val_matrix"]))[..., least_lag:].max(axis=2)
    # The call that fdr_method="fdr_bh" makes after the search, so one search serves both.
    corrected = search.get_corrected_pvalues(
        found["p_matrix"], fdr_method="fdr_bh", tau_min=least_lag, tau_max=GRAPH_LAGS
    )
    kept = links & (corrected <= level)
    return [GraphEstimate(scores, chosen.any(axis=2)) for chosen in (links, kept)]
