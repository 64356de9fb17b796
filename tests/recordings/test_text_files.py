"""Delimited text, as people and spreadsheets save it."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from elsewise.core.errors import ElsewiseError
from elsewise.recordings import read

pytestmark = pytest.mark.slow

CLEAN = "time,level,flow\n0,1.5,-2.25\n0.5,2.5,1250.5\n1,0.125,3\n1.5,4,7.5\n"
VALUES = [[1.5, -2.25], [2.5, 1250.5], [0.125, 3], [4, 7.5]]
HEAD, _, BODY = CLEAN.partition("\n")
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")

SPELLINGS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned with spaces": CLEAN.replace(",", "    "),
    "space after comma": CLEAN.replace(",", ", "),
    "decimal commas": EUROPEAN,
    "decimal commas and tabs": EUROPEAN.replace(";", "\t"),
    "decimal commas under a title": "Tank 3, left side\n\n" + EUROPEAN,
    "thousands points": EUROPEAN.replace("1250", "1.250"),
    "thousands spaces": EUROPEAN.replace("1250", "1\u00a0250"),
    "thousands commas": CLEAN.replace("1250.5", '"1,250.5"'),
    "typographic minus": CLEAN.replace("-", "\u2212"),
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "title": "Tank test\n\n" + CLEAN,
    "title with commas": "Tank, left, warm\n" + CLEAN,
    "details": "Device,T-100\nRate,2\nGain,1.5\n" + CLEAN,
    "separator line": "sep=;\n" + EUROPEAN,
    "units": f"{HEAD}\ns,m,l/s\n{BODY}",
    "units in brackets": f"{HEAD}\n[s],[furlong],[firkin]\n{BODY}",
    "dashes for units": f"{HEAD}\n-,-,-\n{BODY}",
    "group names": "clock,tank,tank\n" + CLEAN,
    "comments": f"# made by a logger, v2\n{HEAD}\n# valve opened\n{BODY}# end\n",
    "commented header": "# " + CLEAN,
    "commented header and spaces": "# " + CLEAN.replace(",", " "),
    "empty rows": f"\n{HEAD}\n\n{BODY},,\n  \n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "repeated header": CLEAN.replace("1,0.125", f"{HEAD}\n1,0.125"),
    "totals": CLEAN + "Total,8.125,1258.75\n",
    "code fence": f"```csv\n{CLEAN}```\n",
    "index": "\n".join(f"{k - 1 if k else ''},{row}" for k, row in enumerate(CLEAN.split())),
    "NUL padding": CLEAN + "\0\0\0\0",
}


@pytest.mark.parametrize("text", SPELLINGS.values(), ids=SPELLINGS)
def test_every_spelling_reads_like_the_clean_file(save, text):
    episodes = read(save(text))
    assert episodes.layout.states == ["level", "flow"]
    assert episodes.values.tolist() == VALUES
    assert episodes.layout.interval == 0.5


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize("name", ["Füllhöhe", "temp °C", "µ"])
def test_encodings(save, encoding, name):
    episodes = read(save(CLEAN.replace("level", name), encoding=encoding))
    assert episodes.layout.states == [name, "flow"]
    assert episodes.layout.time_column == "time"


@pytest.mark.parametrize("separator", ";\t")
def test_a_long_preamble_above_decimal_commas(save, separator):
    rows = "".join(f"{k},5{separator}{k % 7},25\n" for k in range(80))
    episodes = read(save("Setting number 4, as before\n" * 70 + f"x{separator}y\n" + rows))
    assert episodes.values.tolist() == [[k + 0.5, k % 7 + 0.25] for k in range(80)]


def test_a_clean_file_has_no_warnings_and_a_skipped_line_has_one(save):
    assert read(save(CLEAN)).warnings == ()
    assert "1 line, from line 2" in read(save(SPELLINGS["units"])).warnings[0]


def test_a_file_without_a_header_loses_no_row(save):
    episodes = read(save(BODY))
    assert episodes.layout.states == ["x0", "x1", "x2"]
    assert episodes.values[:, 1:].tolist() == VALUES


@pytest.mark.parametrize(
    ("text", "states"),
    [
        ("level\n1.5\n2.5\n", ["level"]),
        ("water level\n1.5\n2.5\n", ["water level"]),
        ("time,400,410\n0,1.5,2.5\n1,3.5,1.5\n", ["400", "410"]),
        (",0,1\n0,1.5,2.5\n1,3.5,1.5\n", ["0", "1"]),
        ("x,x,x_2\n1,2,3\n4,6,5\n", ["x", "x_3", "x_2"]),
        ("x,X\n1,2\n4,6\n", ["x", "X"]),
        ("m,v,a\n1,2,3\n4,6,5\n", ["m", "v", "a"]),
        ("#,x\n1,2\n2,6\n", ["x"]),
        ('<script>,=SUM(A1),"a ""b"", $c"\n1,2,3\n4,6,5\n', ["<script>", "=SUM(A1)", 'a "b", $c']),
    ],
)
def test_names(save, text, states):
    episodes = read(save(text))
    assert episodes.layout.states == states
    assert len(episodes.values) == 2


def test_labels_that_start_like_comments_are_data(save):
    assert read(save("episode,x\n#1,1\n#1,2\n#2,4\n#2,3\n")).ids == ("#1", "#2")


def test_empty_cells_in_any_spelling(save):
    episodes = read(save("x,y\n#N/A,1\n2,\nNaN,inf\n4,n/a\n5,6\n7,9\n"))
    assert np.isnan(episodes.values).sum(axis=0).tolist() == [2, 3]
    assert "4 rows of 6" in episodes.warnings[0]


def test_other_columns_settle_a_thousands_point(save):
    assert read(save("x;y\n1.234;0,5\n2.500;1,5\n")).values[:, 0].tolist() == [1234, 2500]
    assert read(save("x;y\n1.234;0.5\n2.500;1.5\n")).values[:, 0].tolist() == [1.234, 2.5]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Title\n\n" + CLEAN.replace("2.5,", "2.5x,"), r"line 5: '2.5x' in column 'level'"),
        (CLEAN.replace("1.5,-", "oops,-"), r"line 2: 'oops' in column 'level'"),
        ('x,n\n1,"1,234"\n2,"2,500"\n', r"line 2: the comma in '1,234'"),
        (CLEAN + "2,1,5,3\n", "line 6 has more cells"),
        (CLEAN + '2,"1,3\n', "line 6 cannot be split"),
        (CLEAN + "2,1e300,3\n", "line 6: 1e.300 in column 'level' is too large"),
        (HEAD, "no rows"),
        ("", "is empty"),
        ("\n \n", "is empty"),
        ("a,b\nx,y\n", "holds no numbers"),
        ("time\n0\n1\n", "No column of numbers"),
    ],
)
def test_mistakes_name_their_place(save, text, message):
    with pytest.raises(ElsewiseError, match=message):
        read(save(text))


NAMES = st.lists(st.from_regex(r"[a-z]{2,5}_[a-z]{2}", fullmatch=True), min_size=2, max_size=5)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(
    names=NAMES,
    rows=st.integers(3, 12),
    separator=st.sampled_from([",", ";", "\t"]),
    above=st.lists(st.sampled_from(["", "Bench log", "# note, 3", "Run 7 of 9"]), max_size=3),
    units=st.booleans(),
    commas=st.booleans(),
)
def test_the_header_is_found(tmp_path_factory, names, rows, separator, above, units, commas):
    names = [f"{name}{k}" for k, name in enumerate(names)]
    values = np.random.default_rng(rows).normal(size=(rows, len(names))).round(4)
    mark = "," if commas and separator != "," else "."
    table = [names, *[["[m]"] * len(names)] * units]
    table += [[f"{value:.4f}".replace(".", mark) for value in row] for row in values]
    path = tmp_path_factory.getbasetemp() / "header.csv"
    path.write_text("\n".join([*above, *map(separator.join, table)]))
    episodes = read(path)
    assert episodes.layout.states == names
    np.testing.assert_array_equal(episodes.values, values)


CELLS = st.sampled_from(
    [
        *["", " ", "0", "1", "2", "-1.5", "1,5", "1.234", "1e999", "nan", "-", "true", "x", "é"],
        *["time", "t", "date", "episode", "#", "# a", '"', "'", "Total", "2024-01-02", "12:30"],
    ]
)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    grid=st.lists(st.lists(CELLS, max_size=4), max_size=7),
    separator=st.sampled_from(",;\t "),
    resample=st.sampled_from([None, True]),
)
def test_any_text_is_read_or_refused(tmp_path_factory, grid, separator, resample):
    path = tmp_path_factory.getbasetemp() / "fuzz.csv"
    path.write_text("\n".join(map(separator.join, grid)), encoding="utf-8")
    try:
        episodes = read(path, resample=resample)
    except ElsewiseError:
        return
    assert episodes.values.shape == (episodes.bounds[-1], len(episodes.layout.columns))
    assert (np.diff(episodes.bounds) > 0).all()
