"""Results go to stdout or a file; everything else goes to stderr."""

import sys
from pathlib import Path
from typing import Any

from elsewise.core.errors import as_flags

Arguments = dict[str, Any]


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
    # What `actions scan` calls video is its input.
    if given.get("video") is not None and "env" in given:
        tell("wrote", given["video"])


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
