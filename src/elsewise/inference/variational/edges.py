"""The graph of the attention dynamics, and what each hidden cause drives."""

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from scipy import special
from torch import Tensor

from elsewise.core.estimator import Gaussian
from elsewise.core.graph import Graph, Kind
from elsewise.core.hidden import Cause
from elsewise.dynamics.attention.model import SparseAttention
from elsewise.graph.criterion import judge_causes
from elsewise.graph.evidence import deviate, discoveries, p_value, winsorise
from elsewise.graph.knowledge import Knowledge
from elsewise.inference.variational.estimator import VariationalPosterior
from elsewise.inference.variational.transitions import CHUNK_ROWS
from elsewise.training.windows import Windows

_TESTED_ROWS, _JUDGED_ROWS = 6000, 20_000
# Neighbouring rows depend on each other, so tests compare the sums of this many stretches.
_STRETCHES = 60
_LEAST_CORRELATION = 0.1
# Errors under this share of a state's change are rounding.
_ROUNDING = 1e-3


def attention_graph(
    dynamics: SparseAttention,
    posterior: VariationalPosterior,
    held_out: Windows,
    knowledge: Knowledge,
    rate: float,
) -> Graph:
    """Size each edge by holding its cause at its mean on held-out rows. Hidden causes come last."""
    starts, n_states = held_out.starts(1, _TESTED_ROWS), dynamics.base.scaling.n_states
    rows = torch.cat(held_out.cut(starts, 1), dim=1)
    hidden = next(posterior.smoothed(starts - 1, 1))[:, 0]
    both = torch.cat([rows, hidden[:, None].expand(-1, rows.shape[1], -1)], dim=2)

    def errors(table: Tensor) -> Float[np.ndarray, "sample state"]:
        seen, causes = table.split([rows.shape[2], hidden.shape[1]], dim=2)
        carry, state = dynamics.start(seen[:, :-1]), seen[:, -2, :n_states]
        prediction = dynamics.step(carry, state, seen[:, -1, n_states:], causes[:, -2])[1]
        return (rows[:, -1, :n_states] - prediction.mean).numpy()

    left, used = errors(both), dynamics.reads()
    changes = (rows[:, -1] - rows[:, -2]).numpy()[:, :n_states]
    noise = np.mean(left**2, axis=0) + (_ROUNDING * changes.std(axis=0)) ** 2 + 1e-30
    score, strength, deviates, lags = np.zeros((4, *used.shape))
    pairs = {*zip(dynamics.base.cause.tolist(), dynamics.base.lag.tolist(), strict=True)}
    for cause, lag in sorted(pairs | {(cause, 1) for cause in range(len(used))}):
        without = both.clone()
        without[:, -1 - lag, cause] = both[:, -1 - lag, cause].mean()
        worse = errors(without)
        effect = np.mean((worse - left) ** 2, axis=0)
        level = both[:, -1 - lag, cause, None].numpy()
        missed = np.abs(_mean_deviate((level - level.mean()) * winsorise(left.T).T))
        helped = _mean_deviate(np.log(worse**2 + noise) - np.log(left**2 + noise))
        own = np.hypot(np.sqrt(len(starts) * np.log1p(effect / noise)), missed)
        better = own >= score[cause]
        found = (
            own,
            effect**0.5,
            np.where(used[cause], helped.clip(0), missed),
            np.full(n_states, lag),
        )
        for table, values in zip((score, strength, deviates, lags), found, strict=True):
            table[cause, better] = values[better]

    def widen(among_variables: Bool[np.ndarray, "row state"]) -> np.ndarray:
        return np.pad(among_variables, ((0, len(used) - len(among_variables)), (0, 0)))

    selected = used & discoveries(p_value(deviates).ravel(), rate).reshape(used.shape)
    selected |= widen(knowledge.required)
    correlated = _correlated(left, dynamics.base.free.numpy(), rate)
    shared = widen(correlated) & ~used
    return Graph(
        lag=np.where(shared, 0, lags).astype(int),
        kind=np.select([shared, lags == 0], [Kind.SHARED_CAUSE, Kind.SAME_STEP], Kind.LAGGED),
        score=score * ~widen(knowledge.forbidden),
        strength=strength,
        p_value=p_value(deviates),
        selected=selected,
        used=used,
        correlated=correlated,
    )


def describe_causes(
    dynamics: SparseAttention, posterior: VariationalPosterior
) -> tuple[Cause, ...]:
    """Run the graphical criterion on the local graphs of recorded rows."""
    rows = np.flatnonzero(posterior.transitions.usable)
    inputs = posterior.transitions.inputs[:, rows[:: int(np.ceil(len(rows) / _JUDGED_ROWS))]]
    first, heads = len(dynamics.base.scaling.variables), dynamics.heads
    is_open = [
        dynamics.open_edges(heads.read(chunk.to(heads.first), dynamics.base.bounds))[:, first:]
        for chunk in inputs.split(CHUNK_ROWS, dim=1)
    ]
    shown = np.unique(posterior.episode[rows])
    beliefs = [(posterior.parameters, shown), (posterior.context, rows - 1)]
    known = (Gaussian(belief.mean[at], belief.root[at]) for belief, at in beliefs)
    return judge_causes(torch.cat(is_open).numpy(), *known)


def _mean_deviate(terms: Float[np.ndarray, "sample state"]) -> Float[np.ndarray, " state"]:
    """Return the signed normal deviate of a t-test that the terms' mean is zero."""
    sums = np.stack(
        [part.mean(axis=0) for part in np.array_split(terms, min(_STRETCHES, len(terms)))]
    )
    statistic = sums.mean(axis=0) / (sums.std(axis=0) / np.sqrt(max(len(sums) - 1, 1)) + 1e-300)
    tail = 2 * special.stdtr(max(len(sums) - 1, 1), -np.abs(statistic))
    return np.sign(statistic) * deviate(np.log(tail.clip(1e-300)))


def _correlated(
    left: Float[np.ndarray, "sample state"], free: Int[np.ndarray, " free"], rate: float
) -> Bool[np.ndarray, "state state"]:
    noise = winsorise(left[:, free].T).T
    noise /= noise.std(axis=0) + 1e-300
    deviates = np.stack([_mean_deviate(noise * own[:, None]) for own in noise.T])
    pairs = np.triu_indices(len(free), 1)
    sure = discoveries(p_value(deviates[pairs]), rate)
    sure &= np.abs(noise.T @ noise / len(noise))[pairs] > _LEAST_CORRELATION
    correlated = np.zeros((left.shape[1],) * 2, dtype=bool)
    correlated[free[pairs[0]], free[pairs[1]]] = sure
    return correlated | correlated.T
