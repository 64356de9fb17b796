"""Answers from closed-loop logs agree with exact replays, or have no point value."""

import re
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import elsewise
from benchmarks.loops import Change, Path, Pid
from benchmarks.suites import historian
from elsewise.cli import main
from elsewise.control.ranking import Ranker
from elsewise.core.errors import ElsewiseError
from tests.acting import brief_planner
from tests.feedback.logs import as_frame, logged

pytestmark = pytest.mark.slow

START, STEPS = 1500, 150


@pytest.fixture(scope="module")
def saturating(quick_fit):
    """A PI loop with dead time and limits, whose actuator is not listed as a control."""
    loop, drawn, frame = logged("saturating")
    return loop, drawn, frame, quick_fit(frame, controls="sp", require="pv->op")


@pytest.fixture(scope="module")
def quiet(quick_fit):
    loop, drawn, frame = logged("lag", moves=0.0)
    noise = np.random.default_rng(1).standard_normal(len(frame))
    frame = frame.with_columns(other=pl.Series(noise).ewm_mean(alpha=0.2))
    return loop, drawn, frame, quick_fit(frame, controls="sp,op")


def column(answer, name, kind="mean"):
    return answer.table.filter(variable=name)[kind].to_numpy()


def miss(fitted, change, name, **asked):
    """Return a what-if's error as a share of the true effect."""
    loop, drawn, frame, model = fitted
    answer = model.whatif(frame, START, steps=STEPS, **asked)
    true = as_frame(loop.run(drawn, change))[name].to_numpy()[START : START + STEPS]
    effect = true - column(answer, name, "recorded")
    return np.linalg.norm(column(answer, name) - true) / np.linalg.norm(effect)


def test_the_graph_has_the_controller_and_the_plant_and_nothing_else(saturating):
    edges = saturating[3].graph().table.filter(pl.col("cause") != pl.col("effect"))
    assert set(edges["cause", "effect", "kind"].rows()) == {
        ("sp", "op", "controller"),
        ("pv", "op", "controller"),
        ("op", "pv", "lagged"),
    }
    assert edges.filter(effect="pv")["lag"].item() == saturating[0].paths[0].delay + 1


@pytest.mark.parametrize(
    ("change", "asked"),
    [
        (Change(START, {"op": 1}, overridden=True), {"do": "op+=1"}),
        (Change(START, {"sp": 1}), {"do": "sp+=1"}),
        # This one runs into the limit.
        (Change(START, {"sp": 12}), {"do": "sp+=12", "react": "OP"}),
        (Change(START, factors={"op": 2}), {"do": "op.gain*=2"}),
    ],
)
@pytest.mark.parametrize("name", ["pv", "op"])
def test_each_question_matches_its_replay(saturating, change, asked, name):
    assert miss(saturating, change, name, **asked) < 0.05


def test_an_action_that_is_logged_beside_its_outcome_acts_within_its_row(quick_fit):
    loop, drawn, frame = logged("unstable", seed=6)
    loop = replace(loop, paths=(replace(loop.paths[0], delay=0),))

    def late(change=None):
        return as_frame(loop.run(drawn, change)).with_columns(pl.col("op", "sp").shift())[1:]

    model = quick_fit(frame := late(), controls="sp,op")
    assert model.graph().table.filter(cause="op", effect="pv")["lag"].item() == 0
    asked = {"steps": 60, "do": "sp+=1", "react": "op"}
    true = late(Change(START, {"sp": 1}))[START : START + 60]
    assert column(model.whatif(frame, START, **asked), "pv") == pytest.approx(true["pv"], abs=0.02)
    assert column(model.forecast(frame, START, **asked), "pv") == pytest.approx(true["pv"], abs=0.4)


def test_an_output_that_is_exactly_a_sum_of_other_columns_is_still_the_cause(quick_fit):
    loop, drawn, _ = logged("proportional")
    frame = pl.DataFrame(loop.run(drawn)) + 50
    fitted = loop, drawn, frame, quick_fit(frame, controls="sp,op")
    assert miss(fitted, Change(START, {"op": 1}, overridden=True), "pv", do="op+=1") < 0.1


def test_a_setpoint_is_asked_about_though_no_control_was_listed(quick_fit):
    loop, drawn, frame = logged("lag")
    assert (
        miss((loop, drawn, frame, quick_fit(frame)), Change(START, {"sp": 1}), "pv", do="sp+=1")
        < 0.05
    )


def test_no_change_returns_the_recording_though_the_controller_reacts(saturating):
    table = saturating[3].whatif(saturating[2], START, steps=STEPS, do="op.gain*=1").table
    assert set(table["variable"]) == {"pv", "op"}
    assert (table["mean"] == table["recorded"]).all() and (table["low"] == table["high"]).all()


