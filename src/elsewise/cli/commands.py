"""Which function each command calls, and how its result is printed."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from elsewise.core.errors import as_flags

Arguments = dict[str, Any]
_RESPONSE_ROWS = 20


def tell(label: str, message: object) -> None:
    print(f"{label}: {as_flags(str(message))}", file=sys.stderr)


def result(found: Any, given: Arguments) -> None:
    """Print a result, unless it went to a file. A terminal gets only the ends of a long one."""
    for note in found.notes:
        tell("note", note)
    if given.get("out") is not None:
        tell("wrote", given["out"])
    elif not sys.stdout.isatty():
        print(found.to_text())
    else:
        print(text := repr(found))
        if text.count("\n") < len(found.shown):
            tell("note", f"There are {len(found.shown):,} rows. --out FILE writes them all.")


def root_causes(found: Any, given: Arguments) -> None:
    if given.get("out") is None and sys.stdout.isatty():
        print(repr(found), *found.notes, sep="\n")
    else:
        result(found, given)


def response(found: Any, given: Arguments) -> None:
    if given.get("out") is None:
        print(found.to_text(_RESPONSE_ROWS if sys.stdout.isatty() else -1), end="\n\n")
    else:
        tell("wrote", given["out"])
    for note in found.notes:
        tell("note", note)
    print(found.summary)


def played(found: Any, given: Arguments) -> None:
    result(found, given)
    if given.get("video") is not None:
        tell("wrote", given["video"])


def tracks(found: Any, given: Arguments) -> None:
    result(found, given)
    if given.get("overlay") is not None:
        tell("wrote", given["overlay"])


def model(found: Any, given: Arguments) -> None:
    print(found)
    tell("wrote", given["out"] / ("" if found.fitted.manifest.kind == "planner" else "report.html"))


def states(found: Any, given: Arguments) -> None:
    print(f"states     {', '.join(found.states)}")
    tell("wrote", given["out"] / "report.html")


def recordings(found: Any, given: Arguments) -> None:
    from elsewise.recordings import describe

    print(as_flags(str(describe(found))))


def demo(scores: Any, given: Arguments) -> None:
    result(scores, {})
    tell("wrote", given["out"] / "whatif.png")
    tell("wrote", given["out"] / "report.html")


def simulation(path: Path, given: Arguments) -> None:
    from elsewise.sim.simulation import advice

    tell("wrote", path)
    if note := advice(given["world"], given["out"]):
        tell("note", note)


class Command(NamedTuple):
    # Its path within `elsewise`. A method's command takes the model's folder first.
    target: str
    # For the list of commands, which imports none of them.
    summary: str
    # Given the result and the arguments.
    show: Callable[[Any, dict[str, Any]], None] = result
    # A terminal has nowhere to keep what it returns.
    needs_out: bool = False
    # Under torchrun, all processes share its work.
    shared: bool = False
    # Without `out`, it rewrites the model that it is given.
    in_place: bool = False


def _fit(target: str, summary: str) -> Command:
    return Command(target, summary, model, needs_out=True, shared=True)


GROUPS = {
    "actions": "Name what was done, from pictures before and after it.",
    "planner": "Learn to act from logs, and adapt to hidden conditions.",
}
COMMANDS = {
    "demo": Command("demo", "Simulate a greenhouse, fit it and write a report.", demo),
    "inspect": Command("read", "Show how recordings are read.", recordings),
    "track": Command("track", "Follow the things that move in a video.", tracks),
    "fit": _fit("fit", "Learn the graph and the dynamics, and write a model with its report."),
    "encode": Command("WorldModel.encode", "List the states of every row or frame."),
    "name": Command("name", "Give learned states names and units.", states, in_place=True),
    "graph": Command("WorldModel.graph", "List the edges, or those that are open at each step."),
    "parameters": Command("WorldModel.parameters", "List each episode's hidden parameters."),
    "context": Command("WorldModel.context", "List each row's hidden context."),
    "smooth": Command("WorldModel.smooth", "Give a log without its sensor noise and gaps."),
    "forecast": Command("WorldModel.forecast", "Predict the states from a step on."),
    "whatif": Command("WorldModel.whatif", "Replay recordings with something changed."),
    "check": Command("WorldModel.check", "Measure forecasts, and flag changed mechanisms."),
    "why": Command("WorldModel.why", "Rank the mechanisms that changed in a run.", root_causes),
    "solve": Command("WorldModel.solve", "Find the controls that reach a goal."),
    "equations": Command("WorldModel.equations", "Give each variable's equation."),
    "response": Command("WorldModel.response", "Give a step or frequency response.", response),
    "report": Command("WorldModel.report", "Write a model's report on recordings.", needs_out=True),
    "simulate": Command("simulate", "Record a simulated world.", simulation, shared=True),
    "score": Command("score", "Score a model against a world's ground truth."),
    "actions fit": _fit("actions.fit", "Learn what each action looks like as a change."),
    "actions predict": Command("ActionModel.predict", "Name each pair's action."),
    "actions embed": Command("ActionModel.embed", "Give each pair's delta embedding."),
    "actions similar": Command("ActionModel.similar", "List the pairs with the most like change."),
    "actions scan": Command("ActionModel.scan", "List when which action happened in a video."),
    "planner fit": _fit("planner.fit", "Learn a controller from logged episodes."),
    "planner evaluate": Command(
        "planner.evaluate", "Play episodes, and give their returns.", played
    ),
}
