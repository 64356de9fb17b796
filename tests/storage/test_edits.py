"""A model.json that no longer fits its weights is refused, whenever the model was saved."""

import json
import re
import shutil
from functools import reduce

import pytest

import elsewise
from elsewise import ElsewiseError
from elsewise.storage.codecs import decode, encode
from elsewise.storage.legacy.consistency import misfits
from tests.model.copies import FORMATS, STORED
from tests.systems import chain

COLUMN = {"name": "extra", "role": "state", "wraps": None, "categories": []}
OF_COLUMNS = [
    ("layout.columns", lambda own: own[1:]),
    ("layout.columns", lambda own: [COLUMN, *own]),
    ("layout.columns.0.role", lambda _: "control"),
    ("layout.columns.0.wraps", lambda _: [0, 360]),
]
OF_SCALING = [
    ("scaling.variables", lambda own: own[:-1]),
    ("scaling.variables", lambda own: own[::-1]),
    ("scaling.variables.0.centre", lambda own: own + 0.5),
    ("scaling.variables.0.scale", lambda own: own * 1.5),
    ("scaling.variables.0.scale", lambda own: own / 2),
    ("dynamics", lambda _: None),
]
EDITS = {
    "format-1": [
        *OF_COLUMNS,
        *OF_SCALING,
        ("layout.columns", lambda own: [own[1], own[0], own[2]]),
        ("layout.columns.2.role", lambda _: "state"),
        ("dynamics.slots", lambda own: own - 1),
        ("dynamics.warmup", lambda _: 0),
        ("settings.lags", lambda _: 7),
    ],
    "format-2-channels": [
        *OF_COLUMNS,
        *OF_SCALING,
        ("perception", lambda _: None),
        ("perception.source.columns", lambda own: own[1:]),
    ],
    "format-2-video": [*OF_COLUMNS, *OF_SCALING, ("perception.backbone.size", lambda _: [8, 8])],
    "format-3": [
        *OF_COLUMNS,
        *OF_SCALING,
        ("layout.columns", lambda own: own[::-1]),
        ("hidden.causes", lambda own: own[:1]),
        ("hidden.n_parameters", lambda _: 2),
        ("dynamics.kind", lambda _: "mechanisms"),
    ],
    "format-4": [
        *OF_COLUMNS,
        ("scaling.variables.0.scale", lambda own: own * 10),
        ("keypoints.kinds", lambda own: own[:1]),
        ("keypoints.size", lambda own: own[::-1]),
        *((f"keypoints.recipe.{size}", lambda own: own * 2) for size in ("width", "units")),
    ],
    "format-5": [
        *OF_COLUMNS,
        ("layout.columns", lambda own: own[:-1]),
        ("interface.scaling.variables.0.centre", lambda _: 0),
        ("settings.mode", lambda _: "policy"),
        ("settings.denoiser", lambda _: "unet"),
        ("settings.goal", lambda _: ["level"]),
        *(
            (f"settings.{size}", lambda own: own + 1)
            for size in ("horizon", "history", "context", "units", "width", "layers")
        ),
    ],
    "format-7": [*OF_COLUMNS, *OF_SCALING],
    "format-7-autoregression": [*OF_COLUMNS, *OF_SCALING],
    "format-7-coefficients": [("hidden", lambda _: None), ("hidden.n_parameters", lambda _: 2)],
    "format-7-varying": [("hidden", lambda _: None), ("hidden.n_parameters", lambda _: 2)],
    "format-7-tracks": [
        ("observation.metres", lambda _: 0.01),
        ("observation.kept", lambda _: [1]),
    ],
    "format-7-sensors": [("sensors", lambda _: None), ("sensors.clock.span", lambda own: own * 2)],
    "format-6": [
        ("actions", lambda own: own[1:]),
        ("actions", lambda own: [own[1], own[0], *own[2:]]),
        ("settings.pooling", lambda _: "global"),
    ],
}


