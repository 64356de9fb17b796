"""Input past a stated limit is refused, by a process that could not hold it."""

import io
import struct
import subprocess
import sys
import zipfile
import zlib
from unittest import mock

import numpy as np
import polars as pl
import pytest
import xlsxwriter

import elsewise
from tests.model.copies import STORED

pytestmark = pytest.mark.slow

SCRIPT = """
import resource, sys, av, fastexcel, h5py, elsewise
from elsewise.recordings import read
resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
for path in sys.argv[1:]:
    try:
        episodes = read(path, resample=True if path.endswith("parquet") else None)
        [next(footage.frames((8, 8))) for footage in episodes.footage]
        print("read")
    except elsewise.ElsewiseError as error:
        print(error)
"""


def far_cell(path):
    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet()
        sheet.write_column("A1", ["x", 1, 2])
        sheet.write("XFD1048576", 1)


def huge_member(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("x.npy", b"")
        archive.getinfo("x.npy").file_size = 3 * 2**30


def huge_header(path):
    header = io.BytesIO()
    shape = {"descr": "<f8", "fortran_order": False, "shape": (10**10,)}
    np.lib.format.write_array_header_1_0(header, shape)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("x.npy", header.getvalue())


def huge_file(path):
    with path.open("wb") as file:
        file.truncate(3 * 2**30)


def huge_picture(path):
    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    size = struct.pack(">IIBBBBB", 9000, 9000, 8, 2, 0, 0, 0)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", size) + chunk(b"IDAT", b""))


def wide(columns):
    def write(path):
        pl.DataFrame(np.random.default_rng(0).random((3, columns))).write_csv(path)

    return write


def long_vectors(path):
    rows = pl.Series([[0] * 1000] + [None] * 200_000, dtype=pl.List(pl.Int8))
    pl.DataFrame({"x": rows}).write_parquet(path)


CASES = {
    "far.xlsx": (far_cell, "limit"),
    "member.npz": (huge_member, "the limit is 2 GiB"),
    "header.npz": (huge_header, "damaged"),
    "file.csv": (huge_file, "the limit is 2 GiB"),
    "picture.png": (huge_picture, "limit"),
    "columns.csv": (wide(5001), "5,000"),
    "variables.csv": (wide(1001), "1,000"),
    "vectors.parquet": (long_vectors, "100,000,000 cells"),
}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux caps mapped memory")
def test_each_is_refused_within_a_gibibyte(tmp_path):
    for name, (write, _) in CASES.items():
        write(tmp_path / name)
    said = subprocess.check_output([sys.executable, "-c", SCRIPT, *CASES], cwd=tmp_path, text=True)
    lines = zip(said.splitlines(), CASES.values(), strict=True)
    assert [line for line, (_, words) in lines if words not in line] == []


FLAGS = """
import re, sys
from pathlib import Path
from elsewise.cli import main
for line in sys.argv[1:]:
    try:
        main(line.split())
    except SystemExit:
        pass
peak = re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1]
heavy = {"torch", "scipy.stats", "matplotlib", "mujoco"}
print(int(peak) // 1024, *heavy & set(sys.modules))
"""
# `absent` shows that no recording was read.
REFUSED = {
    "fit absent --out m --lags 201": "200",
    "fit absent --out m --states 65": "64",
    "fit absent --out m --parameters 17": "16",
    "fit absent --out m --context 9": "8",
    "fit absent --out m --keypoints 17": "16",
    "fit absent --out m --context 1" + " --objects x" * 13: "12 objects",
    "fit wide.csv --out m --context 1": "100 variables",
    "forecast stored/format-1 absent --from 20 --steps 1000001": "1,000,000",
    "forecast stored/format-1 many.csv --from 0 --steps 1000000": "100,000,000",
    "whatif stored/format-2-video absent --from 20 --steps 1000001": "1,000,000",
    "whatif stored/format-4 absent --start absent --steps 10001": "10,000",
    "planner fit absent --out m --horizon 65": "64",
    "planner fit absent --out m --history 65": "64",
    "planner fit absent --out m --context 9": "8",
    "planner evaluate absent --env point-wind --episodes 10001": "10,000",
    "planner evaluate absent --env point-wind --steps 1000001": "1,000,000",
    "actions fit pairs.csv --out m": "1 to 200",
    "simulate greenhouse --out m --steps 1000001": "1,000,000",
    "simulate greenhouse --out m --episodes 10000000": "100,000,000",
    "simulate mixture --out m --steps 1000001": "1,000,000",
    "simulate point-wind --out m --steps 1000001": "1,000,000",
    "simulate balls --out m --episodes 100001": "100,000",
    "simulate one-object --out m --episodes 50001": "50,000",
}


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_flags_are_refused_before_anything_heavy_is_loaded(tmp_path):
    (tmp_path / "stored").symlink_to(STORED)
    wide(101)(tmp_path / "wide.csv")
    many = {"episode": np.arange(80) // 2, "y": 0.5, "angle": 0.5, "u": 0.5}
    pl.DataFrame(many).write_csv(tmp_path / "many.csv")
    picture = "stored/pairs/0a.png"
    pairs = {"before": picture, "after": picture, "action": [f"a{k}" for k in range(201)]}
    pl.DataFrame(pairs).write_csv(tmp_path / "pairs.csv")
    line = [sys.executable, "-c", FLAGS, *REFUSED]
    done = subprocess.run(line, cwd=tmp_path, text=True, capture_output=True, check=True)
    lines = zip(done.stderr.splitlines(), REFUSED.values(), strict=True)
    assert [line for line, words in lines if words not in line] == []
    mebibytes, *heavy = done.stdout.split()
    assert int(mebibytes) < 350 and not heavy and not (tmp_path / "m").exists()


def test_a_tightly_packed_wide_table_is_refused_by_its_first_rows(tmp_path):
    block = np.random.default_rng(0).normal(size=(40, 1100)).round(1)
    pl.DataFrame(np.tile(block, (30, 1))).write_parquet(path := tmp_path / "log.parquet")
    with (
        mock.patch("elsewise.recordings.reading.load_sources", side_effect=AssertionError),
        pytest.raises(elsewise.ElsewiseError, match="limit is 1,000"),
    ):
        elsewise.read(path)
