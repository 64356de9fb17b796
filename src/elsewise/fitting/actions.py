"""From pairs of pictures to a model of actions and its report."""

import hashlib
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from elsewise.core.actions import NONE, ActionSettings
from elsewise.core.errors import ElsewiseError, counted, listing, warn
from elsewise.core.inputs import inputs_of
from elsewise.core.limits import MAX_ACTIONS
from elsewise.core.storage import PathLike
from elsewise.deltas import splits
from elsewise.fitted.manifest import ActionManifest
from elsewise.fitting.placement import require_device
from elsewise.fitting.training import Training, deadline_after
from elsewise.model.actions import ActionModel
from elsewise.storage.destination import model_destination
from elsewise.training.progress import progress_bar

if TYPE_CHECKING:
    from elsewise.deltas.classifier import DeltaClassifier
    from elsewise.deltas.fitting import PairDataset
    from elsewise.observation.backbones.patches import PatchBackbone
    from elsewise.recordings.pairs import Pairs
    from elsewise.report.actions import Example
    from elsewise.training.loop import Trainer

_FEW_PAIRS = 10
_MOST_SHOWN = 16


def fit(
    pairs: Any,
    *,
    out: PathLike | None = None,
    backbone: str = "auto",
    pooling: str = "patches",
    patches: int | None = None,
    finetune: int | str = 0,
    size: int | None = None,
    contrast: float = 2.0,
    sparsity: float = 1.0,
    split: str = "none",
    seed: int = 0,
    minutes: float | None = None,
    device: str = "auto",
    resume: bool = False,
    overwrite: bool = False,
) -> ActionModel:
    """Learn what each action looks like as a change, from pictures before and after it.

    Args:
        pairs: A table with the columns before, after and action, a data frame, or a folder.
        out: The model folder to write, with `report.html`.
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
        resume: Go on from the checkpoint that a cut-off fit left in `out`.
        overwrite: Replace the model in `out`.
    """
    from elsewise.observation.backbones.registry import backbone_folder
    from elsewise.recordings.pairs import PairFootage, read_pairs

    deadline, every_block = deadline_after(minutes), str(finetune).strip().casefold() == "all"
    if patches is not None and pooling == "global":
        raise ElsewiseError("--pooling global reads the whole picture. Leave --patches out.")
    settings = ActionSettings.checked(
        pooling=pooling,
        contrast=contrast,
        sparsity=sparsity,
        finetune=1 if every_block else finetune,
        size=size,
        split=split,
        seed=seed,
        **({} if patches is None else {"patches": patches}),
    )
    require_device(device)
    inputs = inputs_of(pairs, backbone_folder(backbone))
    with model_destination(out, resume, overwrite, inputs) as destination:
        known = read_pairs(pairs, labelled=True)
        held = _held_out(known, settings)
        actions, warnings = _actions(known, ~held[0])
        frozen, remarks = _backbone(backbone, known, settings, device)
        if every_block:
            settings = settings.model_copy(update={"finetune": len(frozen.blocks)})
        if settings.finetune > len(frozen.blocks):
            raise ElsewiseError(
                f"--finetune {settings.finetune}: only {counted(len(frozen.blocks), 'block')} of "
                "this backbone are read. Ask for fewer, or for all."
            )
        asked = settings.identity, frozen.spec, PairFootage(known).identity, known.table.rows()
        with progress_bar() as progress:
            training = Training(
                seed, device, deadline, destination, progress, heavy=True, doubles=False
            )
            trainer = training.trainer_for(hashlib.sha256(ascii(asked).encode()).hexdigest())
            warnings = (*known.notes, *warnings, *remarks)
            model = _train(known, actions, frozen, settings, held, trainer, warnings)
        training.finish(model)
    warn(model._manifest.warnings)
    return model


def _held_out(pairs: "Pairs", settings: ActionSettings) -> splits.Held:
    if settings.split == "none":
        return np.zeros(len(pairs), bool), ()
    actions, objects = pairs.table["action"].to_list(), pairs.table["object"].to_list()
    if settings.split == "systematic":
        held, need = splits.systematic(objects), "two objects or more"
    else:
        held = splits.compositional(actions, objects, settings.seed)
        need = "objects that share actions, and that have several each"
    if not held[1]:
        raise ElsewiseError(
            f"--split {settings.split} finds nothing to hold out of {pairs.name}. It needs a "
            f"column called object, with {need}."
        )
    return held


