"""No command writes over what it reads, or removes what it did not write."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from safetensors.numpy import save

import elsewise
from elsewise import ElsewiseError
from elsewise.cli import main
from elsewise.core.inputs import inputs_of, spare_inputs
from elsewise.core.locking import claim
from tests.model.copies import STORED, contents
from tests.systems import chain

MODELS = {
    "model": "1",
    "channels": "2-channels",
    "hidden": "3",
    "keypoints": "4",
    "pilot": "5",
    "namer": "6",
}


@pytest.fixture(autouse=True)
def desk(tmp_path, monkeypatch):
    """Models and recordings, with other ways to reach them."""
    monkeypatch.chdir(tmp_path)
    for name, stored in MODELS.items():
        shutil.copytree(STORED / f"format-{stored}", name)
    shutil.copytree(STORED / "pairs", "pairs")
    Path("runs/deep").mkdir(parents=True)
    for name in "log.csv", "raw.csv", "runs/deep/one.csv":
        shutil.copy(STORED / "data.csv", name)
    for link, target in {
        "soft.csv": "log.csv",
        "here": ".",
        "shortcut": "runs/deep",
        "dangling.csv": "runs/new.csv",
        "runs/two.csv": "../raw.csv",
        "runs/three.csv": "../later.csv",
        "runs/up": "..",
        "weights.csv": next(Path("pilot").glob("weights*")),
        "picture.csv": "pairs/0a.png",
        "film.mp4": "pilot/model.json",
    }.items():
        Path(link).symlink_to(target)
    Path("hard.csv").hardlink_to("log.csv")
    Path("twin.csv").hardlink_to("runs/deep/one.csv")
    for name in "kept.csv", "kept.mp4":
        Path(name).touch(0o444)


INPUT, PART = "which is an input", "a part of the model"
REFUSED = {
    **{
        f"forecast model log.csv --from 20 --out {out}": INPUT
        for out in ("log.csv", "soft.csv", "hard.csv", "here/log.csv", "absent/../log.csv")
    },
    **{
        f"encode model runs --out {out}": INPUT
        for out in ("runs/new.csv", "shortcut/../a.csv", "dangling.csv", "raw.csv", "twin.csv")
    },
    "encode model runs --out later.csv": INPUT,
    "encode model soft.csv --out log.csv": INPUT,
    "graph model --out model/model.json": INPUT,
    "graph model --out model/graph.csv": INPUT,
    "graph model --out hidden/model.json": PART,
    "graph model --out weights.csv": PART,
    "graph model log.csv --out log.csv": INPUT,
    "parameters hidden log.csv --out log.csv": INPUT,
    "context hidden log.csv --out log.csv": INPUT,
    "check model log.csv --out log.csv": INPUT,
    "check model absent.csv --out kept.csv": "read-only",
    "whatif model log.csv --from 20 --out log.csv": INPUT,
    "whatif keypoints a.mp4 --start pairs/0a.png --out picture.csv": INPUT,
    "score model runs --out runs/scores.csv": INPUT,
    "fit runs --out runs": INPUT,
    "fit runs --out shortcut/model": INPUT,
    "fit log.csv --init model --out model --overwrite": INPUT,
    "fit log.csv --init model --out here/model/tuned": INPUT,
    "name channels runs --out runs/named": INPUT,
    "name channels log.csv --out channels/named": INPUT,
    "planner fit runs --out runs/pilot": INPUT,
    "planner fit log.csv --world model --out model --overwrite": INPUT,
    "planner evaluate pilot --env point-wind --out pilot/model.json": INPUT,
    "planner evaluate pilot --env point-wind --video film.mp4": INPUT,
    "planner evaluate pilot --env point-wind --video kept.mp4": "read-only",
    "actions fit pairs --out pairs/model": INPUT,
    "actions predict namer pairs/pairs.csv --out pairs/pairs.csv": INPUT,
    "actions embed namer pairs/pairs.csv --out picture.csv": INPUT,
    "actions similar namer log.csv --before raw.csv --after a.png --out raw.csv": INPUT,
    "actions scan namer runs --out runs/actions.csv": INPUT,
}


def test_no_command_writes_over_or_into_an_input(capsys):
    before, said = contents("."), {}
    for line in REFUSED:
        with pytest.raises(SystemExit, match="2"):
            main(line.split())
        said[line] = capsys.readouterr().err
    assert {line: error for line, error in said.items() if REFUSED[line] not in error} == {}
    assert contents(".") == before


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sampled_from(["here", "runs/..", "shortcut/..", "runs/up", "pairs/..", "."])))
def test_a_path_is_refused_just_if_it_leads_into_the_data(steps):
    folder = Path(*steps[:4])
    if (folder / "new.csv").resolve().is_relative_to(Path("runs").resolve()):
        with pytest.raises(ElsewiseError, match=INPUT):
            spare_inputs(folder / "new.csv", inputs_of("runs"))
    else:
        spare_inputs(folder / "new.csv", inputs_of("runs"))


def test_results_and_models_remember_what_was_read(monkeypatch, tmp_path):
    model, episodes = elsewise.load("model"), elsewise.read("runs/deep", controls="u")
    states = model.encode(episodes)
    Path("chains").mkdir()
    chain().write_csv("chains/a.csv")
    fitted = elsewise.fit("chains", graph_only=True)
    monkeypatch.chdir("pairs")
    before = contents(tmp_path)
    for write, path in (
        (states.save, "../runs/deep/one.csv"),
        (states.save, "../model/model.json"),
        (model.encode([tmp_path / "log.csv"]).save, "../soft.csv"),
        (fitted.save, "../chains/model"),
    ):
        with pytest.raises(ElsewiseError, match=INPUT):
            write(path)
    assert contents(tmp_path) == before


def test_an_output_beside_an_input_is_written_and_replaced():
    for _ in range(2):
        states = elsewise.load("model").encode("runs/deep/one.csv", out="runs/deep/states.csv")
    assert pl.read_csv("runs/deep/states.csv").shape == states.table.shape


@pytest.mark.parametrize("checkpoint", [b"mine", save({"layer": np.ones(3)}, {"format": "pt"})])
@pytest.mark.slow
def test_a_fit_keeps_the_users_files_and_resumes_beside_them(checkpoint):
    (earlier,), (borrowed,) = (Path(name).glob("weights*") for name in ("model", "pilot"))
    mine = {
        "checkpoint.safetensors": checkpoint,
        "weights-0123456789abcdef.safetensors": b"mine",
        borrowed.name: borrowed.read_bytes(),
        ".draft-0123456789ab-paper.tex": b"mine",
    }
    for name, content in mine.items():
        Path("model", name).write_bytes(content)
    log = chain(rows=100)
    with pytest.raises(ElsewiseError, match="`overwrite=True`"):
        elsewise.fit(log, out="model", resume=True)
    with mock.patch("elsewise.fitting.world.page_of", return_value=None):
        elsewise.fit(log, lags=1, minutes=1e-9, out="model", overwrite=True)
        assert Path("model/checkpoint-elsewise-1.safetensors").exists()
        elsewise.fit(log, lags=1, minutes=1e-9, out="model", resume=True)
        elsewise.fit(log, graph_only=True, out="model", overwrite=True)
    left = contents("model")
    assert left.items() >= mine.items() and len(left) == len(mine) + 2 and not earlier.exists()


@pytest.mark.parametrize("name", ["model.json", "report.html"])
def test_a_users_own_file_stops_a_fit_before_it_starts(name):
    Path("runs", name).write_text("mine")
    with pytest.raises(ElsewiseError, match=f"{name} was not written by elsewise"):
        elsewise.fit("absent.csv", out="runs", overwrite=True)
    assert Path("runs", name).read_text() == "mine"


def test_a_planner_removes_only_a_report_of_ours(chain_model):
    chain_model.save("ours")
    Path("pairs/report.html").write_text("mine")
    for folder in "ours", "pairs":
        elsewise.load("pilot").save(folder, overwrite=True)
    assert not Path("ours/report.html").exists() and Path("pairs/report.html").read_text() == "mine"


def test_a_model_keeps_its_modes_and_is_not_replaced_if_read_only_or_linked():
    for path in Path("model").iterdir():
        path.chmod(0o600)
    elsewise.load("hidden").save("here/model", overwrite=True)
    assert [path.stat().st_mode & 0o777 for path in Path("model").iterdir()] == [0o600] * 2
    Path("model/model.json").chmod(0o444)
    Path("runs/model.json").symlink_to("../hidden/model.json")
    before = contents(".")
    for folder, message in ("model", "read-only"), ("runs", "is a link"):
        with pytest.raises(ElsewiseError, match=message):
            elsewise.load("pilot").save(folder, overwrite=True)
    assert contents(".") == before


def test_a_damaged_model_can_be_replaced():
    Path("model/model.json").write_text("{")
    elsewise.load("pilot").save("model", overwrite=True)
    assert isinstance(elsewise.load("model"), elsewise.Planner)


@pytest.mark.parametrize(
    "line",
    [
        "fit absent.csv --out new",
        "planner fit absent.csv --out new",
        "actions fit absent.csv --out new",
        "name channels absent.csv --out new",
        "simulate greenhouse --out new",
        "demo --out new",
    ],
)
def test_a_second_writer_is_told_before_it_reads_anything(line, capsys):
    with claim(Path("new")), pytest.raises(SystemExit):
        main(line.split())
    assert "Another fit, save or simulation is writing new" in capsys.readouterr().err


def test_of_two_saves_at_once_one_wins_whole():
    models, start = [elsewise.load(name) for name in ("model", "pilot")], threading.Barrier(2)

    def attempt(model, folder):
        start.wait()
        try:
            model.save(folder)
        except ElsewiseError as error:
            assert "Another fit" in str(error) or "already holds" in str(error)
            return None
        return model

    with ThreadPoolExecutor(2) as pool:
        for folder in map(str, range(30)):
            (winner,) = filter(None, pool.map(attempt, models, [folder] * 2))
            assert repr(elsewise.load(folder)) == repr(winner) and len(contents(folder)) == 2


def test_a_load_follows_a_save_that_overtakes_it():
    pilot, read, saves = elsewise.load("pilot"), Path.read_bytes, ["model"]

    def overtaken(path):
        if path.suffix == ".safetensors" and saves:
            pilot.save(saves.pop(), overwrite=True)
        return read(path)

    with mock.patch.object(Path, "read_bytes", overtaken):
        assert repr(elsewise.load("model")) == repr(pilot)


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("simulate greenhouse", "data.csv"),
        ("simulate point-wind", "truth/teacher.safetensors"),
        ("simulate mixture", "truth/states.csv"),
        ("simulate one-object", "pairs.csv"),
        ("simulate balls", "truth/experiments.json"),
        ("demo", "recordings/data.csv"),
        ("demo", "report.html"),
    ],
)
def test_overwrite_replaces_no_file_of_the_users(line, name, capsys):
    Path("new", name).parent.mkdir(parents=True)
    Path("new", name).write_text("mine")
    before = contents("new")
    with pytest.raises(SystemExit):
        main([*line.split(), "--out", "new", "--overwrite"])
    error = capsys.readouterr().err
    assert name in error and "would be lost" in error and contents("new") == before


def test_a_simulation_removes_no_read_only_file():
    elsewise.simulate("mixture", out="new", episodes=1, steps=5)
    Path("new/truth/states.csv").chmod(0o444)
    before = contents("new")
    with pytest.raises(ElsewiseError, match=r"states\.csv: it is read-only"):
        elsewise.simulate("unrelated", out="new", steps=20, overwrite=True)
    assert contents("new") == before
