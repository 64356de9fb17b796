"""A process of a team in a test. It runs commands in a folder, briefly, and logs what it does."""

import os
import signal
import sys
from contextlib import ExitStack, nullcontext
from pathlib import Path
from unittest import mock

from elsewise.cli import main
from elsewise.core.ownership import CHECKPOINT
from elsewise.observation.backbones import cache
from elsewise.training import loop
from elsewise.training.checkpoint import Checkpoint
from elsewise.training.process_group import distributed
from tests.scenes import shortened, without_sensors


def log(kind, what):
    with Path(f"rank{os.environ['RANK']}.log").open("a") as file:
        print(kind, what, file=file)


def watched(home, name, note):
    original = getattr(home, name)

    def watching(*arguments, **options):
        note(*arguments)
        return original(*arguments, **options)

    return mock.patch.object(home, name, watching)


def die_once(checkpoint, stage, state):
    """The second member is killed as a stage of training on the states is under way."""
    doomed = os.environ["RANK"] == "1" and checkpoint.path == Path("broken", CHECKPOINT).resolve()
    if doomed and checkpoint.stage(stage) and Path("bait").exists():
        Path("bait").unlink()
        os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    os.environ["ELSEWISE_CACHE"] = "cache"
    with ExitStack() as stack:
        for context in (
            # One group of processes serves all the commands.
            distributed(on_cpu=True),
            mock.patch("elsewise.training.process_group.distributed", lambda on_cpu: nullcontext()),
            shortened(0.05),
            without_sensors(),
            mock.patch("elsewise.training.loop._SAVE_SECONDS", 0),
            watched(Path, "replace", lambda draft, path: log("wrote", path)),
            watched(cache, "_compute", lambda _, clip, file: log("computed", clip.name)),
            watched(loop, "_restore", lambda saved, *_: log("resumed", int(saved["step"]))),
            watched(Checkpoint, "save", die_once),
        ):
            stack.enter_context(context)
        for command in sys.argv[2:]:
            main(command.split())
