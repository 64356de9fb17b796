"""Runs every test of the graph on recordings."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Int

from elsewise.core.channels import Series
from elsewise.core.episodes import Layout
from elsewise.core.graph import ControlUse
from elsewise.graph import same_step
from elsewise.graph.evidence import winsorise
from elsewise.graph.features import Features
from elsewise.graph.feedback import control_use
from elsewise.graph.lagged import CauseTests, PairTests, fit_regressions, side_by_side

# The rows, and rows times channels, that the tests take. Longer recordings are thinned evenly.
_MOST_ROWS, _MOST_CELLS = 70_000, 3_000_000
# Keeps a state from explaining away a near twin's causes along with its noise.
_TWIN_RIDGE = 0.05


@dataclass(frozen=True)
class Evidence:
    """All that the tests found, before any edge is selected."""

    lagged: PairTests
    # The same tests, given the other states' values in the effect's own row.
    given_present: PairTests
    same_step: same_step.SameStep
    # The rows that were tested, and what the regressions left of each state there.
    rows: Int[np.ndarray, " sample"]
    innovations: Float[np.ndarray, "state sample"]
    # Their variance, as a multiple of the least that the tests assume.
    noise_level: Float[np.ndarray, " state"]
    controls: tuple[ControlUse, ...]
    # Variables that are neither constant nor a copy or sum of earlier ones.
    distinct: Bool[np.ndarray, " variable"]
    # For each state, the (variable, lag) pairs that act on it other than linearly.
    curved: list[list[tuple[int, int]]]
    # The longest lag that a mechanism may read, and a shorter one that is all but exact, if any.
    reach: int
    exact_reach: list[int]

    @property
    def innovation_size(self) -> Float[np.ndarray, " state"]:
        return self.innovations.std(axis=1).clip(1e-12)


def gather_evidence(
    series: Series,
    layout: Layout,
    reach: int,
    sums: Sequence[int] = (),
    redundant: Sequence[int] = (),
) -> Evidence:
    """Test every variable against every state, at lags up to `reach` and within the step.

    The states in `sums` only add up another state, so they have no noise of their own. The
    `redundant` ones are functions of the others, and cause nothing.
    """
    n_states, n_variables = len(layout.states), len(layout.variables)
    rows = series.rows_after(reach)
    most = max(
        min(_MOST_ROWS, _MOST_CELLS // series.channels.shape[1]), 20 * series.channels.shape[1]
    )
    features = Features(series, rows[:: int(np.ceil(len(rows) / most))], redundant)
    controls = control_use(features, reach, n_states, layout.controls)
    # Under feedback, a control that goes with the current states is their effect.
    immediate = np.array([False] * n_states + [not control.reacts for control in controls])
    fits = fit_regressions(series, features, reach, immediate)

    distinct = np.isin(np.arange(n_variables), features.owner)
    innovations = np.stack([regression.residual for regression, _ in fits])
    size = innovations.std(axis=1)
    noise_level = winsorise(innovations).var(axis=1) / [
        regression.noise_floor for regression, _ in fits
    ]
    noisy = distinct[:n_states] & (noise_level > 1) & ~np.isin(np.arange(n_states), sums)
    found = same_step.analyse(
        innovations * noisy[:, None], min(regression.degrees for regression, _ in fits)
    )

    precision = np.linalg.inv(found.correlation + _TWIN_RIDGE * np.eye(n_states))
    size = size.clip(1e-12)
    weights = precision / precision.diagonal()[:, None] * size[:, None] / size
    responses = np.stack([regression.response for regression, _ in fits])
    plain, given_present = [], []
    for (regression, search), remainder in zip(fits, weights @ responses, strict=True):
        tests = CauseTests(regression, search, n_variables)
        plain.append(tests.run(regression.response))
        given_present.append(tests.run(remainder))
    return Evidence(
        side_by_side(plain),
        side_by_side(given_present),
        found,
        features.rows,
        innovations,
        noise_level,
        controls,
        distinct,
        [
            [
                (int(features.owner[channel]), lag)
                for term in regression.terms
                if term.shape != "line"
                for channel, lag in term.inputs
            ]
            for regression, _ in fits
        ],
        reach,
        [search.reach for _, search in fits],
    )
