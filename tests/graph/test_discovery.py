import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate

import elsewise
from elsewise.core.observation import Columns
from elsewise.core.settings import Settings
from elsewise.fitting.structure import find_structure
from elsewise.graph.knowledge import Knowledge
from elsewise.graph.selection import select_edges
from elsewise.sim.worlds import Network, Thermostat, Unrelated
from tests.scenes import brief_search
from tests.systems import chain, edges, simulate

LAGGED = "lagged"


def structure(data, **options):
    episodes = elsewise.read(data, controls=options.pop("controls", ()))
    return find_structure(
        Columns(episodes.layout),
        episodes,
        np.zeros(len(episodes.values), bool),
        Settings(**options),
    )


def found(data, **options):
    return edges(elsewise.fit(data, graph_only=True, **options))


def test_a_chain_has_its_direct_edges_at_their_lags():
    expected = {("u", "a"): (1, LAGGED), ("a", "b"): (2, LAGGED), ("v", "c"): (1, LAGGED)}
    assert found(chain(), controls="u,v") == expected


def test_even_functions_products_and_long_delays_are_found():
    def advance(past, draw):
        return {
            "even": np.cos(2 * past["a"][-2]) + draw(),
            "product": past["a"][-1] * past["b"][-3] + draw(),
            "late": 0.5 * past["c"][-14] + draw(),
        }

    lags = found(simulate(advance, ["a", "b", "c", "even", "product", "late"], rows=3000))
    assert {pair: lag for pair, (lag, _) in lags.items()} == {
        ("a", "even"): 2,
        ("a", "product"): 1,
        ("b", "product"): 3,
        ("c", "late"): 14,
    }


def test_between_mixed_states_only_strong_edges_count():
    def advance(past, draw):
        return {"strong": past["a"][-1] + draw(), "weak": 0.12 * past["a"][-1] + draw()}

    problem = structure(simulate(advance, ["a", "strong", "weak"], rows=4000))
    knowledge = Knowledge.parse(problem.observation.layout, (), ())
    for mixed, expected in (False, [[0, 1], [0, 2]]), (True, [[0, 1]]):
        graph = select_edges(problem.tests, knowledge, 0.05, mixed).graph
        assert np.argwhere(graph.selected & graph.across).tolist() == expected


def test_a_nonlinear_network_is_recovered():
    world = Network(1, variables=10)
    graph = structure(world.simulate(10).episodes()).graph
    true = {(edge.cause, edge.effect) for edge in world.edges if edge.cause != edge.effect}
    pairs = np.argwhere(graph.selected & graph.across)
    selected = {(world.variables[cause], world.states[effect]) for cause, effect in pairs}
    assert true <= selected and len(selected - true) <= 2


@pytest.mark.slow
def test_unrelated_slow_heavy_tailed_series_rarely_get_an_edge():
    graphs = [structure(Unrelated(k).simulate(1, 800, k).episodes()).graph for k in range(30)]
    assert sum((graph.selected & graph.across).any() for graph in graphs) <= 3


def test_noise_free_linear_output_gives_the_right_graph():
    def advance(past, _):
        return {"a": 0.9 * past["a"][-1] + past["u"][-1], "b": 0.8 * past["b"][-1] + past["a"][-1]}

    assert found(simulate(advance, "ab", "u"), controls="u").keys() == {("u", "a"), ("a", "b")}


def test_noise_free_lorenz_gives_the_right_graph():
    def rates(_, state):
        x, y, z = state
        return 10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z

    times = np.arange(0, 20, 0.002)
    run = integrate.solve_ivp(rates, (0, 20), [1, 5, 20], t_eval=times, rtol=1e-10, atol=1e-10)
    true = {("y", "x"), ("x", "y"), ("z", "y"), ("x", "z"), ("y", "z")}
    assert found(dict(zip("xyz", run.y, strict=True))).keys() == true


def test_a_steady_ramp_has_no_causes():
    walk = np.random.default_rng(0).standard_normal(3000).cumsum()
    assert not found({"ramp": 5 + 0.37 * np.arange(3000), "walk": walk})


@pytest.mark.parametrize("shape", ["laplace", "uniform"])
def test_the_shape_of_the_noise_orients_a_same_step_link(shape):
    rng = np.random.default_rng(0)
    a, noise = rng.laplace(size=(2, 3000)) if shape == "laplace" else rng.uniform(-1, 1, (2, 3000))
    assert found({"b": 0.8 * a + noise, "a": a}) == {("a", "b"): (0, "same-step")}


