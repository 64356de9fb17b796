import json
import shutil
import subprocess
import sys
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

import elsewise
from elsewise import ElsewiseError
from elsewise.storage.codecs import encode
from elsewise.storage.legacy.upgrade import upgrade
from tests.model.copies import FORMATS, STORED
from tests.systems import chain

NEW = chain(seed=1, rows=60, episodes=2)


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


@pytest.mark.parametrize("name", FORMATS)
def test_every_model_is_written_as_format_7(name, tmp_path):
    elsewise.load(STORED / name).save(tmp_path)
    assert json.loads((tmp_path / "model.json").read_bytes())["format_version"] == 7


@pytest.mark.parametrize("name", FORMATS)
def test_the_parts_hold_every_stored_array(name):
    stored = elsewise.load(STORED / name).fitted
    arrays, again = encode(stored), encode(replace(stored, build=lambda: stored.parts))
    assert again.keys() == arrays.keys()
    for key, array in arrays.items():
        np.testing.assert_array_equal(np.ravel(again[key]), array.ravel(), key)


def test_the_upgrade_changes_nothing_that_it_is_given():
    text = (STORED / "format-4/model.json").read_bytes()
    manifest, arrays = json.loads(text), {"cody.weight": np.ones(2)}
    assert upgrade(manifest, arrays)[1]["objects.network.weight"] is arrays["cody.weight"]
    assert manifest == json.loads(text) and list(arrays) == ["cody.weight"]


def test_an_earlier_model_is_only_replaced_on_request(chain_model, saved, quick_fit):
    (saved / "notes.txt").write_text("mine")
    with pytest.raises(ElsewiseError, match="`overwrite=True`"):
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
    with pytest.raises(ElsewiseError, match="`graph_only=True`"):
        elsewise.fit(chain(), graph_only=True).forecast(NEW, 20)


def test_the_graph_of_a_saved_model_needs_no_torch(saved):
    script = (
        "import sys, elsewise; elsewise.load(sys.argv[1]).graph(); print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script, saved], text=True) == "False\n"
