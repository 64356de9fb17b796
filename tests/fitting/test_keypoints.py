import shutil
from unittest import mock

import numpy as np
import polars as pl
import pytest
from PIL import Image

import elsewise
from elsewise import ElsewiseError
from elsewise.cli import main
from elsewise.core.settings import Settings
from elsewise.fitting.holding_out import held_rows
from elsewise.recordings import write_video
from elsewise.sim.scoring.video_cases import frames_of
from elsewise.storage.codecs import decode, encode
from tests.billiards import RATE, RED, SIZE, STEPS, brief_keypoints, draw, roll

pytestmark = pytest.mark.slow

NUMBERS = 5
BRIEFEST = {"picture_steps": 8, "motion_steps": (3, 2, 2)}


def order(model):
    """Return the keypoints of red and of blue."""
    return np.argsort([-kind.colour[0] for kind in model.fitted.manifest.keypoints.kinds])


def places(model, values):
    return np.asarray(values).reshape(-1, 2, NUMBERS)[:, order(model), :2]


def ask(billiards, number, **options):
    options = {"start": draw(billiards.truth[number].changed[:1])[0]} | options
    return billiards.model.whatif(billiards.test / f"{number}/ab/rgb.mp4", **options)


def test_pairs_are_fitted_with_keypoints_that_follow_the_balls(billiards):
    model, truth = billiards.model, billiards.truth[0]
    table = model.encode(billiards.test / "0/ab/rgb.mp4").table
    assert table.columns == ["episode", "step", *(f"state_{k}" for k in range(2 * NUMBERS))]
    assert np.abs(places(model, table[:, 2:]) - truth.observed).max() < 0.7
    assert "2 keypoints" in repr(model)


def test_another_start_gives_its_own_outcome(billiards):
    ours, observed, still = [], [], []
    for number, truth in enumerate(billiards.truth):
        predicted = places(billiards.model, ask(billiards, number)["mean"])
        for errors, guess in (
            (ours, predicted),
            (observed, truth.observed),
            (still, truth.changed[0]),
        ):
            errors.append(np.nanmean(np.linalg.norm(guess - truth.changed, axis=2)))
    assert np.mean(ours) < 0.3 * min(np.mean(observed), np.mean(still))


def test_an_unchanged_start_gives_the_recording(billiards):
    answer = ask(billiards, 0, start=billiards.test / "0/ab/rgb.mp4")
    assert answer["mean"].to_numpy() == pytest.approx(answer["recorded"].to_numpy(), abs=1e-3)


def test_a_removed_ball_stays_away(billiards):
    states = ask(billiards, 3)["mean"].to_numpy().reshape(STEPS, 2, NUMBERS)
    assert states[:, order(billiards.model), 2].round().tolist() == [[1, 0]] * STEPS


def test_what_does_not_move_is_drawn_as_it_was_at_any_size(billiards):
    tracker, rng = billiards.model.fitted.parts.observation, np.random.default_rng(0)
    large = draw(billiards.truth[0].observed[:1])[0].repeat(3, 0).repeat(3, 1)
    large += rng.integers(0, 8, large.shape, np.uint8)
    assert np.array_equal(tracker.draw(tracker.track([large]), large)[0], large)


def test_the_parameters_hold_the_mass_and_the_first_velocity(billiards):
    table = billiards.model.parameters(billiards.test).table
    assert table.columns == ["episode", *(f"parameter_{k}" for k in range(6))]
    rows = table.rows_by_key("episode", unique=True)
    values = np.array([rows[f"{number}/ab"] for number in range(len(billiards.truth))])
    heavy = [truth.heavy for truth in billiards.truth]
    speed = [truth.observed[1, 0, 0] - truth.observed[0, 0, 0] for truth in billiards.truth]
    assert max(abs(np.corrcoef(own, heavy)[0, 1]) for own in values.T[:2]) > 0.9
    assert np.corrcoef(values[:, 2 + 2 * order(billiards.model)[0]], speed)[0, 1] > 0.8


