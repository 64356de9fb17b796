"""Writers of inputs of any size, each in the format that its path's suffix names."""

import gzip
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
import polars as pl

from benchmarks import clips

# Long inputs repeat a block of this many cells, which is more than any compressor remembers.
_BLOCK_CELLS = 1_000_000


def noise(rows: int, columns: int) -> pl.DataFrame:
    values = np.random.default_rng(0).normal(size=(rows, columns)).astype(np.float32)
    return pl.DataFrame(values, [f"x{k}" for k in range(columns)], orient="row")


def text(path: Path, rows: int, columns: int, decimals: int = 2) -> None:
    block = noise(min(rows, _BLOCK_CELLS // columns), columns)
    header, *lines = block.write_csv(float_precision=decimals).encode().splitlines(keepends=True)
    whole, rest = divmod(rows, len(lines))
    with _packed(path) as file:
        file.writelines([header, *[b"".join(lines)] * whole, b"".join(lines[:rest])])


def folder(path: Path, rows: int, columns: int, files: int) -> None:
    path.mkdir()
    for number in range(files):
        text(path / f"run{number}.csv", -(-rows // files), columns)


def binary(path: Path, rows: int, columns: int) -> None:
    import h5py
    from scipy.io import savemat

    values = np.resize(noise(_BLOCK_CELLS // columns, columns).to_numpy().round(1), (rows, columns))
    match path.suffix:
        case ".npy":
            np.save(path, values)
        case ".npz":
            with (
                zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
                archive.open("x.npy", "w") as member,
            ):
                np.save(member, values)
        case ".mat":
            savemat(path, {"x": values})
        case ".parquet":
            pl.DataFrame(values, noise(0, columns).columns, orient="row").write_parquet(path)
        case _:
            with h5py.File(path, "w") as file:
                file["observations"], file["actions"] = values[:, 1:], values[:, :1]
                file["rewards"], file["terminals"] = values[:, 0], np.zeros(rows, bool)


def sheet(path: Path, rows: int, columns: int) -> None:
    """Write a small table, and one stray value in the far corner."""
    from xlsxwriter import Workbook

    with Workbook(path) as book:
        page, table = book.add_worksheet(), noise(100, 3)
        for row, cells in enumerate([table.columns, *table.rows()]):
            page.write_row(row, 0, cells)
        page.write(rows - 1, columns - 1, 1.0)


def log(path: Path, rows: int = 2000, columns: int = 4, preamble: int = 0, **more: Any) -> None:
    """Write an ordinary log, with `more` columns and lines of prose above it."""
    prose = "".join(f"Calibration note {k} of the logger\n" for k in range(preamble))
    path.write_text(prose + noise(rows, columns).with_columns(**more).write_csv())


def video(path: Path, frames: int, height: int = 16, width: int = 16) -> None:
    opening, count = path.with_stem("opening"), min(frames, 1000)
    shades = (np.full((height, width, 3), k % 256, np.uint8) for k in range(count))
    clips.write_frames(opening, shades, 30)
    clips.write_loop(path, opening, -(-frames // count))


def pairs(path: Path, count: int, actions: int) -> None:
    from PIL import Image

    # Pairs that share a picture count as one episode, so each action has its own.
    for k in range(2 * actions):
        Image.new("RGB", (32, 32), (k % 256, k // 256, 0)).save(path.with_name(f"{k}.png"))
    kinds = np.arange(count) % actions
    rows = [(f"{2 * k}.png", f"{2 * k + 1}.png", f"action {k}") for k in kinds]
    pl.DataFrame(rows, ["before", "after", "action"], orient="row").write_csv(path)


@contextmanager
def _packed(path: Path) -> Iterator[IO[bytes] | gzip.GzipFile]:
    if path.suffix == ".zip":
        with (
            zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
            archive.open(f"{path.stem}.csv", "w", force_zip64=True) as member,
        ):
            yield member
    else:
        with gzip.open(path, "wb", 1) if path.suffix == ".gz" else path.open("wb") as file:
            yield file
