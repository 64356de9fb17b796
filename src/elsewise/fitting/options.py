"""Options that name columns, where an earlier model already says how the data are read."""

from elsewise.core.episodes import Layout
from elsewise.core.options import Names, TableReading


def names_in(names: Names) -> list[str]:
    parts = (
        part
        for item in ([names] if isinstance(names, str) else names or ())
        for part in str(item).split(",")
    )
    return [name.strip() for name in parts if name.strip()]


def first_change(reading: TableReading, layout: Layout) -> str | None:
    """Return the first option that is set. Repeating the model's own controls changes nothing."""
    asked, own = ({*map(str.casefold, names_in(x))} for x in (reading.controls, layout.controls))
    return next((name for name in reading.given if name != "controls" or asked != own), None)