def test_a_borrowed_mass_turns_the_red_ball_round(billiards):
    kept = [number for number in range(len(billiards.truth)) if number % 4 != 3]
    light, heavy = (
        next(k for k in kept if billiards.truth[k].heavy == own) for own in (False, True)
    )
    options = {"start": billiards.test / f"{light}/ab/rgb.mp4", "episode": f"{light}/ab"}
    last_steps = []
    for lender in (light, heavy):
        do = [f"parameter_{k}=episode:{lender}/ab" for k in range(2)]
        answer = billiards.model.whatif(billiards.test, do=do, **options)
        last_steps.append(np.diff(places(billiards.model, answer["mean"])[-2:, 0, 0]).item())
    assert last_steps[0] > 0 > last_steps[1]


def test_the_command_writes_the_video_at_the_size_and_rate_given(billiards, tmp_path):
    truth, out = billiards.truth[0], tmp_path / "outcome.mp4"
    big = {
        name: draw(run).repeat(3, 1).repeat(3, 2) for name, run in zip("ac", truth[1:], strict=True)
    }
    write_video(big["a"], observed := tmp_path / "observed.mp4", RATE)
    Image.fromarray(big["c"][0]).save(start := tmp_path / "changed.png")
    words = ["whatif", billiards.root / "model", observed, "--start", start, "--out", out]
    main(list(map(str, words)))
    written = elsewise.read(out)
    frames = frames_of(written.footage[0]).astype(float)
    assert (frames.shape, written.layout.interval) == (big["c"].shape, pytest.approx(1 / RATE))
    errors = [
        np.square(own - big["c"]).mean() for own in (frames, big["a"] * 1.0, big["c"][:1] * 1.0)
    ]
    assert errors[0] < 0.6 * min(errors[1:])


def test_forecasts_and_the_other_questions_work_on_keypoints(billiards, tmp_path):
    model, video = billiards.model, billiards.test / "0/ab/rgb.mp4"
    true = billiards.truth[0].observed
    forecast = model.forecast(video, 9, out=tmp_path / "forecast.gif")
    assert (
        np.abs(places(model, forecast["mean"]) - true[9:]).max()
        < np.abs(true[8] - true[9:]).max() / 2
    )
    assert len(elsewise.read(tmp_path / "forecast.gif").values) == STEPS - 9
    same = model.whatif(video, 5)
    assert same["mean"].to_numpy() == pytest.approx(same["recorded"].to_numpy())
    assert not model.check(billiards.test)["changed"].all()
    assert set(model.graph(all=True)["cause"]) == set(model.states)


def test_local_edges_join_the_balls_only_when_they_are_near(billiards):
    def crossing(gap):
        run = roll(8, 8 + gap, 12, 1, heavy=True)
        edges = billiards.model.graph(draw(run), step=4).table
        owners = [
            edges[end].str.extract(r"state_(\d+)").cast(int) // NUMBERS
            for end in ("cause", "effect")
        ]
        return (owners[0] != owners[1]).sum()

    assert crossing(10.5) > 0 == crossing(34)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"start": np.zeros((10, 12, 3), np.uint8)}, "12 x 10 pixels.*48 x 24"),
        ({"start": draw(roll(9, 20, 9, 1, True), shift=6)[0]}, "another scene"),
        ({"start": draw(np.full((1, 2, 2), np.nan))[0]}, "none of the objects"),
        ({"start": np.zeros(SIZE)}, "uint8"),
        ({"start": [[1, 2], [3]]}, "uint8"),
        ({"start": "absent.png"}, "Cannot read"),
        ({"start": None}, "either `from_="),
        ({"from_": 5}, "not both"),
        ({"steps": 0}, "`steps` must be"),
        ({"steps": 10**9}, "`steps` must be"),
        ({"do": "state_0=3"}, "use `from_`"),
        ({"out": "outcome.png"}, "names no format"),
    ],
)
def test_a_question_that_cannot_be_answered_says_why(billiards, options, message):
    with pytest.raises(ElsewiseError, match=message):
        ask(billiards, 0, **options)


