"""Fits whose states are tracks."""

from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

import elsewise
from elsewise import ElsewiseError
from elsewise.recordings import write_video
from tests.stages import ball, film, swing, toss, wall
from tests.systems import edges

pytestmark = pytest.mark.slow


def record(folder, seeds, count=80):
    folder.mkdir()
    for seed in seeds:
        write_video(film(swing(count, seed)[0]), folder / f"{seed}.mp4", 10)
    pushes = (pl.DataFrame({"episode": seed, "push": swing(count, seed)[1]}) for seed in seeds)
    pl.concat(pushes).write_csv(folder / "pushes.csv")
    return folder


@pytest.fixture(scope="module")
def spring(quick_fit, tmp_path_factory):
    root = tmp_path_factory.mktemp("spring")
    options = {"controls": "push", "point": "ball=64,48", "scale": "0,0,100,0=1"}
    quick_fit(record(root / "fitted", range(3)), out=root / "model", **options)
    return SimpleNamespace(
        model=elsewise.load(root / "model"), new=record(root / "new", [7]), root=root
    )


def test_a_clip_gives_metres_a_graph_and_a_whatif_over_new_video(spring):
    model = spring.model
    assert model.states == ["ball.x"] and ("push", "ball.x") in edges(model)
    path = swing(80, 7)[0]
    # Video keeps colour at half width, which shifts a red thing's middle.
    missed = model.encode(spring.new)["ball.x"].to_numpy() - path[:, 0] / 100
    assert abs(missed.mean()) < 0.006 and missed.std() < 0.002
    answer = model.whatif(spring.new, 20, do="push+=1", out=(video := spring.root / "answer.mp4"))
    moved = (answer["mean"] - answer["recorded"])[-1]
    assert moved == pytest.approx(1.5 / 0.1 / 100, rel=0.1) and answer["unit"][0] == "m"
    *_, last = (footage := elsewise.read(video).footage[0]).frames(footage.size)
    for x in path[-1, 0], path[-1, 0] + 15:
        np.testing.assert_allclose(last[45, round(x)], (230, 40, 30), atol=25)
    assert "Check below that each is one thing" in (spring.root / "model/report.html").read_text()


def test_a_bead_stays_on_its_wire_in_a_whatif(quick_fit):
    x = swing(120)[0][:, 0]
    model = quick_fit(frames := film(np.c_[x, 70 - (x - 64) ** 2 / 20]))
    assert model.states == ["object_0.x"] and "object_0.y" in model.encode(frames).table
    assert model.graph()["cause", "effect", "kind"].row(0) == (
        "object_0.x",
        "object_0.y",
        "constraint",
    )
    answer = model.whatif(frames, 50, steps=20, do="object_0.x=80@50:53").table
    assert (
        answer.select((pl.col("low") <= pl.col("mean")) & (pl.col("mean") <= pl.col("high")))
        .to_series()
        .all()
    )
    x, y = answer["mean"].to_numpy().reshape(-1, 2).T
    np.testing.assert_allclose(y, 70 - (x - 64) ** 2 / 20, atol=1)


def test_a_toss_of_twelve_frames_is_fitted_and_forecast(quick_fit):
    model = quick_fit(frames := film(toss()))
    assert "too few to learn what causes what" in " ".join(model.fitted.manifest.warnings)
    ahead = model.forecast(frames, 8, steps=8)["mean"].to_numpy().reshape(-1, 2)
    np.testing.assert_allclose(ahead, toss(16)[8:], atol=1.5)


def test_a_thing_that_is_hidden_in_all_held_out_frames_is_fitted(quick_fit):
    frames = film(path := swing(100)[0])
    frames[38:62] = wall()
    model = quick_fit(frames, point="ball=64,48")
    assert model.encode(frames)["ball.x"][38:62].is_null().all()
    assert model.forecast(frames, 90, steps=1)["mean"][0] == pytest.approx(path[90, 0], abs=5)


def test_a_model_that_misses_a_moving_part_is_never_called_usable(quick_fit):
    frames = film(swing(60)[0])
    for frame, place in zip(frames, swing(60, 1)[0] - [0, 30], strict=True):
        ball(frame, place, (20, 220, 40))
    verdict = quick_fit(frames, point="red=64,48").report(frames).table
    assert verdict["topic"][0] == "The tracks" and "trust" not in verdict["level"]


def test_what_has_no_shape_joins_the_tracks_as_components(quick_fit, tmp_path):
    frames, glow = film(swing(90)[0]), swing(90, 1)[0][:, 0] - 64
    frames[:, 70:] = (
        frames[:, 70:] + 5 * glow[:, None, None, None] * np.sin(np.arange(128) / 5)[:, None]
    ).clip(0, 255)
    quick_fit(frames, out=tmp_path)
    found = elsewise.load(tmp_path).encode(frames[::-1])
    assert abs(np.corrcoef(found["rest_0"], glow[::-1])[0, 1]) > 0.97
    np.testing.assert_allclose(found["object_0.x"], swing(90)[0][::-1, 0], atol=0.6)


def test_options_of_learned_states_do_not_go_with_tracks():
    with pytest.raises(ElsewiseError, match="`states` does not go with `perception='tracks'`"):
        elsewise.fit(film(toss()), point="it=15,70", states=2)
