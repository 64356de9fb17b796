"""The time and memory in which the command line refuses an input just past each stated limit."""

import json
import re
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import polars as pl

import elsewise
from benchmarks import meter, oversized, workshop
from benchmarks.suites import overheads, timing
from benchmarks.suites.suite import Bench, Heading, Job, Method, Scores
from elsewise.core import limits
from elsewise.recordings.header import SEARCHED_ROWS

_CELLS = limits.MAX_CELLS * 101 // 100
_ROW = pl.int_range(pl.len())
# The least training that gives a model to ask.
_BRIEF = 1e-3


@dataclass(frozen=True)
class Refusal:
    """A command that must fail. FILE stands for its input, and a key of `_MODELS` for a model."""

    label: str
    command: str
    # The limit or the words that the message must give, so that no other mistake passes for it.
    reason: int | str
    file: str = "log.csv"
    write: Callable[[Path], None] = oversized.log

    def __call__(self, job: Job, bench: Bench) -> list[Scores]:
        with timing.empty_cache(bench) as scratch:
            self.write(scratch / self.file)
            words = [self._expand(word, scratch, bench) for word in self.command.split()]
            line = [sys.executable, meter.__file__, sys.executable, "-m", "elsewise", *words]
            run = subprocess.run(line, capture_output=True, text=True, check=True)
            message = run.stderr.replace(str(scratch), "")
        cost = json.loads(run.stdout)
        reason = self.reason if isinstance(self.reason, str) else rf"\b{self.reason}\b"
        if cost.pop("status") != 2 or not re.search(reason, message.replace(",", "")):
            raise RuntimeError(f"Expected a refusal that gives {self.reason}, and got: {message}")
        return [cost]

    def _expand(self, word: str, scratch: Path, bench: Bench) -> str:
        if word in _MODELS:
            place = bench.workshop / "models" / f"brief-{word.lower()}"
            return str(workshop.once(place, partial(_MODELS[word], bench)))
        return str({"FILE": scratch / self.file, "OUT": scratch / "out"}.get(word, word))


def _table_model(bench: Bench, out: Path) -> None:
    elsewise.fit(oversized.noise(2000, 4), minutes=_BRIEF, out=out, overwrite=True)


def _brief(kind: str, bench: Bench, out: Path) -> None:
    overheads.FITS[kind](bench)(minutes=_BRIEF, out=out, overwrite=True)


_MODELS: dict[str, Callable[[Bench, Path], None]] = {
    "MODEL": _table_model,
    "PLANNER": partial(_brief, "planner"),
    "KEYPOINTS": partial(_brief, "keypoints"),
}
_FIT, _FORECAST = "fit FILE --out OUT", "forecast MODEL FILE --from 20"
_PLAN, _ACTIONS = "planner fit FILE --controls x0 --out OUT", "actions fit FILE --out OUT"


