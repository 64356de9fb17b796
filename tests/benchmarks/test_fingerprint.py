from importlib import metadata
from pathlib import Path

import pytest

import elsewise
from benchmarks import fingerprint as module
from benchmarks.fingerprint import fingerprint
from benchmarks.outcomes import Cache, Outcome
from benchmarks.runner import Runner
from benchmarks.suites.suite import Job

pytestmark = pytest.mark.slow

JOB = Job("systems", "no_change", "cascaded_tanks", "test", 0)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def upgrade(monkeypatch, library):
    version = metadata.version
    monkeypatch.setattr(metadata, "version", lambda n: "99" if n == library else version(n))


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("product/graph/tests.py", True),
        ("product/scene.xml", True),
        ("bench/new.py", True),
        ("product/__pycache__/tests.pyc", False),
        ("bench/kept/outcome.json", False),
    ],
)
def test_sources_count_and_what_runs_leave_behind_does_not(tmp_path, name, counts):
    sources, results = [tmp_path / "product", tmp_path / "bench"], tmp_path / "bench/kept"
    write(tmp_path / "product/graph/tests.py", "a = 1")
    write(tmp_path / "bench/suite.py", "b = 1")
    before = fingerprint(results, sources)
    write(tmp_path / name, "a = 2")
    assert (fingerprint(results, sources) != before) == counts


def test_the_sources_are_the_imported_product_and_the_benchmark():
    assert {Path(own.__file__).resolve().parent for own in (elsewise, module)} == {
        folder.resolve() for folder in module.SOURCES
    }


@pytest.mark.parametrize(("library", "counts"), [("pysindy", 1), ("torch", 1), ("ruff", 0)])
def test_another_version_finds_no_outcome_and_no_workshop(tmp_path, monkeypatch, library, counts):
    earlier = Cache(tmp_path)
    earlier.put(JOB, Outcome(status="capped", cap=9, threads=1))
    write(earlier.workshop / "model", "fitted")
    upgrade(monkeypatch, library)
    later = Cache(tmp_path)
    found = later.get(JOB), later.family(*JOB[:3]), (later.workshop / "model").exists()
    assert [bool(one) for one in found] == [not counts] * 3


def test_a_worker_with_other_code_than_its_runner_does_not_measure(tmp_path, monkeypatch):
    upgrade(monkeypatch, "pysindy")
    runner = Runner(tmp_path, Cache(tmp_path), cap=60, threads=1)
    assert not runner.run_family([JOB])
    assert "code has changed" in runner.cache.get(JOB).message
