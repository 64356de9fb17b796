from unittest import mock

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter

import elsewise
from elsewise import ElsewiseError, ElsewiseWarning
from elsewise.sim.metrics import match_states
from tests.scenes import brief_causes
from tests.systems import drives, edges, effect, series

pytestmark = pytest.mark.slow

NEW = drives(seed=1, episodes=30)


@pytest.fixture(scope="module")
def names(kicked):
    """The learned names of the gain and the kick."""
    table = kicked.parameters(NEW.frame).table.drop("episode")
    matching = match_states(np.c_[NEW.gain, NEW.kick], table.to_numpy())
    return [table.columns[k] for k in matching.learned]


def test_each_parameter_is_found_and_the_spare_one_is_dropped(kicked, names):
    table = kicked.parameters(NEW.frame).table
    assert table.columns == ["episode", "parameter_0", "parameter_1"]
    assert table["episode"].to_list() == [str(k) for k in range(30)]
    for name, true in zip(names, (NEW.gain, NEW.kick), strict=True):
        assert abs(np.corrcoef(table[name], true)[0, 1]) > 0.97
    assert any("need only 2: 1 went unused" in text for text in kicked.fitted.manifest.warnings)


def test_the_graph_says_what_each_drives_and_that_both_are_identifiable(kicked, names):
    gain, kick = names
    assert set(edges(kicked)) == {("u", "a"), ("u", "b"), (gain, "a"), (kick, "b")}
    assert repr(kicked).count("; identifiable") == 2


def test_a_rare_edge_is_open_when_it_acts(kicked, names):
    table = kicked.graph(NEW.frame).table.filter(cause=names[1], effect="b")
    opened = np.zeros_like(NEW.u, dtype=bool)
    opened[table["episode"].cast(int), table["step"]] = True
    acts = NEW.u > 0.8
    assert 2 * np.sum(opened & acts) / (opened.sum() + acts.sum()) > 0.9


def test_one_step_of_the_local_graph_is_that_of_the_whole(kicked):
    whole = kicked.graph(NEW.frame).table.filter(episode="3", step=7)
    one = kicked.graph(NEW.frame, episode=3, step=7).table
    assert one.drop("strength").equals(whole.drop("strength"))
    np.testing.assert_allclose(one["strength"], whole["strength"], atol=1e-4)


def test_more_rows_give_a_surer_posterior_and_no_rows_give_the_prior(kicked, names):
    def spread(rows):
        short = NEW.frame.filter(pl.int_range(pl.len()).over("episode") < rows)
        return kicked.parameters(short, spread=True).table[f"sd_{names[0]}"].median()

    assert spread(40) < 0.6 * spread(8) < 0.3
    calm = NEW.frame.filter(episode=0).with_columns(pl.col("u").clip(upper_bound=0))
    with pytest.warns(ElsewiseWarning, match=f"hardly show '{names[1]}'"):
        row = kicked.parameters(calm, spread=True).table.row(0, named=True)
    assert (row[names[1]], row[f"sd_{names[1]}"]) == pytest.approx((0, 1), abs=0.2)


def test_an_episodes_parameters_do_not_depend_on_the_others(kicked):
    together = kicked.parameters(NEW.frame).table.filter(episode="4").drop("episode")
    alone = kicked.parameters(NEW.frame.filter(episode=4)).table.drop("episode")
    np.testing.assert_allclose(alone, together, atol=1e-4)


def test_a_borrowed_parameter_gives_the_true_counterfactual(kicked, names):
    answer = kicked.whatif(NEW.frame, 20, do=f"{names[0]}=episode:7")
    true = (NEW.replay(20, gain=NEW.gain[7]) - NEW.states)[0, :, 20:]
    found = effect(answer, "a").reshape(30, 20)
    assert np.linalg.norm(found - true) < 0.15 * np.linalg.norm(true)
    low, high = (
        series(answer, "a", end) - series(answer, "a", "recorded") for end in ("low", "high")
    )
    assert np.mean((low <= true.ravel()) & (true.ravel() <= high)) > 0.7
    # The change first moves the next row, and leaves the lender and the other state alone.
    assert not found[:, 0].any() and not found[7].any()
    assert np.linalg.norm(effect(answer, "b")) < 0.05 * np.linalg.norm(true)


@pytest.mark.parametrize("query", ["whatif", "forecast"])
def test_the_band_doubts_a_changed_parameter_but_not_a_control_beside_it(kicked, names, query):
    def asked(*do):
        answer = getattr(kicked, query)(NEW.frame, 20, episode=0, do=do)
        return [series(answer, "a", own)[2:] for own in ("low", "mean", "high")]

    change, push = f"{names[0]}+=2", "u+=0.5"
    pushed, (low, both, high) = asked(push), asked(push, change)
    moved = both - pushed[1]
    assert abs(moved).max() > 0.3
    # It holds an effect that is half as large again, or half the size.
    assert (low <= both - abs(moved) / 2).all() and (both + abs(moved) / 2 <= high).all()
    np.testing.assert_allclose(asked(push, f"{names[0]}+=0"), pushed)


def test_a_control_acts_through_each_episodes_own_gain(kicked):
    found = effect(kicked.whatif(NEW.frame, 20, steps=2, do="u-=0.5"), "a")[1::2]
    np.testing.assert_allclose(found, -0.5 * NEW.gain, atol=0.08)


