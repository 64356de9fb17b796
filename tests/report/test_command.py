"""The report of a saved model on any recordings."""

import re

import polars as pl
import pytest

import elsewise
from elsewise.cli import main
from tests.model.questions import WORLDS
from tests.systems import chain

pytestmark = pytest.mark.slow


def errors(page):
    """Each state's forecast error, as the page lists it."""
    section = page[page.index('id="forecasts"') :]
    return {
        name: float(x) for name, x in re.findall(r"<tr><td>(\w)</td><td>([\d.]+)</td>", section)
    }


def test_on_the_fitted_recordings_it_is_the_fits_own_page(chain_model, tmp_path):
    chain_model.save(tmp_path / "model")
    chain().write_csv(tmp_path / "log.csv")
    model, log, page = (str(tmp_path / name) for name in ("model", "log.csv", "page.html"))
    main(["report", model, log, "--out", page])
    assert (tmp_path / "page.html").read_text() == (tmp_path / "model/report.html").read_text()


def test_on_new_recordings_its_figures_are_those_of_check(chain_model):
    new = chain(seed=5, gain=0.2, episodes=2)
    report, check = chain_model.report(new), chain_model.check(new).table
    assert errors(report.html) == pytest.approx(dict(check["variable", "error"].rows()), rel=0.01)
    assert "The mechanism of 'b' has changed" in report.warnings[0]
    assert "2 episodes and 600 rows" in report.html
    assert report["topic"].to_list() == ["The graph", "Forecasts", "What-ifs"]


def test_rows_that_were_trained_on_count_in_no_figure(chain_model):
    log, new = chain(), chain(seed=5, episodes=1).with_columns(episode=pl.lit("new"))
    trained = log.filter(pl.col("episode").is_in(["run0", "run1"]))
    one, other = (chain_model.report(pl.concat([part, new])) for part in (trained, trained[:300]))
    assert errors(one.html) == errors(other.html) and "2 of these were fitted too" in one.html
    with pytest.raises(elsewise.ElsewiseError, match="trained on all of these"):
        chain_model.report(trained)


@pytest.mark.parametrize("stored", WORLDS, ids=lambda stored: stored.name)
def test_every_stored_model_has_one(stored):
    report = stored.load().report(stored.data)
    assert "Forecasts" in report["topic"] and report.html.count("data-plots=") >= 1 - bool(
        stored.load().fitted.manifest.keypoints
    )
    assert any("too good" in warning for warning in report.warnings) == (stored.name < "format-7")


def test_it_is_never_written_over_the_models_own(chain_model, tmp_path):
    chain_model.save(tmp_path)
    with pytest.raises(elsewise.ElsewiseError, match="Cannot write"):
        elsewise.load(tmp_path).report(chain(), out=tmp_path / "report.html")


@pytest.mark.parametrize("stored", WORLDS, ids=lambda stored: stored.name)
def test_every_stored_model_answers_why_and_gives_a_response(stored):
    model = stored.load()
    assert {*model.why(stored.data)["variable"]} == {*model.states, *model.controls}
    if not (model.fitted.manifest.keypoints or model.fitted.manifest.scaling.switches):
        cause, effect = model.states[0], model.states[-1]
        if cause != effect:
            assert len(model.response(input=cause, output=effect, steps=5)) == 5
