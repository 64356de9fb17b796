import json
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from PIL import Image

import elsewise
from elsewise import ElsewiseError
from elsewise.cli import main
from elsewise.model.actions import classify
from elsewise.recordings import write_video
from elsewise.recordings.pairs import read_pairs
from elsewise.storage.codecs import decode, encode
from tests import shapes
from tests.scenes import shortened

pytestmark = pytest.mark.slow

STORED = Path(__file__).parents[1] / "model/stored"
SCRIPT = [("none", 15), ("grow", 8), ("none", 20), ("light", 10), ("none", 14), ("shrink", 8)]


def test_held_out_actions_are_named_placed_and_told_from_none(named):
    answer = named.model.predict(named.test, where=True).table
    assert answer.columns == ["before", "after", "action", "confidence", "x", "y"]
    right = (answer["action"] == named.table["action"]).to_numpy()
    assert right.mean() > 0.9 and abs(answer["confidence"].mean() - right.mean()) < 0.1
    still = (named.table["action"] == "none").to_numpy()
    assert right[still].all() and answer["x"].filter(still).is_null().all()
    distance = (answer["x", "y"] - named.table["x", "y"]).to_numpy()
    assert np.nanmedian(np.hypot(*distance.T)) < 0.2
    scores = {row[0]: row[1:] for row in elsewise.score(named.model, named.test).table.rows()}
    assert scores["accuracy"] == pytest.approx((right.mean(), 1 / 6))


def test_swapped_pictures_give_the_opposite_embedding_and_action(named):
    table = named.table.with_columns(pl.col("before", "after").str.replace("^", f"{named.test}/"))
    swapped = table.rename({"before": "after", "after": "before"})
    there, back = (named.model.embed(t).table[:, 2:].to_numpy() for t in (table, swapped))
    assert there == pytest.approx(-back, abs=1e-5) and np.abs(there).max() > 0.01
    reverse = {"grow": "shrink", "shrink": "grow", "light": "dim", "dim": "light"}
    assert (named.model.predict(swapped)["action"] == table["action"].replace(reverse)).mean() > 0.9
    cosines, place = (
        named.model.fitted.manifest.training.unfamiliar.cosines,
        named.model.actions.index,
    )
    assert all(cosines[place(a)][place(b)] < -0.8 for a, b in reverse.items())


def test_the_most_similar_pairs_show_the_same_action(named):
    ends = {side: named.test / named.table[side][2] for side in ("before", "after")}
    found = named.model.similar(named.test, top=8, **ends).table
    assert found.row(0)[:2] == named.table.row(2)[:2] and found["similarity"][0] > 0.9999
    assert found["action"].to_list() == ["light"] * 8
    assert found["similarity"].is_sorted(descending=True)
    with pytest.raises(ElsewiseError, match="`after`: there is no picture"):
        named.model.similar(named.test, before=ends["before"], after="lost.png")


def test_a_scan_times_each_action_and_serves_as_controls(named, quick_fit, tmp_path, capsys):
    videos, log = tmp_path / "videos", tmp_path / "log.csv"
    for seed in range(3):
        write_video(
            shapes.film([*SCRIPT, ("none", 10)], seed), videos / f"{seed}.mp4", 10, quality=2
        )
    events = named.model.scan(videos, events=True).table
    assert events["action"].to_list() == ["grow", "light", "shrink"] * 3
    true = np.tile([[1.5, 2.3], [4.3, 5.3], [6.7, 7.5]], (3, 1))
    assert events["start", "end"].to_numpy() == pytest.approx(true, abs=0.45)
    main(["actions", "scan", str(named.root / "model"), str(videos), f"--out={log}"])
    episodes = elsewise.read(videos, log, controls="action")
    assert episodes.layout.columns[0].categories == ("grow", "light", "none", "shrink")
    assert [len(film) for film in episodes.footage] == [85] * 3 and len(episodes.values) == 255
    assert episodes.values[[5, 19, 48, 71], 0].tolist() == [2, 0, 1, 3]
    assert named.model.scan(shapes.film([("none", 30)]), fps=10, events=True).table.is_empty()


