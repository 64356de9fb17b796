"""The command line. Each command calls the Python API and prints what it returns."""

import atexit
import gc
import io
import os
import re
import sys
import warnings
from collections.abc import Collection, Sequence
from contextlib import ExitStack, redirect_stderr, redirect_stdout

from cyclopts import App, CycloptsError, Parameter

from elsewise.cli.adapter import derive
from elsewise.cli.commands import COMMANDS, GROUPS, tell
from elsewise.core.errors import ElsewiseError, ElsewiseWarning


def build_app(wanted: Collection[str] = COMMANDS) -> App:
    """Only the `wanted` commands are derived, which imports them. The others are just listed."""
    app = App(
        name="elsewise",
        help="Causal world models from recordings: graphs, forecasts and what-if answers.",
        default_parameter=Parameter(negative=()),
        result_action="return_value",
    )
    for name, summary in GROUPS.items():
        app.command(App(name=name, help=summary))
    for order, (path, command) in enumerate(COMMANDS.items()):
        group, _, name = path.rpartition(" ")
        home = app[group] if group else app
        if path in wanted:
            home.command(derive(command), name=name, sort_key=order)
        else:
            home.command(App(name=name, help=command.summary, sort_key=order))
    return app


def main(arguments: Sequence[str] | None = None) -> None:
    """Run one command. A user's mistake exits with status 2 and one message."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A pipe may have an encoding that lacks a column's letters.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", ElsewiseWarning)
            warnings.showwarning = lambda message, *_, **__: tell("warning", message)
            if arguments is None:
                # Looking for cycles among imported objects would take much of a short fit.
                gc.set_threshold(100_000)
                atexit.register(gc.freeze)
            words = _with_bare_resample(sys.argv[1:] if arguments is None else arguments)
            _run(words)
        sys.stdout.flush()
    except (ElsewiseError, CycloptsError) as error:
        tell("error", error)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:
        # The reader left, as `head` does; Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)


def _run(words: list[str]) -> None:
    """Under torchrun, all processes share a fit or a simulation, and the first does the rest."""
    first = [word for word in words if not word.startswith("-")][:2]
    named = [path for path in COMMANDS if path.split() in (first, first[:1])]
    command, given, _ = build_app(named).parse_args(words, exit_on_error=False, print_error=False)
    if "WORLD_SIZE" not in os.environ:
        command(*given.args, **given.kwargs)
        return
    from elsewise.training.process_group import distributed, launched

    is_main, shared = launched()[0] == 0, any(COMMANDS[path].shared for path in named)
    on_cpu = "device" not in given.signature.parameters or given.kwargs.get("device") == "cpu"
    with ExitStack() as stack:
        if shared:
            stack.enter_context(distributed(on_cpu))
        if not is_main:
            stack.enter_context(redirect_stdout(io.StringIO()))
            stack.enter_context(redirect_stderr(io.StringIO()))
        if shared or is_main:
            command(*given.args, **given.kwargs)


def _with_bare_resample(words: Sequence[str]) -> list[str]:
    """Let --resample stand without a rate, which the parser cannot express."""
    rate = re.compile(r"auto|-?[\d.]+(e-?\d+)?\s*[a-zµ]*", re.IGNORECASE)
    return [
        "--resample=auto"
        if word == "--resample" and (not rate.fullmatch(following) or os.path.lexists(following))
        else word
        for word, following in zip(words, [*words[1:], ""], strict=False)
    ]
