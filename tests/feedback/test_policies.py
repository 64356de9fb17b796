"""Feedback that has no controller's usual form, or that the rows are too slow to show."""

import numpy as np
import polars as pl
import pytest

import elsewise
from benchmarks.loops import LOOPS
from tests.feedback.logs import as_frame

pytestmark = pytest.mark.slow


def steered(push=0.0):
    """A cart under a curved policy that explores. From row 2,000 it is pushed."""
    rng, x, v, rows = np.random.default_rng(0), 0.0, 0.0, []
    for row, (explored, gust, other) in enumerate(rng.standard_normal((2500, 3))):
        wish = -np.tanh(x + 2 * v) - 0.8 * abs(v)
        u = wish + 0.25 * explored + push * (row >= 2000)
        rows.append((x, v, other, u))
        x, v = x + 0.2 * v, 0.9 * v + 0.3 * u + 0.2 * gust
    return pl.DataFrame(rows, ["x", "v", "other", "u"], orient="row")


def test_a_curved_policy_has_its_edges_and_fights_a_push(quick_fit, tmp_path):
    frame = steered()
    quick_fit(frame, controls="u").save(tmp_path)
    model = elsewise.load(tmp_path)
    assert set(model.graph().table.filter(kind="controller")["cause"]) == {"x", "v"}
    assert "a curved policy" in repr(model)
    answer = model.whatif(frame, 2000, steps=60, do="u+=0.3", react="u").table.filter(variable="x")
    true = steered(0.3)["x"][2000:2060].to_numpy()
    size = np.linalg.norm(true - answer["recorded"].to_numpy())
    assert np.linalg.norm(answer["mean"].to_numpy() - true) < 0.15 * size


def test_a_loop_that_closes_within_a_row_is_named_with_the_rate_that_would_order_it(quick_fit):
    loop = LOOPS["lag"](rng := np.random.default_rng(3))
    loop = type(loop)(loop.paths, loop.controllers, load=0.3, horizon=4000)
    slowly = as_frame(loop.run(drawn := loop.draw(200_000, rng))).gather_every(400)
    model = quick_fit(slowly, controls="sp,op")
    (found,) = (own.fast_loop for own in model.fitted.manifest.controls if own.fast_loop)
    assert (found.output, found.measured, found.setpoint) == ("op", "pv", "sp")
    for do in "op+=1", "sp+=1":
        answer = model.whatif(slowly, 100, steps=5, do=do)
        assert answer.table.filter(pl.col("step") > 100)["mean"].is_null().all()
        assert any(f"at least {found.faster} times as often" in text for text in answer.warnings)
    faster = as_frame(loop.run(drawn)).gather_every(400 // found.faster)[:4000]
    model = quick_fit(faster, controls="sp,op", graph_only=True)
    assert not any(own.fast_loop for own in model.fitted.manifest.controls)


@pytest.mark.parametrize("gain", [0.0, 0.5])
def test_feedback_towards_a_smooth_path_is_noticed_without_any_sensor_noise(gain):
    path = np.sin(np.arange(3000)[:, None] * [0.011, 0.023, 0.037]).sum(axis=1)
    x, rows = 0.0, []
    for wanted, gust in zip(path, np.random.default_rng(0).normal(0, 1e-3, 3000), strict=True):
        rows.append((x, u := wanted - gain * x))
        x = 0.9 * x + 0.1 * u + gust
    model = elsewise.fit(
        pl.DataFrame(rows, ["x", "u"], orient="row"), controls="u", graph_only=True
    )
    assert model.fitted.manifest.controls[0].reacts == bool(gain)
