from importlib.util import find_spec

import numpy as np
import pytest

from benchmarks.methods import arx, sindy, trivial
from benchmarks.methods.autoregression import Autoregression, Candidate
from benchmarks.problems import FreeRun, Recording
from benchmarks.suites import graphs, systems
from elsewise.sim import metrics
from elsewise.sim.worlds import Question

pytestmark = pytest.mark.slow

TASK = FreeRun(3, metrics.rmse, steps=10, stride=10)


def chain(episodes=8, rows=300, seed=0):
    """u -> a at lag 1, and a -> b at lag 2."""
    values = np.random.default_rng(seed).uniform(-1, 1, (episodes, rows, 3))
    a, b, u = np.moveaxis(values, 2, 0)
    for row in range(2, rows):
        a[:, row] += 0.5 * a[:, row - 1] + u[:, row - 1]
        b[:, row] += 0.8 * a[:, row - 2]
    return Recording(list(values), ("a", "b"), ("u",))


def test_no_window_crosses_an_episodes_end():
    recording = Recording([np.arange(n)[:, None] + 10.0 * n for n in (5, 2, 3)], ("x",))
    assert recording.windows(3, 2)[..., 0].tolist() == [[50, 51, 52], [52, 53, 54], [30, 31, 32]]


def test_a_forecaster_sees_future_controls_but_no_future_state():
    class Spy(trivial.NoChange):
        def forecast(self, windows, given):
            assert np.isnan(windows[:, given:, :2]).all()
            assert np.isfinite(windows[:, :given]).all() and np.isfinite(windows[..., 2]).all()
            return super().forecast(windows, given)

    recording = chain(1, 13)
    answer, actual = TASK.attempt(Spy(2), recording)
    assert (answer.mean == recording.runs[0][2, :2]).all()
    assert np.array_equal(actual[0], recording.runs[0][3:, :2])


@pytest.mark.parametrize("name", ["granger", "varlingam", "pcmci", "pcmci_plus"])
def test_graph_peers_put_causes_in_rows(name):
    method = graphs.METHODS[name]
    if method.needs and find_spec(method.needs) is None:
        pytest.skip(f"{method.needs} is not installed")
    recording = chain(4, 100)
    truth = metrics.adjacency(["ua", "ab"], recording.variables, recording.states)
    estimates = method.entry(recording, 0)
    assert len(estimates) == len(method.labels)
    for estimate in estimates:
        assert metrics.average_precision(truth, estimate.scores[:, :2]) == 1
        assert metrics.precision_recall(truth, estimate.selected[:, :2]).recall == 1


def test_arx_bands_cover_a_linear_system():
    answer, actual = TASK.attempt(arx.arx(chain(), TASK, 0), chain(seed=1))
    assert metrics.coverage(*answer.band, actual) == pytest.approx(0.9, abs=0.04)


@pytest.mark.parametrize(
    ("change", "effect"),
    [
        ("u+=0", [[0, 0]] * 4),
        ("u+=1", [[0, 0], [1, 0], [1.5, 0], [1.75, 0.8]]),
        ("a+=1@5:6", [[1, 0], [0.5, 0], [0.25, 0.8], [0.125, 0.4]]),
    ],
)
def test_an_autoregression_replays_the_recorded_noise(change, effect):
    recording = chain(30)
    candidate = Candidate(2, False, lambda x, y: arx._ridge(x, y, strength=0))
    episodes = np.stack(recording.runs)
    question = Question(do=(change,), start=5, steps=4)
    answer = Autoregression(candidate, recording).whatif(episodes, question)
    assert answer.mean - episodes[:, 5:9, :2] == pytest.approx(np.stack([effect] * 30), abs=0.06)


def test_sindy_recovers_a_polynomial_map(monkeypatch):
    pytest.importorskip("pysindy")
    monkeypatch.setattr(sindy, "LAGS", (1,))
    values = np.random.default_rng(0).uniform(-1, 1, (300, 2))
    y, u = values.T
    for row in range(1, len(y)):
        y[row] = 0.5 * y[row - 1] * u[row - 1] - 0.2 * y[row - 1] ** 3 + 0.4 * u[row]
    recording = Recording([values], ("y",), ("u",))
    answer, actual = TASK.attempt(sindy.sindy(recording, TASK, 0), recording)
    assert metrics.rmse(answer.mean, actual) < 1e-8


def test_the_quadrotor_is_scored_aloft_by_distance_at_the_last_step():
    quadrotor = systems.REAL_SYSTEMS["quadrotor"]
    heights = np.array([[0.1], [0.4], [0.2], [0.5], [0.3]])
    assert quadrotor.prepare(Recording([heights], ("pz",))).rows.ravel().tolist() == [0.4, 0.2, 0.5]
    missed = np.full((2, 50, 12), 9.0)
    missed[:, -1, :3] = [0.003, 0.004, 0]
    assert quadrotor.task.error(missed, np.zeros_like(missed)) == pytest.approx(5)
