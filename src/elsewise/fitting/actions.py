"""From pairs of pictures to a model of actions and its report."""

import hashlib
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from elsewise.core.actions import NONE, ActionOptions, ActionSettings
from elsewise.core.errors import ElsewiseError, counted, listing, warn
from elsewise.core.inputs import inputs_of
from elsewise.core.limits import MAX_ACTIONS
from elsewise.core.options import RunOptions, flat
from elsewise.core.storage import PathLike
from elsewise.deltas import splits
from elsewise.fitted.manifest import ActionManifest
from elsewise.fitted.models import FittedActions
from elsewise.fitting.run import Run, require_device, running
from elsewise.model.actions import ActionModel, name_actions

if TYPE_CHECKING:
    from elsewise.deltas.classifier import DeltaClassifier
    from elsewise.deltas.fitting import PairDataset
    from elsewise.observation.backbones.patches import PatchBackbone
    from elsewise.recordings.pairs import Pairs
    from elsewise.report.actions import Example

_FEW_PAIRS = 10
_MOST_SHOWN = 16


@flat
def fit(
    pairs: Any,
    *,
    out: PathLike | None = None,
    backbone: str = "auto",
    patches: int | None = None,
    finetune: int | str = 0,
    asked: ActionOptions,
    options: RunOptions,
) -> ActionModel:
    """Learn what each action looks like as a change, from pictures before and after it.

    Args:
        pairs: A table with the columns before, after and action, or a folder of Causal Triplet's.
        out: The model folder to write, with report.html.
        backbone: dinov2, mae, clip, pixels, a hub name or a folder. auto is dinov2, or pixels
            where that cannot be had.
        patches: How many patches are read. The default is 16 of about 64, or all where most change.
        finetune: Also train this many of the backbone's last blocks, or all.
    """
    from elsewise.observation.backbones.registry import backbone_folder
    from elsewise.recordings.pairs import PairFootage, read_pairs

    every_block = str(finetune).strip().casefold() == "all"
    if patches is not None and asked.pooling == "global":
        raise ElsewiseError("`pooling='global'` reads the whole picture. Leave `patches` out.")
    settings = ActionSettings.checked(
        **dict(asked),
        finetune=1 if every_block else finetune,
        **({} if patches is None else {"patches": patches}),
    )
    require_device(options.device)
    with running(options, asked.seed, out, inputs_of(pairs, backbone_folder(backbone))) as run:
        known = read_pairs(pairs, labelled=True)
        held = _held_out(known, settings)
        actions, warnings = _actions(known, ~held[0])
        patcher, remarks = _backbone(backbone, known, settings, run.device)
        if every_block:
            settings = settings.model_copy(update={"finetune": len(patcher.blocks)})
        if settings.finetune > len(patcher.blocks):
            raise ElsewiseError(
                f"`finetune={settings.finetune}`: only {counted(len(patcher.blocks), 'block')} of "
                "this backbone are read. Ask for fewer, or for all."
            )
        identity = ascii((settings, patcher.spec, PairFootage(known).identity, known.table.rows()))
        run.prepare(hashlib.sha256(identity.encode()).hexdigest, run.device, True, False)
        warnings = (*known.notes, *warnings, *remarks)
        fitted, page = _train(known, actions, patcher, settings, held, run, warnings)
        model = run.finish(ActionModel, fitted, page)
    warn(fitted.manifest.warnings)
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
            f"`split='{settings.split}'` finds nothing to hold out of {pairs.name}. It needs a "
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
    if len(counts) < 2:
        raise ElsewiseError(
            f"All training pairs of {pairs.name} show '{next(iter(counts))}', so any change would "
            f"get that name. Add pairs of another action, or of other changes as '{NONE}'."
        )
    if max(counts.values()) < 2:
        raise ElsewiseError(
            f"{pairs.name} shows no action twice, which is too few pairs to learn what it has in "
            f"common. Give at least {_FEW_PAIRS} of each, under one short label such as open."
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
        raise ElsewiseError("`backbone='pixels'` has nothing to fine-tune. Leave `finetune` out.")
    # Training needs no more precision.
    backbone.hasten(True)
    return backbone, remarks


def _train(
    pairs: "Pairs",
    actions: list[str],
    backbone: "PatchBackbone",
    settings: ActionSettings,
    held: splits.Held,
    run: Run,
    warnings: tuple[str, ...],
) -> tuple[FittedActions, str]:
    from elsewise.deltas.fitting import PairDataset, tuned_parameters
    from elsewise.deltas.learning import learn
    from elsewise.report.actions import render_actions
    from elsewise.training.networks import frozen

    dataset = PairDataset(pairs, actions, backbone, settings, run.trainer, ~held[0])
    classifier, found, unseen = learn(dataset, held, run.trainer)
    if found.familiar is None:
        lack = "cap left no time" if run.cut_short else "pairs are too few"
        warnings += (f"The {lack} to hold any out, so confidence is not calibrated.",)
    manifest = ActionManifest(
        settings=dataset.settings,
        backbone=backbone.spec,
        actions=tuple(actions),
        training=found,
        warnings=warnings + run.pause_if_late(),
    )
    shown = render_actions(manifest, _examples(manifest, dataset, classifier, unseen))
    # Answers get all precision, so that they agree between machines.
    backbone.hasten(False)
    backbone.retune(
        {k: x.numpy(force=True) for k, x in tuned_parameters(backbone, settings).items()}
    )
    for network in classifier.networks.values():
        frozen(network)
    return FittedActions(manifest, lambda: classifier), shown


def _examples(
    manifest: ActionManifest,
    dataset: "PairDataset",
    classifier: "DeltaClassifier",
    rows: np.ndarray,
) -> list["Example"]:
    """Take the first two of each action among the `rows`."""
    from elsewise.recordings import resized
    from elsewise.report.actions import Example

    pairs, labels, size = dataset.pairs, dataset.labels[rows], classifier.backbone.size
    ranks = pl.DataFrame({"label": labels}).select(pl.int_range(pl.len()).over("label")).to_series()
    chosen = np.lexsort((labels, ranks))[: min(int((ranks < 2).sum()), _MOST_SHOWN)]
    rows = rows[sorted(chosen, key=labels.__getitem__)]
    reading = dataset.read_afresh(classifier, rows)
    answers = zip(
        rows.tolist(), name_actions(manifest, reading.logits).rows(), reading.evidence, strict=True
    )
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
