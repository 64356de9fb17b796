from unittest import mock

import numpy as np
import polars as pl
import pytest

import elsewise
from elsewise import ElsewiseError
from elsewise.cli import main
from elsewise.core.assessment import Assessment
from elsewise.training.checkpoint import Checkpoint
from tests.scenes import brief_causes, without_sensors
from tests.systems import chain, drives, edges, effect

pytestmark = pytest.mark.slow

SMALL = drives(episodes=30, rows=20)


def correlation(model, data, true):
    return abs(np.corrcoef(model.parameters(data)["parameter_0"], true)[0, 1])


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (drives(episodes=4).frame, {"parameters": 1}, "at least 5 episodes .* have 4"),
        (drives(episodes=7).frame, {"parameters": 4}, "at least 8 episodes"),
        (drives(rows=6).frame, {"parameters": 1}, "of 10 or more complete rows .* have 0"),
        (drives(episodes=1, rows=90).frame, {"context": 1}, "at least 400 rows .* have 89"),
        (SMALL.frame, {"parameters": 17}, "`parameters` should be less than or equal to 16"),
        (SMALL.frame, {"context": -1}, "`context` should be greater"),
        (SMALL.frame, {"objects": ["a", "b"]}, "Add `parameters="),
        (SMALL.frame.rename({"b": "Context_0"}), {"context": 1}, "Rename those columns"),
        (SMALL.frame.select("episode", "u", a=pl.col("u").cum_sum()), {"context": 1}, "exactly"),
    ],
)
def test_what_cannot_show_hidden_causes_is_refused(data, options, message):
    with pytest.raises(ElsewiseError, match=message):
        elsewise.fit(data, controls="u", **options)


def test_a_plain_fit_suggests_hidden_causes_only_where_there_are_some(quick_fit, chain_model):
    def hints(model):
        return [text for text in model.fitted.manifest.warnings if "unrecorded" in text]

    (hint,) = hints(quick_fit(drives().frame.drop("b"), controls="u"))
    assert "'a': try `parameters=1`" in hint
    assert not hints(chain_model)


def test_recordings_without_hidden_causes_keep_none_and_still_get_answers(quick_fit):
    data = chain(rows=60, episodes=20)
    with brief_causes(90):
        model = quick_fit(data, controls="u,v", parameters=1, context=1)
    assert model.parameters(data).table.columns == ["episode"]
    assert model.context(data, online=True).table.columns == ["episode", "step"]
    assert edges(model)["a", "b"] == (2, "lagged")
    moved = effect(model.whatif(data, 30, steps=3, do="a+=1@30", episode="run0"), "b")
    assert moved[2] == pytest.approx(0.8, abs=0.15)


def test_few_rows_are_not_learned_by_heart(quick_fit):
    frame = SMALL.frame.with_columns(b=np.random.default_rng(0).normal(size=len(SMALL.frame)))
    with brief_causes(190):
        model = quick_fit(frame, controls="u", parameters=1)
    answer = model.whatif(frame, 10, do="parameter_0+=1")
    assert np.abs(effect(answer, "a")).max() > 0.1
    assert np.abs(effect(answer, "b")).max() < 0.02


@without_sensors()
def test_worse_forecasts_leave_the_plain_mechanisms_to_answer(quick_fit):
    plain = quick_fit(SMALL.frame, controls="u")
    with brief_causes(60), mock.patch.object(Assessment, "error_beside", return_value=1.3):
        model = quick_fit(SMALL.frame, controls="u", parameters=1)
    assert any("30% worse with hidden causes" in text for text in model.fitted.manifest.warnings)
    assert model.forecast(SMALL.frame, 10).table.equals(plain.forecast(SMALL.frame, 10).table)
    assert ("parameter_0", "a") in edges(model)
    assert effect(model.whatif(SMALL.frame, 10, do="parameter_0+=1"), "a").any()


def test_a_resumed_fit_equals_an_unbroken_one(tmp_path):
    options = {"controls": "u", "parameters": 1, "graph_only": True}
    save = Checkpoint.save

    def save_and_stop(checkpoint, name, state):
        save(checkpoint, name, state)
        if name == "pruning 1" and state["step"] > 15:
            raise KeyboardInterrupt

    with brief_causes(60):
        unbroken = elsewise.fit(SMALL.frame, **options)
        with (
            mock.patch("elsewise.training.loop._SAVE_SECONDS", 0),
            mock.patch.object(Checkpoint, "save", save_and_stop),
            pytest.raises(KeyboardInterrupt),
        ):
            elsewise.fit(SMALL.frame, out=tmp_path, **options)
        resumed = elsewise.fit(SMALL.frame, out=tmp_path, resume=True, **options)
    assert resumed.parameters(SMALL.frame).table.equals(unbroken.parameters(SMALL.frame).table)


def test_the_cap_on_time_still_returns_a_working_model():
    model = elsewise.fit(SMALL.frame, controls="u", parameters=1, context=1, minutes=1e-6)
    assert any("`minutes` cap" in text for text in model.fitted.manifest.warnings)
    assert np.isfinite(model.forecast(SMALL.frame, 10)["mean"].to_numpy()).all()


