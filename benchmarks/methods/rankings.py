"""The usual ways to rank the causes of an anomaly. Each gives a score for each row and column."""

from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Float

Rows = Float[np.ndarray, "row variable"]
Scorer = Callable[[Rows], Rows]
# The share of a column's size that counts as its spread, where it never varied.
_FLOOR = 1e-3


def z_scores(normal: Sequence[Rows]) -> Scorer:
    rows = np.concatenate(normal)
    centre = np.nanmean(rows, axis=0)
    spread = np.maximum(np.nanstd(rows, axis=0), _FLOOR * np.maximum(abs(centre), _FLOOR))
    return lambda run: np.nan_to_num((run - centre) / spread)


def var_residuals(normal: Sequence[Rows]) -> Scorer:
    """A ridge VAR. Its lags and ridge have the least error on the last quarter."""
    standard = z_scores(normal)

    def lagged(run: Rows, lags: int) -> np.ndarray:
        padded = np.pad(standard(run), ((lags, 0), (0, 0)), "edge")
        return np.hstack([padded[lags - lag : -lag] for lag in range(1, lags + 1)])

    now, fits = standard(np.concatenate(normal)), []
    split = len(now) * 3 // 4
    for lags in 1, 2, 4:
        past = np.concatenate([lagged(own, lags) for own in normal])
        gram, sums = past[:split].T @ past[:split], past[:split].T @ now[:split]
        for ridge in 10.0 ** np.arange(-1, 4):
            weights = np.linalg.solve(gram + ridge * np.eye(len(gram)), sums)
            spread = (now[split:] - past[split:] @ weights).std(axis=0) + _FLOOR
            fits.append((np.log(spread).sum(), lags, weights, spread))
    _, lags, weights, spread = min(fits, key=lambda own: own[0])
    return lambda run: (standard(run) - lagged(run, lags) @ weights) / spread


def dowhy_scores(normal: Sequence[Rows], edges: Sequence[tuple[int, int, int]]) -> Scorer:
    """DoWhy-GCM's anomaly scores of linear mechanisms, with earlier rows as further nodes."""
    import networkx as nx
    import pandas as pd
    from dowhy import gcm

    gcm.config.disable_progress_bars()
    standard, count, graph = z_scores(normal), normal[0].shape[1], nx.DiGraph()
    for cause, effect, lag in [*((k, k, 1) for k in range(count)), *edges]:
        ends = f"{cause} {lag}", f"{effect} 0"
        graph.add_nodes_from(ends)
        if not nx.has_path(graph, *ends[::-1]):
            graph.add_edge(*ends)

    def frame(run: Rows) -> pd.DataFrame:
        rows, values = np.arange(len(run)), standard(run)
        places = {node: tuple(map(int, node.split())) for node in graph}
        return pd.DataFrame({n: values[(rows - lag).clip(0), k] for n, (k, lag) in places.items()})

    model, rows = gcm.InvertibleStructuralCausalModel(graph), pd.concat(map(frame, normal))
    for node in graph:
        linear = gcm.AdditiveNoiseModel(gcm.ml.create_linear_regressor())
        model.set_causal_mechanism(
            node, linear if graph.in_degree(node) else gcm.EmpiricalDistribution()
        )
    # Its scorers divide by a spread, which a constant lacks.
    gcm.fit(model, rows + _FLOOR * np.random.default_rng(0).normal(size=rows.shape))

    def score(run: Rows) -> Rows:
        found = gcm.anomaly_scores(
            model, frame(run), anomaly_scorer_factory=gcm.MeanDeviationScorer
        )
        return np.column_stack([found[f"{k} 0"] for k in range(count)])

    return score
