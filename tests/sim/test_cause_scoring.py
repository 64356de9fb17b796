from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import numpy as np
import polars as pl
import pytest

import elsewise
from elsewise.sim.scoring import causes as cause_scoring
from elsewise.sim.scoring import score as scoring
from elsewise.sim.worlds import WORLDS, ParticleWorld, read_truth, to_frame
from elsewise.storage.codecs import decode, encode

EPISODES, ANSWERED = 24, 12


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("particles")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ParticleWorld, "answered", ANSWERED)
        for name in ("local-particle", "springs", "wind"):
            elsewise.simulate(name, out=root / name, episodes=EPISODES)
    return root


def result(values, names):
    table = to_frame(values, names).rename({"time": "step"}).cast({"episode": pl.String})
    return SimpleNamespace(table=table.sort("episode"))


class Oracle:
    """A model that knows the truth, with its hidden causes in reverse order and of other signs."""

    def __init__(self, folder, without=()):
        self.truth = read_truth(folder)
        self.causes, self.world = self.truth.causes, WORLDS[self.truth.world]()
        self.run = self.world.simulate(EPISODES)
        kept = {
            kind: [name for name in reversed(names) if name not in without]
            for kind, names in (
                ("parameter", self.world.parameters),
                ("context", self.world.context),
            )
        }
        self.names = {n: f"{kind}_{k}" for kind in kept for k, n in enumerate(kept[kind])}
        own = [tuple(self.names[name] for name in names) for names in kept.values()]
        hidden = SimpleNamespace(parameters=own[0], context=own[1])
        self.fitted = SimpleNamespace(manifest=SimpleNamespace(hidden=hidden, dynamics=True))
        self.touching, self.online = self.causes.touching.copy(), self.causes.context_values.copy()

    def scores(self):
        with mock.patch.object(scoring, "read_states", return_value=self.run.episodes()):
            return {row[0]: row[1] for row in scoring._score_causes(self, self.truth, "")[0]}

    def parameters(self, data):
        names = [self.names.get(name, name) for name in self.world.parameters]
        values = -np.exp(self.causes.parameter_values[:, None] / 4)
        return SimpleNamespace(table=result(values, names).table.drop("step"))

    def context(self, data, online=False):
        wind = self.online if online else self.causes.context_values
        return result(wind @ [[1, 1], [-1, 2]], self.fitted.manifest.hidden.context)

    def graph(self, data=None, all=False):
        if data is None:
            edges = [(self.names.get(edge.cause), edge.effect, True) for edge in self.causes.edges]
            return SimpleNamespace(
                table=pl.DataFrame(edges, ["cause", "effect", "selected"], orient="row")
            )
        edges = []
        for episode, step, number in np.argwhere(self.touching):
            contact = self.causes.contacts[number]
            pair = self.names.get(contact.causes[0], contact.causes[0]), contact.effects[-1]
            edges.append((str(episode), step, *pair[:: -1 if contact.either_way else 1]))
        columns = ["episode", "step", "cause", "effect"]
        return SimpleNamespace(table=pl.DataFrame(edges, columns, orient="row"))

    def whatif(self, data, from_, steps, do):
        noise, true = self.run.noise.copy(), {own: name for name, own in self.names.items()}
        columns = self.world.states + self.world.parameters + self.world.context
        for own, lender in (change.split("=episode:") for change in do):
            later = noise[:, from_ + 1 :, columns.index(true[own])]
            later[:] = later[int(lender)]
        values = replace(self.run, noise=noise).replay((), from_, steps)[: len(data)]
        table = result(values[..., : len(self.world.states)], self.world.states).table
        table = table.with_columns(pl.col("step") + from_)
        return SimpleNamespace(table=table.unpivot(index=["episode", "step"], value_name="mean"))


@pytest.mark.parametrize("world", ["local-particle", "springs", "wind"])
def test_the_truth_under_other_names_is_perfect(folders, world):
    oracle = Oracle(folders / world)
    scores, trivial = oracle.scores(), cause_scoring.trivial_scores(oracle.truth)
    assert list(scores) == list(trivial)
    assert scores.pop("parameter_mcc_mlp") > 0.9 > 0.2 > trivial["parameter_mcc_mlp"]
    assert scores == pytest.approx({name: float("error" not in name) for name in scores})
    assert trivial["parameter_mcc"] < 0.5 and trivial["borrowing_error"] == 1