def test_a_moving_camera_is_refused(billiards):
    run = billiards.truth[0].observed
    panning = np.concatenate([draw(run[[step]], shift=step) for step in range(STEPS)])
    with pytest.raises(ElsewiseError, match="camera moves"):
        billiards.model.whatif(panning, start=panning[0])
    with pytest.raises(ElsewiseError, match="camera seems to move"):
        elsewise.fit([panning] * 6, perception="keypoints")


def test_what_the_model_cannot_know_is_warned_of(billiards):
    run = billiards.truth[3].changed
    both = draw(billiards.truth[3].observed[:1])[0]
    assert "never shows" in billiards.model.whatif(draw(run), start=both).warnings[0]
    wild = ask(billiards, 0, do="parameter_0=1e300")
    assert "outside the recorded range" in wild.warnings[0] and wild["mean"].is_finite().all()
    assert "tested on 14 frames" in ask(billiards, 0, steps=60).warnings[0]


def test_commands_that_need_another_kind_of_model_say_so(billiards, chain_model):
    model, video = billiards.model, billiards.test / "0/ab/rgb.mp4"
    for message, call in {
        "`perception='keypoints'`": lambda: chain_model.whatif(video, start=video),
        "`episode`": lambda: model.whatif(billiards.test, start=video),
        "no context": lambda: model.context(video),
        "no spread": lambda: model.parameters(video, spread=True),
        "take no names": lambda: elsewise.name(model, pl.DataFrame({"step": [0]})),
    }.items():
        with pytest.raises(ElsewiseError, match=message):
            call()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"states": 4}, "`keypoints=N`"),
        ({"backbone": "pixels"}, "`backbone` does not go"),
        ({"context": 1}, "`context` does not go"),
        ({"forbid": "state_0->state_5"}, "`forbid` does not go"),
        ({"keypoints": 99}, "`keypoints` should be"),
        ({"perception": "video", "large": True}, "`large` serves"),
    ],
)
def test_flags_that_do_not_go_with_keypoints_are_refused(billiards, options, message):
    with pytest.raises(ElsewiseError, match=message):
        elsewise.fit(billiards.test, **{"perception": "keypoints"} | options)


def test_too_little_or_nothing_that_moves_is_refused():
    frames = draw(roll(9, 20, 9, 1, True))
    with pytest.raises(ElsewiseError, match="Record more"):
        elsewise.fit(frames[:8], perception="keypoints")
    with pytest.raises(ElsewiseError, match="Nothing in these frames moves"):
        elsewise.fit(frames[[0] * 20], perception="keypoints")


def test_both_runs_of_an_experiment_are_held_out_together(billiards):
    recordings = elsewise.read(billiards.test)
    held = held_rows(recordings, Settings(), keypoints=True).reshape(-1, 2 * STEPS)
    assert (held == held[:, :1]).all() and held[:, 0].sum() == 5


def test_plain_clips_with_a_control_and_balls_of_one_colour(quick_fit, tmp_path):
    rng = np.random.default_rng(0)
    push = rng.choice([-1, 1], (12, 30))
    x = 24 + 0.9 * (np.cumsum(push, axis=1) - push).clip(-20, 20) + rng.uniform(-6, 6, (12, 1))
    circling = 24 + 16 * np.sin(np.arange(30) / 9 + rng.uniform(0, 7, (12, 1)))
    runs = np.stack([np.stack([x, 0 * x + 6], 2), np.stack([circling, 0 * x + 17], 2)], 2)
    for number, run in enumerate(runs):
        write_video(draw(run, (RED, RED)), tmp_path / f"{number}.mp4", RATE, quality=4)
    pl.DataFrame({"episode": np.arange(12).repeat(30), "push": push.ravel()}).write_csv(
        tmp_path / "log.csv"
    )
    with brief_keypoints(picture_steps=80, motion_steps=(120, 10, 10)):
        model = quick_fit(tmp_path, perception="keypoints", controls="push")
    assert [kind.count for kind in model.fitted.manifest.keypoints.kinds] == [2]
    ends = {}
    for value in (-1, 1):
        answer = model.forecast(tmp_path, 10, steps=6, do=f"push={value}")
        last = answer["mean"].to_numpy().reshape(12, 6, 2, NUMBERS)[:, -1]
        ends[value] = np.take_along_axis(last[..., 0], last[..., 1].argsort(), axis=1).mean(axis=0)
    # The truth is 9 pixels and none. So brief a fit falls short by a share that rounding decides.
    pushed, free = ends[1] - ends[-1]
    assert 4 < pushed < 12 and abs(free) < pushed / 3
    assert "The rest of a run" in model._report and "untested" in model._report


