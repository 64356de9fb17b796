import numpy as np
import pandas as pd
import polars as pl
import pytest
from PIL import Image

from elsewise import ElsewiseError
from elsewise.recordings.pairs import PairFootage, read_pairs

ROWS = [("a.png", "b.png", "turn on"), ("b.png", "c.png", "open"), ("d.png", "d.png", "none")]
CLEAN = "before,after,action\n" + "".join(",".join(row) + "\n" for row in ROWS)


@pytest.fixture
def folder(tmp_path):
    for name in "abcd":
        Image.new("RGB", (8, 6), (ord(name), 0, 0)).save(tmp_path / f"{name}.png")
    return tmp_path


def read(folder, text, encoding="utf-8"):
    (folder / "pairs.csv").write_text(text, encoding)
    return read_pairs(folder / "pairs.csv", labelled=True)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t").replace("\n", "\r\n"),
        CLEAN.replace(",", " , "),
        "My kitchen\n\n" + CLEAN.replace("before,after", "Before,AFTER") + "\n,,\n",
        CLEAN.replace("none", "None"),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_table_as_people_save_it_reads_as_a_clean_one(folder, text, encoding):
    pairs = read(folder, text, encoding)
    assert pairs.table["before", "after", "action"].rows() == ROWS
    assert pairs.files[0] == (folder / "a.png", folder / "b.png")
    assert pairs.groups.tolist() == [0, 0, 1]


def test_workbooks_and_frames_read_alike(folder, monkeypatch):
    table = pl.DataFrame(ROWS, ["before", "after", "action"], orient="row")
    table.write_excel(folder / "pairs.xlsx")
    monkeypatch.chdir(folder)
    for source in "pairs.xlsx", table, pd.DataFrame(table.to_dict(as_series=False)):
        assert read_pairs(source, labelled=True).table[:, :3].rows() == ROWS


def test_labels_that_differ_in_case_or_spaces_are_one(folder):
    more = "".join(f"a.png,b.png,{label}\n" for label in ("Turn  On", "turn on ", "TURNON"))
    assert set(read(folder, CLEAN + more).table["action"]) == {"turn on", "open", "none"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("c.png", "lost.png"), r"line 3: there is no picture .*lost\.png"),
        (CLEAN.replace("open", ""), "line 3 has no 'action'"),
        (CLEAN.replace("action", "verb"), "no column 'action'"),
        (CLEAN.replace("before", "first"), "no header"),
        (CLEAN.replace("action", "After"), "two columns called 'after'"),
        ("before,after,action\n", "lists 0 pairs"),
    ],
)
def test_a_fault_is_named_with_its_place(folder, text, message):
    with pytest.raises(ElsewiseError, match=message):
        read(folder, text)


def test_an_unreadable_picture_is_named_with_its_row(folder):
    (folder / "c.png").write_bytes(b"cut")
    with pytest.raises(ElsewiseError, match=r"line 3: .*c\.png is not a readable picture"):
        list(PairFootage(read(folder, CLEAN)).frames((4, 4)))


def test_a_photo_is_turned_by_its_tag(folder):
    upright, tags = np.zeros((16, 32, 3), np.uint8), Image.Exif()
    upright[:, :8], tags[0x0112] = 255, 6
    Image.fromarray(np.rot90(upright)).save(folder / "e.jpg", exif=tags)
    picture = read(folder, CLEAN.replace("a.png", "e.jpg")).picture(0, 0)
    assert np.abs(picture - upright.astype(int)).max() < 20


def test_causal_triplets_folders(tmp_path):
    for scene, second in (
        ("proc_0", "00001_second_Fridge_open"),
        ("proc_1", "00001_second_Desk_Lamp_turnon"),
    ):
        (colour := tmp_path / scene / "color").mkdir(parents=True)
        for stem in "00001_first", second:
            Image.new("RGB", (4, 4)).save(colour / f"{stem}.png")
    pairs = read_pairs(tmp_path, labelled=True)
    assert pairs.table["before", "action", "object"].rows() == [
        ("proc_0/color/00001_first.png", "open", "Fridge"),
        ("proc_1/color/00001_first.png", "turnon", "Desk_Lamp"),
    ]


def test_a_far_too_long_table_is_refused_unread(save, monkeypatch):
    path = save("before,after,action\n" + "a.png,b.png,open\n" * 200_000, "pairs.csv")
    monkeypatch.setattr("elsewise.recordings.pairs.file_tables", None)
    with pytest.raises(ElsewiseError, match="over 50,000 pairs"):
        read_pairs(path, labelled=True)
