"""Text with separators, as a grid of cells."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice, zip_longest
from pathlib import Path
from typing import IO

import numpy as np
import polars as pl

from elsewise.core.errors import ElsewiseError
from elsewise.recordings.header import SEARCHED_ROWS
from elsewise.recordings.opening import Opening, check_bytes
from elsewise.recordings.table import check_size

_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
# With more to choose from, a lone degree sign passes for a letter of another script.
_ENCODINGS += ["cp1252", "cp1251", "cp932", "gb18030"]
# Lines of numbers say nothing of the encoding, and would drown the few letters that do.
_PLAIN = re.compile(rb"(?m)^(?:[\t\r -~]*+\n)++|\0{4,}")
_COMMENT = re.compile("#|% ")
_SAMPLE_CHARACTERS = 3000
_ROWS_AT_ONCE = 2000
_TOP_BYTES = 2**21


def text_grid(path: Path, opening: Opening) -> tuple[pl.DataFrame, np.ndarray, str]:
    """Return a file's cells, each row's line, and the separator."""
    with path.open("rb") as file:
        content = file.read(_TOP_BYTES if opening.peek else -1)
    lines = _lines(content, path, opening)
    separator = _separator(lines, path)
    lines.seek(0)
    # Where spaces separate, neither padding nor the space in "# time x y" starts a cell.
    spaced = (re.sub("^[#%] +", "#", line.strip()) for line in lines)
    rows = _rows(spaced if separator == " " else lines, separator, path)
    chunks, numbers = [], []
    while chunk := list(islice(rows, _ROWS_AT_ONCE)):
        numbers += [number for number, _ in chunk]
        check_size(str(path), len(numbers), max(len(row) for _, row in chunk))
        columns = enumerate(zip_longest(*(row or [""] for _, row in chunk)))
        chunks.append(pl.DataFrame([pl.Series(str(k), cells, pl.String) for k, cells in columns]))
    return pl.concat(chunks or [pl.DataFrame()], how="diagonal"), np.array(numbers), separator


def count_cells(file: IO[bytes], path: Path, opening: Opening, earlier: int) -> int:
    """Add a text's cells to `earlier` ones without splitting it, and refuse past the limit."""
    part = file.read(_TOP_BYTES)
    lines = _lines(part, path, opening)
    separator = _separator(lines, path)
    lines.seek(0)
    top = [line.strip() for line in islice(lines, SEARCHED_ROWS)]
    cells = csv.reader(top, delimiter=separator, skipinitialspace=True)
    width, rows, size = int(np.median([len(row) for row in cells] or [0])), 0, 0
    check_size(str(path), 0, width)
    while part:
        rows += int(np.count_nonzero(np.frombuffer(part, np.uint8) == ord("\n")))
        check_size("The data" if earlier else str(path), earlier + max(rows - 1, 0) * width, 1)
        check_bytes(path, size := size + len(part))
        part = file.read(_TOP_BYTES)
    return earlier + max(rows - 1, 0) * width


def _lines(content: bytes, path: Path, opening: Opening) -> io.TextIOWrapper:
    import chardet

    letters = _PLAIN.sub(b"", content) or b" "
    encoding = chardet.detect(letters, include_encodings=_ENCODINGS)["encoding"]
    if encoding is None:
        raise ElsewiseError(f"{path} is not text. Save it as CSV in UTF-8.")
    if opening.encoding and not encoding.lower().startswith("utf"):
        encoding = opening.encoding
    # Loggers and fixed-width exports pad with NULs.
    text = content.decode(encoding, "replace").removeprefix("\ufeff").replace("\0", "")
    return io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8")


def _separator(lines: Iterator[str], path: Path) -> str:
    import clevercsv

    sample = _sample(lines)
    # A space in a name or title alone separates nothing.
    marks = ",;\t| " if " " in sample.rpartition("\n")[2] else ",;\t|"
    dialect = clevercsv.Detector().detect(sample or ",", delimiters=list(marks))
    if dialect is None:
        raise ElsewiseError(f"{path} has no clear separator. Save it as CSV, with commas.")
    return dialect.delimiter or ","


def _sample(lines: Iterator[str]) -> str:
    """Return some lines from below any titles, under the last line that reads like a header."""
    plain = (
        line.strip(" \n")[:50_000] for line in lines if line.strip() and not _COMMENT.match(line)
    )
    top = list(islice(plain, SEARCHED_ROWS))
    below = min(max(_SAMPLE_CHARACTERS // len(top[-1]), 4), 30) if top else 0
    header = [line for line in top[:-below] if not re.search(r"\b\d", line)][-1:]
    return re.sub(" +", " ", "\n".join(header + top[-below:]))


def _rows(lines: Iterator[str], separator: str, path: Path) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = 1
    try:
        for row in reader:
            yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        raise ElsewiseError(
            f"{path}, line {line} cannot be split into cells ({error}). Check its quotes."
        ) from error
