"""Which networks are fitted to which pairs, and what held-out pairs say of them."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import optimize, special

from elsewise.core.actions import ActionScores, ActionTraining
from elsewise.deltas import splits
from elsewise.deltas.classifier import Classification, DeltaClassifier, joined
from elsewise.deltas.fitting import PairDataset
from elsewise.deltas.scores import action_cosines, calibration_error
from elsewise.training.loop import Trainer

_MOST_TESTED = 1000


def fit_temperature(
    logits: Float[np.ndarray, "pair action"], labels: Int[np.ndarray, " pair"]
) -> float:
    """Return the divisor of the logits under which the labels are likeliest.

    As in Platt's method, one pair's worth of doubt is spread over all, so that a few pairs that
    are all named right do not make the model certain.
    """
    doubt, actions = 1 / (len(labels) + 2), logits.shape[1]
    targets = (1 - doubt) * np.eye(actions)[labels] + doubt / actions

    def loss(logarithm: float) -> float:
        return -float((targets * special.log_softmax(logits / np.exp(logarithm), axis=1)).sum())

    return float(np.exp(optimize.minimize_scalar(loss, bounds=(-2, 4), method="bounded").x))


def judge(
    reading: Classification,
    labels: Int[np.ndarray, " pair"],
    real: np.ndarray,
    temperature: float,
    commonest: int,
    held_out: tuple[str, ...] = (),
) -> ActionScores:
    """`real` marks the user's own pairs, as opposed to the made-up ones."""
    chances = special.softmax(reading.logits / temperature, axis=1)
    named, actions = chances.argmax(1), chances.shape[1]
    right = (named == labels)[real]
    cosines = action_cosines(reading.embeddings, labels, actions)[:-1, :-1]
    counts = np.bincount(labels * actions + named, minlength=actions**2).reshape(actions, -1)
    return ActionScores(
        confusion=tuple(map(tuple, counts.tolist())),
        pairs=len(right),
        accuracy=right.mean(),
        baseline=(labels[real] == commonest).mean(),
        calibration_error=calibration_error(chances.max(1)[real], right),
        cosines=tuple(
            tuple(None if np.isnan(x) else round(x, 4) for x in row) for row in cosines.tolist()
        ),
        held_out=held_out,
    )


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
