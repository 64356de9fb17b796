"""The command line. Each command calls the Python API and prints what it returns."""

import os
import re
import sys
import warnings
from collections.abc import Callable, Sequence

from cyclopts import App, CycloptsError, Parameter

from elsewise.cli import actions, fitting, planner, queries, worlds
from elsewise.cli.printing import tell
from elsewise.core.errors import ElsewiseError, ElsewiseWarning

app = App(
    name="elsewise",
    help="Causal world models from recordings: graphs, forecasts and what-if answers.",
    default_parameter=Parameter(negative=()),
    result_action="return_value",
)
_COMMANDS: list[Callable[..., None]] = [
    worlds.demo,
    fitting.inspect,
    fitting.fit,
    queries.encode,
    fitting.name,
    queries.graph,
    queries.parameters,
    queries.context,
    queries.forecast,
    queries.whatif,
    queries.check,
    worlds.simulate,
    worlds.score,
]
for order, command in enumerate(_COMMANDS):
    app.command(command, sort_key=order)
app.command(actions.app)
app.command(planner.app)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run one command. A user's mistake exits with status 2 and one message."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", ElsewiseWarning)
            warnings.showwarning = lambda message, *_, **__: tell("warning", message)
            words = _with_bare_resample(sys.argv[1:] if arguments is None else arguments)
            app(words, exit_on_error=False, print_error=False)
        sys.stdout.flush()
    except (ElsewiseError, CycloptsError) as error:
        tell("error", error)
        sys.exit(2)
    except BrokenPipeError:
        # The reader left, as `head` does; Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)


def _with_bare_resample(words: Sequence[str]) -> list[str]:
    """Let --resample stand without a rate, which the parser cannot express."""
    rate = re.compile(r"auto|-?[\d.]+(e-?\d+)?\s*[a-zµ]*", re.IGNORECASE)
    return [
        "--resample=auto"
        if word == "--resample" and (not rate.fullmatch(following) or os.path.lexists(following))
        else word
        for word, following in zip(words, [*words[1:], ""], strict=False)
    ]
