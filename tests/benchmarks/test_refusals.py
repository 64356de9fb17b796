from dataclasses import replace

import numpy as np
import pytest

import elsewise
from benchmarks import oversized
from benchmarks.suites.refusals import CASES
from benchmarks.suites.suite import Bench, Job

pytestmark = pytest.mark.slow

JOB = Job("refusals", "lags", "limits", "100", 0)


def test_a_refusal_is_measured_apart_from_its_parent_and_leaves_no_file(tmp_path):
    ballast = np.ones(50_000_000)
    (scores,) = CASES["lags"](JOB, Bench(tmp_path, tmp_path))
    assert 10 < scores["megabytes"] < ballast.nbytes / 1e6
    assert min(scores["time"], scores["cpu"]) > 0
    assert not list(tmp_path.iterdir())


def test_another_mistake_does_not_pass_for_the_limit(tmp_path):
    with pytest.raises(RuntimeError, match="Expected a refusal that gives 200"):
        replace(CASES["lags"], command="fit --no-such-flag")(JOB, Bench(tmp_path, tmp_path))


@pytest.mark.parametrize(
    ("name", "write"), [("a.csv", oversized.text), ("a.npz", oversized.binary)]
)
def test_an_input_has_the_shape_that_was_asked_for(tmp_path, monkeypatch, name, write):
    monkeypatch.setattr(oversized, "_BLOCK_CELLS", 300)
    write(tmp_path / name, rows=250, columns=3)
    assert elsewise.read(tmp_path / name).values.shape == (250, 3)
