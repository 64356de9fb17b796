import pytest

from benchmarks import tables
from benchmarks.__main__ import run
from benchmarks.outcomes import Cache, Outcome
from benchmarks.runner import Runner
from benchmarks.suites.suite import Heading, Job
from elsewise.core.errors import ElsewiseError

pytestmark = pytest.mark.slow

TANKS = Job("systems", "no_change", "cascaded_tanks", "test", 0)


def finished(**scores):
    return Outcome(status="finished", cap=9, threads=1, scores=(scores,))


def tanks(data, level, rows=60):
    """A tank whose level jumps from 0 to `level` just as the forecast starts."""
    folder = data / "systems/cascaded_tanks"
    folder.mkdir(parents=True, exist_ok=True)
    text = "".join(f"{row},{row % 7},{level if row >= 50 else 0}\n" for row in range(rows))
    for name in ("train.csv", "test.csv"):
        (folder / name).write_text("time,u,y\n" + text)


def test_a_run_is_measured_once_unless_it_is_fresh(tmp_path, capsys):
    def output(**options):
        status = run("systems", methods=("no_change",), data=tmp_path, results=tmp_path, **options)
        assert status == 0
        return capsys.readouterr()

    tanks(tmp_path, 2)
    first = output()
    assert "| hold the last value (trivial) | not run | 2.00 |" in first.out
    assert "lacks silverbox" in first.err
    assert Cache(tmp_path).get(TANKS).scores[0]["peak_mib"] > 10
    tanks(tmp_path, 3)
    assert "| 2.00 |" in output().out
    assert "| 3.00 |" in output(fresh=True).out


def test_a_capped_run_stops_the_family(tmp_path):
    tanks(tmp_path, 1, rows=100_000)
    slow = TANKS._replace(method="arx")
    runner = Runner(tmp_path, Cache(tmp_path), cap=1, threads=1)
    assert runner.run_family([slow, slow._replace(seed=1)])
    assert [outcome.status for outcome in runner.cache.family(*slow[:3])] == ["capped"]


def test_a_failure_is_reported_with_its_reason(tmp_path):
    runner = Runner(tmp_path, Cache(tmp_path), cap=60, threads=1)
    assert not runner.run_family([TANKS])
    assert "train.csv" in runner.cache.get(TANKS).message


def test_a_misspelt_method_is_refused(tmp_path):
    with pytest.raises(ElsewiseError, match="Did you mean 'granger'"):
        run("graphs", methods=("grainger",), results=tmp_path)


CAPPED = Outcome(status="capped", cap=9, threads=1)


@pytest.mark.parametrize(
    ("outcomes", "text"),
    [
        ([], "not run"),
        ([finished(f1=1), finished(f1=3)], "2.00 ± 1.41"),
        ([finished(f1=1)], "1.00 (1 of 2)"),
        ([finished(f1=1), CAPPED], "1.00 (1 finished, then over 9 s)"),
        ([CAPPED], "over 9 s"),
        ([finished(f1=float("nan"))], "diverged"),
        ([finished(other=1)], "none given"),
    ],
)
def test_a_cell_says_what_its_figure_leaves_out(tmp_path, outcomes, text):
    cache = Cache(tmp_path)
    for seed, outcome in enumerate(outcomes):
        cache.put(TANKS._replace(seed=seed), outcome)
    assert tables.cell(cache.family(*TANKS[:3]), Heading("", "", "f1"), 0, instances=2) == text


def test_writing_keeps_the_cells_that_were_not_run_here(tmp_path):
    def table(caption, cells):
        return f"**{caption}**\n\n| method | a | b |\n|---|---|---|\n| ours | {cells} |\n"

    page = tmp_path / "results.md"
    page.write_text(f"<!-- begin null -->\n{table('F1', '1 | 2')}<!-- end null -->")
    tables.write(page, "null", table("F1", "3 | not run") + table("R2", "4 | not run"))
    assert table("F1", "3 | 2") + table("R2", "4 | not run") in page.read_text()


def test_writing_replaces_only_what_is_between_the_markers(tmp_path):
    page = tmp_path / "results.md"
    page.write_text("before\n<!-- begin null -->\nold\n<!-- end null -->\nafter\n")
    tables.write(page, "null", "new")
    assert page.read_text() == "before\n<!-- begin null -->\nnew\n<!-- end null -->\nafter\n"
    with pytest.raises(ElsewiseError, match="begin speed"):
        tables.write(page, "speed", "new")
