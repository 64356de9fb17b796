"""What holds of any model, tried on a random network."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import elsewise
from elsewise.sim.worlds import Network, to_frame
from elsewise.storage.codecs import encode
from tests.scenes import shortened
from tests.systems import edges

pytestmark = pytest.mark.slow

few = settings(max_examples=10)


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    world, folder = Network(2, 5), tmp_path_factory.mktemp("model")
    log = to_frame(world.simulate(6, 150).values, world.variables)
    with shortened(0.03):
        model = elsewise.fit(log, controls=world.controls, seed=2, out=folder)
    return world, log, model, folder


@st.composite
def questions(draw):
    return {
        "from_": draw(st.integers(20, 140)),
        "steps": draw(st.integers(1, 10)),
        "episode": draw(st.integers(0, 5)),
    }


@few
@given(asked=questions(), column=st.integers(0, 6), idle=st.sampled_from(["+=0", "*=1", "-=0"]))
def test_a_change_of_nothing_returns_the_recording(fitted, asked, column, idle):
    world, log, model, _ = fitted
    answer = model.whatif(log, do=world.variables[column] + idle, **asked).table
    assert all(answer[end].equals(answer["recorded"]) for end in ("mean", "low", "high"))


@few
@given(asked=questions(), column=st.integers(0, 6), delay=st.integers(0, 9), size=st.floats(0.5, 3))
def test_only_what_is_later_and_downstream_moves(fitted, asked, column, delay, size):
    world, log, model, _ = fitted
    name, first = world.variables[column], asked["from_"] + delay % asked["steps"]
    reached = {name}
    for _ in world.states:
        reached |= {effect for cause, effect in edges(model, "used") if cause in reached}
    answer = model.whatif(log, do=f"{name}+={size}@{first}:", **asked).table
    moved = answer.filter(pl.col("mean") != pl.col("recorded"))
    assert set(moved["variable"]) <= reached and (moved["step"] >= first).all()
    direct = {name} & {*world.states} | {
        effect
        for cause, effect, lag in model.graph(all=True)
        .table.filter("used", "selected")["cause", "effect", "lag"]
        .rows()
        if cause == name and first + lag < asked["from_"] + asked["steps"]
    }
    assert direct <= set(moved["variable"])


@settings(max_examples=4)
@given(order=st.permutations(range(7)), powers=st.lists(st.integers(-6, 6), min_size=7, max_size=7))
def test_names_order_and_units_leave_the_graph_alone(fitted, order, powers):
    world, log, _, _ = fitted
    names = {world.variables[k]: f"sensor {place}" for place, k in enumerate(order)}
    changed = log.select(
        "episode",
        *(
            (pl.col(old) * 10.0**power).alias(names[old])
            for old, power in zip(names, powers, strict=True)
        ),
    )
    before = elsewise.fit(log, controls=world.controls, graph_only=True)
    after = elsewise.fit(changed, controls=[names[u] for u in world.controls], graph_only=True)
    assert edges(after) == {(names[c], names[e]): own for (c, e), own in edges(before).items()}


@settings(max_examples=4)
@given(asked=questions())
def test_saving_and_loading_changes_no_answer(fitted, asked):
    _, log, model, folder = fitted
    for query in "forecast", "whatif":
        one, other = (
            getattr(m, query)(log, do="u1=1", **asked) for m in (model, elsewise.load(folder))
        )
        assert one.table.equals(other.table)


def test_one_seed_gives_one_model(fitted):
    world, log, model, _ = fitted
    with shortened(0.03):
        again = elsewise.fit(log, controls=world.controls, seed=world.system_seed)
    assert encode(again.fitted).keys() == encode(model.fitted).keys()
    for name, array in encode(model.fitted).items():
        np.testing.assert_array_equal(encode(again.fitted)[name], array)
