"""Result tables on disk."""

import csv
import json

import polars as pl
import pytest

from elsewise.core.errors import ElsewiseError
from elsewise.recordings import write_table

FRAME = pl.DataFrame(
    {"=name": ["=SUM(A1)", "-7", "@x", "-1+2", "a,b"], "mean": [-1.5, float("nan"), 0, 1e-9, None]}
)


@pytest.mark.parametrize(("suffix", "separator"), [(".csv", ","), (".TSV", "\t")])
def test_formulas_stay_text_and_numbers_stay_numbers(tmp_path, suffix, separator):
    path = tmp_path / "new" / f"out{suffix}"
    write_table(FRAME, path)
    names, means = zip(*csv.reader(path.read_text().splitlines(), delimiter=separator), strict=True)
    assert names == ("'=name", "'=SUM(A1)", "-7", "'@x", "'-1+2", "a,b")
    assert (means[1], float(means[4])) == ("-1.5", 1e-9)


def test_json_and_parquet_are_exact(tmp_path):
    write_table(FRAME, tmp_path / "out.parquet")
    assert pl.read_parquet(tmp_path / "out.parquet").equals(FRAME)
    write_table(FRAME, tmp_path / "out.json")
    assert json.loads((tmp_path / "out.json").read_text()) == FRAME.fill_nan(None).to_dicts()


def test_a_table_without_rows_keeps_its_header(tmp_path):
    write_table(FRAME.clear(), tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == "'=name,mean\n"


def test_refusals_leave_nothing_behind(tmp_path):
    (tmp_path / "taken.csv").mkdir()
    with pytest.raises(ElsewiseError, match=r"End it in \.csv"):
        write_table(FRAME, tmp_path / "out.doc")
    with pytest.raises(ElsewiseError, match="Cannot write"):
        write_table(FRAME, tmp_path / "taken.csv")
    assert [path.name for path in tmp_path.iterdir()] == ["taken.csv"]
