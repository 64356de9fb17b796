"""Tells the recordings in a folder from the tables that only describe them."""

from collections.abc import Callable, Sequence
from pathlib import Path

from elsewise.core.errors import ElsewiseError, listing
from elsewise.recordings.dates import looks_like_dates, looks_like_times
from elsewise.recordings.header import NoNumbers
from elsewise.recordings.numbers import parse_numbers
from elsewise.recordings.table import Stack, Table, check_size


def without_descriptions(
    files: Sequence[Path], read: Callable[[Path, list[str]], list[Table]], notes: list[str]
) -> list[tuple[Path, Table]]:
    """Read a folder's files, and skip the lists of settings or events beside its recordings."""
    found: list[tuple[Path, Table]] = []
    said: dict[Path, list[str]] = {file: [] for file in files}
    wordy, cells = [], 0
    for file in files:
        try:
            tables = read(file, said[file])
        except NoNumbers as error:
            wordy.append(error)
            continue
        found += [(file, table) for table in tables]
        check_size(
            "The data", cells := cells + sum(t.cells.height * t.cells.width for t in tables), 1
        )
    if not found:
        raise wordy[0]
    longest = max((table for _, table in found), key=lambda table: len(table.cells))
    kept = [(file, table) for file, table in found if not _describes(table, longest)]
    used = dict.fromkeys(file for file, _ in kept)
    notes += [note for file in used for note in said[file]]
    if skipped := [str(file) for file in files if file not in used]:
        notes.append(f"Skipped as lists of settings or events: {listing(skipped)}.")
    return kept


def _describes(table: Table, recording: Table) -> bool:
    """Say whether a shorter table with other columns has a word at the start of each row."""
    names, known = table.cells.columns, {name.casefold() for name in recording.cells.columns}
    shares = {name.casefold() for name in names if name not in ("x0", "x1")} & known
    if len(table.cells) >= len(recording.cells) or not names or table.films or table.recording:
        return False
    if shares and not (len(names) == 2 and len(shares) == 1 and names[0].casefold() not in known):
        return False
    first = table.cells.to_series()
    if looks_like_dates(first) or looks_like_times(first):
        return False
    try:
        words = parse_numbers(Stack([table]), first.name)[1]
    except ElsewiseError:
        return False
    return bool(words.mean() > 0.9 and (len(first) < 20 or 2 * first.n_unique() > len(first)))
