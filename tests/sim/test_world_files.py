import json

import numpy as np
import polars as pl
import pytest

from elsewise.core.errors import ElsewiseError
from elsewise.sim.worlds import (
    WORLDS,
    Edge,
    Greenhouse,
    Network,
    counterfactuals,
    read_truth,
    write_world,
)


@pytest.fixture
def folder(tmp_path):
    write_world(Greenhouse(2), tmp_path, episodes=3, seed=5, steps=80)
    return tmp_path


def test_what_is_written_reads_back_exactly(folder):
    run, truth = Greenhouse(2).simulate(3, 80, seed=5), read_truth(folder)
    data = pl.read_csv(truth.data)
    assert data.columns == ["episode", "time", *truth.states, *truth.controls]
    assert np.array_equal(data.to_numpy()[:, 2:].reshape(3, 80, -1), run.values)
    assert (truth.world, truth.edges) == ("greenhouse", run.world.edges)
    for read, made in zip(truth.counterfactuals, counterfactuals(run), strict=True):
        assert read.question == made.question
        for field in ("values", "recorded", "scale", "forced"):
            assert np.array_equal(getattr(read, field), getattr(made, field))


def test_the_manifest_rebuilds_the_recording(tmp_path):
    write_world(Network(7, variables=5), tmp_path, episodes=1, seed=2, steps=10)
    manifest = json.loads((tmp_path / "truth/world.json").read_text())
    world = WORLDS[manifest["name"]](manifest["system_seed"], **manifest["options"])
    run = world.simulate(manifest["episodes"], manifest["steps"], manifest["seed"])
    assert np.array_equal(pl.read_csv(tmp_path / "data.csv").to_numpy()[:, 2:], run.values[0])


def test_short_episodes_have_no_questions(tmp_path):
    write_world(Greenhouse(), tmp_path, episodes=2, steps=74)
    assert read_truth(tmp_path).counterfactuals == ()


def test_an_answers_table_is_arranged_whatever_its_order(folder):
    truth = read_truth(folder).counterfactuals[1]
    table = pl.read_csv(folder / "truth/counterfactuals.csv").filter(question=1).reverse()
    table = table.with_columns(pl.col("episode").cast(pl.String))
    assert np.array_equal(truth.arrange(table, "counterfactual"), truth.values)


def test_outside_data_need_only_a_list_of_edges(tmp_path):
    (tmp_path / "data.csv").write_text("time,1,2\n0,0.5,0.25\n")
    (tmp_path / "truth.csv").write_text("cause,effect\n2,1\n")
    truth = read_truth(tmp_path)
    assert (truth.states, truth.controls, truth.edges) == (("1", "2"), (), (Edge("2", "1"),))
    assert truth.adjacency.tolist() == [[False, False], [True, False]]


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("data.csv", None, "elsewise simulate"),
        ("truth/graph.csv", None, "graph.csv: it is missing"),
        ("truth/graph.csv", lambda text: "", "graph.csv"),
        ("truth/graph.csv", lambda text: "from,to\n", "columns cause and effect"),
        ("truth/graph.csv", lambda text: text + "fann,co2,1\n", "Did you mean 'fan'"),
        ("truth/graph.csv", lambda text: text + "fan,co2,soon\n", "graph.csv"),
        ("truth/world.json", lambda text: text[:40], "world.json: Invalid JSON"),
        ("truth/world.json", lambda text: "{}", "name: Field required"),
        ("truth/counterfactuals.csv", lambda text: text[: text.index("\n1,")], "has 0 rows"),
    ],
)
def test_damage_is_named(folder, name, damage, message):
    path = folder / name
    if damage is None:
        path.unlink()
    else:
        path.write_text(damage(path.read_text()))
    with pytest.raises(ElsewiseError, match=message):
        read_truth(folder)
