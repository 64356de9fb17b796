import shutil

import numpy as np
import polars as pl
import pytest

import elsewise
from elsewise.cli import main
from elsewise.sim import metrics
from tests.scenes import RATE, brief_training, disc, where_disc

pytestmark = pytest.mark.slow


def frames_of(path):
    footage = elsewise.read(path).footage[0]
    return np.stack([*footage.frames(footage.size)])


def matched(puck):
    """Return the names of the states that stand for x, y, vx and vy, and their correlations."""
    learned = puck.model.encode(puck.test).table.filter(pl.col("step") > 0)[puck.model.states]
    match = metrics.match_states(puck.states[:, 1:].reshape(-1, 4), learned.to_numpy())
    return [puck.model.states[k] for k in match.learned], match.correlation


@pytest.fixture(scope="module")
def named(puck, quick_fit):
    episode, step = np.arange(12), np.arange(12) * 3
    x, y = puck.fitted[episode, step, :2].T
    # One unit falls as its state rises, whichever sign the states took.
    table = pl.DataFrame({"Episode": episode, "Frame": step, "left (px)": 48 - x, "y [px]": y})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("elsewise.dynamics.mechanisms.fitting.MechanismFit.learn", lambda _: None)
        return elsewise.name(puck.model, table)


def test_positions_and_velocities_are_found_unaided(puck):
    assert len(puck.model.states) == 4
    assert np.abs(matched(puck)[1]).min() > 0.95


def test_the_graph_is_that_of_two_springs_with_one_pushed(puck):
    x, y, vx, vy = matched(puck)[0]
    edges = puck.model.graph().table.filter(pl.col("cause") != pl.col("effect"))
    expected = {(vx, x), (vy, y), (x, vx), (y, vy), ("push", vx)}
    assert set(edges.top_k(5, by="score")["cause", "effect"].rows()) == expected
    assert edges.filter(pl.col("effect").is_in([x, y])).height == 2


def test_states_depend_on_no_later_frame_but_the_first_has_the_rates_of_the_second(puck):
    frames = frames_of(puck.test / "0.mp4")
    whole, early = (puck.model.encode(f).table[:, 2:].to_numpy() for f in (frames, frames[:9]))
    assert whole.shape == (40, 4)
    assert early == pytest.approx(whole[:9])
    alone = puck.model.encode(frames[[0, 0]]).table[1, 2:].row(0)
    assert whole[0] == pytest.approx([*alone[:2], *whole[1, 2:]])


def test_encoding_does_not_depend_on_how_rows_are_batched(puck, monkeypatch):
    whole = puck.model.encode(puck.test).table
    monkeypatch.setattr("elsewise.observation.learned.encoder._CHUNK", 7)
    batched = puck.model.encode(puck.test).table
    assert batched.columns == ["episode", "step", *puck.model.states]
    assert batched[:, 2:].to_numpy() == pytest.approx(whole[:, 2:].to_numpy())


def test_a_saved_model_answers_alike_and_no_change_returns_the_recording(puck):
    loaded = elsewise.load(puck.root / "model")
    assert loaded.forecast(puck.test, 20).table.equals(puck.model.forecast(puck.test, 20).table)
    same = loaded.whatif(puck.test, 20).table
    assert same["mean"].equals(same["recorded"], check_names=False)


def test_named_states_are_in_the_users_units(puck, named):
    table = named.encode(puck.test).table.filter(pl.col("step") > 0)
    x, y, vx, vy = puck.states[:, 1:].reshape(-1, 4).T
    truth = {"left": 48 - x, "y": y, "left_rate": -vx * RATE, "y_rate": vy * RATE}
    for name, true in truth.items():
        assert np.sqrt(np.mean((table[name].to_numpy() - true) ** 2)) < 0.3 * true.std()
    assert "left_rate [px/s]" in named._report


def test_a_push_has_its_true_effect_in_the_users_units(puck, named):
    answer = named.whatif(puck.test, 20, steps=10, do="push+=1").table
    effect = answer.with_columns(effect=pl.col("mean") - pl.col("recorded")).filter(episode="0")
    place, speed, expected = 0.0, 0.0, []
    for _ in range(10):
        expected.append(-place)
        speed = 0.85 * speed - 0.06 * place + 0.5
        place += speed
    assert effect.filter(variable="left")["effect"].to_numpy() == pytest.approx(expected, abs=1)
    assert effect.filter(variable="y")["effect"].abs().max() < 1


def test_a_what_if_video_shows_the_change(puck, named, tmp_path):
    out = tmp_path / "answer.mp4"
    named.whatif(puck.test, 20, steps=8, do=["left=28", "y=17"], episode=1, out=out)
    frames = frames_of(out)
    assert frames.shape == (8, 40, 48, 3)
    assert where_disc(frames) * [48, 40] == pytest.approx(np.tile([20, 17], (8, 1)), abs=1.5)
    assert elsewise.read(out).layout.interval == pytest.approx(1 / RATE)


