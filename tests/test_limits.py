"""Input past a stated limit is refused, by a process that could not hold it."""

import io
import struct
import subprocess
import sys
import zipfile
import zlib

import numpy as np
import polars as pl
import pytest
import xlsxwriter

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
