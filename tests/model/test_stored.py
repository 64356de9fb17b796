"""Models that earlier releases wrote give the answers that they gave then."""

import numpy as np
import polars as pl
import pytest
from PIL import Image

import elsewise
from tests.model.copies import REWRITTEN, STORED
from tests.model.questions import BALLS, MOVED, PATH, WORLDS, answers
from tests.scenes import where_disc


@pytest.mark.parametrize("copy", ["stored", "saved again", "rewritten"])
@pytest.mark.parametrize("stored", WORLDS, ids=lambda stored: stored.name)
def test_means_and_bands_are_as_pinned(stored, copy, tmp_path):
    model = stored.load()
    if copy == "rewritten" and (REWRITTEN / stored.name).exists():
        model = elsewise.load(REWRITTEN / stored.name)
    elif copy != "stored":
        model.save(tmp_path)
        model = elsewise.load(tmp_path)
    for name, table in answers(model, stored):
        pinned = pl.read_csv(STORED / f"answers/{stored.name}.{name}.csv", schema=table.schema)
        numbers = pl.selectors.float()
        assert table.drop(numbers).equals(pinned.drop(numbers)), name
        np.testing.assert_allclose(
            table.select(numbers), pinned.select(numbers), 1e-5, stored.tolerance, err_msg=name
        )


def test_learned_states_are_drawn_where_they_were(tmp_path):
    stored = WORLDS[2]
    stored.load().forecast(stored.data, 20, out=tmp_path / "forecast.mp4")
    first = next(elsewise.read(tmp_path / "forecast.mp4").footage[0].frames((20, 24)))
    np.testing.assert_allclose(where_disc([first])[0] * [24, 20], np.array(PATH)[:, 20], atol=1)


def test_keypoints_are_drawn_as_they_were():
    model = WORLDS[4].load()
    states = model.whatif(BALLS, start=MOVED)["mean"].to_numpy().reshape(len(BALLS), -1)
    *_, last = model.fitted.parts.observation.render(states, MOVED)
    np.testing.assert_allclose(last, np.asarray(Image.open(STORED / "outcome.png"), float), atol=3)


def test_an_answer_becomes_a_pandas_frame():
    answer = WORLDS[0].load().forecast(WORLDS[0].data, 20, steps=3)
    frame = answer.to_pandas()
    assert frame.to_dict("list") == answer.table.to_dict(as_series=False)
    assert frame["step"].dtype.kind == "i" and frame["mean"].dtype.kind == "f"