def test_a_model_of_columns_refuses_video(chain_model, tmp_path):
    with pytest.raises(elsewise.ElsewiseError, match="not fitted on frames"):
        chain_model.forecast("unread.csv", 20, out=tmp_path / "answer.gif")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.drop("step"), "names no step"),
        (lambda t: t.drop("episode"), "names no episode"),
        (lambda t: t.head(2), "at least 3 different"),
        (lambda t: t.with_columns(step=40), "row 0: 'step' should be a whole number from 0 to 39"),
        (lambda t: t.with_columns(episode=99), "names '99'"),
        (lambda t: t.with_columns(x=pl.col("episode") % 3), "does not follow"),
        (lambda t: t.rename({"x": "Push"}), "already uses 'Push'"),
    ],
)
def test_measurements_that_cannot_name_a_state_are_refused(puck, change, message):
    table = pl.DataFrame({"episode": range(20), "step": [5] * 20, "x": puck.fitted[:20, 5, 0]})
    with pytest.raises(elsewise.ElsewiseError, match=message):
        elsewise.name(puck.model, change(table))


def test_the_commands_name_and_encode(puck, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("elsewise.dynamics.mechanisms.fitting.MechanismFit.learn", lambda _: None)
    model = shutil.copytree(puck.root / "model", tmp_path / "model")
    lines = [f"00{k};9;{puck.states[k, 9, 0]:.2f};ok".replace(".", ",") for k in range(5)]
    (tmp_path / "ruler.csv").write_text("\n".join(["EPISODE;Step;<b>x (px);note", *lines]))
    main(["name", str(model), str(tmp_path / "ruler.csv"), "--data", str(puck.test)])
    # A bare video will do: the controls are not needed to see the states.
    main(["encode", str(model), str(puck.test / "3.mp4"), "--out", str(tmp_path / "states.csv")])
    found = pl.read_csv(tmp_path / "states.csv")["<b>x"].to_numpy()
    assert found == pytest.approx(puck.states[3, :, 0], abs=2)
    page = (model / "report.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;x_rate" in page
    assert "<b>x" not in page
    assert page.count("data:image/jpeg") == 28


def test_fine_tuning_keeps_the_states(puck, quick_fit):
    tuned = quick_fit(puck.test, init=puck.model)
    assert tuned.encode(puck.test).table.equals(puck.model.encode(puck.test).table)
    with pytest.raises(elsewise.ElsewiseError, match="Drop `states`"):
        quick_fit(puck.test, init=puck.model, states=3)


def test_logged_columns_stay_the_states_unless_frames_are_asked_for(puck, quick_fit):
    of_columns = quick_fit(puck.test, graph_only=True)
    assert of_columns.states == ["push"]
    assert of_columns.encode(puck.test / "log.csv").table.height == 200
    with brief_training(16):
        of_frames = quick_fit(puck.test, states=2, auxiliary="time,episode", graph_only=True)
    assert any("left out: 'push'" in warning for warning in of_frames.fitted.manifest.warnings)
    assert set(of_frames.fitted.manifest.perception.identification.auxiliaries) == {
        "time",
        "episode",
    }


def test_a_still_video_is_refused(quick_fit):
    with pytest.raises(elsewise.ElsewiseError, match="Nothing changes"):
        quick_fit(disc(np.full(150, 20), np.full(150, 20)), perception="video")


def test_motion_unlike_the_fitted_is_warned_of(puck):
    frames = disc(np.tile([14, 34], 3), np.tile([14, 26], 3))
    with pytest.warns(elsewise.ElsewiseWarning, match="far outside the range"):
        puck.model.encode(frames)
    assert not puck.model.encode(puck.test).warnings


def test_surplus_states_are_marked_and_cause_nothing(puck, quick_fit):
    with brief_training():
        model = quick_fit(puck.root / "train", controls="push", states=9)
    found = model.fitted.manifest.perception.identification
    spare = [
        name for name, check in zip(model.states, found.states, strict=True) if check.redundant
    ]
    assert len(model.states) == 9
    assert spare
    assert not model.graph().table["cause"].is_in(spare).any()
    claimed = model.graph().table.filter("selected", pl.col("cause") != pl.col("effect"))
    assert not claimed["effect"].is_in(spare).any()
    learned = model.encode(puck.test).table.filter(pl.col("step") > 0)[model.states].to_numpy()
    assert metrics.match_states(puck.states[:, 1:].reshape(-1, 4), learned).mcc > 0.9
    assert any(
        "plain features" in w for w in model.whatif(puck.test, 9, do=f"{spare[0]}=0").warnings
    )


def test_what_only_differs_between_episodes_is_no_state(quick_fit):
    rng, clips, places = np.random.default_rng(0), [], []
    for _ in range(10):
        place, speed, track = np.zeros(2), np.zeros(2), []
        for _ in range(120):
            speed = 0.9 * speed - [0.03, 0.1] * place + rng.normal(size=2) * [0.35, 0.55]
            track.append(place := place + speed)
        places.append(np.array(track) + np.array([24, 20]))
        frames = disc(*places[-1].T)
        # Each episode has its own light, and a green block that lies somewhere else.
        top, left = rng.integers(0, 30, 2)
        block = frames[:, top : top + 10, left : left + 10]
        block[block[..., 0] < 100] = 20, 200, 40
        clips.append((frames * rng.uniform(0.85, 1)).astype(np.uint8))
    with brief_training(210):
        model = quick_fit(clips[:8], states=4, graph_only=True)
    learned = model.encode(clips[8:]).table[model.states].to_numpy()
    assert metrics.match_states(np.vstack(places[8:]), learned).mcc > 0.9
