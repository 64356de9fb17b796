"""What the report says of hidden causes."""

import html
import re
import shlex
from dataclasses import replace
from unittest import mock

import networkx as nx
import numpy as np
import polars as pl
import pytest

from elsewise.model.asking import read_states
from elsewise.report import causes
from elsewise.report.causes import gather_examples
from elsewise.report.page import make_report
from elsewise.report.verdict import verdict
from elsewise.storage.codecs import decode, encode
from tests.scenes import brief_causes
from tests.systems import chain, drives

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def keeping_fit(quick_fit):
    """A fit of a few steps that drops no hidden cause, so that the page has them all to show."""

    def keep(weights, material, prior, most):
        return prior, list(range(weights.heads().index.shape[1]))

    def fit(frame, **options):
        with (
            brief_causes(20),
            mock.patch(
                "elsewise.inference.variational.axes.turn",
                lambda weights, material, prior, *_: prior,
            ),
            mock.patch("elsewise.inference.variational.axes.keep_useful", keep),
        ):
            return quick_fit(frame, **options)

    return fit


@pytest.fixture(scope="module")
def model(keeping_fit):
    return keeping_fit(drives(episodes=20, windy=True).frame, controls="u", parameters=1, context=1)


def altered(record, **update):
    return record.model_copy(update=update)


def words(report):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", report)).split())


@pytest.mark.parametrize("width", [390, 1100])
def test_the_section_has_every_part(browse, model, width):
    page = browse(model, width)
    assert page.locator("#hidden img").count() == 3 and page.locator("#borrowed .plot").count()
    assert page.locator("#causes .hidden-cause").all_inner_texts() == ["parameter_0", "context_0"]
    assert "Hidden causes" in page.inner_text("#verdict")


def test_a_response_curve_has_the_slope_of_the_mean_gain(browse, model):
    labels = browse(model).locator("#curves figure", has_text="u → a").locator("text")
    top, bottom, left, right = map(float, labels.all_text_contents())
    assert (top - bottom) / (right - left) == pytest.approx(1, abs=0.2)


def page_of(model, manifest, episodes):
    fitted = decode(manifest, encode(model.fitted))
    return make_report(fitted, episodes, episodes, np.ones(len(episodes.values), bool)).html


def test_hidden_causes_have_their_own_role_in_graph_files(model, tmp_path):
    for suffix in ("dot", "graphml", "svg"):
        model.graph(out=tmp_path / f"graph.{suffix}")
    roles = nx.get_node_attributes(nx.read_graphml(tmp_path / "graph.graphml"), "role")
    assert [roles[name] for name in ("a", "u", "context_0")] == ["state", "control", "hidden"]
    assert '"parameter_0" [shape=diamond' in (tmp_path / "graph.dot").read_text(encoding="utf-8")
    assert "hidden cause" in (tmp_path / "graph.svg").read_text(encoding="utf-8")


def test_the_borrowed_value_is_the_farthest_and_its_command_gives_the_picture(model):
    frame = drives(episodes=20, windy=True).frame
    examples = gather_examples(model.fitted, read_states(model.fitted, frame))
    command = re.search(r"elsewise whatif (.*episode:.*)</pre>", model._report)[1]
    _, _, episode, _, start, _, steps, do = shlex.split(html.unescape(command))
    episode, do = episode.removeprefix("--episode="), do.removeprefix("--do=")
    answer = model.whatif(frame, int(start), steps=int(steps), episode=episode, do=do)
    assert answer["mean"].to_numpy() == pytest.approx(examples.trial.answer.table["mean"], abs=1e-4)
    values = dict(model.parameters(frame).table.rows())
    assert do.split(":")[1] == max(values, key=lambda other: abs(values[other] - values[episode]))


