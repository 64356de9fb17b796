import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import elsewise
from elsewise.sim import metrics
from elsewise.sim.worlds import (
    PARTICLE_WORLDS,
    Bounce,
    DualParticle,
    Greenhouse,
    LocalParticle,
    Springs,
    Wind,
    counterfactuals,
    hidden_causes,
    read_truth,
    write_world,
)
from elsewise.sim.worlds.particles import split


@pytest.fixture(scope="module", params=PARTICLE_WORLDS)
def run(request):
    return PARTICLE_WORLDS[request.param]().simulate(episodes=30)


def inputs(run):
    """Every row's states, controls, parameters and context, and their names."""
    world, truth = run.world, hidden_causes(run)
    parameters = truth.parameter_values[:, None].repeat(run.values.shape[1], axis=1)
    rows = np.vstack(np.dstack([run.values, parameters, truth.context_values]))
    return rows, world.variables + world.parameters + world.context


def moved(world, rows):
    parts = np.hsplit(np.array(rows, dtype=float), [len(world.states), len(world.variables)])
    return world.move(*parts, np.zeros_like(parts[0]))


def local_graphs(run):
    """The nonzero entries of each row's Jacobian, as (row, cause, effect)."""
    rows, _ = inputs(run)
    plain = moved(run.world, rows)
    nudges = 1e-6 * np.eye(rows.shape[1])
    return np.stack([abs(moved(run.world, rows + n) - plain) > 1e-13 for n in nudges], axis=1)


def identifiable(graphs):
    """Whether each parameter is the only one that is a parent of all its children, in all rows."""
    families = np.vstack(graphs.swapaxes(1, 2))
    return [families[own].all(axis=0).sum() == 1 for own in families.T]


def parameter_graphs(run):
    return local_graphs(run)[:, len(run.world.variables) :][:, : len(run.world.parameters)]


def test_a_replay_without_a_change_is_exact(run):
    assert np.array_equal(run.replay(), run.values)


def test_a_rows_own_causes_move_the_next_up_to_the_stated_noise(run):
    world, count = run.world, len(run.world.states)
    expected = moved(world, inputs(run)[0]).reshape(30, 50, count)[:, :-1]
    noise = (run.values[:, 1:, :count] - expected).reshape(-1, 4).std(axis=0)
    stated = {"local-particle": (0.002, 0.01), "bounce": (0, 0.01), "wind": (0.002, 0.02)}
    assert noise == pytest.approx(np.repeat(stated.get(world.name, (0.001, 0.01)), 2), rel=0.06)


def test_the_edges_are_what_another_value_of_the_cause_moves(run):
    world, (rows, names) = run.world, inputs(run)
    plain, found = moved(world, rows), set()
    for column, cause in enumerate(names):
        swapped = rows.copy()
        swapped[:, column] = rows[::-1, column]
        effects = np.flatnonzero((moved(world, swapped) != plain).any(axis=0))
        found |= {(cause, world.states[effect], 1) for effect in effects}
    assert sorted(found) == sorted(world.edges + world.hidden_edges)


@pytest.mark.parametrize("kind", [LocalParticle, Springs, Bounce])
def test_a_contact_acts_exactly_where_its_edges_are_open(kind):
    run = kind().simulate(30)
    names, graphs = inputs(run)[1], local_graphs(run)
    for contact, acts in zip(kind.contacts, np.vstack(hidden_causes(run).touching).T, strict=True):
        sides = contact.causes, contact.effects
        for causes, effects in [sides, sides[::-1]][: 1 + contact.either_way]:
            edges = metrics.adjacency(
                [(cause, effect) for cause in causes for effect in effects], names, kind.states
            )
            assert np.array_equal(graphs[:, edges].any(axis=1), acts)


