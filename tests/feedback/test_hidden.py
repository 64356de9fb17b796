"""Hidden causes inside a loop's plant."""

from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from scipy import signal

import elsewise
from benchmarks.loops import LOOPS, Loop, Path, Pid
from benchmarks.suites.varied import as_episodes, runs_of
from elsewise.statespace.factors import Quadratics, find_factors, independent_halves
from elsewise.statespace.independence import untangled

pytestmark = pytest.mark.filterwarnings("ignore::elsewise.ElsewiseWarning")

LOOP = Loop((Path("op", "pv", 1.0, 3, (10.0,)),), (Pid("op", "pv", "sp", 1, 10),), horizon=40)


@pytest.fixture(scope="module")
def varied(quick_fit, tmp_path_factory):
    runs, folder = runs_of(LOOP, (0.4, 0), 16, 600, 0), tmp_path_factory.mktemp("varied")
    quick_fit(as_episodes(runs[:10]), controls="sp,op", parameters=2, context=2, out=folder)
    gains = np.array([run.loop.paths[0].gain for run in runs[10:]])
    model, log = elsewise.load(folder), as_episodes(runs[10:])
    return SimpleNamespace(model=model, runs=runs[10:], log=log, gains=gains, folder=folder)


def moved(answer):
    rows = answer.table.filter(variable="pv")
    return (rows["mean"] - rows["recorded"]).to_numpy()


@pytest.mark.slow
def test_each_episode_is_answered_with_its_own_gain(varied):
    model, log = varied.model, varied.log
    assert model.fitted.manifest.hidden.names == ("parameter_0", "context_0")
    assert {"parameter_0", "context_0"} < set(model.graph().table.filter(effect="pv")["cause"])
    assert abs(np.corrcoef(model.parameters(log)["parameter_0"], varied.gains)[0, 1]) > 0.99
    found = moved(model.whatif(log, 500, steps=40, do="op+=1")).reshape(6, -1)
    np.testing.assert_allclose(found, [run.effect() for run in varied.runs], atol=0.04)
    assert "The loop&#39;s plant answers" in (varied.folder / "report.html").read_text()


@pytest.mark.slow
def test_a_borrowed_gain_scales_what_the_actuator_does(varied):
    borrower, lender = varied.gains.argmin(), varied.gains.argmax()
    asked = {"from_": 500, "steps": 60, "episode": int(borrower)}
    one, other = (
        moved(varied.model.whatif(varied.log, do=[f"parameter_0=episode:{lender}", do], **asked))
        for do in ("op+=0", "op+=1")
    )
    assert (other - one)[-1] == pytest.approx(varied.gains.max(), rel=0.05)


@pytest.mark.slow
def test_a_lone_parameter_of_the_plant_keeps_its_narrow_band(varied):
    asked = {"from_": 500, "steps": 60, "episode": 0}
    rows = varied.model.whatif(varied.log, do="parameter_0+=1", **asked).table.filter(variable="pv")
    assert (rows["high"] - rows["low"])[-1] < abs(rows["mean"] - rows["recorded"])[-1]


@pytest.mark.slow
def test_the_context_is_the_load_and_the_controller_fights_a_change_of_it(varied):
    model, log = varied.model, varied.log
    loads = [
        gain * signal.lfilter([1], [1, -0.998], run.drawn["pv load"])[-600:]
        for run, gain in zip(varied.runs, varied.gains, strict=True)
    ]
    for online, least in (False, 0.97), (True, 0.9):
        found = model.context(log, online=online)["context_0"].to_numpy().reshape(6, -1)
        assert np.corrcoef(found[:, 100:].ravel(), np.array(loads)[:, 100:].ravel())[0, 1] > least
    early = model.context(log.filter(episode=0)[:300], online=True)["context_0"]
    np.testing.assert_allclose(early, found[0, :300], atol=1e-6)
    asked = {"from_": 300, "steps": 150, "episode": 0, "do": "context_0+=1"}
    held, fought = (moved(model.whatif(log, react=own, **asked))[-1] for own in ((), "op"))
    assert held == pytest.approx(np.std(loads), rel=0.4) and abs(fought) < 0.02 * held


@pytest.mark.slow
def test_fine_tuning_keeps_the_causes_in_the_plant(varied, quick_fit):
    tuned = quick_fit(varied.log, init=varied.model)
    assert tuned.fitted.dynamics.kind == "coefficients"
    assert abs(np.corrcoef(tuned.parameters(varied.log)["parameter_0"], varied.gains)[0, 1]) > 0.99


@pytest.mark.slow
def test_episodes_that_are_alike_get_no_parameter(quick_fit, tmp_path):
    log = as_episodes(runs_of(LOOP, (0, 0), 8, 400, 1))
    quick_fit(log, controls="sp,op", parameters=2, out=tmp_path)
    model = elsewise.load(tmp_path)
    assert model.fitted.dynamics.kind == "equations"
    assert model.parameters(log).table.equals(pl.DataFrame({"episode": [*map(str, range(8))]}))


