"""Gives each column its role and its numbers."""

import re
from collections.abc import Iterable, Mapping

import numpy as np

from elsewise.core.episodes import Column, Role
from elsewise.core.errors import ElsewiseError, PastLimit, listing, match_name
from elsewise.core.limits import MAX_CATEGORIES, MAX_LABELS, MAX_VARIABLES
from elsewise.core.options import Names
from elsewise.recordings.clocks import find_counters
from elsewise.recordings.codes import without_codes
from elsewise.recordings.keys import spare_labels
from elsewise.recordings.labels import category_codes, find_categories
from elsewise.recordings.numbers import is_text, parse_numbers, parse_quantity, refuse_words
from elsewise.recordings.table import Samples, Stack

_ROLES: dict[str, Role] = {
    "`controls`": "control",
    "`auxiliary`": "auxiliary",
    "`reward`": "auxiliary",
}
# What claims a state: nothing, the user, or an earlier reading.
_STATES = (None, "`keep`", "`state`")
_MOST_TEXTS: dict[Role | None, int] = {"control": MAX_CATEGORIES, "auxiliary": MAX_LABELS}


def claim_columns(stack: Stack, options: Mapping[str, Names]) -> dict[str, str]:
    """Return, for each column that the user named, the flag that named it."""
    claims: dict[str, str] = {}
    for flag, names in options.items():
        for name in _resolve(stack, names, flag):
            if claims.setdefault(name, flag) != flag:
                raise ElsewiseError(
                    f"Both {claims[name]} and {flag} name '{name}'. Give each column one role."
                )
        if flag in ("`time_column`", "`reward`") and list(claims.values()).count(flag) > 1:
            raise ElsewiseError(f"{flag} names several columns. Name one.")
    return claims


def format_claims(stack: Stack, claims: Mapping[str, str], notes: list[str]) -> dict[str, str]:
    """Add to the user's claims what a robot format says of its other columns."""
    own = {name: "`ignore`" for table in stack.tables for name in table.extras}
    if left := [name for name in own if name not in claims]:
        notes.append(f"Left out as not states: {listing(left)}. `auxiliary` can use them.")
    if "`controls`" not in claims.values():
        own |= {name: "`controls`" for table in stack.tables for name in table.actions}
    return {name: flag for name, flag in own.items() if name not in claims} | dict(claims)


def mentioned(*options: Names) -> list[str]:
    """Return the names that flags hold, whether or not there are such columns."""
    parts = (part for names in options for item in _items(names) for part in item.split(","))
    return list(dict.fromkeys(filter(None, map(str.strip, parts))))


def _items(names: Names) -> list[str]:
    if isinstance(names, Iterable) and not isinstance(names, str):
        return list(map(str, names))
    return [] if names is None else [str(names)]


def _resolve(stack: Stack, names: Names, flag: str) -> list[str]:
    known = {name.casefold() for name in stack.names}
    resolved = []
    for item in _items(names):
        # A name may itself hold a comma.
        for part in [item] if item.strip().casefold() in known else item.split(","):
            name = " ".join(part.split())
            within = re.compile(rf"{re.escape(name)}(\.|\[\d|\(\d+\)$|_\d+$)", re.IGNORECASE)
            vector = [own for own in stack.names if within.match(own)]
            if name and not stack.tables:
                raise ElsewiseError(
                    f"{flag} names '{name}', but there is no table. Pass one with the videos."
                )
            if name and vector and name.casefold() not in known:
                resolved += vector
            elif name:
                resolved.append(match_name(name, stack.names, flag, stack.name))
    return resolved


def measure_columns(
    stack: Stack, claims: Mapping[str, str], filmed: bool, notes: list[str]
) -> tuple[tuple[Column, ...], list[Samples]]:
    """Return the states, controls and auxiliaries, and the values of each.

    Rows that are `filmed` need no state.
    """
    clock = next((name for name, flag in claims.items() if flag == "`time_column`"), None)
    labels = spare_labels(stack, claims)
    spare = {*labels, *find_counters(stack, [*claims, *labels], clock)}
    counters = [name for name in stack.names if name in spare]
    names = [name for name in stack.names if claims.get(name) in _STATES and name not in spare]
    roles: dict[str, Role] = dict.fromkeys(names, "state")
    for flag, role in _ROLES.items():
        roles |= {name: role for name, claim in claims.items() if claim == flag}
    check_count(stack.name, sum(role != "auxiliary" for role in roles.values()))
    columns, series, texts, empties = [], [], [], []
    for name, role in roles.items():
        own, rows = stack.holding(name)
        values, words, unit = parse_quantity(own, name, notes=notes)
        column = Column(name=name, role=role, unit=unit)
        if not is_text(own.column(name), values, words):
            refuse_words(own, name, words)
        elif role == "state":
            texts.append(name)
            continue
        else:
            categories = find_categories(own, name, _MOST_TEXTS[role], notes)
            column = Column(name=name, role=role, categories=categories)
            values = category_codes(own, column)
        if np.isnan(values).all():
            empties.append(name)
            continue
        columns.append(column)
        series.append(Samples(rows, values))

    said = _left_out(counters, texts, empties)
    if not filmed and not any(column.role == "state" for column in columns):
        raise ElsewiseError(
            " ".join(
                [f"No column of numbers in {stack.name} is left to be a state.", *notes, *said]
            )
            + " At least one must be neither a control, an auxiliary nor ignored."
        )
    notes += said
    if coded := [column.name for column in columns if column.categories]:
        notes.append(f"Text columns used as categories: {listing(coded)}.")
    return without_codes(columns, series, [n for n in claims if claims[n] == "`keep`"], notes)


def refuse_by_first_rows(stack: Stack, claims: Mapping[str, str]) -> None:
    """Refuse too many variables or categories, where a table's first rows already show them."""
    count = 0
    for name in stack.names:
        role = "state" if claims.get(name) in _STATES else _ROLES.get(claims[name])
        values, words = parse_numbers(stack, name)
        if role in _MOST_TEXTS and is_text(stack.column(name), values, words):
            find_categories(stack, name, _MOST_TEXTS[role], [])
        # What only rises or stands still may turn out to be a clock or a label.
        steps = np.diff(values)
        count += role == "control" or (role == "state" and 3 * (steps < 0).sum() > len(steps))
    check_count(stack.name, count)


def check_count(name: str, variables: int) -> None:
    if variables > MAX_VARIABLES:
        raise PastLimit(
            f"{name} has {variables:,} variables, and the limit is {MAX_VARIABLES:,}. "
            "Leave some out with `ignore`."
        )


def _left_out(counters: list[str], texts: list[str], empties: list[str]) -> list[str]:
    sentences = [
        (counters, "Left out because they only count rows, time or episodes: {}."),
        (texts, "Left out because they hold text: {}. `controls` or `auxiliary` can use them."),
        (empties, "Left out because they are empty: {}."),
    ]
    return [sentence.format(listing(names)) for names, sentence in sentences if names]