def test_a_listed_output_stays_as_recorded_until_it_reacts_and_then_fights_a_push(quick_fit):
    loop, _, frame = logged("lag")
    model = quick_fit(frame, controls="sp,op")
    held = model.whatif(frame, START, steps=400, do="sp+=5")
    assert (held["mean"] == held["recorded"]).all() and "react='op'" in " ".join(held.notes)
    assert not [own for own in held.warnings if "edge" in own or "closed-loop" in own]
    pushed = model.whatif(frame, START, steps=400, do="op+=1", react="op")
    op, pv = (column(pushed, own) - column(pushed, own, "recorded") for own in ("op", "pv"))
    assert op[0] == pytest.approx(1) and pv.max() > 0.3 and abs(np.r_[op[-1], pv[-1]]).max() < 0.02
    # A state that reacts gets the push in every row.
    kicked = model.whatif(frame, START, steps=3, do="pv+=1", react="pv")
    keep = loop.paths[0].stages()[0][0]
    sums = column(kicked, "pv") - column(kicked, "pv", "recorded")
    assert sums == pytest.approx([1, 1 + keep, 1 + keep + keep**2], abs=0.01)
    with pytest.raises(ElsewiseError, match="No controller was found to set 'sp'"):
        model.whatif(frame, START, react="sp")
    with pytest.raises(ElsewiseError, match="only be scaled"):
        model.whatif(frame, START, do="op.gain+=1")


def test_a_forecast_runs_the_loop_past_the_end_and_holds_the_setpoint(saturating):
    _, _, frame, model = saturating
    answer = model.forecast(frame, len(frame), steps=500, do="sp=51")
    assert column(answer, "pv")[-1] == pytest.approx(51, abs=0.1)
    blind = frame.with_columns(pl.when(pl.int_range(pl.len()) < START).then(pl.col("pv", "op")))
    answer = model.forecast(blind, START)
    for name in "pv", "op":
        actual = frame[name].to_numpy()[START:]
        low, high = (column(answer, name, end) for end in ("low", "high"))
        assert 0.75 < np.mean((low - 1e-3 <= actual) & (actual <= high + 1e-3)) < 0.99
    assert not [own for own in answer.warnings if "Empty controls" in own]
    set_by_hand = model.forecast(frame, START, steps=20, do=f"op=49@{START}:{START + 10}")
    assert column(set_by_hand, "op")[:10] == pytest.approx(49)


def test_without_excitation_there_is_no_value_and_the_named_experiment_gives_one(quiet, quick_fit):
    loop, _, frame, model = quiet
    answer = model.whatif(frame, START, steps=STEPS, do="op+=1")
    assert (
        np.isnan(column(answer, "pv")[1:]).all() and np.isnan(column(answer, "pv", "low")[1:]).all()
    )
    assert (column(answer, "other") == column(answer, "other", "recorded")).all()
    assert not model.whatif(frame, START, steps=5, do="other+=1")["mean"].has_nulls()
    advice = re.search(
        r"±(\S+) to op .* about (\d+) rows, and record ([\d,]+)", str(answer.warnings)
    )
    size, hold, rows = (float(own.replace(",", "")) for own in advice.groups())
    drawn = loop.draw(int(rows), rng := np.random.default_rng(5))
    drawn["op dither"] = (size * rng.choice([-1, 1], 1000)).repeat(int(hold))[: len(drawn["sp"])]
    frame = as_frame(loop.run(drawn))
    again = loop, drawn, frame, quick_fit(frame, controls="sp,op")
    assert miss(again, Change(START, {"op": 1}, overridden=True), "pv", do="op+=1") < 0.15


@pytest.mark.parametrize("exploration", [0.0, 0.5])
def test_a_policy_that_reads_a_hidden_load_gets_a_value_only_if_it_explores(quick_fit, exploration):
    rng, x, load, rows = np.random.default_rng(0), 0.0, 0.0, []
    for _ in range(3000):
        load = 0.99 * load + 0.1 * rng.standard_normal()
        rows.append(
            (x, u := -np.tanh(x) * abs(x) - 0.5 * load + exploration * rng.standard_normal())
        )
        x = 0.8 * x + 0.2 * (u + load) + 0.02 * rng.standard_normal()
    frame = pl.DataFrame(rows, ["x", "u"], orient="row")
    answer = quick_fit(frame, controls="u").whatif(frame, START, steps=4, do="u+=0.1")
    effect = (column(answer, "x") - column(answer, "x", "recorded"))[1:]
    true = 0.1 * (1 - 0.8 ** np.arange(1, 4)) if exploration else np.full(3, np.nan)
    assert effect == pytest.approx(true, rel=0.1, nan_ok=True)


