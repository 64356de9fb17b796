"""Workbooks, Parquet, NPZ, folders, frames and arrays."""

import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter

from elsewise.core.errors import ElsewiseError
from elsewise.recordings import read
from tests.outside import DATA

TABLES = sorted([*DATA.glob("graphs/**/data.csv"), *DATA.glob("systems/*/*.csv")])


def workbook(path, sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd hh:mm"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
    return path


def test_a_workbook_keeps_small_numbers_labels_and_dates(tmp_path):
    values = [1.23456789e-7, 2.5e-12, 123456.789]
    rows = [["007", dt.datetime(2024, 1, 1, k), x, k > 0] for k, x in enumerate(values)]
    sheets = {
        "about": [["A bench log"]],
        "log": [["Title"], [], ["episode", "time", "x", "on"], *rows],
    }
    episodes = read(workbook(tmp_path / "log.xlsx", sheets))
    assert episodes.values.T.tolist() == [values, [0, 1, 1]]
    assert (episodes.ids, episodes.layout.interval) == (("007",), 3600)
    assert "'about'" in " ".join(episodes.warnings)


def test_like_sheets_are_episodes(tmp_path):
    path = workbook(tmp_path / "log.xlsx", {name: [["x"], [1], [2]] for name in "ab"})
    assert read(path).ids == ("log/a", "log/b")


def test_a_bad_cell_in_a_workbook_has_its_row_number(tmp_path):
    rows = [[], [], ["x"], [1.5], ["oops"], [2.5], [3.5]]
    with pytest.raises(ElsewiseError, match="line 5: 'oops'"):
        read(workbook(tmp_path / "log.xlsx", {"log": rows}))


def test_parquet_vectors_become_columns(tmp_path):
    path = tmp_path / "log[1].parquet"
    columns = {"arm": [{"q": 1, "v": [2, 3]}, {"q": 4, "v": [5, 7]}], "action": [[1, 2], [3, 5]]}
    pl.DataFrame(columns | {"frame_index": [0, 1], "timestamp": [0.0, 0.1]}).write_parquet(path)
    episodes = read(path, controls="action")
    assert episodes.layout.states == ["arm.q", "arm.v.0", "arm.v.1"]
    assert episodes.layout.controls == ["action.0", "action.1"]
    assert episodes.values[1].tolist() == [4, 5, 7, 3, 5]


def test_npz_with_episodes(tmp_path):
    x = np.arange(24.0).reshape(2, 4, 3) ** 2
    np.savez(tmp_path / "a.npz", x=x, u=x[..., 0] + 1, time=np.arange(4) / 10, seed=3)
    episodes = read(tmp_path / "a.npz", controls="u")
    assert episodes.layout.variables == ["x.0", "x.1", "x.2", "u"]
    assert (episodes.ids, episodes.layout.interval) == (("0", "1"), 0.1)
    np.testing.assert_array_equal(episodes.values[:, :3], x.reshape(8, 3))


def test_npz_is_never_unpickled(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.array([{}, {}], dtype=object))
    with pytest.raises(ElsewiseError, match="Python objects"):
        read(tmp_path / "a.npz")


@pytest.mark.parametrize("suffix", [".npz", ".xlsx", ".parquet", ".csv", ".mat"])
def test_a_damaged_file_is_named(tmp_path, suffix):
    path = tmp_path / f"broken{suffix}"
    path.write_bytes(np.random.default_rng(0).bytes(999))
    with pytest.raises(ElsewiseError, match="broken"):
        read(path)


def test_a_folder_is_read_in_natural_order(save, tmp_path):
    save("Y,X\n2,1\n4,3\n", "run10.CSV")
    save("x\ty\n5\t6\n7\t9\n", "run2.tsv")
    for name in (".hidden.csv", "~$run2.xlsx", "notes.md", "truth/edges.csv", "README.txt"):
        save("junk", name)
    episodes = read(tmp_path)
    assert episodes.ids == ("run2", "run10")
    assert episodes.values.tolist() == [[5, 6], [7, 9], [1, 2], [3, 4]]
    assert "'notes.md'" in episodes.warnings[0] and "'truth'" in episodes.warnings[0]


def test_labels_stay_distinct_across_files(save):
    text = "episode,x\n0,1\n0,2\n1,4\n1,3\n"
    assert read(save(text, "a.csv"), save(text, "b.csv")).ids == ("a/0", "a/1", "b/0", "b/1")
    assert read([save("x\n1\n2\n", f"{k}/log.csv") for k in "ab"]).ids == ("a/log", "b/log")


def test_notes_on_many_files_are_summed_up(save):
    episodes = read([save("Title\nx,y\n1,2\n3,5\n2,2\n", f"{k}.csv") for k in range(4)])
    assert len(episodes.warnings) == 1 and "Likewise in 3 more" in episodes.warnings[0]


def test_a_file_that_lacks_a_column_is_named(save):
    files = save("x,y\n1,2\n3,5\n", "a.csv"), save("x\n1\n2\n", "b.csv")
    with pytest.raises(ElsewiseError, match=r"b\.csv lacks 'y'"):
        read(files)
    assert len(read(files, ignore="y")) == 2


def test_pandas_types_and_index():
    frame = pd.DataFrame(
        {
            "x": pd.array([1, None, 3], dtype="Int64"),
            "on": pd.array([True, False, None], dtype="boolean"),
            "v": [np.array([1.0, 2]), np.array([3.0, 4]), np.array([5.0, 7])],
            "gear": pd.Categorical(["low", "high", None]),
            3: [0.5, 0.25, np.inf],
        },
        index=pd.date_range("2024-03-31", periods=3, freq="h", tz="Europe/Berlin"),
    )
    episodes = read(frame, controls=["gear"])
    assert episodes.layout.variables == ["x", "on", "v.0", "v.1", "3", "gear"]
    assert episodes.layout.interval == 3600
    expected = [[1, 1, 1, 2, 0.5, 1], [np.nan, 0, 3, 4, 0.25, 0], [3, np.nan, 5, 7, np.nan, np.nan]]
    np.testing.assert_array_equal(episodes.values, expected)


def test_a_pandas_index_of_episode_and_time():
    frame = pd.DataFrame({"episode": [7, 7, 3, 3], "t": [0, 2, 0, 2], "x": [1.0, 2, 4, 3]})
    episodes = read(frame.set_index(["episode", "t"]))
    assert (episodes.ids, episodes.layout.interval) == (("7", "3"), 2)


def test_arrays():
    values = np.random.default_rng(0).normal(size=(2, 6, 2))
    for source in (values, list(values), values.tolist()):
        episodes = read(source, controls="x1")
        assert (episodes.ids, episodes.layout.states) == (("0", "1"), ["x0"])
        np.testing.assert_array_equal(episodes.values, values.reshape(12, 2))


def test_masked_cells_are_empty():
    masked = np.ma.masked_equal([1, -999, 4], -999)
    np.testing.assert_array_equal(read(masked).values[:, 0], [1, np.nan, 4])


def test_ready_episodes_pass_through_or_take_new_roles():
    columns = {"time": [0, 1, 2, 9, 10], "x": [1, 3, 2, 5, 4], "y": [2, 1, 5, 3, 3]}
    episodes = read(columns | {"gear": list("abbab")}, controls="gear")
    assert read(episodes) is episodes
    again = read(episodes, controls="y")
    assert (again.layout.controls, again.layout.interval) == (["gear", "y"], 1)
    np.testing.assert_array_equal(again.values, episodes.values[:, [0, 2, 1]])
    np.testing.assert_array_equal(again.after_pause, episodes.after_pause)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("missing.csv", "Cannot read missing.csv"),
        ([], "No recordings"),
        (None, "not a recording"),
        ({}, "holds no array"),
        ({"x": [1, 2, 3], "y": [1, 2]}, r"'y' has shape \(2,\)"),
        ({"x": [[1, 2], [3]]}, "not a rectangular array"),
        (np.ones(3, dtype=complex), "complex"),
        (np.ones((0, 2)), "no rows"),
        (pl.DataFrame(), "no rows"),
        (np.ones((2, 1001)), "limit is 1,000"),
        (np.ones((2, 50_000)), "limit is 5,000"),
    ],
)
def test_refusals(source, message):
    with pytest.raises(ElsewiseError, match=message):
        read(source)


@pytest.mark.skipif(not TABLES, reason="needs ELSEWISE_DATA")
def test_outside_tables_read_as_they_are():
    for path in TABLES:
        keys = ("episode", "time", "seconds")
        frame = pl.read_csv(path, infer_schema=False).drop(keys, strict=False)
        episodes = read(path)
        assert episodes.layout.states == frame.columns, path
        assert (episodes.layout.time_column, episodes.layout.interval) == ("time", 1), path
        assert episodes.warnings == () or path.parent.name == "tclab_repeats", path
        np.testing.assert_array_equal(episodes.values, frame.cast(pl.Float64).to_numpy())
