"""What a suite declares: its data, its methods, how to measure one run, and its tables."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

import numpy as np

# Defaults are chosen on system seeds below this one, and measured from it on.
FIRST_SYSTEM_SEED = 100
# The cap for runs that learn states, which takes minutes from video.
LEARNING_CAP = 900
HIDDEN_CAP = 1800
COUNTERFACTUAL_CAP = 7200
PAPER_CAP = 6 * 3600
RESULTS, PERFORMANCE = "benchmarks/README.md", "benchmarks/performance.md"

Scores = dict[str, float]
Entry = TypeVar("Entry")


@dataclass(frozen=True)
class Method(Generic[Entry]):
    """A contestant. It has one label, and one table row, for each estimate that a run gives."""

    labels: tuple[str, ...]
    entry: Entry
    # The library that must be installed.
    needs: str | None = None
    # Whether the result depends on the seed; other methods run once.
    random: bool = False
    # How many seeds it gets by default, if not the suite's number.
    seeds: int | None = None
    # The families that it takes part in, if not all.
    families: tuple[str, ...] | None = None
    # Its cap and threads, if not the suite's.
    cap: int | None = None
    threads: int | None = None

    def enters(self, family: str) -> bool:
        return self.families is None or family in self.families


class Job(NamedTuple):
    """One run of one method."""

    suite: str
    method: str
    family: str
    instance: str
    seed: int


class Bench(NamedTuple):
    """What a run has to work with."""

    # The outside data.
    data: Path
    # A place for what runs make and share, such as simulated recordings.
    workshop: Path
    paper_scale: bool = False


class Heading(NamedTuple):
    """A table's column: one metric over one family's instances."""

    title: str
    family: str
    metric: str
    form: str = ".2f"
    # Off for a yes-or-no metric, whose mean says it all.
    spread: bool = True
    summary: Callable[[np.ndarray], float] = np.mean
    # The methods whose means count as 1 and as 0. Without the second, 0 stays 0.
    against: tuple[str, ...] = ()


@dataclass(frozen=True)
class Suite(Generic[Entry]):
    families: tuple[str, ...]
    # Names a family's instances, given the data folder; none if its data are absent.
    instances: Callable[[str, Path], Sequence[str]]
    methods: Mapping[str, Method[Entry]]
    # Returns one set of scores for each of the method's labels.
    measure: Callable[[Entry, Job, Bench], list[Scores]]
    # Columns by caption.
    tables: Mapping[str, Sequence[Heading]]
    # The methods that a table shows, by caption, if not all that enter its families.
    rows: Mapping[str, Sequence[str]] = field(default_factory=dict)
    seeds: int = 1
    # The families that get another number.
    family_seeds: Mapping[str, int] = field(default_factory=dict)
    # CPU seconds per thread for one run, and its threads, unless the command line says.
    cap: int = 150
    threads: int = 1
    # The seeds that every method gets with --paper-scale, where the suite has one.
    paper_seeds: int | None = None
    page: str = RESULTS

    def threads_of(self, method: str) -> int:
        return self.methods[method].threads or self.threads


def system_seeds(count: int) -> list[str]:
    """Name the instances of a simulated family."""
    return [str(FIRST_SYSTEM_SEED + k) for k in range(count)]


def means_of_known(values: Mapping[str, Sequence[float]]) -> Scores:
    """Average each metric over the questions that it is defined for, if there are any."""
    return {name: float(np.nanmean(own)) for name, own in values.items() if np.isfinite(own).any()}


def by_family(
    families: Sequence[str], metric: str, form: str = ".2f", spread: bool = True
) -> list[Heading]:
    """Make a column of `metric` for each family."""
    return [Heading(family, family, metric, form, spread) for family in families]
