"""Runs every test of the graph on recordings."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import itemgetter

import numpy as np
from jaxtyping import Bool, Float, Int

from elsewise.core.channels import Series
from elsewise.core.episodes import Layout
from elsewise.core.graph import ControlUse
from elsewise.graph import same_step
from elsewise.graph.features import LaggedColumns
from elsewise.graph.feedback import control_use
from elsewise.graph.forms import Regressions
from elsewise.graph.lagged import CauseTests, PairTests
from elsewise.graph.regression import Form
from elsewise.graph.search import MOST_TERMS
from elsewise.training.process_group import process_group
from elsewise.training.progress import Progress

# The rows, and rows times channels, that the tests take. More would add nothing: at this many, the
# weakest edge that may be selected already stands ten standard errors clear.
_MOST_ROWS, _MOST_CELLS = 100_000, 50_000_000
# The innovations that are compared within the step.
_MOST_COMPARED = 5_000_000
# The time that a state's search takes, over that of its tests.
_SEARCH_COST = 4
# Keeps a state from explaining away a near twin's causes along with its noise.
_TWIN_RIDGE = 0.05


@dataclass(frozen=True)
class EdgeTests:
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
    max_lag: int
    exact_max_lag: list[int]

    @property
    def innovation_size(self) -> Float[np.ndarray, " state"]:
        return self.innovations.std(axis=1).astype(float).clip(1e-12)


def run_edge_tests(
    series: Series,
    layout: Layout,
    max_lag: int,
    sums: Sequence[int] = (),
    redundant: Sequence[int] = (),
    progress: Progress = lambda *_: None,
) -> EdgeTests:
    """Test every variable against every state, at lags up to `max_lag` and within the step.

    The states in `sums` only add up another state, so they have no noise of their own. The
    `redundant` ones are functions of the others, and cause nothing.
    """
    n_states, n_variables = len(layout.states), len(layout.variables)
    channels, members = series.channels.shape[1], process_group()
    most = max(min(_MOST_ROWS, _MOST_CELLS // channels), 20 * channels)
    # Beside its setpoint, a controller's output could pass for a sum of other columns.
    setpoints = [k for k, own in enumerate(layout.columns[n_states:], n_states) if own.setpoint]
    features = LaggedColumns(series, max_lag, most, [*redundant, *setpoints])
    controls = control_use(features, layout)
    regressions = Regressions(series, features, layout.at_once([own.reacts for own in controls]))

    # Each process fills in its own states, and the zeros add nothing.
    forms, own = dict[int, Form](), members.share(list(range(n_states)))
    innovations, summaries = (
        np.zeros((n_states, len(features)), np.float32),
        np.zeros((4, n_states)),
    )
    for state, form, fit in regressions.settle(own):
        forms[state], innovations[state] = form, fit.residual[features.places]
        tamed, size = features.tame(fit.residual), np.linalg.norm(fit.residual)
        level = tamed @ tamed / len(features) / fit.noise_floor
        summaries[:, state] = size / len(features) ** 0.5, level, fit.degrees, form.max_lag
        progress("graph", len(forms) * _SEARCH_COST, len(own) * (_SEARCH_COST + 1))
    innovations = members.total(innovations)
    size, noise_level, degrees, exact_max_lag = members.total(summaries)

    distinct = np.isin(np.arange(n_variables), features.owner)
    noisy = distinct[:n_states] & (noise_level > 1) & ~np.isin(np.arange(n_states), sums)
    stride = -(-innovations.size // _MOST_COMPARED)
    found = same_step.analyse(
        innovations[:, ::stride] * noisy[:, None].astype(float), int(degrees.min() // stride)
    )

    precision = np.linalg.inv(found.correlation + _TWIN_RIDGE * np.eye(n_states))
    size = size.clip(1e-12)
    weights = precision / precision.diagonal()[:, None] * size[:, None] / size
    fields = _test_causes(regressions, forms, weights, n_variables, progress)
    plain, given_present = map(PairTests.of, members.total(fields))
    return EdgeTests(
        plain,
        given_present,
        found,
        features.rows,
        innovations,
        noise_level,
        controls,
        distinct,
        _curved(forms, features.owner, n_states),
        max_lag,
        exact_max_lag.astype(int).tolist(),
    )


def _test_causes(
    regressions: Regressions,
    forms: dict[int, Form],
    weights: Float[np.ndarray, "state state"],
    n_variables: int,
    progress: Progress,
) -> Float[np.ndarray, "2 field variable state"]:
    """`weights` mix the states into what same-step links leave of each."""
    responses, fields = regressions.responses, np.zeros((2, 5, n_variables, len(weights)))
    done = len(forms) * _SEARCH_COST
    for order in {form.order for form in forms.values()}:
        tests = CauseTests(regressions.past, order, n_variables)
        for states in regressions.batches([k for k, form in forms.items() if form.order == order]):
            both = np.stack([responses[states], np.matmul(weights[states], responses)], axis=1)
            floors = regressions.noise_floors[states]
            fields[..., states] = tests.run([forms[state] for state in states], both, floors)
            progress("graph", done := done + len(states), len(forms) * (_SEARCH_COST + 1))
    return fields


def _curved(
    forms: dict[int, Form], owner: np.ndarray, n_states: int
) -> list[list[tuple[int, int]]]:
    """Gather every member's `EdgeTests.curved`."""
    table = np.zeros((n_states, 2 * MOST_TERMS, 3), int)
    for state, form in forms.items():
        inputs = [pair for term in form.terms if term.shape != "line" for pair in term.inputs]
        # Nearest first: in a smooth system, which far lags enter is mostly luck.
        for place, (channel, lag) in enumerate(sorted(inputs, key=itemgetter(1))):
            table[state, place] = 1, owner[channel], lag
    rows = process_group().total(table).tolist()
    return [[(variable, lag) for filled, variable, lag in own if filled] for own in rows]
