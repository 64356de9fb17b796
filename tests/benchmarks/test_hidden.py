import sys
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

from benchmarks import tables
from benchmarks.__main__ import _batches, run
from benchmarks.methods.trivial import NoChange
from benchmarks.outcomes import Cache, Outcome
from benchmarks.problems import Recording
from benchmarks.suites import SUITES, hidden
from benchmarks.suites.suite import Bench, Job

pytestmark = pytest.mark.slow


@pytest.fixture
def measure(tmp_path, monkeypatch):
    monkeypatch.setattr(hidden, "EPISODES", (2, 12))

    def measure(method, world):
        job, suite = Job("hidden", method, world, "0", 0), SUITES["hidden"]
        return suite.measure(suite.methods[method].entry, job, Bench(tmp_path, tmp_path))[0]

    return measure


def test_ours_and_the_dense_decoder_have_three_seeds_and_the_others_one(tmp_path):
    def jobs(method):
        return sum(map(len, _batches("hidden", [method], hidden.WORLDS, None, tmp_path)))

    assert [jobs(method) for method in SUITES["hidden"].methods] == [15, 3, 12, 4, 5, 5]


def test_paper_scale_gives_every_method_eight_seeds(tmp_path):
    with mock.patch("benchmarks.__main__.Runner") as runner:
        run("hidden", methods=("dense",), families=("bounce",), paper_scale=True, results=tmp_path)
    assert [job.seed for job in runner().run_family.call_args.args[0]] == list(range(8))


@pytest.mark.parametrize("world", ["local-particle", "wind"])
def test_the_tables_ask_for_measures_that_exist(measure, world):
    columns = [heading for table in SUITES["hidden"].tables.values() for heading in table]
    wanted = {heading.metric for heading in columns if heading.family == world}
    assert wanted - set(measure("trivial", world)) == {"fit_cpu_seconds"}


@pytest.mark.parametrize(
    ("method", "world", "options"),
    [
        ("elsewise", "wind", {"parameters": 1, "context": 2}),
        ("no_hidden", "wind", {}),
        ("static", "local-particle", {"parameters": 3, "inside": "static"}),
    ],
)
def test_each_method_asks_for_its_own_fit(measure, monkeypatch, method, world, options):
    asked = {}

    @contextmanager
    def static():
        asked["inside"] = "static"
        yield

    def fit(data, controls, seed, **rest):
        asked.update(rest)
        raise InterruptedError

    monkeypatch.setitem(sys.modules, "benchmarks.methods.decoders", SimpleNamespace(static=static))
    monkeypatch.setattr("elsewise.fit", fit)
    with pytest.raises(InterruptedError):
        measure(method, world)
    assert asked == options


def test_one_step_errors_are_in_units_of_each_states_change():
    walks = np.random.default_rng(0).normal(0, [1, 50], (200, 50, 2)).cumsum(axis=1)
    errors = hidden.prediction_errors(NoChange(2), Recording(list(walks), ("a", "b")))
    # A walk's variance grows by one a step: 5.5 on average over ten steps, and 25.5 over fifty.
    expected = {"one_step_error": 1, "free_run_error": np.sqrt(5.5 / 25.5)}
    assert errors == pytest.approx(expected, rel=0.08)


def test_the_table_gives_the_median_and_the_worst_seed(tmp_path):
    cache = Cache(tmp_path)
    for seed, value in enumerate([0.9, 0.2, 0.8]):
        outcome = Outcome(status="finished", cap=9, threads=1, scores=({"parameter_mcc": value},))
        cache.put(Job("hidden", "elsewise", "dual-particle", "100", seed), outcome)
    assert "| elsewise | 0.800 | 0.200 | not run |" in tables.render("hidden", cache, tmp_path)
