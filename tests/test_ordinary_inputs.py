"""Awkward logs, saved in each format, through every command. Each gives the clean log's answers."""

import io
import sys
from unittest import mock

import numpy as np
import polars as pl
import pytest
from PIL import Image

import elsewise
from elsewise import ElsewiseError
from elsewise.cli import main
from tests.systems import chain, edges

pytestmark = pytest.mark.slow

CLEAN = chain(rows=150, episodes=4).with_columns(time=pl.int_range(pl.len()).over("episode") / 10)
CHAIN = {("u", "a"), ("a", "b"), ("v", "c")}
ROW = pl.int_range(pl.len())


def as_typed(table, path):
    text = table.rename(str.upper).write_csv(separator=";", decimal_comma=True)
    path.write_text("Bench 4, Tuesday\n\n" + text.replace("\n", "\n\n", 3), encoding="utf-16")


WRITERS = {
    "log.csv": lambda table, path: table.write_csv(path, include_bom=True),
    "log.txt": as_typed,
    "log.tsv": lambda table, path: table.write_csv(path, separator="\t"),
    "log.xlsx": pl.DataFrame.write_excel,
    "log.parquet": pl.DataFrame.write_parquet,
    "log.npz": lambda table, path: np.savez(path, **{c.name: np.array(c.to_list()) for c in table}),
}
# Each trouble, and what a warning must say of it.
TROUBLES = {
    "'locked'": lambda log: log.with_columns(locked=0.3),
    "'twice'": lambda log: log.with_columns(twice=2 * pl.col("c")),
    "'note'": lambda log: log.with_columns(note=pl.lit("fine")),
    "'idle'": lambda log: log.with_columns(idle=7.0),
    "Empty": lambda log: log.with_columns(a=pl.when(ROW == 460).then(np.nan).otherwise("a")),
    "pause": lambda log: log.with_columns(pl.col("time") + 60 * (ROW > 580)),
    "Skipped 1": lambda log: pl.concat([log, log.head(2).with_columns(episode=pl.lit("stub"))]),
    "order": lambda log: log.sample(fraction=1, shuffle=True, seed=0),
}


def command(line):
    main(line.split())
    return (
        pl.read_csv("out.csv", schema_overrides={"episode": pl.String})
        if "out.csv" in line
        else None
    )


@pytest.mark.parametrize("name", WRITERS)
def test_every_trouble_at_once(name, tmp_path, monkeypatch, capsys, closed_form_only):
    monkeypatch.chdir(tmp_path)
    log = CLEAN.with_columns(pl.col("b") * 1e6 + 1e9, pl.col("time") + 0.01 * np.sin(ROW))
    for trouble in TROUBLES.values():
        log = trouble(log)
    WRITERS[name](log, tmp_path / name)

    command(f"inspect {name} --controls u,v,idle")
    assert "5 episodes, 602 rows" in capsys.readouterr().out
    if name != "log.csv":
        WRITERS["log.csv"](log, tmp_path / "log.csv")
        own, usual = (elsewise.read(path, controls="u,v,idle") for path in (name, "log.csv"))
        np.testing.assert_allclose(own.values, usual.values)
        assert [*map(str.lower, own.layout.variables)] == usual.layout.variables
        assert own.ids == usual.ids
        return
    command(f"fit {name} --controls u,v,idle --out model")
    said = capsys.readouterr().err.lower()
    assert [words for words in TROUBLES if words.lower() not in said] == []
    graph = command("graph model --out out.csv").select(
        pl.col("cause", "effect").str.to_lowercase()
    )
    assert {(c, e) for c, e in graph.rows() if c != e and "twice" not in (c, e)} == CHAIN

    def of(table, variable, column="mean"):
        return table.filter(pl.col("variable").str.to_lowercase() == variable)[column].to_numpy()

    asked = f"model {name} --episode run1 --from 30 --steps 4 --out out.csv"
    answer = command(f"whatif {asked} --do u+=1@30")
    moved = of(answer, "b") - of(answer, "b", "recorded")
    np.testing.assert_allclose(moved, [0, 0, 0, 0.8e6], atol=5e4)
    np.testing.assert_allclose(of(command(f"forecast {asked}"), "locked"), 0.3)
    assert not command(f"check model {name} --out out.csv")["changed"].any()
    states = command(f"encode model {name} --out out.csv").rename(str.lower)
    np.testing.assert_allclose(states.filter(episode="run0")["c"], CLEAN["c"][:150])


