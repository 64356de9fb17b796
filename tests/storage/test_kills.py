"""No kill loses a model or leaves a part of one."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

import elsewise
from tests.systems import chain, hidden_tank

pytestmark = pytest.mark.slow


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
def test_kills_at_random_moments(tmp_path):
    hidden_tank().write_csv(tmp_path / "log.csv")
    elsewise.fit(tmp_path / "log.csv", graph_only=True, out=tmp_path / "earlier")
    for name in "fitted", "saved":
        shutil.copytree(tmp_path / "earlier", tmp_path / name)
    env = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    env["PYTHONPATH"] = os.pathsep.join([str(Path(__file__).parents[2]), *sys.path])
    line = [sys.executable, "-m", "tests.storage.killer", "12"]
    seen = json.loads(subprocess.check_output(line, cwd=tmp_path, env=env))

    ends = seen["fit"] + seen["save"]
    assert len(ends) == 12 and {held for _, held, *_ in ends} <= {"earlier", "unbroken"}
    assert {status for status, *_ in ends} == {-signal.SIGKILL}
    assert any(checkpoint for *_, checkpoint in seen["fit"])
    assert seen["resumed"] == "unbroken"
    assert len(list((tmp_path / "fitted").iterdir())) == 3


@pytest.mark.parametrize("renames", range(4))
def test_a_kill_between_any_two_renames_leaves_a_model_with_its_own_page(
    chain_model, tmp_path, renames
):
    other, replace = elsewise.fit(chain(), graph_only=True), Path.replace
    chain_model.save(tmp_path)
    fates = iter([*[replace] * renames, mock.Mock(side_effect=KeyboardInterrupt)])
    with (
        mock.patch.object(Path, "replace", lambda *paths: next(fates)(*paths)),
        pytest.raises(KeyboardInterrupt),
    ):
        other.save(tmp_path, overwrite=True)
    elsewise.load(tmp_path).save(tmp_path / "found")
    (other if renames == 3 else chain_model).save(tmp_path / "expected")
    for name in "model.json", "report.html":
        assert (tmp_path / "found" / name).read_bytes() == (
            tmp_path / "expected" / name
        ).read_bytes()