@settings(max_examples=5)
@given(start=st.integers(1, 38), do=st.sampled_from([(), "parameter_0+=0", "parameter_1*=1"]))
def test_no_change_returns_the_recording(kicked, start, do):
    table = kicked.whatif(NEW.frame, start, do=do, episode=2).table
    for column in ("mean", "low", "high"):
        assert table[column].equals(table["recorded"], check_names=False)


def test_a_forecast_infers_parameters_from_earlier_rows_alone(kicked):
    later = pl.int_range(pl.len()).over("episode") >= 25
    blank = NEW.frame.with_columns(pl.when(~later).then(pl.col("a", "b")))
    answer = kicked.forecast(NEW.frame, 25)
    assert kicked.forecast(blank, 25).table.equals(answer.table)
    actual = NEW.states[0, :, 25:].ravel()
    # Not knowing the gain would cost 0.36, and the noise alone 0.125.
    assert np.sqrt(np.mean((series(answer, "a") - actual) ** 2)) < 0.16
    inside = (series(answer, "a", "low") <= actual) & (actual <= series(answer, "a", "high"))
    assert 0.8 < inside.mean() < 0.98


def test_check_passes_new_episodes_with_other_parameters(kicked):
    assert not kicked.check(NEW.frame).table["changed"].any()


def test_saving_and_loading_changes_no_answer(kicked, tmp_path):
    kicked.save(tmp_path)
    loaded = elsewise.load(tmp_path)
    assert loaded.parameters(NEW.frame).table.equals(kicked.parameters(NEW.frame).table)
    ask = {"from_": 30, "do": "parameter_1=0.3", "episode": 1}
    assert loaded.forecast(NEW.frame, **ask).table.equals(kicked.forecast(NEW.frame, **ask).table)


def test_an_untested_value_warns(kicked):
    with pytest.warns(ElsewiseWarning) as caught:
        kicked.whatif(NEW.frame, 30, do="parameter_0=9", episode=0)
    assert any("'parameter_0' reaches 9" in str(warning.message) for warning in caught)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda m: m.whatif(NEW.frame, 20, do="parameter_0=episode:77"), "names '77'"),
        (lambda m: m.whatif(NEW.frame, 20, do="parameter_0+=episode:7"), "Use = alone"),
        (lambda m: m.whatif(NEW.frame, 20, do="parameter_2=1"), "Did you mean 'parameter_"),
        (lambda m: m.whatif(NEW.frame, 20, do="parameter_0=1@5:30"), "before `from_=20`"),
        (lambda m: m.context(NEW.frame), "Fit it with `context=K`"),
        (lambda m: m.graph(step=3), "need recordings"),
        (lambda m: m.graph(NEW.frame, step=40), "from 0 to 39"),
        (lambda m: m.graph(NEW.frame, all=True), "Drop `all=True`"),
    ],
)
def test_a_mistake_names_its_remedy(kicked, ask, message):
    with pytest.raises(ElsewiseError, match=message):
        ask(kicked)


def test_online_parameters_read_no_later_row_and_settle_on_the_whole_episodes(kicked, names):
    gain, online = names[0], kicked.parameters(NEW.frame, online=True, spread=True).table
    early = NEW.frame.filter(pl.int_range(pl.len()).over("episode") < 12)
    cut = kicked.parameters(early, online=True).table
    np.testing.assert_allclose(cut[gain], online.filter(pl.col("step") < 12)[gain], atol=1e-4)
    assert online.filter(step=0)[f"sd_{gain}"].to_numpy() == pytest.approx(1, abs=0.05)
    whole = kicked.parameters(NEW.frame).table[gain]
    np.testing.assert_allclose(online.filter(step=39)[gain], whole, atol=0.15)


def test_a_gain_is_read_through_sensor_noise_and_that_is_stored(quick_fit, tmp_path):
    rng = np.random.default_rng(0)
    gain, u = rng.uniform(0.5, 1.5, 100), rng.normal(size=(100, 8)).repeat(5, axis=1)
    x = lfilter([0, 0.1], [1, -0.95], gain[:, None] * u) + rng.normal(0, 0.1, u.shape)
    log = pl.DataFrame({"episode": np.arange(100).repeat(40), "x": x.ravel(), "u": u.ravel()})
    with brief_causes(200):
        model = quick_fit(log, controls="u", parameters=1, graph_only=True, out=tmp_path)
    found = elsewise.load(tmp_path).parameters(log).table["parameter_0"]
    assert model.fitted.manifest.hidden.prefiltered and abs(np.corrcoef(found, gain)[0, 1]) > 0.9
    assert found.equals(model.parameters(log).table["parameter_0"])


def test_a_round_of_pruning_that_loses_a_parameter_is_begun_again(quick_fit):
    def ruin(weights, data, prior):
        weights.masks["sees"].zero_()

    with brief_causes(200), mock.patch("elsewise.inference.variational.axes.pin", ruin):
        model = quick_fit(drives(episodes=80).frame, controls="u", parameters=2, graph_only=True)
    found = model.parameters(NEW.frame).table.drop("episode").to_numpy()
    assert match_states(NEW.gain[:, None], found).mcc > 0.95
