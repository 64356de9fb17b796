"""Packed files, arrays from NumPy and MATLAB, and refusals that come before the reading."""

import bz2
import gzip
import lzma
import zipfile

import h5py
import numpy as np
import polars as pl
import pytest
from scipy.io import savemat

from elsewise.core.errors import ElsewiseError
from elsewise.recordings import delimited, files, read, read_like, table

N = 40
T, Y = np.arange(N) / 4, np.random.default_rng(3).normal(size=(N, 2)).round(3)
TEXT = "time,y.0,y.1\n" + "".join(f"{t},{a},{b}\n" for t, (a, b) in zip(T, Y, strict=True))


def assert_same(episodes, prefix=""):
    assert (episodes.layout.states, episodes.layout.period) == (
        [f"{prefix}y.0", f"{prefix}y.1"],
        0.25,
    )
    np.testing.assert_array_equal(episodes.values, Y)


@pytest.mark.parametrize(("suffix", "packer"), [(".gz", gzip), (".bz2", bz2), (".XZ", lzma)])
def test_compressed_text(tmp_path, suffix, packer):
    path = tmp_path / f"log.csv{suffix}"
    path.write_bytes(packed := packer.compress(TEXT.encode()))
    assert_same(read(path))
    assert_same(read(tmp_path))
    (tmp_path / "log.csv").write_text(TEXT)
    assert_same(read(tmp_path))
    path.write_bytes(packed[:-30])
    with pytest.raises(ElsewiseError, match=r"log\.csv.* is not a readable"):
        read(path)


def test_an_archive_reads_as_its_folder_would(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "logs.zip", "w") as archive:
        for name in ("run10.csv", "run2.csv", "__MACOSX/._run2.csv", "../outside.csv"):
            archive.writestr(name, TEXT)
        archive.writestr("meta/device.csv", "key,value\nmodel,X2\nserial,7\n")
    episodes = read(path)
    assert episodes.ids == ("run2", "run10")
    assert str(path / "meta" / "device.csv") in episodes.warnings[0]
    assert [own.name for own in tmp_path.iterdir()] == ["logs.zip"]
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("bad.csv", TEXT + "10,oops,1\n")
    with pytest.raises(ElsewiseError, match=r"logs\.zip/bad\.csv, line 42"):
        read(path)


@pytest.mark.parametrize("name", ["log.dat", "log.lvm", "log.out", "LOG001"])
def test_text_of_any_suffix(save, name):
    assert_same(read(save(TEXT, name)))


def test_rarer_kinds_count_in_a_folder_only_by_themselves(save, tmp_path):
    np.save(tmp_path / "weights.npy", Y)
    np.testing.assert_array_equal(read(tmp_path).values, Y)
    save(TEXT)
    assert_same(read(tmp_path))


def test_an_array_file_is_never_unpickled(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{}, {}], dtype=object))
    with pytest.raises(ElsewiseError, match="Python objects"):
        read(tmp_path / "a.npy")


@pytest.mark.parametrize(
    ("workspace", "prefix"),
    [
        ({"t": T[:, None], "y": Y, "gain": np.eye(3), "note": "first try"}, ""),
        ({"t": T[None], "y": Y.T}, ""),
        ({"Ts": 0.25, "y": Y}, ""),
        ({"fs": 4, "y": Y.T}, ""),
        ({"out": {"time": T, "y": Y}}, "out."),
    ],
)
def test_matlab_workspaces(tmp_path, workspace, prefix):
    savemat(tmp_path / "a.mat", workspace)
    assert_same(read(tmp_path / "a.mat"), prefix)


def test_matlab_in_hdf5(tmp_path):
    with h5py.File(tmp_path / "a.mat", "w", userblock_size=512) as file:
        file["t"], file["y"], file["note"] = T[None], Y.T, np.full((N, 1), 65, np.uint16)
        file["note"].attrs["MATLAB_class"] = np.bytes_("char")
    assert_same(read(tmp_path / "a.mat"))


def test_a_vector_of_one_is_its_plain_column():
    flat, upright = {"y": Y, "u": T**2}, {"y": Y, "u": T[:, None] ** 2}
    assert read(upright, flat, controls="u").layout.controls == ["u"]
    assert read_like(read(upright, controls="u").layout, flat).values[:, 2].tolist() == list(T**2)


def test_a_stem_names_its_indexed_columns():
    columns = {"motor[0]": Y[:, 0], "motor[1]": Y[:, 1], "motor_temp": Y.prod(axis=1)}
    assert read(columns, controls="motor").layout.controls == ["motor[0]", "motor[1]"]


@pytest.mark.parametrize("names", [["a.csv"], ["a.csv.gz"], ["a.csv", "b.csv"]])
def test_too_many_cells_are_refused_before_any_is_split(tmp_path, monkeypatch, names):
    for module in (table, files):
        monkeypatch.setattr(module, "MAX_CELLS", 3 * N * len(names) - 1)
    monkeypatch.setattr(delimited, "_rows", None)
    for name in names:
        (tmp_path / name).write_bytes((gzip.compress if "gz" in name else bytes)(TEXT.encode()))
    with pytest.raises(ElsewiseError, match="cells, which is the limit"):
        read(tmp_path)


def test_a_gzip_file_is_refused_by_the_size_that_it_states(tmp_path, monkeypatch):
    path = tmp_path / "log.csv.gz"
    text = pl.DataFrame(np.random.default_rng(0).normal(size=(20_000, 3))).write_csv().encode()
    path.write_bytes(gzip.compress(text))
    monkeypatch.setattr("elsewise.recordings.opening.MAX_FILE_BYTES", len(text) - 1)
    with monkeypatch.context() as patch, pytest.raises(ElsewiseError, match="GiB"):
        patch.setattr("elsewise.recordings.files.count_cells", None)
        read(path)
    path.write_bytes(gzip.compress(text)[:300_000] + b"\xff" * 4)
    with pytest.raises(ElsewiseError, match="not a readable"):
        read(path)


@pytest.mark.parametrize("note", ["Calibration note 7 of the logger", "gain,unknown"])
def test_a_table_below_too_much_text_is_refused(tmp_path, note):
    table = pl.DataFrame(np.random.default_rng(0).normal(size=(60, 3)), ["a", "b", "c"]).write_csv()
    (path := tmp_path / "log.csv").write_text(f"{note}\n" * 300 + table)
    assert read(path).layout.states == ["a", "b", "c"]
    path.write_text(f"{note}\n" * 400 + table)
    with pytest.raises(ElsewiseError, match="first 400 lines"):
        read(path)


@pytest.mark.parametrize("suffix", ["npy", "npz", "mat", "h5"])
def test_too_many_variables_are_refused_by_their_shape(tmp_path, monkeypatch, suffix):
    path, wide = tmp_path / f"wide.{suffix}", np.random.default_rng(0).normal(size=(1100, 1010))
    if suffix == "h5":
        with h5py.File(path, "w") as file:
            file["observations"], file["actions"] = wide[:, 1:], wide[:, :1]
    elif suffix == "mat":
        savemat(path, {"y": wide})
    else:
        np.save(path, wide) if suffix == "npy" else np.savez(path, y=wide)
    monkeypatch.setattr("elsewise.recordings.reading.load_sources", None)
    with pytest.raises(ElsewiseError, match="1,010 variables, and the limit is 1,000"):
        read(path)