@pytest.mark.parametrize(
    ("kind", "globally"),
    [(DualParticle, True), (LocalParticle, True), (Springs, False), (Bounce, False)],
)
def test_each_world_meets_the_criterion_that_it_claims(kind, globally):
    graphs = parameter_graphs(kind().simulate(30))
    assert identifiable(graphs.any(axis=0, keepdims=True)) == [globally] * len(kind.parameters)
    assert all(identifiable(graphs))


def test_one_collision_singles_out_a_mass_only_against_the_known_disc():
    run = Bounce().simulate(30)
    graphs, touching = parameter_graphs(run), np.vstack(hidden_causes(run).touching)
    for contact, acts in zip(Bounce.contacts, touching.T, strict=True):
        alone = graphs[acts & (touching.sum(axis=1) == 1)]
        acting = alone[:, alone.any(axis=(0, 2))]
        assert identifiable(acting) == ([True] if "x1" in contact.causes else [False, False])
    # Different partners single a mass out too, without the known disc.
    assert all(identifiable(graphs[~touching[:, :4].any(axis=1)]))


def test_discs_that_miss_the_known_one_show_only_their_ratios():
    run = Bounce().simulate(30)
    rows, known = inputs(run)[0], np.vstack(hidden_causes(run).touching)[:, :4].any(axis=1)
    heavier = rows * np.r_[np.ones(20), np.full(4, 2)]
    same = np.isclose(moved(run.world, heavier), moved(run.world, rows), rtol=0, atol=1e-12)
    assert np.array_equal(same.all(axis=1), ~known)


@settings(max_examples=5)
@given(seed=st.integers(0, 1000))
def test_collisions_keep_momentum_and_energy(seed):
    run = Bounce().simulate(20, seed=seed)
    rows, collisions = inputs(run)[0], np.vstack(hidden_causes(run).touching).sum(axis=1)
    mass = np.insert(rows[:, 20:], 0, 1, axis=1)[..., None]
    (position, before), (_, after) = split(rows[:, :20]), split(moved(run.world, rows))
    at_a_wall = ((abs(position) > 0.8) & (position * before > 0)).any(axis=(1, 2))
    assert abs((mass * (after - before)).sum(axis=1)[~at_a_wall]).max() < 1e-6
    single = collisions + at_a_wall == 1
    assert abs((mass * (after**2 - before**2)).sum(axis=(1, 2))[single]).max() < 1e-6
    assert (single & ~at_a_wall).sum() > 30


def test_a_disc_that_hits_one_three_times_as_heavy_comes_back_at_half_speed():
    far = [[0.7, 0.7, 0, 0], [-0.7, 0.7, 0, 0], [0.7, -0.7, 0, 0]]
    row = [*np.ravel([[-0.2, 0, 1, 0], [0.2, 0, 0, 0], *far]), 3, 1, 1, 1]
    assert moved(Bounce(), [row])[0, :8] == pytest.approx([-0.1, 0, -0.5, 0, 0.2, 0, 0.5, 0])


def test_a_long_link_pulls_and_a_short_one_pushes_both_its_ends():
    row = [-1.5, 0, 0, 0, 0, 0, 0, 0, 0, 0.5, 0, 0, 0, 10, 99, 99, 5]
    acceleration = split(moved(Springs(), [row]))[1][0] / 0.1
    assert acceleration == pytest.approx(np.array([[3 + 0.75, 0], [-3, -1.5], [0, 1.5 - 0.25]]))


def test_the_floor_is_rarely_hit_and_returns_a_share_of_the_speed():
    row = [1, -0.1, 0, -2, 0, 1, 1, 0.7]
    assert moved(LocalParticle(), [row])[0, [1, 3]] == pytest.approx([0.07, 0.7 * 2 - 0.2])
    floor = hidden_causes(LocalParticle().simulate(200)).touching[..., 2]
    assert 0.03 < floor.mean() < 0.07 and floor.any(axis=1).all()