@pytest.mark.parametrize("count", [0, 1, 2])
def test_factors_are_counted_and_each_weight_follows_its_own(count):
    rng, information = np.random.default_rng(count), np.tile(100 * np.eye(5), (80, 1, 1))
    loadings = np.array([[1, 0.5, 0, 0, 0], [0, 0, 0.6, -0.4, 0]])[:count]
    seen = 2 + rng.standard_normal((80, count)) @ loadings + 0.1 * rng.standard_normal((80, 5))
    found = find_factors(Quadratics(100 * seen, information), 3)
    np.testing.assert_array_equal(found.loadings != 0, loadings != 0)
    np.testing.assert_allclose(abs(found.loadings), abs(loadings), rtol=0.2)
    np.testing.assert_allclose(found.table[0], seen.mean(axis=0), atol=0.01)


def in_halves(seen, information):
    halves = Quadratics(
        (information * seen).reshape(-1, 5), information.reshape(-1, 5, 1) * np.eye(5)
    )
    return halves.summed(2 * np.arange(len(seen))), independent_halves(halves)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("most", [1, 3])
def test_a_misfit_that_does_not_last_through_an_episode_is_no_parameter(seed, most):
    rng = np.random.default_rng(seed)
    steady = rng.standard_normal((100, 1, 1)) * [0.3, 0.2, 0, 0, 0]
    passing = rng.standard_normal((100, 2, 1)) * [0, 0, 1, -1, 0]
    seen = steady + passing + 0.1 * rng.standard_normal((100, 2, 5))
    whole, halves = in_halves(seen, np.full(seen.shape, 100.0))
    assert len(find_factors(whole, 3).loadings) == 2
    assert (find_factors(whole, most, halves).loadings != 0).tolist() == [[1, 1, 0, 0, 0]]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", ["shown by one half", "in few episodes"])
def test_a_steady_parameter_is_kept_where_it_seldom_shows(seed, kind):
    rng, information = np.random.default_rng(seed), np.full((100, 2, 5), 100.0)
    values = rng.standard_normal(100)
    if kind == "shown by one half":
        information[np.arange(100), rng.integers(2, size=100)] = 1e-6
    else:
        values = 3.0 * (np.arange(100) < 4)
    noise = rng.standard_normal(information.shape) / information**0.5
    whole, halves = in_halves(values[:, None, None] * [0.5, 0.3, 0, 0, 0] + noise, information)
    assert len(find_factors(whole, 3, halves).loadings) == 1


@pytest.mark.parametrize("seed", range(3))
def test_constants_that_move_the_same_weights_are_told_apart_by_their_levels(seed):
    rng, information = np.random.default_rng(seed), np.tile(400 * np.eye(3), (120, 1, 1))
    true, loadings = rng.choice([-1.2, 0, 1.2], (120, 2)), np.array([[1, 1, 0.9], [1, -0.5, 0.4]])
    seen = true @ loadings + 0.05 * rng.standard_normal((120, 3))
    mixed = find_factors(Quadratics(400 * seen, information), 2)
    before, after = (
        abs(np.corrcoef(true.T, own.posterior[0].T)[:2, 2:]).max(axis=1).min()
        for own in (mixed, untangled(mixed, mixed.posterior[0]))
    )
    assert before < 0.95 and after > 0.98


@pytest.mark.parametrize("seed", range(3))
def test_normal_parameters_keep_their_sparse_axes(seed):
    rng, information = np.random.default_rng(seed), np.tile(400 * np.eye(3), (60, 1, 1))
    found = find_factors(Quadratics(400 * rng.standard_normal((60, 3)), information), 3)
    np.testing.assert_array_equal(untangled(found, found.posterior[0]).table, found.table)


@pytest.mark.slow
@pytest.mark.parametrize(("spread", "count"), [(0.4, 1), (0, 0)])
def test_auto_chooses_the_number_of_parameters(quick_fit, tmp_path, spread, count):
    log = as_episodes(runs_of(LOOP, (spread, 0), 15, 400, 0))
    quick_fit(log, controls="sp,op", parameters=" Auto", out=tmp_path)
    manifest = elsewise.load(tmp_path).fitted.manifest
    assert manifest.hidden.n_parameters == count
    said = [own for own in manifest.warnings if "parameters=" in own]
    assert said == ["Of `parameters='auto'`, the recordings need none."][count:]


@pytest.mark.slow
def test_a_gain_that_differs_is_found_in_a_plant_of_two_slow_lags(quick_fit):
    runs = runs_of(LOOPS["two_lags"](np.random.default_rng(100)), (0.3, 0.3), 20, 800, 100)
    model = quick_fit(log := as_episodes(runs), controls="sp,op", parameters=3)
    # The lag differs too, and an episode shows either only faintly.
    rates = [run.loop.paths[0].gain / run.loop.paths[0].lags[0] for run in runs]
    assert abs(np.corrcoef(model.parameters(log)["parameter_0"], rates)[0, 1]) > 0.6


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["lag", "saturating"])
def test_a_load_that_ties_an_episodes_halves_does_not_hide_its_gain(quick_fit, kind):
    runs = runs_of(LOOPS[kind](np.random.default_rng(100)), (0.3, 0), 26, 800, 100)[:20]
    model = quick_fit(log := as_episodes(runs), controls="sp,op", parameters=3)
    gains = [run.loop.paths[0].gain for run in runs]
    assert abs(np.corrcoef(model.parameters(log)["parameter_0"], gains)[0, 1]) > 0.8
