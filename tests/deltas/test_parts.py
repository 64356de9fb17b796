import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

from elsewise.deltas import splits
from elsewise.deltas.classifier import Classification
from elsewise.deltas.learning import fit_weights
from elsewise.deltas.scanning import find_events
from elsewise.deltas.scores import action_cosines, calibration_error
from elsewise.deltas.stages import patch_spread, supervised_contrast


def test_the_contrast_equals_its_definition():
    rng = np.random.default_rng(0)
    embeddings, labels = rng.normal(size=(7, 4)), [0, 0, 1, 1, 1, 2, 0]
    unit, total = embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True), 0
    for i in range(7):
        powers = {j: np.exp(unit[i] @ unit[j] / 0.3) for j in range(7) if j != i}
        alike = [np.log(powers[j] / sum(powers.values())) for j in powers if labels[j] == labels[i]]
        total -= np.mean(alike) if alike else 0
    loss = supervised_contrast(torch.tensor(embeddings), torch.tensor(labels))
    assert float(loss) == pytest.approx(total / 7)


@given(changed=st.integers(1, 16), size=st.floats(0.01, 100))
def test_the_spread_counts_the_patches_that_change_however_little(changed, size):
    deltas = torch.zeros(3, 16, 4)
    deltas[:, :changed, 0] = size
    spread = patch_spread(deltas.requires_grad_())
    assert spread.item() == pytest.approx((changed / 16) ** 0.5)
    assert torch.autograd.grad(spread, deltas)[0].isfinite().all()
    assert patch_spread(deltas[:0]) == 0


def test_the_temperature_undoes_overconfidence():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (5000, 4))
    labels = rng.multinomial(1, softmax(logits, axis=1)).argmax(1)
    assert 1 / fit_weights((3 * logits)[None], labels) == pytest.approx(3, rel=0.05)


def test_the_scores_of_known_cases():
    sure = np.array([0.95, 0.95, 0.55, 0.55])
    assert calibration_error(sure, np.array([1, 1, 1, 0])) == pytest.approx(0.05)
    cosines = action_cosines(np.array([[2.0, 0], [-1, 0], [0, 3]]), np.arange(3), 4)
    assert cosines[0, :3].tolist() == [1, -1, 0] and np.isnan(cosines[3]).all()


def test_the_systematic_split_holds_out_the_middle_objects_by_frequency():
    objects = [name for count, name in enumerate("abcdefghij", 1) for _ in range(count)]
    held, names = splits.systematic([*objects, None])
    assert names == tuple("gfed") and held.sum() == 22
    assert splits.systematic(["a", "a"])[1] == ()


@given(
    st.sets(
        st.tuples(st.sampled_from(["open", "close", "Turn on"]), st.sampled_from("abcde")),
        min_size=1,
    ),
    st.integers(0, 9),
)
def test_a_held_combination_leaves_its_action_object_and_opposite(combinations, seed):
    actions, objects = zip(*sorted(combinations), strict=True)
    held, _ = splits.compositional(actions, objects, seed)
    kept = {pair for pair, out in zip(sorted(combinations), held, strict=True) if not out}
    assert held.sum() <= max(1, 0.3 * len(held))
    for action, name in combinations - kept:
        assert action in dict(kept) and name in {n for _, n in kept}
        if {"open", "close"} <= set(actions):
            assert ({"open": "close", "close": "open"}[action], name) in kept


@given(st.integers(3, 600), st.integers(1, 5), st.booleans())
def test_folds_never_part_a_group_or_overlap(count, size, once):
    groups = np.arange(count) // size
    folds = splits.folds(groups % 3, groups, 0, once)
    assert np.sum(folds, axis=0).max(initial=0) <= 1
    for fold in folds:
        assert fold.any() and not set(groups[fold]) & set(groups[~fold])


def test_events_are_timed_on_a_known_level():
    level = np.interp(np.arange(60), [10, 14, 30, 33], [0, 1, 1, 0])

    def compare(looks):
        change = level[looks[:, 1:]] - level[looks[:, :1]]
        return Classification(np.hstack([change, -change, 0 * change + 0.3]), change, change)

    events = [(event.start, event.end, event.action) for event in find_events(compare, 60)]
    assert events == [(10, 14, 0), (30, 33, 1)]
    assert find_events(compare, 1) == []


def test_many_pairs_of_few_episodes_are_all_cross_validated():
    groups = np.arange(900) // 100
    assert (np.sum(splits.folds(groups % 3, groups, 0, False), axis=0) == 1).all()
