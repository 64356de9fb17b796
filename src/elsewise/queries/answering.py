"""Runs a request's forecasts or what-ifs, batch by batch."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from elsewise.core.dynamics import Dynamics
from elsewise.core.episodes import Episodes
from elsewise.core.errors import listing
from elsewise.core.estimator import NORMAL_90
from elsewise.core.system import System
from elsewise.inference.smoothing import Smoother
from elsewise.queries.cases import batches
from elsewise.queries.forecast import BATCH_CELLS, SAMPLES, sample_runs
from elsewise.queries.query import Query
from elsewise.queries.reactions import Replayed, Sampled
from elsewise.queries.request import Request
from elsewise.queries.tabulating import tabulate
from elsewise.queries.unsettled import too_wide
from elsewise.queries.untested import widened, without_untested
from elsewise.queries.whatif import replay
from elsewise.results.results import Answer
from elsewise.training.devices import one_thread


def forecast(system: System, episodes: Episodes, request: Request) -> Answer:
    scaling, bands = system.scaling, dict[str, np.ndarray]()
    with one_thread():
        query = Query.of(system, episodes, request)
        for batch, *rows in batches(query.cases, _batch_size(system, SAMPLES)):
            band = _forecast(query, rows, last := np.array([case.last for case in batch]))
            if tested := without_untested(query):
                band = widened(band, band[0] - _forecast(tested, rows, last)[0], scaling.switches)
            band = band * scaling.scale[query.shown] + scaling.centre[query.shown]
            bands |= {case.id: band[:, k, : len(case.future)] for k, case in enumerate(batch)}
    return tabulate(query, bands)


def _forecast(query: Query, rows: list[Tensor], last: np.ndarray) -> np.ndarray:
    """Return the standardised centre and band."""
    system, posterior, loops = query.system, query.hidden.posterior, query.reactions
    runs, misread = SAMPLES + 1, posterior.sensor_noise
    spread = sample_runs(
        # Where outputs are as recorded, so is what moved them between rows.
        query.plant(system.dynamics, changed_only=True),
        system.noise.stretches,
        posterior.history(last, rows[0]),
        rows[1][..., system.scaling.n_states :],
        query.hidden.apply(posterior.predicted(last, runs), last, runs),
        query.changes,
        sensor_noise=misread,
        loops=partial(Sampled, loops, last, runs, misread) if loops else None,
    )
    return spread.band(system.noise)


def whatif(system: System, episodes: Episodes, request: Request) -> Answer:
    scaling, bands, wide = system.scaling, dict[str, np.ndarray](), dict[str, np.ndarray]()
    with one_thread():
        query = Query.of(system, episodes, request)
        shown, closed = (
            query.shown,
            any(c.reacts and c.excited is not None for c in system.controls),
        )
        for batch, *rows in batches(query.cases, _batch_size(system, system.dynamics.variants)):
            filled, effect = _effect(query, rows, last := np.array([case.last for case in batch]))
            # More excitation would not narrow what is added here, so it takes no value away.
            band = effect.numpy()
            if tested := without_untested(query):
                others = _effect(tested, rows, last)[1][0].numpy()
                band = widened(band, band[0] - others, scaling.switches)
            for k, case in enumerate(batch):
                steps, recorded = len(case.future), case.recorded[:, shown]
                guessed = filled[k, :steps].numpy() * scaling.scale[shown] + scaling.centre[shown]
                factual = np.where(np.isnan(recorded), guessed, recorded)
                bands[case.id] = factual + band[:, k, :steps] * scaling.scale[shown]
                wide[case.id] = too_wide(effect[:, k, :steps].numpy()) & closed
    blank = [c.id for c in query.cases if np.isnan(c.recorded[:, : scaling.n_states]).any()]
    if blank and not query.filtered:
        query.warnings.append(f"Empty states are replayed without noise in: {listing(blank)}.")
    return tabulate(query, bands, wide)


def _effect(query: Query, rows: list[Tensor], last: np.ndarray) -> tuple[Tensor, Tensor]:
    """Return the recording, and the effect with a band for all that is unsure of the model."""
    system, hidden, n_states = query.system, query.hidden, query.system.scaling.n_states
    history, future = hidden.posterior.replayed(last, rows[0], rows[1])
    # A control that is empty or rejected is estimated, like a state.
    controls, readings = future[:, 0, :, n_states:], rows[1][..., :n_states]

    def run(dynamics: Dynamics, variants: int) -> tuple[Tensor, Tensor]:
        paths = hidden.apply(hidden.posterior.smoothed(last, variants), last, variants)
        loops = (Replayed(query.reactions, last, variants), readings) if query.reactions else None
        plant = query.plant(dynamics)
        return replay(plant, history, future, controls, query.changes, paths, variants, loops)

    filled, effect = run(system.dynamics, system.dynamics.variants)
    rivals = system.rival.variants if system.scaling.switches else 1
    moved = NORMAL_90 * (run(system.rival, rivals)[1][0] - effect[0])
    if isinstance(system.estimator, Smoother):
        # A coarse sensor would have rounded another value otherwise.
        rounding = (system.estimator.sensors.habits.rounding / system.scaling.scale)[query.shown]
        moved = moved.hypot(effect[0].abs().minimum(NORMAL_90 * torch.as_tensor(rounding)))
    # A switch's band ends at levels, or else at its mean.
    switches = system.scaling.switches
    moved[..., switches] = 0
    effect[1, ..., switches] = effect[:2, ..., switches].amin(dim=0)
    effect[2, ..., switches] = effect[::2, ..., switches].amax(dim=0)
    effect[1] = effect[0] - torch.hypot(effect[0] - effect[1], moved)
    effect[2] = effect[0] + torch.hypot(effect[2] - effect[0], moved)
    if system.single_step is None:
        return filled, effect
    filled, causal = run(system.single_step, system.single_step.variants)
    both = torch.cat([causal, effect])
    return filled, torch.stack([causal[0], both.amin(dim=0), both.amax(dim=0)])


def _batch_size(system: System, runs: int) -> int:
    # Dynamics that read hidden causes have dozens of units for each state.
    return max(1, BATCH_CELLS // (runs * system.scaling.n_states * (4 if system.hidden else 1)))