@pytest.mark.parametrize(
    ("clock", "per_second"),
    [
        ("Time (msec)", 1e3),
        ("time (milliseconds)", 1e3),
        ("time_usecs", 1e6),
        ("Time [hr]", 1 / 3600),
    ],
)
def test_a_clocks_unit_in_any_spelling(clock, per_second):
    log = CLEAN.with_columns(pl.col("time") * per_second).rename({"time": clock})
    episodes = elsewise.read(log, resample="5Hz")
    assert clock not in episodes.layout.states and len(episodes.values) == 4 * 75


def test_names_and_categories_may_hold_the_signs_of_do(quick_fit):
    gear = pl.when(pl.col("v") > 0).then(pl.lit(">=5")).otherwise(pl.lit("on@50"))
    log = CLEAN.with_columns(gear=gear, step=pl.col("c")).drop("v", "c")
    model = quick_fit(log, controls="u,gear")
    assert ("gear", "step") in edges(model)
    high, low = (
        model.whatif(log, 30, steps=2, do=f"gear={own}", episode="run0")["mean"][-1]
        for own in (">=5", "on@50")
    )
    assert low - high == pytest.approx(2 * (2 / np.pi) ** 0.5, abs=0.2)
    encoded = model.encode(log).table
    assert encoded["step"][:3].to_list() == [0, 1, 2] and "step (state)" in encoded


@pytest.mark.parametrize(
    "names", [["t_0.0", "t_0.25", "t_0.5", "t_1.0"], ["cam1.2", "cam1.9", "cam1.10", "cam1.11"]]
)
def test_pictures_named_by_time_or_by_count(tmp_path, names):
    for level, name in enumerate(names):
        Image.new("L", (8, 8), level).save(tmp_path / f"{name}.png")
    frames = elsewise.read(tmp_path).footage[0].frames((8, 8))
    assert [frame.max() for frame in frames] == [0, 1, 2, 3]


def test_a_stack_of_pages_is_not_taken_for_its_first(tmp_path):
    pages = [Image.new("L", (8, 8), level) for level in range(3)]
    pages[0].save(tmp_path / "stack.tif", save_all=True, append_images=pages[1:])
    with pytest.raises(ElsewiseError, match="several pictures"):
        next(elsewise.read(tmp_path / "stack.tif").footage[0].frames((8, 8)))


def test_a_pipe_that_lacks_a_columns_letters(tmp_path):
    CLEAN.rename({"a": "θ"}).write_csv(tmp_path / "log.csv")
    pipe = io.TextIOWrapper(io.BytesIO(), "cp1252")
    with mock.patch("sys.stdout", pipe):
        main(["inspect", str(tmp_path / "log.csv")])
    assert rb"\u03b8" in pipe.buffer.getvalue()


def test_ctrl_c_leaves_no_traceback():
    interrupted = mock.patch("elsewise.read", side_effect=KeyboardInterrupt)
    with interrupted, pytest.raises(SystemExit, match="130"):
        main(["inspect", "log.csv"])


@pytest.mark.parametrize(
    ("package", "line"),
    [
        ("mujoco", "simulate fall"),
        ("joblib", "simulate one-object"),
        ("gymnasium", "simulate cheetah-speed"),
        ("gymnasium_robotics", "simulate point-maze"),
    ],
)
def test_a_missing_extra_prints_its_install_command(package, line, tmp_path, capsys):
    with mock.patch.dict(sys.modules, {package: None}), pytest.raises(SystemExit, match="2"):
        main([*line.split(), "--out", str(tmp_path)])
    assert "pip install '.[sim]'" in capsys.readouterr().err
