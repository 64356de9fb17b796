"""The report in a real browser, and the other formats that carry users' names."""

from xml.etree import ElementTree

import networkx as nx
import polars as pl
import pytest

import elsewise
from elsewise.sim.worlds import Network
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
    assert page.locator("img").count() == 3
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
    assert page.locator("script").count() == 0
    assert all(name in page.inner_text("body") for name in NAMES.values())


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
