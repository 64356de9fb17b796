"""Which networks are fitted to which pairs, so that one is kept and its trials are fair."""

from typing import NamedTuple

import numpy as np

from elsewise.core.actions import ActionScores, ActionTraining
from elsewise.deltas import splits
from elsewise.deltas.classifier import DeltaClassifier, joined
from elsewise.deltas.fitting import PairDataset
from elsewise.deltas.judging import fit_temperature, judge
from elsewise.training.loop import Trainer

_MOST_TESTED = 1000


class LearnedActions(NamedTuple):
    classifier: DeltaClassifier
    training: ActionTraining
    # The pairs that the network did not train on, or all if there are none.
    unseen: np.ndarray


def learn(dataset: PairDataset, held: splits.Held, trainer: Trainer) -> LearnedActions:
    """`held` is what `split` leaves out."""
    settings, pairs, usable = dataset.settings, dataset.pairs, ~held[0]
    labels, tuned = dataset.labels[dataset.real], bool(settings.finetune)
    folds = [
        np.isin(np.arange(len(pairs)), np.flatnonzero(usable)[fold])
        for fold in splits.folds(labels[usable], pairs.groups[usable], settings.seed, once=tuned)
    ]
    trained = usable & ~folds[0] if len(folds) == 1 else usable
    # Under a cap, the network that is kept comes first.
    classifier = dataset.train("actions", trained, trainer)
    if tuned:
        dataset.finetune(classifier, trained, trainer)
    commonest = int(np.bincount(labels[trained]).argmax())

    def trial(
        judged: DeltaClassifier, tested: splits.Held, temperature: float, tuned: bool
    ) -> ActionScores:
        rows = np.flatnonzero(tested[0][dataset.origin])
        rows = rows[:: -(-len(rows) // _MOST_TESTED)]
        reading = dataset.read(judged, rows, tuned)
        truth = dataset.labels[rows], dataset.real[rows]
        return judge(reading, *truth, temperature, commonest, tested[1])

    others = [
        dataset.train(f"check {k + 1}", usable & ~fold, trainer)
        for k, fold in enumerate(folds * (len(folds) > 1))
    ]
    objects = pairs.table["object"].to_list()
    probed, probe = splits.systematic(objects), None
    if folds and not held[1] and probed[1]:
        probe = dataset.train("unseen objects", trained & ~probed[0], trainer)
    # A network that the cap cut off says nothing of the one that is kept.
    if trainer.cut_short:
        probe, folds = None, folds * (len(folds) == 1)

    temperature, familiar, unfamiliar = 1.0, None, None
    if folds:
        parts = [np.flatnonzero(fold[dataset.origin]) for fold in folds]
        readers = zip(others or [classifier], parts, strict=True)
        reading = joined([dataset.read(own, rows, tuned) for own, rows in readers])
        rows = np.concatenate(parts)
        temperature = fit_temperature(reading.logits, dataset.labels[rows])
        familiar = judge(reading, dataset.labels[rows], dataset.real[rows], temperature, commonest)
    if held[1]:
        unfamiliar = trial(classifier, held, temperature, tuned)
    elif probe:
        unfamiliar = trial(probe, probed, temperature, False)
    training = ActionTraining(
        pairs=len(pairs),
        commonest=dataset.actions[commonest],
        temperature=temperature,
        familiar=familiar,
        unfamiliar=unfamiliar,
    )
    return LearnedActions(
        classifier, training, np.flatnonzero(trained if trained.all() else ~trained)
    )