def _cells(
    label: str, file: str, write: Callable[..., None], columns: int = 10, command: str = _FIT
) -> Refusal:
    table = partial(write, rows=_CELLS // columns, columns=columns)
    return Refusal(f"cells, {label}", command, limits.MAX_CELLS, file, table)


def _bytes(label: str, file: str, command: str = _FIT) -> Refusal:
    # Long numbers pass the limit on bytes within that on cells.
    table = partial(oversized.text, rows=limits.MAX_FILE_BYTES // 300, columns=10, decimals=28)
    return Refusal(f"bytes, {label}", command, "GiB", file, table)


def _log(label: str, flags: str, reason: int | str, **shape: object) -> Refusal:
    return Refusal(label, f"{_FIT} {flags}", reason, write=partial(oversized.log, **shape))


def _video(label: str, command: str, limit: int, **shape: int) -> Refusal:
    return Refusal(label, command, limit, "clip.mp4", partial(oversized.video, **shape))


def _pairs(label: str, limit: int, count: int, actions: int) -> Refusal:
    write = partial(oversized.pairs, count=count, actions=actions)
    return Refusal(label, _ACTIONS, limit, "pairs.csv", write)


def _flag(command: str, flag: str, limit: int) -> Refusal:
    verb = re.split(" [A-Z]", command)[0]
    return Refusal(f"`{verb} {flag}`", f"{command} {flag} {limit + 1}", limit)


CASES = {
    "wide": _cells("CSV of 1,000 columns", "log.csv", oversized.text, 1000),
    "folder": _cells(
        "20 CSV files for `forecast`", "runs", partial(oversized.folder, files=20), 4, _FORECAST
    ),
    "gz": _cells("`.csv.gz`", "log.csv.gz", oversized.text),
    "zip": _cells("`.zip`", "log.zip", oversized.text),
    **{
        suffix: _cells(f"`.{suffix}`", f"log.{suffix}", oversized.binary)
        for suffix in ("npz", "npy", "mat", "h5")
    },
    "sheet": _cells("a sheet with a far value", "log.xlsx", oversized.sheet, 1000),
    "parquet": _cells("Parquet for `forecast`", "log.parquet", oversized.binary, 4, _FORECAST),
    "csv_query": _cells("CSV for `forecast`", "log.csv", oversized.text, 4, _FORECAST),
    "resampled": _log(
        "cells, resampled",
        f"--resample {_CELLS // 7900} --time-unit s",
        limits.MAX_CELLS,
        time=_ROW,
    ),
    "simulated": Refusal(
        "cells, simulated",
        f"simulate greenhouse --out OUT --episodes {_CELLS // 7000} --steps 1000",
        limits.MAX_CELLS,
    ),
    "bytes": _bytes("CSV for `forecast`", "log.csv", _FORECAST),
    "bytes_gz": _bytes("`.csv.gz`", "log.csv.gz"),
    "columns": _log("columns", "", limits.MAX_COLUMNS, columns=limits.MAX_COLUMNS + 1),
    "variables": _log("variables", "", limits.MAX_VARIABLES, columns=limits.MAX_VARIABLES + 1),
    **{
        f"variables_{suffix}": Refusal(
            f"variables, `.{suffix}` of 80 million cells",
            _FIT,
            limits.MAX_VARIABLES,
            f"log.{suffix}",
            partial(oversized.binary, rows=40_000, columns=2 * limits.MAX_VARIABLES),
        )
        for suffix in ("npz", "npy", "mat", "h5", "parquet")
    },
    "attended": _log(
        "variables, with hidden causes",
        "--context 1",
        limits.MAX_ATTENDED_VARIABLES,
        columns=limits.MAX_ATTENDED_VARIABLES + 1,
    ),
    "objects": _log(
        "objects",
        "--context 1 " + " ".join(f"--objects x{k}" for k in range(limits.MAX_OBJECTS + 1)),
        limits.MAX_OBJECTS,
        columns=limits.MAX_OBJECTS + 1,
    ),
    "categories": _log(
        "categories in a control",
        "--controls gear",
        limits.MAX_CATEGORIES,
        gear=pl.format("gear_{}", _ROW % (limits.MAX_CATEGORIES + 1)),
    ),
    "labels": _log(
        "labels in an auxiliary",
        "--auxiliary site",
        limits.MAX_LABELS,
        site=pl.format("site_{}", _ROW % (limits.MAX_LABELS + 1)),
    ),
    "value": _log("size of a value", "", "too large", far=pl.col("x0").cast(float) * 1e101),
    "preamble": _log("lines above the data", "", SEARCHED_ROWS, preamble=SEARCHED_ROWS),
    "frames": _video("frames", _FIT, limits.MAX_FRAMES, frames=limits.MAX_FRAMES + 1),
    "resampled_frames": _video(
        "frames, resampled", f"{_FIT} --resample {limits.MAX_FRAMES}", limits.MAX_FRAMES, frames=33
    ),
    "pixels": _video(
        "pixels in a frame",
        _FIT,
        limits.MAX_FRAME_PIXELS,
        frames=2,
        height=limits.MAX_FRAME_PIXELS // 8000 + 16,
        width=8000,
    ),
    "pairs": _pairs("pairs", limits.MAX_PAIRS, limits.MAX_PAIRS + 1, 2),
    "actions": _pairs("actions", limits.MAX_ACTIONS, 1000, limits.MAX_ACTIONS + 1),
    "lags": _flag(_FIT, "--lags", limits.MAX_LAGS),
    "states": _flag(_FIT, "--states", limits.MAX_LEARNED_STATES),
    "parameters": _flag(_FIT, "--parameters", limits.MAX_PARAMETERS),
    "context": _flag(_FIT, "--context", limits.MAX_CONTEXT),
    "keypoints": _flag(_FIT, "--keypoints", limits.MAX_KEYPOINTS),
    "steps": _flag(_FORECAST, "--steps", limits.MAX_STEPS),
    "restaged": _video(
        "`whatif --start --steps`",
        f"whatif KEYPOINTS FILE --start FILE --steps {limits.MAX_RESTAGED_FRAMES + 1}",
        limits.MAX_RESTAGED_FRAMES,
        frames=30,
    ),
    "horizon": _flag(_PLAN, "--horizon", limits.MAX_HORIZON),
    "history": _flag(_PLAN, "--history", limits.MAX_HISTORY),
    "episodes": _flag(
        "planner evaluate PLANNER --env point-wind", "--episodes", limits.MAX_EVALUATED_EPISODES
    ),
}
_NEEDS = {"sheet": "xlsxwriter", "restaged": "mujoco", "episodes": "gymnasium"}

REFUSALS = timing.speed_suite(
    ("limits",),
    {name: Method((case.label,), case, _NEEDS.get(name)) for name, case in CASES.items()},
    tables={
        "Refusing an input just past a limit, as a whole process": [
            Heading("seconds", "limits", "time", ".1f"),
            Heading("CPU seconds", "limits", "cpu", ".1f"),
            Heading("peak MB", "limits", "megabytes", ",.0f"),
        ]
    },
)
