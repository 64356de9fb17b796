import numpy as np
import polars as pl
import pytest

import elsewise
from elsewise.recordings.pairs import read_pairs
from elsewise.sim.worlds import HOUSEHOLDS

pytestmark = pytest.mark.slow


def test_each_class_meets_one_pair_of_opposites_and_falls():
    habits = HOUSEHOLDS["one-object"](3).habits
    assert sum(habits.values()) == pytest.approx(1)
    done = {name: {a for n, a in habits if n == name} - {"knock over"} for name, _ in habits}
    assert len(done) == 16
    assert set(map(frozenset, done.values())) == {
        frozenset(pair) for pair in (("open", "close"), ("turn on", "turn off"), ("dirty", "clean"))
    }


@pytest.mark.usefixtures("opengl")
def test_a_revisited_room_looks_far_more_changed_than_a_shaken_one(tmp_path):
    def change(world):
        elsewise.simulate(world, out=tmp_path / world, episodes=41, size=32)
        still = read_pairs(tmp_path / world / "truth/unchanged.csv", True)
        return np.mean([abs(still.picture(k, 1) * 1.0 - still.picture(k, 0)) for k in range(5)])

    assert change("revisited") > 4 * change("one-object")


@pytest.mark.usefixtures("opengl")
@pytest.mark.parametrize("world", ["one-object", "many-objects"])
def test_pairs_change_where_the_truth_says_and_share_no_picture(world, tmp_path):
    pairs = read_pairs(elsewise.simulate(world, out=tmp_path, episodes=20, size=48), True)
    pictures = np.array([[pairs.picture(k, side) for side in (0, 1)] for k in range(20)], int)
    assert len({picture.tobytes() for both in pictures for picture in both}) == 40
    boxes = (pl.read_csv(tmp_path / "truth/places.csv").to_numpy() * 48).round().astype(int)
    changes = np.abs(pictures[:, 1] - pictures[:, 0]).mean(-1)
    inside = [c[t:b, a:r].mean() / c.mean() for c, (a, t, r, b) in zip(changes, boxes, strict=True)]
    assert np.median(inside) > 1.5
    assert set(read_pairs(tmp_path / "truth/unchanged.csv", True).table["action"]) == {"none"}


@pytest.mark.usefixtures("opengl")
def test_pairs_and_other_worlds_replace_each_other(tmp_path):
    def tables(world):
        elsewise.simulate(world, out=tmp_path, episodes=2, overwrite=True)
        return {path.name for path in tmp_path.rglob("*.csv")}

    before = tables("unrelated")
    assert tables("one-object") == {"pairs.csv", "places.csv", "unchanged.csv"}
    assert tables("unrelated") == before


@pytest.mark.usefixtures("opengl")
def test_only_simulated_pictures_are_replaced(tmp_path):
    def simulate(episodes):
        elsewise.simulate("one-object", out=tmp_path, episodes=episodes, size=16, overwrite=True)

    simulate(1)
    (tmp_path / "pictures/1_after.png").write_bytes(b"mine")
    with pytest.raises(elsewise.ElsewiseError, match=r"1_after\.png is not from an earlier"):
        simulate(2)
    # A run that was cut off leaves pictures without tables.
    for table in tmp_path.rglob("*.csv"):
        table.unlink()
    simulate(1)
    assert (tmp_path / "pictures/1_after.png").read_bytes() == b"mine"