def test_a_cause_with_memory_orients_a_normal_same_step_link():
    def advance(past, draw):
        a = 0.8 * past["a"][-1] + draw()
        return {"a": a, "b": 0.3 * past["b"][-1] + a + draw()}

    assert found(simulate(advance, "ba", rows=3000)) == {("a", "b"): (0, "same-step")}


def test_symmetric_dependence_is_selected_both_ways_and_unoriented():
    shared, a, b = np.random.default_rng(0).standard_normal((3, 3000))
    both = {("a", "b"): (0, "unoriented"), ("b", "a"): (0, "unoriented")}
    assert found({"a": a + shared, "b": b + shared}) == both


def test_a_hidden_factor_is_reported_and_not_selected():
    rng = np.random.default_rng(0)
    values = rng.standard_normal((3000, 6)) + rng.standard_normal((3000, 1))
    table = elsewise.fit(values, graph_only=True).graph(all=True).table
    across = table.filter(pl.col("cause") != pl.col("effect"))
    assert set(across["kind"]) == {"shared-cause"} and not across["selected"].any()


def test_a_free_control_may_act_within_the_step():
    u, noise = np.random.default_rng(0).standard_normal((2, 1000))
    assert found({"y": u + noise, "u": u}, controls="u") == {("u", "y"): (0, "same-step")}


@pytest.mark.slow
@brief_search()
def test_a_controller_is_not_mistaken_for_a_same_step_cause():
    result = structure(Thermostat(0, dither=0.05).simulate(6).episodes())
    assert all(control.reacts for control in result.controls)
    assert (result.graph.lag[4:] > 0).all()


def test_unexplained_variation_is_the_share_of_fresh_noise():
    def advance(past, draw):
        return {"x": past["u"][-1] + draw(), "u": 0.9 * past["u"][-1] + draw()}

    (control,) = structure(simulate(advance, "x", "u", rows=8000), controls="u").controls
    assert control.unexplained == pytest.approx(1 - 0.9**2, abs=0.02) and not control.reacts


@settings(max_examples=8)
@given(st.permutations(range(5)), st.lists(st.integers(-6, 6), min_size=5, max_size=5))
def test_order_names_and_units_leave_the_graph_alone(order, powers):
    values = chain(episodes=1, rows=600).drop("episode").to_numpy()
    changed = ((values + 1000) * 10.0 ** np.array(powers))[:, order]
    plain, other = structure(values).graph, structure(changed).graph
    np.testing.assert_array_equal(other.selected, plain.selected[np.ix_(order, order)])
    np.testing.assert_allclose(other.score, plain.score[np.ix_(order, order)], atol=1e-3, rtol=1e-4)


def test_forbidden_and_required_edges_reach_the_mechanisms(quick_fit):
    model = quick_fit(chain(), controls="u,v", forbid="A->*", require=["c -> a"])
    for column in ("selected", "used"):
        assert ("c", "a") in edges(model, column) and ("a", "b") not in edges(model, column)


def test_forbidding_one_way_orients_a_link_the_other():
    shared, a, b = np.random.default_rng(0).standard_normal((3, 3000))
    assert found({"a": a + shared, "b": b + shared}, forbid="a->b") == {
        ("b", "a"): (0, "same-step")
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"forbid": "a"}, "is not an edge"),
        ({"forbid": "a->u"}, "ends at a control"),
        ({"require": "a->bb"}, "Did you mean 'b'"),
        ({"forbid": "a->b", "require": "a->b"}, "both forbidden and required"),
    ],
)
def test_mistaken_edges_are_named(options, message):
    with pytest.raises(elsewise.ElsewiseError, match=message):
        found(chain(), controls="u,v", **options)


def test_an_edge_that_only_undoes_a_paths_noise_ranks_below_the_true_ones():
    """Each column passes on only its own surprise, so nothing of `a` reaches `c`."""
    a, b, c, d, e = np.random.default_rng(0).standard_normal((5, 4000))
    late = {"b": b + np.roll(a, 1), "c": c + np.roll(b, 1), "e": e + 0.35 * np.roll(d, 1)}
    edges = elsewise.fit(pl.DataFrame({"a": a, "d": d, **late}), graph_only=True).graph().table
    ranked = edges.filter(pl.col("cause") != pl.col("effect")).sort("score", descending=True)
    assert set(ranked[:3]["cause", "effect"].rows()) == {("a", "b"), ("b", "c"), ("d", "e")}