def test_fine_tuning_keeps_what_the_parameters_mean(kicked):
    other = drives(seed=2, episodes=30)
    with brief_causes(60):
        tuned = elsewise.fit(other.frame, init=kicked)
    before, after = (m.parameters(other.frame).table.drop("episode") for m in (kicked, tuned))
    np.testing.assert_allclose(after, before, atol=0.3)
    with pytest.raises(ElsewiseError, match="Drop `context`"):
        elsewise.fit(other.frame, init=kicked, context=1)


def test_positions_alone_get_a_second_lag(quick_fit):
    rng = np.random.default_rng(0)
    gain, u, x = rng.uniform(0.5, 1.5, 60), rng.normal(size=(60, 40)), np.zeros((60, 40))
    for t in range(1, 39):
        x[:, t + 1] = 1.8 * x[:, t] - 0.9 * x[:, t - 1] + gain * u[:, t] + 0.1 * rng.normal(size=60)
    data = pl.DataFrame({"episode": np.repeat(np.arange(60), 40), "x": x.ravel(), "u": u.ravel()})
    with brief_causes(160):
        model = quick_fit(data, controls="u", parameters=1, graph_only=True)
    assert model.fitted.system(hidden=True).dynamics.base.max_lag == 2
    assert correlation(model, data, gain) > 0.97


def test_the_commands_write_the_promised_columns(windy, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    windy.save("model")
    drives(seed=3, episodes=3, windy=True).frame.write_csv("log.csv")
    for line, columns, rows in (
        ("parameters model log.csv", ["episode", "parameter_0"], 3),
        ("context model log.csv", ["episode", "step", "context_0"], 120),
        (
            "context model log.csv --online --spread",
            ["episode", "step", "context_0", "sd_context_0"],
            120,
        ),
    ):
        main([*line.split(), "--out", "out.csv"])
        assert (pl.read_csv("out.csv").columns, len(pl.read_csv("out.csv"))) == (columns, rows)
    main(["graph", "model", "log.csv", "--episode", "1", "--step", "5", "--out", "out.csv"])
    assert (1, 5, "context_0", "b") in pl.read_csv("out.csv").drop("strength").rows()


def test_a_control_or_a_state_can_be_borrowed_too(chain_model):
    data = chain(seed=1, rows=40, episodes=2)
    lent = data.filter(episode="run1")
    answer = chain_model.whatif(data, 20, do="a=episode:run1", episode="run0")
    np.testing.assert_allclose(answer.table.filter(variable="a")["mean"], lent["a"][20:])
    moved = effect(chain_model.whatif(data, 20, do="u=Episode: run1@20", episode="run0"), "a")
    assert moved[1] == pytest.approx(lent["u"][20] - data["u"][20], rel=0.05)
    with pytest.raises(ElsewiseError, match="no value at step 30"):
        chain_model.whatif(data.head(70), 20, do="u=episode:run1", episode="run0")


def test_a_model_without_hidden_causes_has_a_local_graph_that_never_closes(chain_model):
    table = chain_model.graph(chain(seed=1, rows=40, episodes=1), step=25).table
    across = {pair for pair in table["cause", "effect"].rows() if pair[0] != pair[1]}
    assert across == set(edges(chain_model, "used"))


def test_an_awkward_log_gets_every_answer(quick_fit):
    """Angles, a text control, a constant, empty cells, a glitch and episodes of any length."""
    rng, data = np.random.default_rng(0), drives(episodes=12, rows=90, windy=True).frame
    step = pl.int_range(pl.len()).over("episode")
    data = data.with_columns(
        heading=(pl.col("a").cum_sum().over("episode") / 5 + 0.3 * step) % (2 * np.pi) - np.pi,
        gear=pl.Series(rng.choice(["low", "mid", "high"], len(data))),
        level=pl.lit(2.0),
        b=pl.when(pl.Series(rng.random(len(data)) > 0.01)).then("b"),
    ).filter(step < pl.col("episode") * 8 + 2)
    with brief_causes(60):
        model = quick_fit(data, controls="u,gear", parameters=1, context=1, forbid="a->b")
    assert ("a", "b") not in edges(model, "used")
    glitch = data.with_columns(a=pl.when(step == 5).then(1e60).otherwise("a"))
    for table in (
        model.parameters(glitch, spread=True).table,
        model.context(glitch, online=True).table,
        model.graph(data, episode=11).table,
        model.forecast(data, 30, steps=5, do="parameter_0=episode:0").table,
        model.whatif(data, 30, do=["gear=low", "parameter_0+=0.5"]).table.drop("recorded"),
    ):
        assert len(table) and np.isfinite(table.select(pl.selectors.float()).to_numpy()).all()


def test_one_long_episode_shows_its_context(quick_fit):
    long = drives(episodes=1, rows=4000, windy=True)
    with brief_causes(130):
        model = quick_fit(long.frame.drop("a"), controls="u", context=1, graph_only=True)
    found = model.context(long.frame.drop("a"))["context_0"]
    assert np.corrcoef(found, long.wind[0])[0, 1] ** 2 > 0.85