def test_the_commands_answer_as_the_fitted_model_does(named, tmp_path, capsys):
    folder, out = str(named.root / "model"), tmp_path / "named.csv"
    main(["actions", "predict", folder, str(named.test / "pairs.csv"), "--out", str(out)])
    written, direct = pl.read_csv(out), named.model.predict(named.test).table
    assert written.drop("confidence").equals(direct.drop("confidence"))
    assert written["confidence"].to_numpy() == pytest.approx(direct["confidence"].to_numpy())
    for command, message in {
        ("graph", folder): "a model of actions",
        ("actions", "embed", str(STORED / "format-1"), str(named.test)): "`elsewise actions fit`",
        ("actions", "fit", str(named.test), "--out", folder): "--overwrite",
    }.items():
        with pytest.raises(SystemExit, match="2"):
            main(command)
        assert message in capsys.readouterr().err


def test_the_report_shows_both_trials_and_keeps_labels_as_text(named, tmp_path):
    page = (named.root / "model/report.html").read_text()
    assert all(part in page for part in ("Held-out pairs", "a second model", "grow and shrink"))
    table = shapes.photograph(tmp_path, 12, actions=("grow", "dim"))
    table.with_columns(pl.col("action").replace("dim", "<b>x")).write_csv(tmp_path / "pairs.csv")
    with shortened(0.05), pytest.warns(elsewise.ElsewiseWarning, match="Fewer than 10"):
        model = elsewise.actions.fit(tmp_path, **shapes.SMALL)
    assert "&lt;b&gt;x" in model._report and "<b>x" not in model._report
    assert model.fitted.manifest.training.familiar.pairs == 12


def test_a_large_change_of_no_known_kind_is_not_none(named, tmp_path):
    pairs = named.table.head(30).select(
        pl.col("before", "after").str.replace("^", f"{named.test}/")
    )
    noise = np.random.default_rng(0).integers(0, 255, (4, 4, 3), np.uint8)
    Image.fromarray(noise).resize((56, 56)).save(other := tmp_path / "other.png")
    assert "none" not in named.model.predict(pairs.with_columns(after=pl.lit(str(other))))["action"]


def test_split_pairs_have_no_say_in_the_model(named, tmp_path):
    shutil.copytree(named.test, tmp_path / "pairs")
    with shortened(0.1):
        first = elsewise.actions.fit(tmp_path / "pairs", split="systematic", **shapes.SMALL)
        held = pl.col("object").is_in(first.fitted.manifest.training.unfamiliar.held_out)
        wrong = pl.when(held).then(pl.lit("dim")).otherwise("action").alias("action")
        named.table.with_columns(wrong).write_csv(tmp_path / "pairs/pairs.csv")
        second = elsewise.actions.fit(tmp_path / "pairs", split="systematic", **shapes.SMALL)
    assert all(
        np.array_equal(array, encode(second.fitted)[key])
        for key, array in encode(first.fitted).items()
    )
    assert first.fitted.manifest.training.temperature == second.fitted.manifest.training.temperature


def test_a_capped_fit_answers_and_resumes_to_the_unbroken_one(named, tmp_path):
    options = shapes.SMALL | {"out": tmp_path / "model"}
    with shortened(0.1):
        with pytest.warns(elsewise.ElsewiseWarning, match="`minutes` cap"):
            capped = elsewise.actions.fit(named.test, minutes=1e-6, **options)
        assert len(capped.predict(named.test)) == 120
        resumed = elsewise.actions.fit(named.test, resume=True, **options)
        whole = elsewise.actions.fit(named.test, **shapes.SMALL)
    assert resumed.embed(named.test).table.equals(whole.embed(named.test).table)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pooling": "global"}, "Leave `patches` out"),
        ({"finetune": 1}, "nothing to fine-tune"),
        ({"finetune": "some"}, "`finetune`"),
        ({"backbone": "flow"}, "actions need patches"),
        ({"split": "random"}, "`split`"),
        ({"device": "abacus"}, "`device="),
    ],
)
def test_a_wrong_option_is_named(named, options, message):
    with pytest.raises(ElsewiseError, match=message):
        elsewise.actions.fit(named.test, **shapes.SMALL | options)


