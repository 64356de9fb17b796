from unittest import mock

import numpy as np
import polars as pl
import pytest

import elsewise
from elsewise.sim import metrics
from elsewise.sim.scoring import states as state_scoring
from elsewise.sim.worlds import Edge, Response, Truth, read_truth, to_frame

pytestmark = pytest.mark.slow

EDGES = tuple(Edge(cause, effect, 1) for cause, effect in ("aa", "bb", "ab", "ua"))


@pytest.fixture(scope="module")
def driven():
    """u -> a -> b, as columns a, b, u."""
    values = np.random.default_rng(0).normal(size=(12, 40, 3)) * [0.1, 1, 1]
    a, b, u = np.moveaxis(values, 2, 0)
    for row in range(1, values.shape[1]):
        a[:, row] += 0.5 * a[:, row - 1] + u[:, row - 1]
        b[:, row] += 0.5 * b[:, row - 1] + 0.4 * a[:, row - 1]
    return values


def truth_of(values, data=None, **more):
    return Truth(data, ("a", "b"), ("u",), EDGES, values=values[..., :2], **more)


def edges(*rows):
    rows = [(*pair, score, selected) for pair, score, selected in rows]
    return pl.DataFrame(rows, schema=["cause", "effect", "score", "selected"], orient="row")


def test_edges_follow_their_states_through_the_matching(driven):
    # p is b, q is a, and r is one state too many.
    learned = np.dstack([-3 * driven[..., 1], driven[..., 0] + 7, driven[::-1, ::-1, 2]])
    found = edges(
        *[("qq", 9, True), ("pp", 8, True), ("uq", 7, True), ("qp", 2, False)],
        *[("pq", 1, False), ("up", 1, False), ("rp", 99, True)],
    )
    scores = state_scoring.state_scores(truth_of(driven), learned, "pqr", found)
    expected = {
        "mcc": 1,
        "r2": 1,
        "graph_f1_given_parent_count": 1,
        "graph_sid_given_parent_count": 0,
        "graph_auprc": 1,
        "graph_f1": 6 / 7,
        "graph_cross_f1": 2 / 3,
        "graph_shd": 1,
    }
    assert {measure: scores[measure] for measure in expected} == pytest.approx(expected)
    assert "mcc_independent" not in scores


def test_a_true_state_without_a_match_has_no_edges(driven):
    truth, found = truth_of(driven, independent=("a",)), edges(("pp", 1, True), ("up", 1, True))
    scores = state_scoring.state_scores(truth, driven[..., :1], "p", found)
    assert (scores["mcc"], scores["mcc_independent"]) == pytest.approx((0.5, 1))
    assert scores["graph_f1_given_parent_count"] == pytest.approx(2 / 3)


def test_first_frames_count_except_where_the_name_says(driven):
    learned = driven[..., :2].copy()
    learned[:, 0] = 5
    scores = state_scoring.state_scores(truth_of(driven), learned, "pq", edges(("pp", 1, True)))
    assert scores["mcc"] < 0.9
    assert scores["mcc_without_first_frame"] == pytest.approx(1)
    assert scores["r2_without_first_frame"] == pytest.approx(1)


def test_the_trivial_answer_finds_only_the_self_edges(driven):
    scores = state_scoring.trivial_scores(truth_of(driven), driven[..., :2])
    assert scores["mcc"] < 0.2
    assert scores["r2"] < 0.05
    assert (scores["graph_f1"], scores["graph_cross_f1"]) == pytest.approx((2 / 3, 0))


def test_rows_are_placed_by_episode_number_and_none_may_be_missing(driven):
    table = to_frame(driven, "pqu").rename({"time": "step"}).cast({"episode": pl.String})
    arranged = state_scoring.arrange_states(table.sort("episode"), ["p", "q"], truth_of(driven))
    assert np.array_equal(arranged, driven[..., :2])
    with pytest.raises(elsewise.ElsewiseError, match="12 episodes of 40 steps"):
        state_scoring.arrange_states(table[1:], ["p", "q"], truth_of(driven))


@pytest.mark.parametrize("claimed", [1, -2])
def test_a_response_is_compared_in_true_units(driven, quick_fit, tmp_path, claimed):
    learned = driven[..., [1, 0]] * [0.1, -50]
    data = tmp_path / "data.csv"
    to_frame(np.dstack([learned, driven[..., 2]]), "pqu").write_csv(data)
    effect = np.zeros((5, 10, 2))
    effect[..., 0] = claimed * 2 * (1 - 0.5 ** np.arange(10))
    truth = truth_of(driven, data, responses=(Response(("u=1",), ("u=0",), 20, 10, "a", effect),))
    scores = state_scoring.response_scores(quick_fit(data, controls="u"), truth, learned)
    expected = {"response_sign u=1": float(claimed > 0), "response_ratio u=1": 1 / claimed}
    assert scores == pytest.approx(expected, abs=0.03)


@pytest.fixture(scope="module")
def mixture(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mixture")
    for seed, (part, episodes) in enumerate({"train": 20, "test": 6, "single": 1}.items()):
        elsewise.simulate("mixture", out=folder / part, episodes=episodes, steps=80, seed=seed)
    return folder


@pytest.fixture(scope="module")
def unmixed(mixture, quick_fit):
    with mock.patch("elsewise.observation.learned.fitting.MOST_STEPS", 100):
        return quick_fit(mixture / "train", states=6, auxiliary="condition")


def test_learned_states_are_scored_beside_trivial_ones(mixture, unmixed):
    result = elsewise.score(unmixed, mixture / "test")
    scores = {measure: pair for measure, *pair in result.table.rows()}
    true = read_truth(mixture / "test").values.reshape(-1, 6)
    learned = unmixed.encode(mixture / "test").table[unmixed.states].to_numpy()
    assert scores["mcc"][0] == pytest.approx(metrics.match_states(true, learned).mcc)
    assert scores["r2"][0] > 0.8 > 0.1 > scores["r2"][1]
    assert scores["forecast_error"][0] < scores["forecast_error"][1]
    # Six self-edges of eleven edges.
    assert scores["graph_f1_given_parent_count"][1] == pytest.approx(12 / 17)
    assert "source1 state_" in result.notes[0]


def test_a_model_and_a_world_that_do_not_fit_are_refused(mixture, unmixed, chain_model, tmp_path):
    with pytest.raises(elsewise.ElsewiseError, match="`states=6`"):
        elsewise.score(chain_model, mixture / "test")
    with pytest.raises(elsewise.ElsewiseError, match="has one episode"):
        elsewise.score(unmixed, mixture / "single")
    elsewise.simulate("unrelated", out=tmp_path)
    with pytest.raises(elsewise.ElsewiseError, match="without `states`"):
        elsewise.score(unmixed, tmp_path)
