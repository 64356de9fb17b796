"""Pictures of hidden causes and local graphs, read back from their figures."""

from itertools import combinations
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from elsewise.figures.hidden import draw_context, draw_parameters
from elsewise.figures.style import render
from elsewise.figures.timeline import MOST_ROWS, draw_timeline


def local(opened, steps=10, episode="0"):
    """Tabulate {(cause, effect): open steps}. Each effect also reads its own past throughout."""
    own = {(effect, effect): range(steps) for _, effect in opened}
    rows = [(episode, t, *edge, 1.0 + t) for edge, when in (own | opened).items() for t in when]
    return pl.DataFrame(rows, ["episode", "step", "cause", "effect", "strength"], orient="row")


def lines(table):
    """Return each line's label, and the columns in which it is coloured."""
    axes = draw_timeline(table).axes[0]
    coloured = np.asarray(axes.images[0].get_array()).min(axis=2) < 1
    labels = [tick.get_text() for tick in axes.get_yticklabels()]
    return {text: np.flatnonzero(row).tolist() for text, row in zip(labels, coloured, strict=True)}


def texts(draw, table):
    return " ".join(ElementTree.fromstring(render(lambda: draw(table), "svg")).itertext())


def test_edges_that_switch_come_first_and_merge_if_they_switch_together():
    contact = {(cause, effect): [3, 4] for cause in "ab" for effect in "cd"}
    others = {("u", "a"): range(10), ("e", "f"): [3, 4], ("parameter_0", "c"): [3, 4]}
    found = lines(local(others | contact | {("context_0", "b"): range(10)}))
    assert list(found) == ["parameter_0 → c", "a, b → c, d", "e → f", "context_0 → b", "u → a"]
    assert list(found.values()) == [[3, 4]] * 3 + [list(range(10))] * 2


def test_five_discs_take_a_line_for_each_pair():
    opened = {(f"v{axis}{k}", f"{axis}{k}"): range(50) for k in range(5) for axis in "xy"}
    for step, pair in enumerate(combinations(range(5), 2)):
        for one, other in (pair, pair[::-1]):
            for cause in ("x", "y", "vx", "vy"):
                opened |= {(f"{cause}{one}", f"v{axis}{other}"): [4 * step] for axis in "xy"}
    found = lines(local(opened, 50))
    assert found.pop("10 other edges, always open") == list(range(50))
    assert sorted(found.values()) == [[4 * step] for step in range(10)]


@settings(max_examples=12)
@given(st.lists(st.sets(st.integers(0, 9), min_size=1), min_size=1, max_size=4))
def test_a_line_is_coloured_exactly_when_its_edge_is_open(patterns):
    opened = {(f"a{k}", f"b{k}"): sorted(steps) for k, steps in enumerate(patterns)}
    assert lines(local(opened)) == {" → ".join(edge): steps for edge, steps in opened.items()}


def test_a_stronger_edge_is_darker():
    picture = draw_timeline(local({("a", "b"): range(10)})).axes[0].images[0].get_array()
    assert (np.diff(picture[0].sum(axis=1)) < 0).all()


def test_one_open_step_shows_in_a_long_episode():
    assert lines(local({("a", "b"): [2345]}, 4000)) == {"a → b": [234]}


def test_the_weakest_lines_past_the_limit_are_counted():
    figure = draw_timeline(local({(f"a{k}", f"b{k}"): [k] for k in range(MOST_ROWS + 7)}, 60))
    assert len(figure.axes[0].get_yticks()) == MOST_ROWS
    assert figure.axes[0].get_yticklabels()[0].get_text() == "a7 → b7"
    assert "7 weaker edges not shown" in figure.get_suptitle()


def test_in_a_crowd_a_hidden_cause_takes_one_line():
    opened = {(f"a{k}", f"b{k}"): [k] for k in range(20)}
    found = lines(local(opened | {("parameter_0", "b1"): [1], ("parameter_0", "b5"): [5]}, 20))
    assert next(iter(found.items())) == ("parameter_0 → any of b1, b5", [1, 5])


def test_a_single_step_is_a_matrix():
    assert lines(local({("a", "b"): [0], ("u", "b"): [0], ("u", "c"): [0]}, 1)) == {
        "a": [0],
        "u": [0, 1],
    }


def test_the_first_episode_is_drawn_and_its_names_stay_text():
    table = pl.concat([local({("$x^$", "<b>"): [1]}, episode="z&"), local({("p", "q"): [1]})])
    found = texts(draw_timeline, table)
    assert "Episode z& (the first of 2)" in found
    assert "$x^$ → <b>" in found
    assert "p → q" not in found


@pytest.mark.parametrize(
    ("draw", "table", "said"),
    [
        (draw_timeline, local({("a", "b"): [1]}).clear(), "No edge is open"),
        (draw_timeline, local({("a", "a"): range(10)}), "no edge between different variables"),
        (draw_parameters, pl.DataFrame({"episode": ["0"]}), "No hidden parameter"),
        (draw_context, pl.DataFrame({"episode": ["0"], "step": [0]}), "No hidden context"),
    ],
)
def test_a_picture_of_nothing_says_so(draw, table, said):
    assert said in texts(draw, table)


def test_a_few_episodes_are_ranked_by_name_with_their_bands():
    table = pl.DataFrame({"episode": [*"abc"], "parameter_0": [1.0, -1, 0], "sd_parameter_0": 0.2})
    (axes,) = draw_parameters(table).axes
    assert [tick.get_text() for tick in axes.get_xticklabels()] == [*"bca"]
    assert axes.collections[0].get_segments()[0][:, 1] == pytest.approx([-1.329, -0.671])


def test_of_thousands_of_episodes_the_extremes_are_drawn_and_named():
    values = np.random.default_rng(0).normal(size=(3000, 16))
    table = pl.DataFrame(values, [f"parameter_{k}" for k in range(16)])
    figure = draw_parameters(table.with_columns(episode=pl.int_range(3000).cast(pl.String)))
    for axes, own in zip(figure.axes, values.T, strict=True):
        assert axes.lines[0].get_ydata()[[0, -1]].tolist() == [own.min(), own.max()]
        assert axes.get_xticklabels()[-1].get_text() == f"episode {own.argmax()}"


def test_the_online_context_lies_beside_the_smoothed():
    table = pl.DataFrame({"episode": [*"aab"], "step": [0, 1, 0], "context_0": [1.0, 2, 3]})
    (axes,) = draw_context(table, table.with_columns(-pl.col("context_0"))).axes
    drawn = {line.get_label(): list(line.get_ydata()) for line in axes.lines}
    assert drawn == {"smoothed": [1, 2], "online": [-1, -2]}
