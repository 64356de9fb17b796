"""How well the coordinates are pinned down, judged without any ground truth."""

import numpy as np
import torch
from jaxtyping import Bool, Float
from scipy.optimize import linear_sum_assignment
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from elsewise.observation.learned.algebra import centred, eye, moments, regress, standard
from elsewise.observation.learned.directions import smooth_functions
from elsewise.observation.learned.identification import StateCheck
from elsewise.observation.learned.sample import Sample
from elsewise.observation.learned.straightening import innovations, present_and_past
from elsewise.observation.learned.unmixing import unmix_each

_QUARTERS = 4
# Two coordinates form a block if a repeat puts this much of one into the other.
_MIXED = 0.35
# Less than this of an effect, a modulation or excess kurtosis tells no two coordinates apart.
_EFFECT, _MODULATION, _KURTOSIS = 0.12, 0.01, 0.6
# A filler of which the coordinates leave less than this share is a function of them.
_REDUNDANT = 0.2


def check_states(
    coordinates: Float[Tensor, "row state"],
    repeat: Float[Tensor, "row repeated"],
    fillers: Float[Tensor, "row filler"],
    rates: int,
    sample: Sample,
    order: int,
    rng: np.random.Generator,
    hurried: bool = False,
) -> tuple[StateCheck, ...]:
    """Judge the coordinates against another seed's `repeat`, then the fillers, then the rates."""
    ours, theirs = (each[sample.judged[:, -2:]] for each in (coordinates, repeat))
    partners, of_levels = _partners(ours[:, 1], theirs[:, 1])
    of_rates = (standard(ours.diff(dim=1)) * standard(theirs.diff(dim=1))[..., partners]).mean(
        (0, 1)
    )
    block = _blocks(coordinates, repeat[:, partners], sample, order, rng, hurried)
    smooth, spare = smooth_functions(coordinates, rng), standard(fillers)
    left = (spare - smooth @ regress(smooth, spare, 1e-4)).square().mean(dim=0)
    return (
        *(StateCheck(agreement=a, block=b) for a, b in zip(of_levels, block, strict=True)),
        *(StateCheck(filler=True, redundant=bool(share < _REDUNDANT)) for share in left),
        *(
            StateCheck(agreement=abs(of_rates[k].item()), block=block[k], rate_of=k)
            for k in range(rates)
        ),
    )


def _partners(
    ours: Float[Tensor, "row state"], theirs: Float[Tensor, "row state"]
) -> tuple[list[int], list[float]]:
    """Return each coordinate's one partner among another run's, and their correlation."""
    size = (standard(ours).T @ standard(theirs) / len(ours)).abs().nan_to_num().cpu().numpy()
    pairs = linear_sum_assignment(-size)
    return pairs[1].tolist(), size[pairs].tolist()


def _blocks(
    coordinates: Float[Tensor, "row state"],
    repeat: Float[Tensor, "row state"],
    sample: Sample,
    order: int,
    rng: np.random.Generator,
    hurried: bool,
) -> list[int]:
    """Give coordinates the same number if they get mixed when the fit is repeated.

    Two seeds see the same rows, and so the same accidents of them. Each quarter of the rows is
    therefore unmixed by itself too.
    """
    coordinates = standard(coordinates)
    windows = torch.cat([sample.training, sample.validation])
    windows = windows[windows[:, 0].argsort()]
    # Runs of neighbouring windows are dealt in turn, so each quarter meets all conditions.
    turn = torch.arange(len(windows), device=windows.device) // min(25, len(windows) // 8)
    quarters = [windows[turn % _QUARTERS == k] for k in range(_QUARTERS)]
    mixings = [*unmix_each(coordinates, sample, quarters, order, rng, hurried)[0]]
    mixings.append(regress(coordinates, standard(repeat), 1e-3))
    mixed = _alike(coordinates, sample, max(1, order))
    for mixing in mixings:
        size = mixing.abs().nan_to_num().cpu().numpy()
        mixed |= size[:, linear_sum_assignment(-size)[1]] > _MIXED
    return connected_components(mixed, directed=False)[1].tolist()


def _alike(
    coordinates: Float[Tensor, "row state"], sample: Sample, order: int
) -> Bool[np.ndarray, "state state"]:
    """Mark the pairs that a rotation would leave as they are.

    Slight misfits favour some rotation in every repeat, so agreeing on it proves nothing.
    """
    windows, count = sample.training[:, : order + 1], coordinates.shape[1]
    present, past = present_and_past(coordinates[windows], sample, windows, order)
    weights, design = regress(past, present), centred(sample.design[windows[:, -1]])
    noise = present - past @ weights
    # What a unit weight does, in units of the noise: each state's lags, and then the controls.
    reach = past.std(dim=0)[:, None] / noise.std(dim=0).clamp(min=1e-9)
    own, own_reach = (
        each[: order * count].view(order, count, count).diagonal(dim1=1, dim2=2)
        for each in (weights, reach)
    )
    unlike = ((own[:, None] - own[..., None]).abs() * own_reach[:, None]).amax(dim=0) > _EFFECT
    edges = (weights * reach).abs() > _EFFECT
    cross = edges[: order * count].view(order, count, count).any(dim=0) & (eye(count, past) == 0)
    marked = cross.any(dim=0) | cross.any(dim=1) | edges[order * count :].any(dim=0)
    noise = standard(noise)
    marked |= (noise.pow(4).mean(dim=0) - 3).abs() > _KURTOSIS
    sizes = torch.cat([standard(noise.abs()), noise], dim=1)
    shared = moments(design @ regress(design, sizes, 1e-6))
    shared = shared[:count, :count] + shared[count:, count:]
    apart = shared.diagonal() + shared.diagonal()[:, None] - 2 * shared
    unlike |= apart > _MODULATION + 8 * design.shape[1] / len(design)
    return ~(unlike | unlike.T | marked | marked[:, None]).cpu().numpy()


def modulated(coordinates: Float[Tensor, "row state"], sample: Sample, order: int) -> int:
    """Count the independent ways in which the conditions change the size of the innovations."""
    windows = sample.training[:, : order + 1]
    noise = standard(innovations(coordinates[windows], sample, windows, order)).double()
    design = centred(sample.design[windows[:, -1]]).double()
    sizes = centred((noise - design @ regress(design, noise)).abs().log1p())
    explained = moments(design @ regress(design, sizes))
    whiten = torch.linalg.inv(
        torch.linalg.cholesky(moments(sizes) + 1e-9 * eye(len(explained), sizes))
    )
    shares = torch.linalg.eigvalsh(whiten @ explained @ whiten.T)
    # Unrelated columns reach the edge of Marchenko and Pastur's law by chance.
    chance = (len(shares) ** 0.5 + design.shape[1] ** 0.5) ** 2 / len(sizes)
    return int((shares > 2 * chance).sum())
