import subprocess
import sys

import polars as pl
import pytest

import elsewise
from elsewise.cli import main
from tests.scenes import shortened
from tests.systems import chain

pytestmark = pytest.mark.slow


@pytest.fixture
def run(capsys, chain_model, tmp_path, monkeypatch):
    """Run a command beside `model` and `log.csv`. Return its status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    chain_model.save("model")
    chain(seed=1, rows=100, episodes=2).write_csv("log.csv")

    def run(line):
        try:
            main(line.split())
        except SystemExit as stop:
            return stop.code, *capsys.readouterr()
        return 0, *capsys.readouterr()

    return run


def test_inspect_shows_roles(run):
    status, out, _ = run("inspect log.csv --controls u --controls V")
    assert status == 0 and "2 episodes, 200 rows" in out and out.count("control") == 2


def test_fit_then_graph_keep_the_contract(run):
    status, out, _ = run("fit log.csv --controls u,v --graph-only --forbid v->c --out new")
    assert status == 0 and "2 edges" in out
    assert run("graph new --all --out all.parquet")[:2] == (0, "")
    table = pl.read_parquet("all.parquet")
    assert " ".join(table.columns) == "cause effect lag kind score strength p_value selected used"
    assert len(table) == 5 * 3
    assert len(run("graph new")[1].splitlines()) == 1 + table["selected"].sum()


def test_whatif_takes_repeated_changes_and_matches_the_api(run, chain_model):
    line = "whatif model log.csv --from 20 --steps 5 --do u=-1 --do c*=2@21:23 --episode run1"
    status, out, err = run(line)
    assert status == 0 and len(out.splitlines()) == 1 + 15 and "held as recorded: 'v'" in err
    run(f"{line} --out answer.csv")
    expected = chain_model.whatif("log.csv", 20, steps=5, do=["u=-1", "c*=2@21:23"], episode="run1")
    assert pl.read_csv("answer.csv").equals(expected.table)


@pytest.mark.parametrize("line", ["forecast model log.csv --from 20", "check model log.csv"])
def test_queries_draw_pictures(run, tmp_path, line):
    assert run(f"{line} --out picture.png")[0] == 0
    assert (tmp_path / "picture.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    "words", ["--resample log.csv", "log.csv --resample", "log.csv --resample 5Hz"]
)
def test_resample_may_stand_alone(run, words):
    status, out, _ = run(f"inspect --fps 10 {words}")
    assert status == 0 and "Resampled" in out


def test_simulate_fit_and_score(run):
    assert "--controls heater,fan,mister" in run("simulate greenhouse --episodes 8 --out world")[2]
    run("fit world --controls heater,fan,mister --graph-only --out fitted")
    run("score fitted world --out scores.json")
    _, value, baseline = pl.read_json("scores.json").filter(measure="graph_auprc").row(0)
    assert value > 0.95 and baseline == pytest.approx(9 / 24)
    assert "differ in" in run("score model world")[2]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit absent.csv --out new", "absent.csv"),
        ("fit --out new", "file"),
        ("fit log.csv", "--out"),
        ("fit log.csv --out model", "--overwrite"),
        ("fit log.csv --out log.csv", "not a writable folder"),
        ("fit log.csv --out new --controls uu", "Did you mean 'u'?"),
        ("fit log.csv --out new --seed x", "--seed"),
        ("fit log.csv --out new --sed 1", "--sed"),
        ("graph log.csv", "is not a model"),
        ("graph model --out graph.xyz", ".graphml"),
        ("forecast model log.csv", "--from"),
        ("whatif model log.csv --from 20 --do u", "not a change"),
        ("simulate greenhose --out new", "Did you mean 'greenhouse'?"),
        ("frobnicate", "frobnicate"),
    ],
)
def test_a_mistake_exits_2_with_one_message(run, tmp_path, line, message):
    status, out, err = run(line)
    assert (status, out) == (2, "")
    assert err.startswith("error: ") and err.count("\n") == 1 and message in err
    assert not (tmp_path / "new").exists()


def test_it_runs_as_a_program():
    printed = subprocess.check_output([sys.executable, "-m", "elsewise", "planner", "--help"])
    assert b"evaluate" in printed


@shortened(0.01, windows=120, drawn=True)
def test_the_demo_scores_its_model_and_writes_a_report(tmp_path, capsys):
    main(["demo", "--out", str(tmp_path)])
    printed = capsys.readouterr().out
    scores = {line.split()[0]: float(line.split()[1]) for line in printed.splitlines()[1:]}
    assert scores["whatif_error"] < 0.05 and 0.85 < scores["forecast_coverage"] < 0.95
    assert "What if" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_every_public_name_resolves():
    for home in (elsewise, elsewise.planner, elsewise.actions):
        names = set(home.__all__) - {"planner", "actions"}
        assert all(callable(getattr(home, name)) for name in names)


def test_a_fit_of_several_files_names_the_folder_that_it_wrote(run):
    chain(seed=2, rows=100, episodes=2).write_csv("other.csv")
    status, _, err = run("fit log.csv other.csv --controls u,v --graph-only --out new")
    assert status == 0 and "wrote: new/report.html" in err


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("why model log.csv --from 20 --target b", "rank"),
        ("solve model log.csv --from 90 --goal b=1 --goal c=0 --using u --using v", "recorded"),
        ("equations model", "*a_lag2"),
        ("response model --input u --output b --steps 9", "dead time      2 rows"),
        ("response model --input u --output b --frequency --out bode.png", "gain"),
    ],
)
def test_the_engineers_questions_print_their_answers(run, line, words):
    status, out, _ = run(line)
    assert status == 0 and words in out


def test_a_goal_that_no_control_reaches_exits_with_2(run):
    status, _, err = run("solve model log.csv --from 20 --goal c=1 --using u")
    assert status == 2 and "Try --using 'v'" in err and err.count("\n") == 1
