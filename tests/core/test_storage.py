"""Where a write lands, and what it keeps."""

import os
import stat
import subprocess
import sys

import pytest

from elsewise.core.errors import ElsewiseError
from elsewise.core.locking import claim
from elsewise.core.storage import format_of, write_text


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o755])
def test_a_link_stays_and_its_target_keeps_its_mode(tmp_path, mode):
    link, target = tmp_path / "link.csv", tmp_path / "far/target.csv"
    link.symlink_to("far/target.csv")
    write_text(link, "through a dangling link")
    target.chmod(mode)
    write_text(link, "new")
    assert link.is_symlink() and target.read_text() == "new"
    assert stat.S_IMODE(target.stat().st_mode) == mode


def test_a_new_file_has_the_usual_mode(tmp_path):
    write_text(tmp_path / "ours", "")
    (tmp_path / "usual").touch()
    assert (tmp_path / "ours").stat().st_mode == (tmp_path / "usual").stat().st_mode


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("kept", "read-only"),
        ("link", "read-only"),
        ("closed/new/file", "not a writable folder"),
        ("kept/file", "not a writable folder"),
        ("closed", "not a file"),
        ("loop", "not a file"),
    ],
)
def test_what_must_not_be_written_is_refused(tmp_path, name, message):
    (tmp_path / "kept").write_text("old")
    (tmp_path / "kept").chmod(0o444)
    (tmp_path / "closed").mkdir(0o555)
    (tmp_path / "link").symlink_to("kept")
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(ElsewiseError, match=message):
        write_text(tmp_path / name, "new")
    assert (tmp_path / "kept").read_text() == "old" and len([*tmp_path.rglob("*")]) == 4


def test_a_pipe_is_written_to_and_stays(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        write_text(pipe, "rows")
        assert reader.read() == "rows"
    assert pipe.is_fifo() and (format_of(pipe), format_of(tmp_path / "file")) == (".csv", "")


def test_standard_output_is_added_to_where_it_is_a_file(tmp_path):
    (tmp_path / "out").symlink_to("/dev/stdout")
    (log := tmp_path / "log").write_text("old ")
    script = "from elsewise.core.storage import write_text; write_text('out', 'new')"
    with log.open("a") as file:
        subprocess.run([sys.executable, "-c", script], cwd=tmp_path, stdout=file, check=True)
    assert log.read_text() == "old new"


def test_a_claim_holds_by_any_path_and_ends_with_its_process(tmp_path):
    (tmp_path / "link").symlink_to("model")
    script = (
        "from pathlib import Path; from elsewise.core.locking import claim\n"
        "with claim(Path('model')): print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, **pipes) as other:
        other.stdout.readline()
        with pytest.raises(ElsewiseError, match="Another fit"), claim(tmp_path / "link"):
            pass
        other.kill()
    with claim(tmp_path / "link"), claim(tmp_path / "new/deep"):
        pass
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["link", "model"]
