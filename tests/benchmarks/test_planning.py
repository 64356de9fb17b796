from unittest import mock

import pytest

from benchmarks import tables
from benchmarks.__main__ import _batches
from benchmarks.outcomes import Cache, Outcome
from benchmarks.suites import SUITES
from benchmarks.suites.suite import Bench, Job

pytestmark = pytest.mark.slow

pytest.importorskip("gymnasium")
SUITE = SUITES["planning"]


def test_the_gap_runs_from_the_memoryless_baseline_to_the_oracle(tmp_path):
    cache = Cache(tmp_path)

    def row():
        lines = tables.render("planning", cache, tmp_path).splitlines()
        return next(line for line in lines if line.startswith("| same noise"))

    for method, value in (("same_noise", -15), ("memoryless", -30), ("oracle", -10)):
        assert "75%" not in row()
        outcome = Outcome(status="finished", cap=1, threads=1, scores=({"return": value},))
        cache.put(Job("planning", method, "point-wind", "logs", 0), outcome)
    assert "| -15.0 | 75% |" in row()


def test_the_compared_worlds_get_three_seeds_and_the_others_one(tmp_path):
    batches = _batches("planning", ["memoryless"], ["point-wind", "ant-direction"], None, tmp_path)
    assert list(map(len, batches)) == [3, 1]


def test_only_the_oracle_is_told_the_context(tmp_path):
    import elsewise

    with (
        mock.patch("elsewise.fitting.planner.STEPS", (3, 3)),
        mock.patch("elsewise.training.loop._VALIDATIONS", 1),
        mock.patch("elsewise.sim.worlds.tasks.point.PointWind.default_steps", 5),
    ):
        for method, columns in (("oracle", 6), ("memoryless", 4)):
            job = Job("planning", method, "point-wind", "logs", 0)
            [scores] = SUITE.measure(SUITE.methods[method].entry, job, Bench(tmp_path, tmp_path))
            assert scores["steps"] == 5
            assert (
                len(elsewise.load(tmp_path / f"planners/{method}-point-wind-0").observed) == columns
            )
