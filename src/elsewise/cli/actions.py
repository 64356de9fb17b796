"""The commands that name what was done, from pictures before and after it."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import App, Parameter

import elsewise
from elsewise.cli.printing import show, tell

if TYPE_CHECKING:
    from elsewise.model.actions import ActionModel

Model = Annotated[Path, Parameter(help="A folder that actions fit wrote.")]
Pairs = Annotated[Path, Parameter(help="A table with the columns before and after, or its folder.")]
Out = Annotated[Path | None, Parameter(help="Write csv, tsv, parquet or json instead of printing.")]

app = App(name="actions", help="Name what was done, from pictures before and after it.")


@app.command(sort_key=0)
def fit(
    pairs: Path,
    /,
    *,
    out: Path,
    backbone: str = "auto",
    pooling: str = "patches",
    patches: int | None = None,
    finetune: str = "0",
    size: int | None = None,
    contrast: float = 2.0,
    sparsity: float = 1.0,
    split: str = "none",
    seed: int = 0,
    minutes: float | None = None,
    device: str = "auto",
    resume: bool = False,
    overwrite: bool = False,
) -> None:
    """Learn what each action looks like as a change, and write a model folder with a report.

    Args:
        pairs: A table with the columns before, after and action, or a folder of Causal Triplet's.
        out: The model folder to write.
        backbone: dinov2, mae, clip, pixels, a hub name or a folder. auto is dinov2, or pixels
            where that cannot be had.
        pooling: patches (those that changed most) or global (the whole picture).
        patches: How many patches are read. The default is 16, of about 64.
        finetune: Also train this many of the backbone's last blocks, or all.
        size: The side that pictures are brought to, in pixels. The default is 8 patches.
        contrast: The weight of the loss that draws each action's embeddings together.
        sparsity: The weight of the L1 loss on the embeddings.
        split: Leave out, and test on, whole objects (systematic) or some of their actions
            (compositional). Either needs a column called object.
        seed: The same seed gives the same model.
        minutes: Stop training after about this long, and keep the best model so far.
        device: Where to work: auto, cpu, cuda or mps.
        resume: Go on from the checkpoint that a cut-off fit left.
        overwrite: Replace the model in --out.
    """
    # The flags are the function's keywords.
    print(elsewise.actions.fit(**locals()))
    tell("wrote", out / "report.html")


@app.command(sort_key=1)
def predict(model: Model, pairs: Pairs, /, *, where: bool = False, out: Out = None) -> None:
    """Name each pair's action, or none, with the chance that this is right.

    Args:
        where: Add x and y, the place of the change, as shares of the width and height.
    """
    show(_load(model).predict(pairs, where=where, out=out), out)


@app.command(sort_key=2)
def embed(model: Model, pairs: Pairs, /, *, out: Out = None) -> None:
    """Give each pair's delta embedding."""
    show(_load(model).embed(pairs, out=out), out)


@app.command(sort_key=3)
def similar(
    model: Model, pairs: Pairs, /, *, before: Path, after: Path, top: int = 10, out: Out = None
) -> None:
    """List the pairs whose change is most like that between two pictures.

    Args:
        before: The picture before the change to look for.
        after: The picture after it.
        top: How many pairs to list.
    """
    show(_load(model).similar(pairs, before=before, after=after, top=top, out=out), out)


@app.command(sort_key=4)
def scan(
    model: Model,
    video: Path,
    /,
    *,
    window: float = 1.0,
    fps: float | None = None,
    camera: str | None = None,
    events: bool = False,
    out: Out = None,
) -> None:
    """List when which action happened. `fit` takes the --out table with --controls action.

    Args:
        video: A video, or a folder of videos or of pictures.
        window: About how many seconds an action takes; frames, where there is no rate.
        fps: The true number of frames per second.
        camera: The camera to use, where there are several.
        events: Write one row for each action, as is printed, not one for each frame.
    """
    found = _load(model).scan(video, window=window, fps=fps, camera=camera, events=events, out=out)
    show(found, out)


def _load(folder: Path) -> "ActionModel":
    from elsewise.model.loading import load_as

    return load_as(elsewise.ActionModel, folder)