def test_both_particles_rest_where_push_and_gravity_are_held():
    y = -0.5
    gravity = -2 * np.tanh(y) - 0.5 * y
    row = [0.25, y, 0, 0, 0, 0, 0, 0, gravity / 2, 1, 1, 4 * gravity, gravity]
    assert moved(DualParticle(), [row])[0] == pytest.approx(row[:8])


def test_the_wind_drifts_slowly_and_does_not_push_a_craft_that_keeps_pace():
    wind = hidden_causes(Wind().simulate(500)).context_values
    assert wind.std() == pytest.approx(1, abs=0.05)
    assert np.corrcoef(wind[:, 1:].ravel(), wind[:, :-1].ravel())[0, 1] == pytest.approx(0.98, 3e-3)
    row = [0, 0, 1, -2, 0.5, 0, 2, 1, -2]
    assert moved(Wind(), [row])[0, 2:] == pytest.approx([1 + 0.1 * 2 * 0.5 / 2, -2])


def test_every_question_has_an_effect(run):
    world, borrowings = run.world, hidden_causes(run).borrowings
    assert len(counterfactuals(run)) == len(world.questions) >= 2
    assert len(borrowings) == len(world.parameters) + bool(world.context)
    for answer in counterfactuals(run) + borrowings:
        assert answer.question.start == 20
        assert answer.error(answer.recorded) == pytest.approx(1)


def test_a_borrowed_value_first_moves_the_next_row_and_leaves_its_lender_alone(run):
    world, (rows, names) = run.world, inputs(run)
    for answer in hidden_causes(run).borrowings:
        row = rows[20::50].copy()
        for change in answer.question.do:
            name, lender = change.split("=episode:")
            row[:, names.index(name)] = row[int(lender), names.index(name)]
        effect = answer.values - answer.recorded
        assert not effect[:, 0].any() and not effect[int(lender)].any()
        assert effect[:, 1] == pytest.approx(moved(world, row) - moved(world, rows[20::50]))


def test_the_lender_is_an_episode_where_the_parameter_acts():
    truth = hidden_causes(Bounce().simulate(8, steps=25, seed=3))
    for disc, answer in enumerate(truth.borrowings, 2):
        own = [str(disc) in contact.name for contact in truth.contacts]
        assert truth.touching[int(answer.question.do[0].split(":")[1]), :-1][:, own].any()


def test_what_is_written_reads_back_exactly(run, tmp_path, monkeypatch):
    monkeypatch.setattr(type(run.world), "answered", 4)
    data = elsewise.simulate(run.world.name, out=tmp_path, episodes=30)
    assert pl.read_csv(data).columns == ["episode", "time", *run.world.variables]
    truth, made = read_truth(tmp_path), hidden_causes(run)
    for field in ("parameter_values", "context_values", "touching"):
        assert np.array_equal(getattr(truth.causes, field), getattr(made, field))
    for field in ("parameters", "context", "contacts", "edges", "objects"):
        assert getattr(truth.causes, field) == getattr(made, field)
    answers = truth.counterfactuals + truth.causes.borrowings
    for read, true in zip(answers, counterfactuals(run) + made.borrowings, strict=True):
        assert read.question == true.question and len(read.values) == 4
        assert np.array_equal(read.values, true.values)


def test_another_world_leaves_no_hidden_causes_behind(tmp_path):
    for world in (Wind(), Springs(), Greenhouse()):
        write_world(world, tmp_path, episodes=1, steps=1)
        assert read_truth(tmp_path).counterfactuals == ()
    assert read_truth(tmp_path).causes is None
    assert {path.name for path in (tmp_path / "truth").iterdir()} == {"graph.csv", "world.json"}


@pytest.mark.parametrize("name", ["parameters.csv", "contacts.csv", "hidden_graph.csv"])
def test_damage_is_named(tmp_path, name):
    write_world(Springs(), tmp_path, episodes=2, steps=3)
    path = tmp_path / "truth" / name
    path.write_text(path.read_text().replace("_12", "_13"))
    with pytest.raises(elsewise.ElsewiseError, match=name):
        read_truth(tmp_path)
