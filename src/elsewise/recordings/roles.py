"""Gives each column its role and its numbers."""

from collections.abc import Iterable, Mapping

import numpy as np

from elsewise.core.episodes import Column, Role
from elsewise.core.errors import ElsewiseError, listing, match_name
from elsewise.core.limits import MAX_CATEGORIES, MAX_LABELS, MAX_VARIABLES
from elsewise.recordings.keys import find_counters
from elsewise.recordings.labels import category_codes, find_categories
from elsewise.recordings.numbers import is_text, parse_numbers, refuse_words
from elsewise.recordings.table import Stack

Names = str | Iterable[str] | None
_ROLES: dict[str, Role] = {
    "--controls": "control",
    "--auxiliary": "auxiliary",
    "--reward": "auxiliary",
}


def claim_columns(stack: Stack, options: Mapping[str, Names]) -> dict[str, str]:
    """Return, for each column that the user named, the flag that named it."""
    claims: dict[str, str] = {}
    for flag, names in options.items():
        for name in _resolve(stack, names, flag):
            if claims.setdefault(name, flag) != flag:
                raise ElsewiseError(
                    f"Both {claims[name]} and {flag} name '{name}'. Give each column one role."
                )
        if flag.endswith(("-column", "--reward")) and list(claims.values()).count(flag) > 1:
            raise ElsewiseError(f"{flag} names several columns. Name one.")
    return claims


def format_claims(stack: Stack, claims: Mapping[str, str], notes: list[str]) -> dict[str, str]:
    """Add to the user's claims what a robot format says of its other columns."""
    own = {name: "--ignore" for table in stack.tables for name in table.extras}
    if left := [name for name in own if name not in claims]:
        notes.append(f"Left out as not states: {listing(left)}. --auxiliary can use them.")
    if "--controls" not in claims.values():
        own |= {name: "--controls" for table in stack.tables for name in table.actions}
    return {name: flag for name, flag in own.items() if name not in claims} | dict(claims)


def mentioned(options: Mapping[str, Names]) -> set[str]:
    """Return the names that the flags hold, whether or not there are such columns."""
    items = (item for names in options.values() for item in _items(names))
    return {part.strip() for item in items for part in item.split(",")}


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
            vector = [
                own for own in stack.names if own.casefold().startswith(f"{name.casefold()}.")
            ]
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
) -> tuple[tuple[Column, ...], list[np.ndarray]]:
    """Return the states, controls and auxiliaries, and the values of each.

    Rows that are `filmed` need no state.
    """
    counters = find_counters(stack, claims)
    names = [name for name in stack.names if name not in claims and name not in counters]
    roles: dict[str, Role] = dict.fromkeys(names, "state")
    for flag, role in _ROLES.items():
        roles |= {name: role for name, claim in claims.items() if claim == flag}
    count = sum(role != "auxiliary" for role in roles.values())
    if count > MAX_VARIABLES:
        raise ElsewiseError(
            f"{stack.name} has {count:,} variables, and the limit is {MAX_VARIABLES:,}. "
            "Leave some out with --ignore."
        )
    columns, series, texts, empties = [], [], [], []
    for name, role in roles.items():
        values, words = parse_numbers(stack, name)
        categories: tuple[str, ...] = ()
        if not is_text(stack.column(name), values, words):
            refuse_words(stack, name, words)
        elif role == "state":
            texts.append(name)
            continue
        else:
            most = MAX_LABELS if role == "auxiliary" else MAX_CATEGORIES
            categories = find_categories(stack, name, most, notes)
            values = category_codes(stack, Column(name=name, role=role, categories=categories))
        if np.isnan(values).all():
            empties.append(name)
            continue
        columns.append(Column(name=name, role=role, categories=categories))
        series.append(values)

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
    return tuple(columns), series


def _left_out(counters: list[str], texts: list[str], empties: list[str]) -> list[str]:
    sentences = [
        (counters, "Left out because they only count rows, time or episodes: {}."),
        (texts, "Left out because they hold text: {}. --controls or --auxiliary can use them."),
        (empties, "Left out because they are empty: {}."),
    ]
    return [sentence.format(listing(names)) for names, sentence in sentences if names]
