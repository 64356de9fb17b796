"""Results go to stdout or a file; everything else goes to stderr."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from elsewise.model.results import Result


def tell(label: str, message: object) -> None:
    print(f"{label}: {message}", file=sys.stderr)


def show(result: "Result", saved_to: Path | None) -> None:
    """Print a result, unless it went to a file. A terminal gets only the ends of a long one."""
    for note in result.notes:
        tell("note", note)
    if saved_to is not None:
        tell("wrote", saved_to)
    elif not sys.stdout.isatty():
        print(result._text(-1))
    else:
        print(text := repr(result))
        if text.count("\n") < result._printed_rows:
            tell("note", f"There are {result._printed_rows:,} rows. --out FILE writes them all.")