def test_fine_tuning_keeps_each_keypoint_on_its_ball(billiards, quick_fit, tmp_path):
    for number, truth in enumerate(billiards.truth[:3]):
        for name, run in (("first", truth.observed), ("second", truth.changed)):
            frames = draw(run, ((200, 80, 30), (30, 130, 210)), shift=4)[:, :, :40]
            write_video(frames, tmp_path / f"{name}{number}.mp4", RATE, quality=4)
    earlier = elsewise.load(billiards.root / "model")
    brief = earlier.fitted.manifest.keypoints.recipe.model_copy(
        update={"picture_steps": 40, "motion_steps": (3, 2, 2)}
    )
    keypoints = earlier.fitted.manifest.keypoints.model_copy(update={"recipe": brief})
    manifest = earlier.fitted.manifest.model_copy(update={"observation": keypoints})
    earlier = elsewise.WorldModel(decode(manifest, encode(earlier.fitted)))
    with brief_keypoints():
        model = quick_fit(tmp_path, init=earlier)
    assert order(model).tolist() == order(earlier).tolist()
    states = model.encode(tmp_path / "first0.mp4")[:, 2:]
    assert np.abs(places(model, states) - billiards.truth[0].observed).max() < 1


@pytest.fixture(scope="module")
def few(billiards, tmp_path_factory):
    folder = tmp_path_factory.mktemp("few")
    for number in range(5):
        shutil.copytree(billiards.test / str(number), folder / f"<i>{number}")
    return folder


@pytest.fixture(scope="module")
def hasty(few, quick_fit):
    with brief_keypoints(**BRIEFEST):
        return quick_fit(few)


def test_a_graph_alone_has_keypoints_and_no_answers(few, quick_fit):
    with brief_keypoints(**BRIEFEST):
        model = quick_fit(few, keypoints=3, graph_only=True, forbid="state_0->state_5")
    assert len(model.states) == 3 * NUMBERS
    video = few / "<i>0/ab/rgb.mp4"
    for call in (lambda: model.whatif(video, start=video), lambda: model.parameters(video)):
        with pytest.raises(ElsewiseError, match="`graph_only=True`"):
            call()


def test_a_fit_with_late_keypoints_answers_and_resumes_to_the_whole_one(
    few, hasty, quick_fit, tmp_path
):
    with brief_keypoints(**BRIEFEST):
        with mock.patch("elsewise.fitting.keypoints._PICTURE_SHARE", 0):
            capped = quick_fit(few, out=tmp_path, minutes=60)
        resumed = quick_fit(few, out=tmp_path, resume=True)
    assert "`resume=True`" in capped.fitted.manifest.warnings[-1]
    assert len(capped.forecast(few / "<i>0/ab/rgb.mp4", 9)) == 5 * 2 * NUMBERS
    assert all(
        np.array_equal(own, encode(resumed.fitted)[name])
        for name, own in encode(hasty.fitted).items()
    )


def test_the_report_shows_held_out_runs_and_escapes_their_names(billiards, hasty):
    assert billiards.model._report.count("data:image/gif") == 3
    assert "&lt;i&gt;2/cd" in hasty._report and "<i>" not in hasty._report
