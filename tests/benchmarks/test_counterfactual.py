from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import elsewise
from benchmarks import tables
from benchmarks.__main__ import _batches
from benchmarks.clips import write_frames
from benchmarks.methods import keypoints, recurrent_pixels, weighing
from benchmarks.outcomes import Cache
from benchmarks.suites import SUITES, restaging
from benchmarks.suites.masses import shown_pairs
from benchmarks.suites.suite import Bench, Job
from elsewise.recordings import footage_of
from elsewise.sim import metrics
from elsewise.sim.worlds import Balls, Experiment
from tests.billiards import draw as table
from tests.billiards import film_experiments
from tests.sliders import Oracle, as_model, draw, write_sliders

pytestmark = pytest.mark.slow

SUITE = SUITES["counterfactual"]


@pytest.fixture(scope="module")
def sliders(tmp_path_factory):
    return write_sliders(tmp_path_factory.mktemp("sliders"), 5)


@pytest.fixture
def measure(tmp_path, sliders):
    def measure(method, family="balls", instance="test"):
        job = Job("counterfactual", method, family, instance, 0)
        with mock.patch("benchmarks.workshop.experiments", return_value=sliders):
            return SUITE.measure(SUITE.methods[method].entry, job, Bench(tmp_path, tmp_path))[0]

    return measure


def slide(start, steps=6):
    return draw(np.array([[start, 4], [start, 19]]) + np.arange(steps)[:, None, None] * [1, 0])


def test_ablations_run_once_on_towers_and_tables_show_their_own_methods(tmp_path):
    batches = _batches("counterfactual", list(SUITE.methods), SUITE.families, 3, tmp_path)
    assert {batch[0].family for batch in batches if batch[0].method == "no_sprites"} == {
        "blocktower"
    }
    text = tables.render("counterfactual", Cache(tmp_path), tmp_path)
    assert text.count("| no sprites |") == text.count("| elsewise, fine-tuned |") == 1
    assert set().union(*SUITE.rows.values()) == set(SUITE.methods)


def test_paper_scale_asks_for_the_papers_experiments(tmp_path):
    with mock.patch("benchmarks.workshop.write_experiments") as write:
        restaging.experiments(Bench(tmp_path, tmp_path, paper_scale=True), "collision", "train")
    assert write.call_args.args[2:] == (14_000, 0, 75, 112)


@pytest.fixture
def model():
    with as_model(Oracle()) as own:
        yield own


def test_a_keypoint_model_fills_its_columns_and_the_copies_agree_with_its_score(
    measure, sliders, model
):
    fitted = mock.Mock(return_value=(model, {"fit_cpu_seconds": 1.0}))
    with mock.patch("benchmarks.methods.keypoints.fitted", fitted):
        scores = measure("elsewise")
    fitted.assert_called_once_with(sliders, 0, False)
    assert model.whatif.call_args.kwargs["steps"] == 150
    wanted = {h.metric for own in SUITE.tables.values() for h in own if h.family == "balls"}
    assert wanted - set(scores) == {"mass_probe"}
    table = elsewise.score(model, sliders).table
    for name in ("copy_b", "copy_c"):
        copied, expected = measure(name), dict(table["measure", name].drop_nulls().rows())
        for metric in ("l_psnr", "centre_distance", "mota", "l_psnr remove"):
            assert copied[metric] == expected[metric]


def test_a_variant_without_confounders_keeps_the_keypoints_and_nothing_else(tmp_path):
    truth = film_experiments(tmp_path, 5)[0]
    whole = elsewise.load(
        Path(__file__).parents[1] / "model/stored/format-4"
    ).fitted.parts.observation
    recipe = whole.spec.recipe.model_copy(update={"motion_steps": (1, 1, 1)})
    whole = replace(whole, spec=whole.spec.model_copy(update={"recipe": recipe}))
    (varied, predictor), frames = (
        keypoints.varied(tmp_path, 0, "no_confounders", whole),
        table(truth.observed),
    )
    assert np.array_equal(track := varied.track(frames), whole.track(frames))
    assert predictor.confounders([track]).shape == (1, 2, 2)


def test_real_towers_are_held_out_and_give_only_their_first_third(measure, tmp_path):
    (folder := tmp_path / restaging.REAL_TOWERS).mkdir(parents=True)
    (tmp_path / "models/blocktower-0").mkdir(parents=True)
    for number in range(3):
        write_frames(folder / f"{number}.mp4", slide(3 + number), 25)
    oracle = mock.Mock(wraps=Oracle())
    with (
        as_model(oracle) as model,
        mock.patch("elsewise.load"),
        mock.patch("elsewise.fit", return_value=model) as fit,
    ):
        scores = measure("fine_tuned", "real_towers", "1")
    assert [video.stem for video in fit.call_args.args[0]] == ["0", "2"]
    assert [len(track) for track in oracle.confounders.call_args.args[0]] == [2]
    assert scores["psnr"] == pytest.approx(48.13, abs=0.01)
    # After t frames, 8 t of the 768 pixels differ in each square, by half of white, until t is 4.
    still = metrics.psnr(np.minimum(np.arange(1, 6), 4) * 16 / 768 / 4)
    assert measure("first_frame", "real_towers", "1")["psnr"] == pytest.approx(still, abs=0.05)


def test_the_pixel_predictor_learns_to_move_what_it_sees():
    clips = [footage_of(slide(start)) for start in range(2, 26)]
    roll, true = recurrent_pixels.train(clips, seed=0, steps=80, width=16), slide(9)
    ours, still = (
        metrics.picture_errors(true, own).mean() for own in (roll(true[0], 6), true[[0] * 6])
    )
    assert ours < still / 2


def test_masses_are_weighed_only_where_the_motion_shows_them():
    rng = np.random.default_rng(0)

    def experiments(count, telling):
        for number in range(count):
            masses = rng.choice([1.0, 10.0], 2 + number % 2)
            states = np.zeros((3, len(masses), 13))
            states[..., 6] = 1
            states[..., 9] = 1 / (masses if telling else rng.choice([1, 10], len(masses)))
            yield Experiment("", masses, "shift", {"ab": states}, None, None)

    told, untold = (
        weighing.accuracy([*experiments(100, own)], [*experiments(100, own)], 0, steps=40)
        for own in (True, False)
    )
    assert (told, untold) == (1, pytest.approx(0.5, abs=0.1))


def test_only_balls_that_meet_show_their_masses():
    pytest.importorskip("mujoco")
    states = np.zeros((30, 4, 13))
    states[..., :3], states[..., 6] = [[-2, 0, 0.6], [0, 0, 0.6], [-3, 3, 0.6], [3, 3, 0.6]], 1
    states[:, 0, 7] = 3
    truth = Experiment("", np.array([10, 1, 10, 1]), "shift", {"ab": states}, None, None)
    shown = set(shown_pairs(Balls(), truth))
    assert (0, 1) in shown and (2, 3) not in shown
