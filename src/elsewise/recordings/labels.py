"""Cells as labels: the names of episodes, and the categories of a text column."""

import re
import unicodedata

import numpy as np
import polars as pl

from elsewise.core.episodes import Column
from elsewise.core.errors import ElsewiseError, PastLimit, listing
from elsewise.recordings.numbers import MISSING_LABEL
from elsewise.recordings.table import Stack, natural_order


def as_labels(cells: pl.Series) -> pl.Series:
    """Return cells as text. A whole number has no decimals, and text such as 007 stays."""
    if cells.dtype == pl.Float64:
        cells = cells.fill_nan(None)
    text = cells.cast(pl.String).str.normalize("NFC").str.replace_all("\u00a0", " ")
    return text.str.replace(r"^(-?\d+)\.0$", "${1}")


def _category_labels(stack: Stack, name: str) -> pl.Series:
    labels = as_labels(stack.column(name))
    return labels.set(labels.str.to_lowercase().is_in(MISSING_LABEL).fill_null(False), None)


def find_categories(stack: Stack, name: str, most: int, notes: list[str]) -> tuple[str, ...]:
    """Return the distinct labels of a text column, in an order that no row's place affects."""
    labels = _category_labels(stack, name).drop_nulls().unique()
    if len(labels) > most:
        raise PastLimit(
            f"'{name}' in {stack.name} holds {len(labels):,} different texts, and the limit is "
            f"{most:,}. Group them, or leave the column out."
        )
    categories = tuple(sorted(sorted(labels), key=natural_order))
    folded = [re.sub(r"[\s.]", "", unicodedata.normalize("NFKC", c)).casefold() for c in categories]
    alike = [c for c, key in zip(categories, folded, strict=True) if folded.count(key) > 1]
    if alike:
        notes.append(f"In '{name}', {listing(alike)} look alike but count as different values.")
    return categories


def category_codes(stack: Stack, column: Column) -> np.ndarray:
    """Return each cell's position in the column's categories, and NaN for an empty one.

    New recordings may well have new conditions, so an auxiliary's unseen label counts as empty.
    """
    name, categories = column.name, column.categories
    labels = _category_labels(stack, name)
    exact = {category: float(code) for code, category in enumerate(categories)}
    folded = {category.casefold(): code for category, code in exact.items()}
    codes = {}
    for label in labels.drop_nulls().unique(maintain_order=True):
        codes[label] = exact.get(label, folded.get(label.casefold()))
        if codes[label] is None and column.role != "auxiliary":
            row = (labels == label).arg_true()[0]
            raise ElsewiseError(
                f"{stack.where(row)}: the model never saw '{label[:60]}' in column '{name}'. "
                f"Use one of {listing(categories)}, or fit again with these recordings."
            )
    if not codes:
        return np.full(len(labels), np.nan)
    return labels.replace_strict(codes, default=None, return_dtype=pl.Float64).to_numpy()
