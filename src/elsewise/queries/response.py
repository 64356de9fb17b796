"""The response of one variable to a step of another, from a steady operating point."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
import torch
from jaxtyping import Float

from elsewise.core.dynamics import Dynamics
from elsewise.core.errors import ElsewiseError
from elsewise.core.estimator import NORMAL_90
from elsewise.core.system import System
from elsewise.queries.levers import acting, require_numbers, tangled, unsettled
from elsewise.queries.plant import Plant
from elsewise.queries.unsettled import reached, too_wide, wide_caveat
from elsewise.results.design import Response
from elsewise.statespace.steps import Traits, is_plain, spectrum, traits_of
from elsewise.training.devices import one_thread

# The most that the step is, in standard deviations: a unit may lie far outside the recordings.
_LARGEST = 0.5
_FIRST_LOOK, _LONGEST, _FREQUENCIES = 32, 40_000, 120
# Many responses at once get this many cells, within these steps.
_GLANCE_CELLS, _GLANCE_STEPS = 200_000, (24, 320)


@dataclass(frozen=True, eq=False)
class StepTest:
    """Standardised. Each run is measured from one that is held at the operating point."""

    system: System
    cause: int
    react: Sequence[str]
    at: Mapping[str, float]

    @property
    def size(self) -> float:
        return min(1 / self.system.scaling.variables[self.cause].scale, _LARGEST)

    def run(
        self, dynamics: Dynamics, variants: int, least: int, most: int, effects: Sequence[int]
    ) -> Float[np.ndarray, "variant step effect"]:
        """Go on past `least` steps until the best estimate has settled or run away."""
        plant = Plant.of(self.system, self.react, self.at, dynamics)
        plant, n = replace(plant, variant=torch.arange(variants)), plant.n_states
        point = plant.point.expand(variants, -1)
        vectors, stepped = plant.start(point), point.clone()
        drift = plant.advance(vectors, point[:, n:]) - vectors
        stepped[:, self.cause] += self.size
        forced = torch.where(torch.arange(n) == self.cause, stepped[:, :n], torch.nan)
        effect = np.array(effects)
        # A controller's output for a row is known one advance after that row's states.
        late = np.isin(effect, [c.output for c in plant.laws if not c.controller.prompt])
        places = plant.latest[effect] - late * len(plant.point)
        rows, early = [vectors[:, places]], int(self.cause < n or plant.feedthrough)
        look = max(least, _FIRST_LOOK + 2 * dynamics.history)
        while len(rows) < most + 2:
            vectors = plant.advance(vectors, stepped[:, n:], None, None, forced) - drift
            rows.append(vectors[:, places])
            if len(rows) == look + 2:
                best, look = (torch.stack(rows)[:, 0] - rows[0][0]).numpy(), int(1.3 * look)
                if all(map(is_plain, best.T)):
                    break
        moves = (torch.stack(rows, dim=1) - rows[0][:, None]).numpy()
        steps = np.arange(len(rows) - 2)[:, None] + early + late
        return np.take_along_axis(moves, steps[None], axis=1)

    def members(
        self, effects: Sequence[int], least: int = 0, most: int = _LONGEST
    ) -> Float[np.ndarray, "member step effect"]:
        """Return each variant's response, then the fit's before and after its last stage."""
        system = self.system
        runs = self.run(system.causal, system.causal.variants, least, max(least, most), effects)
        steps = runs.shape[1]
        rival = self.run(system.rival, 1, steps, steps, effects)
        last = self.run(system.dynamics, 1, steps, steps, effects) if system.single_step else runs
        return np.concatenate([runs, rival, last[:1]])


def unit_steps(
    system: System, pairs: Sequence[tuple[str, str]]
) -> list[Float[np.ndarray, " step"]]:
    """Return the best estimate of many responses at once, in open loop and in the user's units."""
    if not pairs:
        return []
    names, scale, plant = system.layout.variables, system.scaling.scale, Plant.of(system)
    cause, effect = np.array([[names.index(name) for name in own] for own in pairs]).T
    causes, run = np.unique(cause, return_inverse=True)
    n, sizes = plant.n_states, np.minimum(1 / scale[causes], _LARGEST)
    marks = torch.as_tensor(causes[:, None] == np.arange(len(names)))
    stepped = plant.point + marks * torch.as_tensor(sizes)[:, None]
    forced = torch.where(marks, stepped, torch.nan)[:, :n]
    with one_thread():
        vectors = plant.start(plant.point[None])
        drift = plant.advance(vectors, plant.point[None, n:]) - vectors
        vectors, rows = vectors.expand(len(causes), -1), [plant.point[effect].numpy()]
        for step in range(1, int(np.clip(_GLANCE_CELLS // stepped.numel(), *_GLANCE_STEPS))):
            vectors = plant.advance(vectors, stepped[:, n:], None, None, forced) - drift
            rows.append(vectors[run, plant.latest[effect]].numpy())
            looked = not step % _FIRST_LOOK and step > 2 * plant.dynamics.history
            if looked and all(map(is_plain, (rows - rows[0]).T)):
                break
    moves = (rows - rows[0]).T * (scale[effect] / (sizes * scale[causes])[run])[:, None]
    early = (cause < n) | plant.feedthrough
    return [
        own[k:][: 2 * traits_of(own).shown_steps] for own, k in zip(moves, early * 1, strict=True)
    ]


def band_of(members: Float[np.ndarray, "member ..."]) -> Float[np.ndarray, "3 ..."]:
    """Return the centre and the ends of its 90% band, which is made as a what-if's is."""
    centre, (low, high) = members[0], np.quantile(members[:-2], [0.05, 0.95], axis=0)
    moved = NORMAL_90 * (members[-2] - members[-1])
    low, high = centre - np.hypot(centre - low, moved), centre + np.hypot(high - centre, moved)
    return np.stack([centre, np.minimum(low, members[-1]), np.maximum(high, members[-1])])


def respond(
    system: System,
    cause: str,
    effect: str,
    steps: int | None,
    frequency: bool,
    react: Sequence[str],
    at: Mapping[str, float],
) -> Response:
    names, scaling, react = system.layout.variables, system.scaling, acting(system, [cause], react)
    _require_pair(system, cause, effect, react)
    test, place = StepTest(system, names.index(cause), react, at), names.index(effect)
    with one_thread():
        members = test.members([place], steps or 0)[..., 0]
    band, warnings = band_of(members), unsettled(system, [cause], react, [effect])
    closed = any(own.reacts and own.excited is not None for own in system.controls)
    vague = too_wide(band[..., None])[:, 0] & closed
    # From standard deviations for this step to units for a unit step.
    unit = scaling.scale[place] / (test.size * scaling.scale[test.cause])
    members, band = members * unit, band * unit
    traits, notes = traits_of(members[0]), _notes(test, effect)
    if warnings:
        members, band, traits = members * np.nan, band * np.nan, Traits()
    elif vague.any():
        band[0, vague] = np.nan
        dead_time = None if vague.all() else traits.dead_time
        traits = Traits(None, dead_time, shown_steps=traits.shown_steps) if vague[-1] else traits
        warnings = [wide_caveat(system, [effect])]
    else:
        warnings = tangled(system)
    period = system.layout.period or 1.0
    if frequency:
        table = _frequency_table(members, period, bool(vague.any()))
    else:
        shown = band[:, : steps or traits.shown_steps]
        columns = dict(zip(("mean", "low", "high"), shown, strict=True))
        table = pl.DataFrame({"step": np.arange(shown.shape[1]), **columns}, nan_to_null=True)
    return Response(
        table,
        tuple(warnings),
        tuple(notes),
        input=cause,
        output=effect,
        gain=traits.gain,
        gain_band=None if traits.gain is None else (float(band[1, -1]), float(band[2, -1])),
        dead_time=traits.dead_time,
        time_constant=traits.time_constant,
        ramp=traits.ramp,
        _layout=system.layout,
    )


def _require_pair(system: System, cause: str, effect: str, react: Sequence[str]) -> None:
    require_numbers(system, [cause], "`input`")
    require_numbers(system, [effect], "`output`")
    if cause == effect:
        raise ElsewiseError(f"'{cause}' is both `input` and `output`. Name two variables.")
    if effect not in (*system.layout.states, *react):
        raise ElsewiseError(
            f"`output` names the control '{effect}', which stays as it is set. Name a state, or "
            "let its controller act with `react`."
        )
    if system.scaling.variables[system.layout.variables.index(effect)].levels:
        raise ElsewiseError(
            f"'{effect}' switches between levels, so it has no step response. Ask for a forecast "
            "with `do`."
        )


def _notes(test: StepTest, effect: str) -> list[str]:
    system, names = test.system, test.system.layout.variables
    if not reached(system, np.arange(len(system.causes)) == test.cause, test.react)[
        names.index(effect)
    ]:
        return [f"No edge leads from '{names[test.cause]}' to '{effect}'."]
    size = test.size * system.scaling.scale[test.cause]
    start = "Where `at` does not say, the step" if test.at else "The step"
    note = f"{start} begins at the fitted recordings' means"
    note += f", and is one of {size:.3g} that is scaled up to 1" * bool(size < 1 - 1e-9)
    return [f"{note}."]


def _frequency_table(
    members: Float[np.ndarray, "member step"], period: float, vague: bool
) -> pl.DataFrame:
    turns = np.geomspace(0.1 / members.shape[1], 0.5, _FREQUENCIES)
    known = np.isfinite(members).all()
    spectra = np.array([spectrum(own, turns) if known else turns * np.nan for own in members])
    phases = np.unwrap(np.angle(spectra[0])) + np.angle(spectra * spectra[0].conj())
    gain, phase = band_of(abs(spectra)).clip(0), band_of(np.degrees(phases))
    if vague:
        unsure = gain[2] - gain[1] > gain[0]
        gain[0, unsure] = phase[0, unsure] = np.nan
    names = "mean", "low", "high", "phase", "phase_low", "phase_high"
    columns = dict(zip(names, [*gain, *phase], strict=True))
    return pl.DataFrame({"frequency": turns / period, **columns}, nan_to_null=True)