@pytest.fixture(params=["stored", "saved"])
def copy(request, tmp_path):
    def copy(name):
        if request.param == "stored":
            return shutil.copytree(STORED / name, tmp_path / name)
        elsewise.load(STORED / name).save(tmp_path / name)
        return tmp_path / name

    return copy


def edited(text, field, change):
    *way, last = (int(key) if key.isdigit() else key for key in field.split("."))
    holder = reduce(lambda own, key: own[key], way, whole := json.loads(text))
    holder[last] = change(holder[last])
    return json.dumps(whole)


@pytest.mark.parametrize("name", FORMATS)
def test_an_edit_that_does_not_fit_is_refused(copy, name):
    path = copy(name) / "model.json"
    text, passed = path.read_text(), []
    for field, change in EDITS[name]:
        if json.loads(text)["format_version"] == 7:
            field = re.sub("^(perception|keypoints)", "observation", field)
            change = (lambda _: {"kind": "columns"}) if field == "observation" else change
        path.write_text(edited(text, field, change))
        try:
            elsewise.load(path.parent)
            passed.append(field)
        except ElsewiseError as error:
            assert f"{path} no longer fits its weights" in str(error)
    assert passed == []


@pytest.mark.parametrize("name", FORMATS)
def test_another_spelling_of_the_same_json_opens(copy, name):
    path = copy(name) / "model.json"
    text = json.dumps(json.loads(path.read_text()), indent=4, sort_keys=True)
    path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    opened, stored = (
        elsewise.load(folder).fitted.manifest for folder in (path.parent, STORED / name)
    )
    assert opened == stored


def numbers_and_names(own, field=""):
    if isinstance(own, dict | list):
        for key, part in own.items() if isinstance(own, dict) else enumerate(own):
            yield from numbers_and_names(part, f"{field}.{key}".lstrip("."))
    elif isinstance(own, float) or field.endswith(".name"):
        yield field


@pytest.mark.parametrize("name", ["format-1", "format-5", "format-6"])
def test_a_saved_model_names_whichever_field_was_changed(tmp_path, name):
    elsewise.load(STORED / name).save(tmp_path)
    text = (tmp_path / "model.json").read_text()
    fields = list(numbers_and_names(json.loads(text)))
    assert fields
    for field in fields:
        changed = edited(text, field, lambda own: own + ("x" if isinstance(own, str) else 1e-6))
        (tmp_path / "model.json").write_text(changed)
        with pytest.raises(ElsewiseError, match=re.escape(f"its weights: {field} is")):
            elsewise.load(tmp_path)


def test_a_backbones_folder_may_be_corrected(copy):
    path = copy("format-6") / "model.json"
    path.write_text(edited(path.read_text(), "backbone.source", lambda _: "/moved"))
    assert elsewise.load(path.parent).fitted.manifest.backbone.source == "/moved"


def test_sizes_that_only_a_network_shows_are_refused_when_it_is_built():
    stored = elsewise.load(STORED / "format-5")
    settings = stored.fitted.manifest.settings.model_copy(update={"units": 20})
    manifest = stored.fitted.manifest.model_copy(update={"settings": settings})
    planner = elsewise.Planner(decode(manifest, encode(stored.fitted)))
    with pytest.raises(ElsewiseError, match="no longer fits its weights"):
        planner.act([100.0])


@pytest.mark.slow
def test_gaps_and_fine_tuning_are_not_taken_for_edits(quick_fit):
    log = chain(rows=150)
    holed = log.with_columns(
        log["b"].clone().scatter([log["a"].arg_min(), log["a"].arg_max()], None)
    )
    model = quick_fit(holed.with_columns(still=3.0), controls="u,v", lags=3)
    tuned = quick_fit(chain(seed=1, gain=2.0, rows=150).with_columns(still=3.0), init=model)
    for own in model.fitted, tuned.fitted:
        arrays = {name.removeprefix("mechanisms."): x for name, x in encode(own).items()}
        assert [*misfits(own.manifest, arrays)] == []
