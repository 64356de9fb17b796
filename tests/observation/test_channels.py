import numpy as np
import polars as pl
import pytest

import elsewise
from elsewise.sim import metrics
from tests.scenes import brief_training, mixed_channels, shortened

pytestmark = pytest.mark.slow


def learn(quick_fit, table, steps=200, **options):
    with brief_training(steps):
        return quick_fit(table, **{"auxiliary": "condition", "graph_only": True} | options)


def mcc(model, sources, table):
    return metrics.match_states(sources, model.encode(table).table[model.states].to_numpy()).mcc


@pytest.fixture(scope="module")
def model(quick_fit):
    return learn(quick_fit, mixed_channels()[1], perception="channels")


def test_sources_are_counted_and_recovered_on_new_episodes(model):
    assert model.states == ["state_0", "state_1", "state_2"]
    assert mcc(model, *mixed_channels(seed=1)) > 0.97
    assert model.graph().table.filter(pl.col("cause") != pl.col("effect")).is_empty()


def test_checks_pass_where_the_conditions_vary(model):
    found = model.fitted.manifest.perception.identification
    assert found.modulated == 3
    assert [found.standing(k) for k in range(3)] == ["single"] * 3


def test_sources_that_nothing_tells_apart_are_a_block():
    # Any rotation of two Gaussian sources with equal dynamics is as good. The third is slower.
    sources, table = mixed_channels(memory=(0.3, 0.3, 0.9), modulated=False)
    with brief_training(220), pytest.warns(elsewise.ElsewiseWarning, match="only as a block"):
        model = elsewise.fit(table, auxiliary="condition", states=3, graph_only=True)
    found = model.fitted.manifest.perception.identification
    match = metrics.match_states(sources, model.encode(table).table[model.states].to_numpy())
    assert [found.standing(k) for k in match.learned] == ["block", "block", "single"]
    assert abs(match.correlation[2]) > 0.95
    assert found.modulated == 0
    assert "contrast alone needs 3" in model._report


@pytest.mark.parametrize("objective", ["tcl", "gcl", "infonce"])
def test_each_contrast_alone_finds_what_the_conditions_move(quick_fit, objective):
    # Two quiet channels follow the condition, among loud ones that do not.
    rng = np.random.default_rng(0)
    # Each comes twice, so that the held-out block takes none away.
    condition = np.tile(np.repeat(np.arange(12), 100), 2)
    sources = rng.normal(size=(12, 2))[condition] * 2 + rng.normal(size=(2400, 2)) * 0.3
    channels = np.hstack([sources, rng.normal(size=(2400, 4)) * 4]) @ rng.normal(size=(6, 6))
    table = pl.DataFrame(channels).with_columns(condition=pl.Series(condition))
    model = learn(quick_fit, table, 400, states=2, plain=True, objective=objective)
    learned = model.encode(table).table[model.states].to_numpy()
    assert metrics.block_r2(sources, learned, np.arange(2400) % 10).min() > 0.8


def test_units_and_column_order_make_no_difference_to_the_states(quick_fit, model):
    table = mixed_channels()[1]
    other = table.with_columns(pl.col("sensor0") * 1e6 + 1e9, pl.col("sensor1") * 1e-6)
    other = other[other.columns[::-1]]
    ours = model.encode(table).table[model.states].to_numpy()
    assert mcc(learn(quick_fit, other, states=3), ours, other) > 0.98


def test_a_row_with_an_empty_cell_has_empty_states_and_the_rest_are_untouched(model):
    table = mixed_channels(seed=1)[1].drop("condition")
    holed = table.with_columns(table["sensor3"].clone().scatter(7, None))
    whole, found = (model.encode(t).table for t in (table, holed))
    assert found.row(7) == ("0", 7, None, None, None)
    assert found.drop_nulls().equals(pl.concat([whole[:7], whole[8:]]))


@shortened(0.2)
def test_a_fit_that_was_cut_off_resumes_to_the_same_states(quick_fit, tmp_path, monkeypatch):
    table = mixed_channels(episodes=8)[1]
    unbroken = learn(quick_fit, table, 60, states=3, graph_only=False)
    with monkeypatch.context() as patch:

        def interrupt(*_):
            raise KeyboardInterrupt

        patch.setattr("elsewise.observation.learned.fitting.fit_bend", interrupt)
        with pytest.raises(KeyboardInterrupt):
            learn(quick_fit, table, 60, states=3, graph_only=False, out=tmp_path)
    with pytest.raises(elsewise.ElsewiseError, match="other data or settings"):
        learn(quick_fit, table, 60, states=2, graph_only=False, out=tmp_path, resume=True)
    resumed = learn(quick_fit, table, 60, states=3, graph_only=False, out=tmp_path, resume=True)
    assert resumed.encode(table).table.equals(unbroken.encode(table).table)


def test_a_cap_on_time_gives_a_model_says_so_and_keeps_the_checkpoint(quick_fit, tmp_path):
    table = mixed_channels(episodes=8)[1]
    model = learn(quick_fit, table, states=3, minutes=1e-9, out=tmp_path)
    assert any("`minutes`" in warning for warning in model.fitted.manifest.warnings)
    assert np.isfinite(model.encode(table).table[model.states].to_numpy()).all()
    assert (tmp_path / "checkpoint.safetensors").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"states": 11}, "vary in only 10 independent ways"),
        ({"states": 0}, "`states` should be greater"),
        ({"states": 65}, "`states` should be less"),
        ({"objective": "tlc", "states": 2}, "`objective` should be 'tcl'"),
        ({"plain": True}, "`plain` is for learned states"),
        ({"states": 2, "perception": "none"}, "`states` is for learned states"),
        ({"perception": "video"}, "needs videos"),
        ({"backbone": "pixels", "states": 2}, "`backbone` reads frames"),
        ({"backbone": "pixls"}, "not a known name"),
    ],
)
def test_options_that_cannot_work_are_refused(quick_fit, options, message):
    with pytest.raises(elsewise.ElsewiseError, match=message):
        learn(quick_fit, mixed_channels(episodes=4)[1], **options)


def test_too_few_rows_are_refused(quick_fit):
    with pytest.raises(elsewise.ElsewiseError, match="too few to learn states"):
        learn(quick_fit, mixed_channels(episodes=1, steps=30)[1], states=2)


@pytest.mark.parametrize(("rows", "states"), [(100, 9), (400, 2), (400, 1)])
def test_noise_free_channels_give_finite_states(quick_fit, rows, states):
    angle = np.arange(rows)[:, None] / 7
    table = pl.DataFrame(np.tanh(np.sin(angle + np.arange(12)) + np.arange(12) / 9))
    model = learn(quick_fit, table.with_columns(locked=1.0), 20, states=states, auxiliary=())
    found = model.encode(table.with_columns(locked=1.0)).table[model.states].to_numpy()
    assert found.shape == (rows, states)
    [(_, first, stop)] = model.fitted.seen.held
    trained = np.delete(found, slice(first, stop), axis=0)
    assert trained.std(axis=0) == pytest.approx(1, abs=0.05)