def _actions(pairs: "Pairs", trained: np.ndarray) -> tuple[list[str], tuple[str, ...]]:
    """Return what the model will answer, and warnings of actions with few pairs."""
    actions = sorted(set(pairs.table["action"]) - {NONE})
    counts = dict(pairs.table["action"].filter(trained).value_counts().iter_rows())
    if not counts.keys() - {NONE} or len(actions) > MAX_ACTIONS:
        raise ElsewiseError(
            f"{pairs.name} has {len(actions) if len(actions) > MAX_ACTIONS else 'no'} actions to "
            f"learn. Give 1 to {MAX_ACTIONS} under 'action', each a short label such as open."
        )
    rare = [action for action in actions if counts.get(action, 0) < _FEW_PAIRS]
    warning = f"Fewer than {_FEW_PAIRS} training pairs show {listing(rare)}: expect mistakes."
    return [*actions, NONE], (warning,) * bool(rare)


def _backbone(
    name: str, pairs: "Pairs", settings: ActionSettings, device: str
) -> tuple["PatchBackbone", tuple[str, ...]]:
    from elsewise.observation.backbones.registry import check_backbone, create_patches
    from elsewise.recordings.pairs import PairFootage

    shape, remarks = PairFootage(pairs).size, tuple[str, ...]()
    if name == "auto":
        try:
            check_backbone(name := "dinov2")
        except ElsewiseError as error:
            if settings.finetune:
                raise
            name, remarks = "pixels", (f"Read as plain pixels, which does worse. {error}",)
    backbone = create_patches(name, shape, settings.size, device)
    if settings.finetune and not backbone.blocks:
        raise ElsewiseError("--backbone pixels has nothing to fine-tune. Leave --finetune out.")
    # Training needs no more precision. Answers get it all, so that they agree between machines.
    backbone.hasten(True)
    return backbone, remarks


def _train(
    pairs: "Pairs",
    actions: list[str],
    backbone: "PatchBackbone",
    settings: ActionSettings,
    held: splits.Held,
    trainer: "Trainer",
    warnings: tuple[str, ...],
) -> ActionModel:
    from elsewise.deltas.fitting import PairDataset, tuned_parameters
    from elsewise.deltas.learning import learn
    from elsewise.report.actions import render_actions
    from elsewise.training.networks import pack_network

    course = PairDataset(pairs, actions, backbone, settings, trainer, ~held[0])
    reader, found, unseen = learn(course, held, trainer)
    if found.familiar is None:
        lack = "cap left no time" if trainer.cut_short else "pairs are too few"
        warnings += (f"The {lack} to hold any out, so confidence is not calibrated.",)
    manifest = ActionManifest(
        settings=settings,
        backbone=backbone.spec,
        actions=tuple(actions),
        training=found,
        warnings=warnings + trainer.pause_if_late(),
    )
    tuned = tuned_parameters(backbone, settings)
    arrays = pack_network("deltas", reader.network)
    arrays |= {f"tuned.{name}": x.numpy(force=True).copy() for name, x in tuned.items()}
    examples = _examples(ActionModel(manifest, arrays), course, reader, unseen)
    return ActionModel(manifest, arrays, render_actions(manifest, examples))


def _examples(
    model: ActionModel, course: "PairDataset", reader: "DeltaClassifier", rows: np.ndarray
) -> list["Example"]:
    """Take the first two of each action among the `rows`."""
    from elsewise.recordings import resized
    from elsewise.report.actions import Example

    pairs, labels, size = course.pairs, course.labels[rows], reader.backbone.size
    ranks = pl.DataFrame({"label": labels}).select(pl.int_range(pl.len()).over("label")).to_series()
    chosen = np.lexsort((labels, ranks))[: min(int((ranks < 2).sum()), _MOST_SHOWN)]
    rows = rows[sorted(chosen, key=labels.__getitem__)]
    reading = course.read_afresh(reader, rows)
    answers = zip(rows.tolist(), model._named(reading.logits).rows(), reading.evidence, strict=True)
    return [
        Example(
            pairs.table["after"][row],
            resized(pairs.picture(row, 0), size),
            resized(pairs.picture(row, 1), size),
            pairs.table["action"][row],
            named,
            confidence,
            evidence,
        )
        for row, (named, confidence), evidence in answers
    ]
