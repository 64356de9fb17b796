"""A real Furuta pendulum's controller and plant: python -m benchmarks.furuta [PNG]"""

import os
import sys
import warnings
from pathlib import Path

import numpy as np
import polars as pl
from matplotlib.figure import Figure

import elsewise
from elsewise.core.graph import controllers_of
from elsewise.figures.style import BLUE, INK, ORANGE, finish, panels, save_figure

_CONTROLS, _ANGLES = "target_theta,target_alpha,feedforward", ("theta", "alpha")
_RUNS, _GIVEN, _FIRST, _SHOWN = 6, 50, 3000, 1500


def _figure(forecast: pl.DataFrame, harder: pl.DataFrame, title: str) -> Figure:
    figure, grid = panels(2)
    for axes, name in zip(grid, _ANGLES, strict=True):
        own, other = (
            forecast.filter(variable=name)[_FIRST - _GIVEN :][:_SHOWN],
            harder.filter(variable=name),
        )
        axes.fill_between(own["step"], own["low"], own["high"], color=BLUE, alpha=0.15, lw=0)
        axes.plot(other["step"], other["recorded"], color=INK, lw=0.9, label="recorded")
        axes.plot(own["step"], own["mean"], color=BLUE, lw=0.9, label="forecast of the closed loop")
        axes.plot(
            other["step"],
            other["mean"],
            color=ORANGE,
            lw=0.9,
            label="what if the gains were twice as high",
        )
        axes.set(title=name, xlabel="step")
    return finish(figure, grid, title)


def main(picture: str | None = None) -> None:
    warnings.simplefilter("ignore")
    folder = Path(os.environ["ELSEWISE_DATA"], "systems", "qube")
    training, test = (pl.read_parquet(folder / f"{own}.parquet") for own in ("train", "test"))
    model = elsewise.fit(training.filter(pl.col("episode") < _RUNS), controls=_CONTROLS)
    (law,) = controllers_of(model.fitted.manifest.controls)
    print(model, model.graph().table["cause", "effect", "kind", "lag"].rows(), sep="\n")
    forecast = model.forecast(test, _GIVEN).table
    later = test.filter(pl.int_range(pl.len()).over("episode") >= _GIVEN)
    for name in _ANGLES:
        error = forecast.filter(variable=name)["mean"].to_numpy() - later[name].to_numpy()
        print(f"NRMSE of {name}: {np.sqrt(np.mean(error**2)) / later[name].std():.3f}")
    if picture:
        first = forecast["episode"][0]
        harder = model.whatif(test, _FIRST, steps=_SHOWN, do=f"{law.output}.gain*=2", episode=first)
        title = law.description.partition(", with")[0]
        save_figure(lambda: _figure(forecast.filter(episode=first), harder.table, title), picture)


if __name__ == "__main__":
    main(*sys.argv[1:])
