"""Which function each command calls, and how its result is printed."""

from collections.abc import Callable
from typing import Any, NamedTuple

from elsewise.cli import printing


class Command(NamedTuple):
    # Its path within `elsewise`. A method's command takes the model's folder first.
    target: str
    # For the list of commands, which imports none of them.
    summary: str
    # Given the result and the arguments.
    show: Callable[[Any, dict[str, Any]], None] = printing.result
    # A terminal has nowhere to keep what it returns.
    needs_out: bool = False
    # Under torchrun, all processes share its work.
    shared: bool = False


def _fit(target: str, summary: str) -> Command:
    return Command(target, summary, printing.model, needs_out=True, shared=True)


GROUPS = {
    "actions": "Name what was done, from pictures before and after it.",
    "planner": "Learn to act from logs, and adapt to hidden conditions.",
}
COMMANDS = {
    "demo": Command("demo", "Simulate a greenhouse, fit it and write a report.", printing.demo),
    "inspect": Command("read", "Show how recordings are read.", printing.recordings),
    "fit": _fit("fit", "Learn the graph and the dynamics, and write a model with its report."),
    "encode": Command("WorldModel.encode", "List the states of every row or frame."),
    "name": Command("name", "Give learned states names and units.", printing.states),
    "graph": Command("WorldModel.graph", "List the edges, or those that are open at each step."),
    "parameters": Command("WorldModel.parameters", "List each episode's hidden parameters."),
    "context": Command("WorldModel.context", "List each row's hidden context."),
    "forecast": Command("WorldModel.forecast", "Predict the states from a step on."),
    "whatif": Command("WorldModel.whatif", "Replay recordings with something changed."),
    "check": Command("WorldModel.check", "Measure forecasts, and flag changed mechanisms."),
    "report": Command("WorldModel.report", "Write a model's report on recordings.", needs_out=True),
    "simulate": Command("simulate", "Record a simulated world.", printing.simulation, shared=True),
    "score": Command("score", "Score a model against a world's ground truth."),
    "actions fit": _fit("actions.fit", "Learn what each action looks like as a change."),
    "actions predict": Command("ActionModel.predict", "Name each pair's action."),
    "actions embed": Command("ActionModel.embed", "Give each pair's delta embedding."),
    "actions similar": Command("ActionModel.similar", "List the pairs with the most like change."),
    "actions scan": Command("ActionModel.scan", "List when which action happened in a video."),
    "planner fit": _fit("planner.fit", "Learn a controller from logged episodes."),
    "planner evaluate": Command("planner.evaluate", "Play episodes, and give their returns."),
}
