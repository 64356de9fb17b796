"""Which networks are fitted to which pairs, and what held-out pairs say of them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import optimize, special

from elsewise.core.actions import ActionScores, ActionTraining
from elsewise.deltas import splits
from elsewise.deltas.classifier import Classification, DeltaClassifier, joined, mixed
from elsewise.deltas.fitting import PairDataset
from elsewise.deltas.scores import action_cosines, calibration_error
from elsewise.training.loop import Trainer

_MOST_TESTED = 1000
# A view with less is not worth its time.
_LEAST_SHARE = 0.05


def fit_weights(
    logits: Float[np.ndarray, "view pair action"], labels: Int[np.ndarray, " pair"]
) -> Float[np.ndarray, " view"]:
    """Return the factors on the views' logits under which the labels are likeliest.

    As in Platt's method, one pair's worth of doubt is spread over all, so that a few pairs that
    are all named right do not make the model certain. Nor do they set the views far apart.
    """
    doubt, actions = 1 / (len(labels) + 2), logits.shape[2]
    targets = (1 - doubt) * np.eye(actions)[labels] + doubt / actions

    def loss(logarithms: np.ndarray) -> float:
        chances = special.log_softmax(np.tensordot(np.exp(logarithms), logits, 1), axis=1)
        return float(logarithms.var() - (targets * chances).sum())

    bounds = [(-8, 2)] * len(logits)
    return np.exp(optimize.minimize(loss, np.full(len(logits), -1.0), bounds=bounds).x)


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
        reading = mixed(dataset.read(judged, rows, tuned), classifier.shares)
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
        readings, rows = [dataset.read(*own, tuned) for own in readers], np.concatenate(parts)
        views = {view: joined([own[view] for own in readings]) for view in classifier.shares}
        logits = np.stack([own.logits for own in views.values()])
        weights = dict(zip(views, fit_weights(logits, dataset.labels[rows]), strict=True))
        # The first view stays, since it says where the change is.
        least, first = _LEAST_SHARE * sum(weights.values()), classifier.main.view
        weights = {view: own for view, own in weights.items() if own > least or view == first}
        temperature = 1 / sum(weights.values())
        classifier = replace(
            classifier,
            networks={view: classifier.networks[view] for view in weights},
            shares={view: float(temperature * own) for view, own in weights.items()},
        )
        reading = mixed(views, classifier.shares)
        familiar = judge(reading, dataset.labels[rows], dataset.real[rows], temperature, commonest)
    if held[1]:
        unfamiliar = trial(classifier, held, temperature, tuned)
    elif probe:
        unfamiliar = trial(probe, probed, temperature, False)
    training = ActionTraining(
        pairs=len(pairs),
        commonest=dataset.actions[commonest],
        temperature=temperature,
        shares=classifier.shares,
        familiar=familiar,
        unfamiliar=unfamiliar,
    )
    return LearnedActions(
        classifier, training, np.flatnonzero(trained if trained.all() else ~trained)
    )
