"""`why` names the mechanism that was changed, when, and how, and nothing in a normal run."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import elsewise
from benchmarks.loops import Change
from elsewise.diagnosis.windows import WIDTHS, _means
from tests.feedback.logs import as_frame, logged
from tests.systems import chain, simulate

pytestmark = pytest.mark.slow

ONSET = 120
THEN = pytest.approx(ONSET, abs=1)
LATER = pl.int_range(pl.len()) >= ONSET


def faulty(load=0.0, second=0.0, rows=240):
    """The chain, with a load on a, and a later one on c."""

    def advance(past, draw):
        row = len(past["a"]) - 20
        return {
            "a": 0.5 * past["a"][-1] + past["u"][-1] + draw() + load * (row >= ONSET),
            "b": 0.3 * past["b"][-1] + 0.8 * past["a"][-2] + draw(),
            "c": 0.7 * past["c"][-1] - past["v"][-1] + draw() + second * (row >= ONSET + 50),
        }

    return simulate(advance, "abc", "uv", rows, 7, 0.2)


def roots(found):
    return found.table.filter(pl.col("kind") != "none")["variable", "kind", "onset"].rows()


def test_a_load_is_found_where_it_enters_and_explains_its_effect(chain_model):
    found = chain_model.why(faulty(1.0), target="B")
    assert " ".join(found.table.columns[:7]) == "episode variable rank score onset kind share"
    assert found["rank"].to_list() == [1, 2, 3, 4, 5] and found["score"].is_sorted(descending=True)
    assert roots(found) == [("a", "process", THEN)]
    shares = dict(found["variable", "share"].rows())
    assert shares["a"] == pytest.approx(1, abs=0.05) and shares["c"] == shares["u"] == 0
    assert sum(shares.values()) == pytest.approx(1, abs=1e-4)


def test_a_biased_sensor_is_not_a_process_and_its_child_is_not_flagged(chain_model):
    found = chain_model.why(faulty().with_columns(pl.col("a") + 1.5 * LATER), target="a")
    assert roots(found) == [("a", "sensor", THEN)]
    assert found["share"][0] == pytest.approx(1, abs=0.1)


def test_a_stuck_sensor_is_dated_from_its_last_reading(chain_model):
    run = faulty().with_columns(pl.when(~LATER).then("a").forward_fill().alias("a"))
    assert roots(chain_model.why(run)) == [("a", "sensor", ONSET)]


def test_two_faults_are_both_found_and_the_targets_comes_first(chain_model):
    run = faulty(1.0, 1.0)
    assert roots(chain_model.why(run)) == [("a", "process", THEN), ("c", "process", ONSET + 50)]
    assert chain_model.why(run, target="c")["variable"][0] == "c"


def test_of_two_that_share_a_fault_within_the_row_both_rank_above_a_lesser_root(quick_fit):
    def run(load, rows, seed):
        def advance(past, draw):
            late = load * (len(past["a"]) - 20 >= ONSET)
            shared = 3 * draw() + 12 * late
            noise = {"a": shared + draw(), "b": shared + draw(), "c": draw() + late}
            return {name: 0.5 * past[name][-1] + own for name, own in noise.items()}

        return simulate(advance, "abc", (), rows, seed, 0.2)

    model = quick_fit(run(0, 1500, 0))
    for target in None, "a":
        assert {*model.why(run(1, 240, 1), target=target)["variable"][:2]} == {"a", "b"}


def test_of_constants_that_move_at_once_the_largest_change_for_its_size_is_first(quick_fit):
    model = quick_fit(chain().with_columns(site=100.0, service=100.0), controls="u,v")
    run = faulty().with_columns(site=100.0 - 2 * LATER, service=100.0 - 30 * LATER)
    assert model.why(run)["variable"][:2].to_list() == ["service", "site"]


def test_normal_runs_flag_nothing(chain_model):
    found = chain_model.why(chain(seed=3, episodes=12))
    assert len(found) == 12 * 5 and not roots(found) and found["share"].is_null().all()


def test_five_rows_are_enough_and_earlier_rows_are_not_in_question(chain_model):
    assert chain_model.why(faulty(2.0)[ONSET : ONSET + 5])["variable"][0] == "a"
    spoilt = faulty().with_columns(pl.col("c") + 9 * (pl.int_range(pl.len()) == 20))
    assert roots(chain_model.why(spoilt)) and not roots(chain_model.why(spoilt, 30))


def test_a_control_far_outside_its_range_is_a_cause(chain_model):
    run = faulty().with_columns(pl.col("v") + 12 * LATER)
    assert roots(chain_model.why(run))[0] == ("v", "controller", ONSET)


def test_a_missing_column_is_named_and_blames_none_of_its_children(chain_model):
    found = chain_model.why(faulty(1.0).drop("v"))
    assert roots(found) == [("a", "process", THEN)] and "'v'" in found.warnings[-1]


@pytest.mark.parametrize(
    ("asked", "words"), [({"target": "bb"}, "Did you mean 'b'"), ({"from_": 999}, "step 239")]
)
def test_mistakes_get_a_message(chain_model, asked, words):
    with pytest.raises(elsewise.ElsewiseError, match=words):
        chain_model.why(faulty(), **asked)


def test_the_norm_is_saved(chain_model, tmp_path):
    chain_model.save(tmp_path)
    assert elsewise.load(tmp_path).why(faulty(1.0)).table.equals(chain_model.why(faulty(1.0)).table)


def test_check_flags_a_biased_sensor_and_not_its_child(chain_model):
    run = chain(seed=4, episodes=1, rows=600).with_columns(pl.col("a") + 1.5 * LATER)
    table = chain_model.check(run).table
    assert table.filter("changed")["variable"].to_list() == ["a"]
    assert table.filter(variable="b")["noise_ratio"].item() > 2


def test_a_controller_hides_no_load_and_its_retuning_is_its_own(quick_fit):
    loop, drawn, frame = logged("lag")
    model, start = quick_fit(frame, controls="sp,op"), len(frame) - 600
    pushed = drawn | {
        "pv load": drawn["pv load"] + 8.0 * (np.arange(len(drawn["sp"])) == 1000 + start)
    }
    found = model.why(as_frame(loop.run(pushed))[start - 400 :], target="op")
    [(name, kind, onset)] = roots(found)
    assert (name, kind) == ("pv", "process") and abs(onset - 400) <= 5
    assert found["share"][0] == pytest.approx(1, abs=0.1)
    retuned = as_frame(loop.run(drawn, Change(start, factors={"op": 1.5})))[start - 400 :]
    [(name, kind, onset)] = roots(model.why(retuned))
    assert (name, kind) == ("op", "controller") and abs(onset - 400) <= 2


def clamps(seed, rows, jams=None):
    """A clamp shuts three rows after its command and opens one row after. Oil is never low."""
    rng = np.random.default_rng(seed)
    command = np.repeat(np.arange(rows) % 2, rng.integers(15, 40, rows))[:rows]
    late, later = np.roll(command, 1), np.roll(command, 3)
    table = {"command": command, "shut": late & later, "open": 1 - (late | later), "oil": 1}
    table = pl.DataFrame(table | {"lamp": rng.integers(2, size=rows)})
    return table.with_columns(pl.when(LATER).then(0).otherwise(jams).alias(jams)) if jams else table


def test_on_off_signals_that_fail_to_follow_or_never_moved_are_found(quick_fit):
    model = quick_fit(clamps(0, 4000))
    assert not roots(model.why(clamps(1, 300)))
    assert model.why(clamps(1, 300, "shut"))["variable"][0] == "shut"
    assert roots(model.why(clamps(1, 300, "oil"))) == [("oil", "process", ONSET)]


def test_two_flags_of_one_later_event_do_not_crowd_out_a_second_fault(quick_fit):
    model, row = quick_fit(clamps(0, 4000).with_columns(on=1, off=0, cool=1)), pl.int_range(300)
    stopped = (row >= ONSET + 2).cast(int)
    run = clamps(1, 300, "oil").with_columns(on=1 - stopped, off=stopped, cool=1 * (row < 150))
    assert model.why(run)["variable"][:3].to_list() == ["oil", "on", "cool"]
    assert model.why(run.with_columns(oil=1))["variable"][:3].to_list() == ["on", "off", "cool"]


def changes(table, *more):
    """A log with a row for each change of a signal, in seconds."""
    rows = table.with_row_index("time_s").unpivot(index="time_s", variable_name="signal")
    rows = rows.filter(pl.col("value").diff().over("signal").fill_null(1) != 0).rows()
    return pl.DataFrame(sorted([*rows, *more]), ["time_s", "signal", "value"], orient="row")


def test_a_signal_that_no_normal_log_of_changes_had_is_a_root_if_it_moves_first(
    quick_fit, tmp_path
):
    quick_fit(changes(clamps(0, 4000), (0, "shift", 1)), ignore="shift", out=tmp_path / "model")
    model, jammed = elsewise.load(tmp_path / "model"), clamps(1, 300, "oil")
    leak = (0, "pressure", 9), (ONSET - 4, "pressure", 7), (ONSET, "pressure", 2)
    found = model.why(changes(jammed, *leak), out=tmp_path / "why.html")
    assert roots(found) == [("pressure", "process", ONSET - 4), ("oil", "process", ONSET)]
    assert found["score"].is_sorted(descending=True) and "'pressure' moved" in found.notes[0]
    assert roots(model.why(changes(clamps(1, 300), (50, "alarm", 1)))) == [("alarm", "process", 50)]
    found = model.why(changes(jammed, (ONSET + 1, "alarm", 1), (0, "shift", 1), (9, "shift", 2)))
    assert roots(found) == [("oil", "process", ONSET)] and "followed: 'alarm'." in found.notes[0]


def test_a_further_column_of_a_table_is_no_cause(chain_model):
    assert not roots(chain_model.why(faulty().with_columns(label=LATER)))


@settings(max_examples=15)
@given(st.integers(1, 70), st.integers(0, 99))
def test_window_means_are_those_of_a_naive_triangle(rows, seed):
    cells = np.random.default_rng(seed).normal(size=(rows, 1))
    for place, ends, means, _ in _means(cells, np.arange(rows)):
        width = WIDTHS[place]
        weights = np.minimum(np.arange(1, width + 1), np.arange(width, 0, -1))
        naive = [np.average(cells[end + 1 - width : end + 1, 0], weights=weights) for end in ends]
        assert means[:, 0] == pytest.approx(naive)
