"""Markdown tables of the cached outcomes, and their place in the docs."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from benchmarks.outcomes import Cache, Outcome
from benchmarks.suites import SUITES
from benchmarks.suites.suite import Heading
from elsewise.core.errors import ElsewiseError
from elsewise.core.storage import write_text

_NOT_RUN = "not run"


def render(name: str, cache: Cache, data: Path) -> str:
    """Return a suite's tables, with a row for every method, run just now or not."""
    suite = SUITES[name]
    outcomes = {
        (method, family): cache.family(name, method, family)
        for method in suite.methods
        for family in suite.families
    }
    counts = {family: len(suite.instances(family, data)) for family in suite.families}
    lines = []
    for caption, headings in suite.tables.items():
        lines += [f"**{caption}**", "", _row("method", [heading.title for heading in headings])]
        lines.append("|---" * (len(headings) + 1) + "|")
        for method_name, method in suite.methods.items():
            shown = method_name in suite.rows.get(caption, suite.methods)
            if not shown or not any(method.enters(heading.family) for heading in headings):
                continue
            for variant, label in enumerate(method.labels):
                cells = [
                    cell(
                        outcomes[method_name, head.family],
                        head,
                        variant,
                        counts[head.family],
                        [outcomes[other, head.family] for other in head.against],
                    )
                    for head in headings
                ]
                lines.append(_row(label, cells))
        lines.append("")
    instances = ", ".join(f"{family} {count}" for family, count in counts.items())
    threads = sorted({outcome.threads for runs in outcomes.values() for outcome in runs})
    note = f"Mean ± standard deviation over instances and seeds. Instances: {instances}."
    if threads:
        note += f" Threads per run: {' or '.join(map(str, threads))}."
    return "\n".join([*lines, note])


def cell(
    outcomes: Sequence[Outcome],
    heading: Heading,
    variant: int,
    instances: int,
    against: Sequence[Sequence[Outcome]] = (),
) -> str:
    """Sum up one method on one family, and say so if the figure leaves runs out."""
    finished = [outcome.scores[variant] for outcome in outcomes if outcome.status == "finished"]
    stops = [
        f"over {outcome.cap} s" if outcome.status == "capped" else "failed"
        for outcome in outcomes
        if outcome.status != "finished"
    ]
    if not finished:
        return stops[0] if stops else _NOT_RUN
    values = np.array([scores[heading.metric] for scores in finished if heading.metric in scores])
    if not len(values):
        return "none given"
    if against:
        marks = [[o.scores[0][heading.metric] for o in runs if o.scores] for runs in against]
        if not all(marks):
            return _NOT_RUN
        one, zero, *_ = *map(np.mean, marks), 0.0
        values = (values - zero) / (one - zero)
    if not np.isfinite(values).all():
        return "diverged"
    text = format(heading.summary(values), heading.form)
    if heading.spread and len(values) > 1:
        text += f" ± {values.std(ddof=1):{heading.form.lstrip('+')}}"
    if stops:
        return f"{text} ({len(values)} finished, then {stops[0]})"
    return text if len(values) >= instances else f"{text} ({len(values)} of {instances})"


def write(page: Path, name: str, tables: str) -> None:
    """Replace what stands between a suite's markers, but for cells that have not been run here."""
    begin, end = f"<!-- begin {name} -->", f"<!-- end {name} -->"
    text = page.read_text(encoding="utf-8") if page.is_file() else ""
    before, _, rest = text.partition(begin)
    earlier, closed, after = rest.partition(end)
    if not closed:
        raise ElsewiseError(f"{page} has no place for these tables. Add {begin} and then {end}.")
    known = {key: cells for key, cells in _keyed(earlier) if cells}
    lines = []
    for line, (key, cells) in zip(tables.splitlines(), _keyed(tables), strict=True):
        if _NOT_RUN in cells and key in known:
            both = zip(cells, known[key], strict=True)
            line = _row(key[-1], [old if new == _NOT_RUN else new for new, old in both])
        lines.append(line)
    write_text(page, "\n".join([before + begin, *lines, end + after]))


def _keyed(tables: str) -> Iterator[tuple[tuple[str, ...], list[str]]]:
    """Yield each line's caption, headings and label, and its other cells."""
    caption = headings = ""
    for line in tables.splitlines():
        caption = line if line.startswith("**") else caption
        headings = line if line.startswith("| method |") else headings
        label, *cells = line[2:-2].split(" | ")
        yield (caption, headings, label), cells


def _row(first: str, cells: Sequence[str]) -> str:
    return f"| {' | '.join([first, *cells])} |"
