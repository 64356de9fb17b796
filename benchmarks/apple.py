"""The README's picture of a real clip: python -m benchmarks.apple DATA OUT.png"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import elsewise
from elsewise.figures.style import BLUE, INK, ORANGE, save_figure

# The clip shows no ruler. Its period of 2.078 s makes the pendulum 1.073 m long.
_LENGTH, _START, _STEPS, _HELD, _SHOWN = 1.073, 640, 250, 20, 185


def main(data: Path, out: Path) -> None:
    clip = data / "videos/pendulum/redapple.mov"
    x, y = elsewise.track(clip, point="apple=74,172")["apple.x", "apple.y"].to_numpy().T
    a, b, c = np.linalg.lstsq(np.c_[2 * x, 2 * y, np.ones(len(x))], x**2 + y**2)[0]
    metres = 100 * _LENGTH / np.sqrt(c + a**2 + b**2)
    model = elsewise.fit(clip, point="apple=74,172", scale=f"0,0,100,0={metres:.3f}")
    print(f"--scale 0,0,100,0={metres:.3f}", model, model.graph(), sep="\n")
    do = f"apple.x=0.8@{_START}:{_START + _HELD}"
    with tempfile.TemporaryDirectory() as folder:
        answer = model.whatif(clip, _START, steps=_STEPS, do=do, out=Path(folder) / "answer.mp4")
        footage = elsewise.read(Path(folder) / "answer.mp4").footage[0]
        frame = list(footage.frames(footage.size))[_SHOWN]
    period = model.fitted.manifest.layout.period

    def draw() -> Figure:
        figure = Figure(figsize=(10, 2.9))
        picture, *grid = figure.subplot_mosaic("px;py", width_ratios=[1, 1]).values()
        picture.imshow(frame)
        picture.set_axis_off()
        for axes, name in zip(grid, ("apple.x", "apple.y"), strict=True):
            rows = answer.table.filter(variable=name)
            times = rows["step"] * period
            axes.plot(times, rows["recorded"], color=INK, lw=1, label="tracked")
            axes.fill_between(times, rows["low"], rows["high"], color=ORANGE, alpha=0.2, lw=0)
            axes.plot(times, rows["mean"], color=ORANGE, label="what if")
            axes.axvline(times[_SHOWN], color=BLUE, lw=0.6)
            axes.set_ylabel(f"{name} (m)")
        grid[0].legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2)
        grid[1].set_xlabel("seconds")
        return figure

    save_figure(draw, out)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
