"""The report in a real browser, and the other formats that carry users' names."""

import re
from xml.etree import ElementTree

import networkx as nx
import numpy as np
import polars as pl
import pytest

import elsewise
from elsewise.sim.worlds import Network
from tests.diagnosis.test_why import faulty
from tests.systems import chain

pytestmark = pytest.mark.slow

NAMES = {
    "a": "<script>alert(1)</script>",
    "b": "=SUM(A1)",
    "c": 'cost "$x^$" \\',
    "u": "温度 & {{7*7}}",
}


@pytest.fixture(scope="module")
def oddly_named(quick_fit):
    return quick_fit(chain().rename(NAMES), controls=[NAMES["u"], "v"])


@pytest.mark.parametrize("width", [390, 1100])
def test_the_report_has_every_part(browse, greenhouse, width):
    page = browse(greenhouse[1], width)
    assert page.locator("#forecasts .plot .main-svg").first.is_visible()
    assert page.locator("#forecasts .plot").count() == page.locator("#whatif .plot").count() == 4
    assert page.locator("#curves figure", has_text="heater → air_temperature").count() == 1
    assert page.locator("#forecasts tr").count() == 1 + 4
    assert "What-ifs Usable" in page.inner_text("#verdict")


@pytest.mark.parametrize("width", [390, 1100])
def test_learned_states_get_a_verdict_and_a_strip_each(browse, puck, width):
    page = browse(puck.model, width)
    assert page.locator("#states .strip").count() == 4
    assert page.locator("#states .strip img").count() == 4 * 7
    assert "the rate of state_0" in page.inner_text("#states")
    assert "Identified singly: 4 of 4" in page.inner_text("#verdict")


def test_a_response_curve_has_the_true_slope(browse, chain_model):
    labels = browse(chain_model).locator("#curves figure", has_text="a → b").locator("text")
    top, bottom, left, right = map(float, labels.all_text_contents())
    assert (top - bottom) / (right - left) == pytest.approx(0.8, abs=0.02)


def test_closed_loop_logs_get_a_plain_no(browse, thermostat):
    model = thermostat[1]
    assert (
        "closed-loop" in browse(model).locator("#verdict .doubt", has_text="What-ifs").inner_text()
    )


def test_thirty_variables_fit_on_the_page(browse):
    model = elsewise.fit(Network(0, variables=28).simulate(4).episodes(), graph_only=True)
    page = browse(model)
    assert page.locator(".matrix tbody tr").count() == 30
    assert page.locator(".matrix").bounding_box()["width"] < 1000


def test_names_stay_text_in_the_page(browse, oddly_named):
    page = browse(oddly_named)
    assert page.locator("script").count() == 2
    assert all(name in page.inner_text("body") for name in NAMES.values())
    labels = page.locator(".canvas .textpoint").all_text_contents()
    assert NAMES["u"] in labels and any(own.startswith("<script>") for own in labels)


def click(page, name):
    """Click just under a variable's label, where its marker is."""
    label = page.locator(".canvas .textpoint text").get_by_text(name, exact=True)
    label.scroll_into_view_if_needed()
    box = label.bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] + 6)
    # Plotly takes two clicks within 300 ms for a double one, and clicks what it last saw hovered.
    page.wait_for_timeout(350)
    page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] + 7)
    page.locator(".panel h3").get_by_text(name, exact=True).wait_for(timeout=5000)
    return box["x"]


def test_a_click_shows_a_variables_parents_equation_and_response(browse, chain_model):
    page = browse(chain_model)
    assert click(page, "u") < click(page, "a") < click(page, "b")
    assert page.locator(".parents button").all_inner_texts() == ["a"]
    assert "*a_lag2" in page.inner_text(".panel pre")
    response = page.evaluate("document.querySelector('.panel .plot').data[0].y")
    assert response[:4] == pytest.approx([0, 0, 0.8, 1.04], abs=0.03)


@pytest.mark.parametrize("count", [50, 300])
def test_a_large_graph_zooms_until_its_names_have_room(browse, count):
    rows = np.random.default_rng(0).normal(size=(1500, count))
    for k in range(1, count):
        rows[1:, k] += 0.6 * rows[:-1, (k - 1) // 3]
    page = browse(elsewise.fit(pl.DataFrame(rows), graph_only=True, lags=1))

    def named():
        return [own for own in page.locator(".canvas .textpoint").all_text_contents() if own]

    assert page.locator("select option").count() == count and (len(named()) == count) == (
        count < 70
    )
    page.select_option("select", "column_40")
    assert page.locator(".parents button").first.inner_text() == "column_13"
    page.evaluate("Plotly.relayout(document.querySelector('.canvas'), {'xaxis.range': [0.5, 2.5]})")
    assert len(named()) > 10


def test_a_plans_page_tells_the_fault_and_the_fix_in_real_time(browse, quick_fit):
    def dated(log):
        minutes = pl.duration(minutes=pl.int_range(pl.len()))
        return log.rename({"b": "b [°C]"}).with_columns(time=pl.datetime(2026, 3, 1) + minutes)

    model, night = (
        quick_fit(dated(chain(episodes=1, rows=1500)), controls="u,v"),
        dated(faulty(1.0)),
    )
    [_, name, _] = model.states
    page = browse(model.solve(night, 130, goal={name: 0}, using="u", steps=40))
    assert re.search(
        r"'a' changed at step 1.. \(2026-03-01 0[12]:", page.inner_text("#why .finding")
    )
    assert "reaches the goal" in page.inner_text("#answer") and "°C" in page.inner_text("#answer")
    assert "02:30" in page.locator("#answer .xtick").all_text_contents()
    assert browse(model.why(night), 390).locator("#why tr").nth(1).inner_text().split()[1] == "a"
    assert browse(model.whatif(night, 130, do="u=1")).locator("#answer .plot").count() == 3


def test_results_show_themselves_in_a_notebook(oddly_named):
    log = chain().rename(NAMES)
    shown = oddly_named.why(log)._repr_html_()
    assert "<img" in shown and "&lt;script&gt;" in shown and "<script>" not in shown
    framed = oddly_named.report(log)._repr_html_()
    assert framed.startswith('<iframe sandbox="allow-scripts"') and framed.count("<") == 2


def test_names_stay_text_in_every_graph_format(oddly_named, tmp_path):
    for suffix in ("svg", "png", "dot", "graphml", "csv", "json"):
        oddly_named.graph(out=tmp_path / f"graph.{suffix}")
    assert set(NAMES.values()) <= set(
        ElementTree.parse(tmp_path / "graph.svg").getroot().itertext()
    )
    assert nx.read_graphml(tmp_path / "graph.graphml").edges[NAMES["a"], NAMES["b"]]["lag"] == 2
    assert '"v" -> "cost \\"$x^$\\" \\\\" [' in (tmp_path / "graph.dot").read_text(encoding="utf-8")
    assert "'=SUM(A1)" in pl.read_csv(tmp_path / "graph.csv")["effect"]
    assert "=SUM(A1)" in pl.read_json(tmp_path / "graph.json")["effect"]