def test_a_long_episode_is_cut_and_keeps_its_step_numbers(model, monkeypatch):
    monkeypatch.setattr(causes, "MOST_EACH", 600)
    monkeypatch.setattr(causes, "MOST_ROWS", 1200)
    frame = drives(episodes=4, rows=700, windy=True).frame
    examples = gather_examples(model.fitted, read_states(model.fitted, frame))
    assert (len(examples.parameters), len(examples.online), examples.cut) == (2, 600, True)
    shown = examples.timeline.drop("strength").filter(step=300)
    assert shown.equals(model.graph(frame, episode=shown["episode"][0], step=300)[shown.columns])


def test_names_and_labels_stay_text_and_a_label_that_do_cannot_spell_does_not_lend(model):
    layout, name = model.fitted.manifest.layout, "<script>{{7*7}}"
    layout = altered(layout, columns=tuple(altered(c, name=name + c.name) for c in layout.columns))
    episodes = read_states(model.fitted, drives(episodes=3, windy=True).frame)
    episodes = replace(episodes, layout=layout, ids=("<script>=1", "<script>@2", "<script>='3"))
    report = page_of(model, altered(model.fitted.manifest, layout=layout), episodes)
    assert "<script>{{" not in report and "<script>=" not in report
    assert f"parameter_0 fixed {name}a" in words(report)
    assert "What if parameter_0+=1?" in words(report)


def test_without_parameters_the_context_is_borrowed(keeping_fit):
    frame = drives(episodes=12, windy=True).frame.drop("a", "u")
    assert "What if context_0=episode:" in keeping_fit(frame, context=1)._report


def test_a_graph_alone_gets_no_what_if(model):
    hidden = altered(model.fitted.manifest.hidden, error_ratio=None)
    manifest = altered(model.fitted.manifest, dynamics=None, hidden=hidden)
    episodes = read_states(model.fitted, drives(episodes=3, windy=True).frame)
    text = words(page_of(model, manifest, episodes))
    assert "Only the graph and hidden causes were fitted" in text
    assert "When each edge is open" in text
    assert "What if" not in text


def test_a_model_that_dropped_them_all_says_so(quick_fit):
    with brief_causes(20):
        model = quick_fit(
            chain(rows=30, episodes=20), controls="u,v", parameters=1, graph_only=True
        )
    assert "None was found" in words(model._report)
    assert "--parameters 1 , 1 went unused and was dropped" in words(model._report)
    assert "elsewise parameters" not in model._report


def test_the_examples_avoid_empty_cells(model):
    frame = drives(episodes=3, windy=True).frame
    holed = frame.with_columns(a=pl.when(pl.int_range(120) % 40 != 25).then("a"))
    trial = gather_examples(model.fitted, read_states(model.fitted, holed)).trial
    assert np.isfinite(trial.answer.table["recorded"].to_numpy()).all()
    assert trial.start + trial.steps <= 25


@pytest.mark.parametrize(
    ("cause", "kind", "level", "said"),
    [
        ({}, "attention", "trust", "Identifiable: 2 of 2"),
        ({"entangled_globally": (1,)}, "attention", "trust", "Identifiable: 2 of 2"),
        ({"entangled_locally": (1,)}, "attention", "care", "mixtures of several quantities"),
        ({"std": 0.9}, "attention", "care", "vague"),
        ({}, "mechanisms", "care", "only when `do` changes one"),
        ({"children": ()}, "mechanisms", "doubt", "Identifiable: 0 of 2"),
    ],
)
def test_the_finding_follows_the_criterion(model, cause, kind, level, said):
    sound = {"std": 0.1, "children": (0,), "entangled_globally": (), "entangled_locally": ()}
    both = tuple(altered(own, **sound | cause) for own in model.fitted.manifest.hidden.causes)
    manifest = altered(
        model.fitted.manifest,
        hidden=altered(model.fitted.manifest.hidden, causes=both, error_ratio=0.5),
        dynamics=altered(model.fitted.dynamics, kind=kind),
    )
    findings = {one.topic: one for one in verdict(manifest, model.fitted.graph, [])}
    assert findings["Hidden causes"].level == level
    assert said in findings["Hidden causes"].text
