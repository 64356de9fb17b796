"""The commands that learn to act, and that try the result."""

from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

import elsewise
from elsewise.cli.printing import show, tell

Columns = Annotated[tuple[str, ...], Parameter(show_default=False)]

app = App(name="planner", help="Learn to act from logs, and adapt to hidden conditions.")


@app.command(sort_key=0)
def fit(
    *data: Path,
    out: Path,
    controls: Columns = (),
    reward: str | None = None,
    goal: Columns = (),
    ignore: Columns = (),
    episode_column: str | None = None,
    time_column: str | None = None,
    fps: float | None = None,
    resample: str | None = None,
    keep: Columns = (),
    name_column: Columns = (),
    time_unit: str | None = None,
    day_first: bool = False,
    month_first: bool = False,
    encoding: str | None = None,
    topics: Columns = (),
    world: Path | None = None,
    mode: str | None = None,
    context: int = 4,
    history: int = 0,
    horizon: int = 6,
    chunk: int = 1,
    denoiser: str = "transformer",
    discount: float = 0.95,
    passes: int = 3,
    candidates: int | None = None,
    large: bool = False,
    seed: int = 0,
    minutes: float | None = None,
    device: str = "auto",
    resume: bool = False,
    overwrite: bool = False,
) -> None:
    """Learn a controller from logged episodes, and write its model folder.

    Args:
        data: Tables, robot data sets, or folders of them. With --world, also videos.
        out: The model folder to write.
        controls: The columns of an action, as a,b. A robot data set names its own.
        reward: The column that holds the reward for each row's action.
        goal: States to steer to values that are given when acting, as x,y.
        ignore: Columns to leave out. Every other column of numbers is observed.
        episode_column: The column that labels episodes, if its name is not obvious.
        time_column: The column that holds the time, if its name is not obvious.
        fps: The true number of rows per second.
        resample: Align sensors to one rate, such as 50Hz, which is then the rate to act at.
        keep: Columns that are states as recorded, though they look like counters or hold codes.
        name_column: In a long table, the column that names each row's signal, if it is not found.
        time_unit: What the time column counts: ns, us, ms, s, min, h or d.
        day_first: 01/02/2024 is the first of February.
        month_first: 01/02/2024 is the second of January.
        encoding: That of text files which are not Unicode, such as cp1250.
        topics: The topics to read from a bag or a flight log, as a,b.
        world: A fitted model, whose states are planned on and whose dynamics rank the plans.
        mode: plan (actions and outcomes), states (outcomes, with inverse dynamics) or policy
            (actions). The default is plan, or policy without a reward or a goal.
        context: Infer up to this many hidden quantities while acting.
        history: Also read this many earlier rows, where one row does not show the whole state.
        horizon: The steps in a plan.
        chunk: The actions to take from one plan before making the next.
        denoiser: transformer or unet.
        discount: How much less a reward counts for each row that it is later.
        passes: Denoising passes for a plan. More are slower, and keep apart distinct ways to act.
        candidates: With --world, the plans to choose among. The default is 16.
        large: Train networks of the paper's size. That takes a GPU, or days.
        seed: The same seed gives the same planner.
        minutes: Stop training after about this long, and keep the best planner so far.
        device: Where to train: auto, cpu, cuda or mps.
        resume: Go on from the checkpoint that a cut-off fit left.
        overwrite: Replace the model in --out.
    """
    flags = {name: value for name, value in locals().items() if name != "data"}
    flags |= {name: ",".join(value) for name, value in flags.items() if isinstance(value, tuple)}
    planner = elsewise.planner.fit(*data, **flags)
    print(planner)
    tell("wrote", out)


@app.command(sort_key=1)
def evaluate(
    model: Path,
    /,
    *,
    env: str,
    episodes: int = 20,
    steps: int | None = None,
    seed: int = 0,
    out: Path | None = None,
    video: Path | None = None,
) -> None:
    """Play episodes, and give their mean return beside the logs' and that of random actions.

    Args:
        model: A folder that planner fit wrote.
        env: A world such as point-wind, a Gymnasium id such as Pendulum-v1, or MODULE:ID.
        episodes: How many episodes to play.
        steps: The most steps in one. The default is the environment's limit, or else the logs'.
        seed: Episode k is reset with this plus k.
        out: Write csv, tsv, parquet or json, or the returns and the context as png or svg.
        video: Film the first episode, as mp4 or gif.
    """
    result = elsewise.planner.evaluate(
        model, env=env, episodes=episodes, steps=steps, seed=seed, out=out, video=video
    )
    show(result, out)
    if video is not None:
        tell("wrote", video)