def test_a_dropped_parameter_scores_as_unknown(folders):
    scores = Oracle(folders / "local-particle", without=["restitution"]).scores()
    expected = {
        "parameter_mcc": 2 / 3,
        "parameter_mcc restitution": 0,
        "hidden_graph_f1": 2 * 3 / (5 + 3),
        "contact_f1": 2 / 3,
        "contact_f1 floor": 0,
        "borrowing_error": 1 / 3,
        "borrowing_error restitution": 1,
    }
    assert {name: scores[name] for name in expected} == pytest.approx(expected)


def test_a_model_that_kept_nothing_still_scores(folders):
    scores = Oracle(folders / "wind", without=["payload", "wind_x", "wind_y"]).scores()
    assert scores["parameter_mcc"] == scores["parameter_mcc_mlp"] == scores["hidden_graph_f1"] == 0
    assert scores["context_r2"] <= 0 and scores["borrowing_error"] == pytest.approx(1)


def test_contacts_count_alike_and_the_last_row_not_at_all(folders):
    oracle = Oracle(folders / "local-particle")
    oracle.touching[..., 2] = oracle.touching[:, -1] = True
    rate = oracle.causes.touching[:, :-1, 2].mean()
    always = 2 * rate / (1 + rate)
    assert oracle.scores()["contact_f1"] == pytest.approx((2 + always) / 3)
    assert cause_scoring.trivial_scores(oracle.truth)["contact_f1 floor"] == pytest.approx(always)


def test_the_online_probe_counts_the_first_rows_except_where_its_name_says(folders):
    oracle = Oracle(folders / "wind")
    oracle.online[:, :5] = oracle.online[:, -1] = 0
    scores = oracle.scores()
    assert scores["context_r2_online"] == pytest.approx(1 - 5 / 49, abs=0.04)
    assert (scores["context_r2"], scores["context_r2_online_from_step_5"]) == pytest.approx((1, 1))


@pytest.fixture(scope="module")
def plain(folders, quick_fit):
    return quick_fit(folders / "wind/data.csv", controls="thrust_x,thrust_y", lags=2)


def with_hidden(model, hidden):
    manifest = model.fitted.manifest.model_copy(update={"hidden": hidden})
    return elsewise.WorldModel(replace(model.fitted, manifest=manifest))


def test_a_model_without_hidden_causes_is_scored_on_the_rest(folders, plain):
    scored = elsewise.score(with_hidden(plain, None), folders / "wind")
    scores = {measure: pair for measure, *pair in scored.table.rows()}
    controls, states = (scores[f"whatif_error {kind}"][0] for kind in ("controls", "states"))
    assert controls < 1
    assert scores["whatif_error"] == pytest.approx([(2 * controls + states) / 3, 1])
    assert scores["forecast_error"][0] < scores["forecast_error"][1]
    assert "graph_f1" in scores and "parameter_mcc" not in scores
    assert "`parameters`" in scored.notes[-1]


def test_hidden_causes_do_not_count_in_the_graph_of_recorded_variables(folders, plain):
    longer = {
        name: np.vstack([array, np.ones_like(array[:3])]) if name.startswith("graph.") else array
        for name, array in encode(plain.fitted).items()
    }
    truth, model = (
        read_truth(folders / "wind"),
        elsewise.WorldModel(decode(plain.fitted.manifest, longer)),
    )
    assert scoring._graph_scores(model, truth) == scoring._graph_scores(plain, truth)


def test_too_few_episodes_are_refused(plain, tmp_path):
    elsewise.simulate("wind", out=tmp_path, episodes=9)
    with pytest.raises(elsewise.ElsewiseError, match=r"has 9 episodes, and .* needs 10"):
        elsewise.score(with_hidden(plain, SimpleNamespace()), tmp_path)
