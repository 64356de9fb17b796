"""Which pairs are held out: at random, or as Causal Triplet does (Liu et al., 2023)."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Int

from elsewise.core.actions import NONE, label_key

# The benchmark's own. They define its compositional split, and training never reads them.
OPPOSITES = (("open", "close"), ("turnon", "turnoff"), ("clean", "dirty"))
_OBJECT_SHARE, _COMBINATION_SHARE = 0.4, 0.3
_FOLDS, _MANY, _MANY_GROUPS, _MOST_HELD = 3, 400, 50, 500

Held = tuple[Bool[np.ndarray, " pair"], tuple[str, ...]]


def systematic(objects: Sequence[str | None]) -> Held:
    """Hold out the middle 40% of the objects by frequency. Returns their pairs and names."""
    counts = Counter(filter(None, objects))
    ranked = sorted(counts, key=lambda name: (-counts[name], name))
    count = max(1, int(_OBJECT_SHARE * len(ranked))) * (len(ranked) > 1)
    held = ranked[(len(ranked) - count + 1) // 2 :][:count]
    return np.array([name in held for name in objects]), tuple(held)


def compositional(actions: Sequence[str], objects: Sequence[str | None], seed: int) -> Held:
    """Hold out up to 30% of the combinations, each only if its action and its object stay.

    If any of the actions are `OPPOSITES`, so must the opposite action on that object.
    """
    spelled = {label_key(action): action for action in actions}
    both_ways = [*OPPOSITES, *(pair[::-1] for pair in OPPOSITES)]
    opposite = {spelled[a]: spelled[b] for a, b in both_ways if a in spelled and b in spelled}
    pairs = list(zip(actions, objects, strict=True))
    combinations = sorted({(action, name) for action, name in pairs if name and action != NONE})
    kept, order = set(combinations), np.random.default_rng(seed).permutation(len(combinations))
    for position in order[: max(1, int(_COMBINATION_SHARE * len(order)))]:
        action, name = combinations[position]
        rest = kept - {(action, name)}
        stays = any(a == action for a, _ in rest) and any(n == name for _, n in rest)
        if stays and (not opposite or (opposite.get(action), name) in rest):
            kept = rest
    held = set(combinations) - kept
    return np.array([pair in held for pair in pairs]), tuple(sorted(f"{a} {n}" for a, n in held))


def folds(
    labels: Int[np.ndarray, " pair"], groups: Int[np.ndarray, " pair"], seed: int, once: bool
) -> list[Bool[np.ndarray, " pair"]]:
    """Return the pairs to hold out in turn: a tenth of many, or else each third.

    A group stays together, and each action is spread evenly. With `once` there is one fold.
    """
    names, first, member = np.unique(groups, return_index=True, return_inverse=True)
    if len(names) < _FOLDS:
        return []
    order = np.lexsort((np.random.default_rng(seed).random(len(names)), labels[first]))
    many = len(labels) >= _MANY and len(names) >= _MANY_GROUPS
    count = max(10, len(labels) // _MOST_HELD) if many else _FOLDS + 2 * once
    fold = (np.argsort(order) % count)[member]
    if once or many:
        # An action's only group must stay, since nothing is trained again.
        held = fold == min(count, len(names)) - 1
        held &= ~np.isin(groups, groups[~np.isin(labels, labels[~held])])
        return [held] * bool(held.any())
    return [fold == k for k in range(count)]