@pytest.mark.parametrize(
    ("kind", "options"),
    [("Dinov2", {"finetune": 1}), ("ViTMAE", {"pooling": "global"}), ("CLIP", {"finetune": "all"})],
)
def test_each_transformer_gives_a_model_that_loads_as_it_was_tuned(named, tmp_path, kind, options):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 16}
    config = sizes | {"num_hidden_layers": 4, "patch_size": 8, "image_size": 32}
    config = {"vision_config": config, "text_config": sizes} if kind == "CLIP" else config
    torch.manual_seed(0)
    network = getattr(transformers, f"{kind}Model")(
        getattr(transformers, f"{kind}Config")(**config)
    )
    network.save_pretrained(tmp_path / "backbone")
    with shortened(0.15):
        model = elsewise.actions.fit(
            named.test, backbone=str(tmp_path / "backbone"), size=24, out=tmp_path / "m", **options
        )
    loaded = elsewise.load(tmp_path / "m")
    embeddings = loaded.embed(named.test).table[:, 2:].to_numpy()
    assert np.abs(embeddings[5::6]).max() < 1e-6 < np.abs(embeddings[::6]).max(1).min()
    np.testing.assert_allclose(model.embed(named.test).table[:, 2:], embeddings, atol=1e-5)
    blocks = {name.split(".")[1] for name in encode(model.fitted) if name.startswith("tuned.")}
    assert blocks == {1: {"1"}, "all": {"0", "1"}, None: set()}[options.get("finetune")]
    if blocks:
        frozen = {
            k: array for k, array in encode(model.fitted).items() if not k.startswith("tuned.")
        }
        other = elsewise.ActionModel(decode(model.fitted.manifest, frozen)).embed(named.test)
        assert np.abs(other.table[:, 2:].to_numpy() - embeddings).max() > 1e-6


@pytest.mark.parametrize(("folder", "version"), [("format-6", 6), ("in-format-7/format-6", 7)])
def test_the_stored_model_gives_its_stored_answers(folder, version):
    assert json.loads((STORED / folder / "model.json").read_bytes())["format_version"] == version
    answer = elsewise.load(STORED / folder).predict(STORED / "pairs").table
    stored = pl.read_csv(STORED / "pairs/pairs.csv")
    assert answer["action"].equals(stored["action"])
    assert answer["confidence"].to_numpy() == pytest.approx(stored["confidence"], abs=1e-3)


def test_one_label_alone_and_labels_that_never_repeat_are_refused(named):
    table = named.table.with_columns(
        (f"{named.test}/" + pl.col(side)).alias(side) for side in ("before", "after")
    )
    with pytest.raises(ElsewiseError, match=r"All training pairs .* show 'light'"):
        elsewise.actions.fit(table.filter(action="light"), backbone="pixels")
    with pytest.raises(ElsewiseError, match="shows no action twice"):
        elsewise.actions.fit(table.unique("action"), backbone="pixels")


def test_sparsity_keeps_the_evidence_to_few_patches_where_all_of_them_change(tmp_path):
    rng, table = np.random.default_rng(0), shapes.photograph(tmp_path, 560)
    for name in table["after"]:
        tint = rng.integers(0, 60, (4, 4, 3)).repeat(14, axis=0).repeat(14, axis=1)
        picture = np.asarray(Image.open(tmp_path / name)) + tint
        Image.fromarray(picture.clip(0, 255).astype(np.uint8)).save(tmp_path / name)
    table = table.select(pl.col("before", "after").str.replace("^", f"{tmp_path}/"), "action")

    def in_two_patches(sparsity):
        model = elsewise.actions.fit(table[:460], backbone="pixels", size=56, sparsity=sparsity)
        evidence = classify(model.fitted, read_pairs(table[460:], False))[1].evidence
        sizes = np.sort(abs(evidence).reshape(100, -1))
        return np.mean(sizes[:, -2:].sum(axis=1) / sizes.sum(axis=1))

    assert in_two_patches(1) > 1.3 * in_two_patches(0)
