import numpy as np
import pytest

from benchmarks.methods import sindy, tree, unmixing
from benchmarks.problems import FreeRun, Observed, Recording, flat
from benchmarks.suites import graphs, rollouts
from elsewise.sim import metrics
from elsewise.sim.worlds import Question

pytestmark = pytest.mark.slow


def test_a_tree_follows_a_chain_downstream():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(3000, 3))
    for k in (1, 2):
        values[1:, k] += values[1:, k - 1] + 0.5 * values[:-1, k - 1]
    recording = Recording([values[:, [2, 0, 1]]], ("c", "a", "b"))
    truth = metrics.adjacency(["ab", "bc"], recording.variables, recording.states)
    found = dict(zip(graphs.TREES, tree.trees(recording, 0), strict=True))
    for label, estimate in found.items():
        expected = truth | truth.T if "both ways" in label else truth
        assert np.array_equal(estimate.selected, expected), label


def test_rates_are_changes_within_an_episode():
    places = np.random.default_rng(0).normal(size=(3, 5, 2))
    observed = Observed(np.dstack([places, 100 * places]), places[..., :0], places[..., :0])
    first = unmixing.with_rates(lambda *_: lambda own: flat(own.inputs))
    states = first(observed, 4, 0)(observed).reshape(3, 5, 4)
    assert np.array_equal(states[..., :2], places)
    assert np.array_equal(states[:, 1:, 2:], np.diff(places, axis=1))
    assert np.array_equal(states[:, 0, 2:], states[:, 1, 2:])


def test_sindy_answers_a_what_if_through_a_product(monkeypatch):
    pytest.importorskip("pysindy")
    monkeypatch.setattr(sindy, "LAGS", (1,))
    values = np.random.default_rng(0).uniform(-1, 1, (8, 200, 2)) * [0.05, 1]
    y, u = np.moveaxis(values, 2, 0)
    for row in range(1, 200):
        y[:, row] += (0.5 * y[:, row - 1] + 1) * u[:, row - 1]
    task = FreeRun(3, metrics.rmse, steps=10, stride=10)
    model = sindy.causal_sindy(Recording(list(values), ("y",), ("u",)), task, 0)
    answer = model.whatif(values, Question(do=("u+=0.5",), start=5, steps=2))
    assert answer.mean[:, 1, 0] - y[:, 6] == pytest.approx(0.5 * (0.5 * y[:, 5] + 1), abs=0.01)


def test_batched_rollouts_are_pysindys_own():
    pysindy = pytest.importorskip("pysindy")
    values = np.random.default_rng(0).uniform(-1, 1, (2, 60, 2))
    y, u = np.split(values, 2, axis=2)
    for row in range(1, 60):
        y[:, row] = 0.5 * y[:, row - 1] * u[:, row - 1] + 0.4 * u[:, row - 1]
    peer = pysindy.DiscreteSINDy().fit(list(y), t=1, u=list(u))
    alone = np.stack([peer.simulate(y[k, 0], 10, u=u[k, :10])[1:] for k in range(2)])
    for step in (lambda x, u: peer.predict(x, u=u), rollouts.nonzero_terms(peer)):
        bands = rollouts.sampled(step, values[:, :10], np.zeros((1, 1)), samples=3)
        assert bands[:, 1] == pytest.approx(alone)
