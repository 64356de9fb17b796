import json
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import polars as pl
import pytest
from PIL import Image

import elsewise
from elsewise import ElsewiseError
from tests.billiards import draw, roll
from tests.scenes import disc, where_disc
from tests.systems import chain

NEW = chain(seed=1, rows=60, episodes=2)
STORED = Path(__file__).parent / "stored"


def answers(model):
    return [
        model.graph(all=True).table,
        model.forecast(NEW, 20).table,
        model.whatif(NEW, 20, do="u+=1").table,
        model.check(NEW).table,
    ]


@pytest.fixture
def saved(chain_model, tmp_path):
    chain_model.save(tmp_path / "model")
    return tmp_path / "model"


def test_saving_and_loading_changes_no_answer(chain_model, saved):
    for before, after in zip(answers(chain_model), answers(elsewise.load(saved)), strict=True):
        assert before.equals(after)
    assert sorted(file.suffix for file in saved.iterdir()) == [".html", ".json", ".safetensors"]


def test_a_model_of_format_1_still_gives_its_answers():
    model, data = elsewise.load(STORED / "format-1"), STORED / "data.csv"
    assert "memory" in repr(model)
    for name, answer in (
        ("forecast", model.forecast(data, 20)),
        ("whatif", model.whatif(data, 20, do="u+=0.5")),
    ):
        expected = pl.read_csv(STORED / f"{name}.csv")
        np.testing.assert_allclose(answer["mean"], expected["mean"], atol=1e-6)


def test_models_of_format_2_still_give_their_answers(tmp_path):
    time = np.arange(25)
    x, y = 12 + 3 * np.sin(time / 4), 10 + 2 * np.cos(time / 3)
    for name, data in ("channels", STORED / "channels.csv"), ("video", disc(x, y, size=(20, 24))):
        answer = elsewise.load(STORED / f"format-2-{name}").forecast(data, 20)
        expected = pl.read_csv(STORED / f"forecast-{name}.csv")
        np.testing.assert_allclose(answer["mean"], expected["mean"], atol=0.02)
    answer.save(tmp_path / "forecast.mp4")
    first = next(elsewise.read(tmp_path / "forecast.mp4").footage[0].frames((20, 24)))
    np.testing.assert_allclose(where_disc([first])[0] * [24, 20], [x[20], y[20]], atol=1)


def test_a_model_of_format_3_still_gives_its_answers():
    model, data = elsewise.load(STORED / "format-3"), STORED / "drives.csv"
    for name, answer in (
        ("parameters", model.parameters(data, spread=True)),
        ("context", model.context(data, online=True)),
        ("forecast-hidden", model.forecast(data, 20)),
        ("whatif-hidden", model.whatif(data, 20, do=["parameter_0=episode:1", "context_0+=1"])),
    ):
        expected = pl.read_csv(STORED / f"{name}.csv").select(pl.selectors.float())
        np.testing.assert_allclose(answer.table[expected.columns], expected, atol=1e-3)


def test_a_model_of_format_4_still_gives_its_answers():
    model = elsewise.load(STORED / "format-4")
    observed, start = draw(roll(10, 22, 8, 1.2, True)), draw(roll(10, 24, 15, 1.2, True))[0]
    outcome = model.whatif(observed, start=start)
    for name, answer in (
        ("parameters-keypoints", model.parameters(observed)),
        ("forecast-keypoints", model.forecast(observed, 10)),
        ("whatif-keypoints", outcome),
    ):
        expected = pl.read_csv(STORED / f"{name}.csv").select(pl.selectors.float())
        np.testing.assert_allclose(answer.table[expected.columns], expected, atol=0.02)
    *_, last = outcome._film.draw(outcome["mean"].to_numpy().reshape(len(observed), -1))
    np.testing.assert_allclose(last, np.asarray(Image.open(STORED / "outcome.png"), float), atol=3)


def test_a_model_of_columns_is_still_written_as_format_1(saved):
    new, old = (json.loads((f / "model.json").read_bytes()) for f in (saved, STORED / "format-1"))
    assert new["format_version"] == 1
    assert (new.keys(), new["layout"].keys()) == (old.keys(), old["layout"].keys())


def test_an_earlier_model_is_only_replaced_on_request(chain_model, saved, quick_fit):
    (saved / "notes.txt").write_text("mine")
    with pytest.raises(ElsewiseError, match="--overwrite"):
        elsewise.fit(chain(), out=saved)
    with pytest.raises(ElsewiseError, match="lacks"):
        elsewise.fit(chain(), out=saved, controls="w", overwrite=True)
    assert repr(elsewise.load(saved)) == repr(chain_model)
    quick_fit(chain(), out=saved, overwrite=True)
    assert not elsewise.load(saved).controls
    assert len(list(saved.glob("weights*"))) == 1 and (saved / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("failing", [0, 1])
def test_a_save_that_fails_leaves_the_earlier_model_whole(chain_model, saved, quick_fit, failing):
    other, page = quick_fit(chain(), graph_only=True), (saved / "report.html").read_bytes()
    syncs = [*[None] * failing, OSError(28, "No space left on device")]
    with mock.patch("os.fsync", side_effect=syncs), pytest.raises(ElsewiseError, match="No space"):
        other.save(saved, overwrite=True)
    assert answers(elsewise.load(saved))[1].equals(answers(chain_model)[1])
    assert (saved / "report.html").read_bytes() == page


def edit(folder, **fields):
    path = folder / "model.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (shutil.rmtree, "is not a model"),
        (lambda folder: (folder / "model.json").write_text("{"), "damaged"),
        (lambda folder: (folder / "model.json").write_text("[]"), "damaged"),
        (lambda folder: next(folder.glob("weights*")).write_bytes(b"cut"), "not as it was saved"),
        (lambda folder: next(folder.glob("weights*")).unlink(), "damaged"),
        (lambda folder: edit(folder, rows="many"), "rows"),
        (lambda folder: edit(folder, format_version=99), "Upgrade elsewise"),
    ],
)
def test_a_damaged_or_newer_folder_gets_a_message(saved, damage, message):
    damage(saved)
    with pytest.raises(ElsewiseError, match=message):
        elsewise.load(saved)


def test_a_graph_only_model_refuses_queries():
    with pytest.raises(ElsewiseError, match="--graph-only"):
        elsewise.fit(chain(), graph_only=True).forecast(NEW, 20)


def test_the_graph_of_a_saved_model_needs_no_torch(saved):
    script = (
        "import sys, elsewise; elsewise.load(sys.argv[1]).graph(); print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script, saved], text=True) == "False\n"