def test_the_commands_keep_the_loop_through_saving_and_fine_tuning(
    saturating, quiet, tmp_path, quick_fit
):
    _, _, frame, model = saturating
    model.save(tmp_path / "model")
    frame.write_csv(log := tmp_path / "log.csv")
    asked = [
        "--from",
        str(START),
        "--steps",
        "30",
        "--do",
        "sp+=1",
        "--react",
        "op",
        "--react",
        "pv",
    ]
    main(["whatif", str(tmp_path / "model"), str(log), *asked, "--out", str(tmp_path / "a.csv")])
    expected = model.whatif(frame, START, steps=30, do="sp+=1")["mean"]
    assert pl.read_csv(tmp_path / "a.csv")["mean"].to_numpy() == pytest.approx(expected)
    assert "PI control of pv to sp" in (tmp_path / "model/report.html").read_text()
    assert set(elsewise.load(tmp_path / "model").smooth(log)["variable"]) == {"pv", "op"}
    tuned = quick_fit(logged("saturating", rows=2000)[2], controls="sp", init=model)
    assert "op" in tuned.whatif(frame, START, steps=3, do="sp+=1")["variable"]
    report = quiet[3].report(quiet[2])
    assert report.table.filter(topic="What-ifs")["level"].item() == "doubt"
    assert "not settled" in report.html


@pytest.mark.parametrize("hidden", [{}, {"parameters": 1, "context": 1}], ids=["plain", "hidden"])
def test_a_planner_ranks_with_the_plant_and_not_with_its_controller(quick_fit, hidden):
    *_, frame = logged(
        "lag",
        paths=(Path("op", "pv", 1.0, 0, (10.0,)),),
        controllers=(Pid("op", "pv", "sp", 2, 10),),
    )
    frame = frame.with_columns(episode=pl.int_range(pl.len()) // 300, gain=-pl.col("pv"))
    world = quick_fit(frame, controls="sp,op", ignore="gain", **hidden)
    planner = brief_planner(frame, steps=2, world=world, reward="gain")
    ranker = Ranker(planner.fitted.parts, world.fitted.system())
    for row in frame[:20].iter_rows(named=True):
        ranker.see(np.array([[row["pv"]]]))
        ranker.do(np.array([[row[name] for name in world.controls]]))
    plans = np.full((3, 10, 2), 50.0)
    plans[1, :, world.controls.index("op")] = plans[2, :, world.controls.index("sp")] = 51
    usual, opened, asked = ranker._outcomes(plans)[:, -1, 0].numpy() * frame["pv"].std()
    assert opened - usual == pytest.approx(1 - np.exp(-1), rel=0.1) and asked == usual


def test_what_a_controller_does_between_rows_is_not_taken_for_the_plant(quick_fit):
    frame, true = historian.logged("integrator", False, 0, 3000)
    model, start, steps = quick_fit(frame, controls="sp,op"), historian.START, historian.STEPS
    asked = {"from_": start, "steps": steps}
    answer = model.whatif(frame, do="op+=1", **asked)
    assert column(answer, "pv") - column(answer, "pv", "recorded") == pytest.approx(true, rel=0.05)
    one, other = (column(model.forecast(frame, do=f"op={k}", **asked), "pv") for k in (50, 51))
    assert other - one == pytest.approx(true, rel=0.05)
    same = model.whatif(frame, do="op+=0", **asked)
    assert np.array_equal(column(same, "pv"), column(same, "pv", "recorded"))


def test_loops_that_share_a_disturbance_get_a_value(quick_fit):
    rng, rows = np.random.default_rng(0), 1800
    sp, pv = rng.uniform(-1, 1, (rows // 60, 3)).repeat(60, axis=0), np.zeros((rows, 3))
    for t in range(rows - 1):
        pv[t + 1] = 0.9 * pv[t] + 0.3 * (sp[t] - pv[t]) + rng.normal(0.03 * rng.normal(), 0.015, 3)
    tables = {"pv": pv, "sp": sp, "op": 1.5 * (sp - pv)}
    frame = pl.DataFrame(
        {f"{name}{k}": own[:, k] for name, own in tables.items() for k in range(3)}
    )
    answer = quick_fit(frame, controls=frame.columns[3:]).whatif(frame, 100, steps=20, do="op0+=1")
    effect = column(answer, "pv0") - column(answer, "pv0", "recorded")
    assert effect[-1] == pytest.approx(2 * (1 - 0.9**19), rel=0.05)


def test_a_log_that_is_cut_into_episodes_keeps_its_dead_time(quick_fit):
    loop, _, frame = logged("two_lags", 2, 9000)
    model = quick_fit(frame.with_columns(episode=pl.int_range(9000) // 600), controls="sp,op")
    found, [path] = model.response(input="op", output="pv"), loop.paths
    assert found.dead_time == pytest.approx(path.delay, abs=1)
    assert found.gain == pytest.approx(path.gain, rel=0.05)
