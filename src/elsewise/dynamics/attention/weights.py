"""The trainable form of the heads: shared templates, and masks for the edges that were cut."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from elsewise.dynamics.attention.base import LinearBase, Objects
from elsewise.dynamics.attention.heads import GATE, GATE_GAIN, WEIGHT, WEIGHT_GAIN, Heads

# What matters between two objects is mostly where one is relative to the other.
_SUM_WEIGHT = 0.2
_FEW_STATES = 16
_OPEN = 2.0
# Logarithms move this much faster than weights.
_PACE = 3.0
# The noise's degrees of freedom.
_FEWEST, _MORE = 3.0, 60.0
_INDEX_SIZES, _FAINT = (0.5, 1.5), 0.1
_LEAST_VARIANCE = 1e-5


@dataclass(frozen=True, eq=False)
class Wiring:
    """A head applies its template's weights between `entry` and `exit`."""

    template: Int[np.ndarray, " head"]
    entry: Float[np.ndarray, "head seen input"]
    exit: Float[np.ndarray, "head free slot"]
    units: int
    strands: int


def wire(base: LinearBase, objects: Objects) -> Wiring:
    """Give each object and each pair of objects a head, and every other state a few of its own."""
    cause, free = base.cause.numpy(), base.free.numpy(force=True)
    inputs, outputs = np.eye(len(cause)), np.eye(len(free))
    grouped = [variable for group in objects for variable in group]
    others = inputs[~np.isin(cause, grouped)]
    reads = [np.vstack([inputs[cause == variable] for variable in group]) for group in objects]
    writes = [(free[:, None] == np.array(group)) * 1.0 for group in objects]

    heads = [(0, np.vstack([own, others]), to) for own, to in zip(reads, writes, strict=True)]
    for one, other in combinations(range(len(objects)), 2):
        relative = [reads[one] - reads[other], _SUM_WEIGHT * (reads[one] + reads[other])]
        heads.append((1, np.vstack([*relative, others]), np.hstack([writes[one], writes[other]])))
    alone = np.flatnonzero(~np.isin(free, grouped))
    for number, state in enumerate(np.repeat(alone, 3 if len(alone) <= _FEW_STATES else 2)):
        heads.append((number + 2 * bool(objects), inputs, outputs[:, [state]]))

    template, entries, exits = zip(*heads, strict=True)
    return Wiring(
        np.array(template),
        _stacked(entries, axis=0),
        _stacked(exits, axis=1),
        *((32, 12) if objects else (24, 3)),
    )


def _stacked(matrices: tuple[np.ndarray, ...], axis: int) -> np.ndarray:
    """Pad with zeros along `axis`, and stack."""
    most = max(matrix.shape[axis] for matrix in matrices)
    return np.stack(
        [np.pad(m, [(0, (most - m.shape[k]) * (k == axis)) for k in (0, 1)]) for m in matrices]
    )


class Weights:
    """`tensors` are trained. `masks` are 1 on the edges that are left."""

    def __init__(
        self, wiring: Wiring, tensors: dict[str, Tensor], masks: dict[str, Tensor]
    ) -> None:
        self.template = torch.as_tensor(wiring.template)
        self.entry, self.exit = (torch.tensor(x).float() for x in (wiring.entry, wiring.exit))
        self.tensors = {name: x.detach().clone().requires_grad_() for name, x in tensors.items()}
        self.masks = masks

    @classmethod
    def fresh(
        cls,
        wiring: Wiring,
        base: LinearBase,
        forbidden: Bool[np.ndarray, "variable state"],
        n_parameters: int,
        n_context: int,
        rng: np.random.Generator,
    ) -> "Weights":
        """Draw weights, with every gate open."""

        def draw(size: float, *shape: int) -> Tensor:
            return torch.tensor(size * rng.standard_normal(shape)).float()

        (n_heads, n_seen, n_inputs), (_, n_free, slots) = wiring.entry.shape, wiring.exit.shape
        count, units, strands = wiring.template.max() + 1, wiring.units, wiring.strands
        outputs, n_causes = 3 + 3 * strands, n_parameters + n_context
        fan = np.ones(count)
        fan[wiring.template] = wiring.entry.any(axis=2).sum(axis=1)
        first = [draw(1, count, 2 * units, n_seen), draw(0.1, count, outputs, n_seen)]
        tensors = {
            "first": torch.cat(first, dim=1) / torch.tensor(fan[:, None, None] ** 0.5).float(),
            "first_bias": torch.cat(
                [draw(0.5, count, 2 * units, 1), draw(0, count, outputs, 1)], 1
            ),
            "second": draw(units**-0.5, count, units, units),
            "second_bias": draw(0.1, count, units, 1),
            "third": draw(0.3 * units**-0.5, count, outputs, units),
            "sends": draw(0.5, count, slots, strands),
            "noise": draw(0.1, count, slots, 1) - 1 / _PACE,
            "least_noise": draw(0, n_free, 1),
            "degrees": draw(0, n_free, 1) - 1,
            "index": draw(0.5, n_heads * strands, n_causes),
            "gain": draw(0, n_heads * strands, n_parameters),
            "index_bias": draw(0, n_heads * strands, 1),
            "link_shares": draw(0.1, 3, n_heads * strands),
            "link_size": draw(0, n_heads * strands),
            "direct": draw(0, n_free, n_inputs),
            "direct_bias": draw(0, n_free, 1),
        }
        for name, value in (("first", 0), ("third", 0), ("first_bias", _OPEN)):
            tensors[name][:, _gates(strands)] = value
        barred = forbidden[base.cause.numpy()][:, base.free.numpy(force=True)]
        writes = wiring.exit.any(axis=2)
        masks = {
            "reads": wiring.entry.any(axis=1) & ~(writes @ barred.T),
            "writes": writes.T,
            "sees": np.ones((n_heads * strands, n_causes)),
            "direct": ~barred.T,
        }
        return cls(wiring, tensors, {name: torch.tensor(m).float() for name, m in masks.items()})

    @classmethod
    def of(cls, heads: Heads) -> "Weights":
        """Go on from fitted heads. Each now has its own weights."""
        n_heads, strands = heads.sends.shape[1:]
        entry, exit_ = (np.tile(np.eye(n), (n_heads, 1, 1)) for n in heads.direct.shape[::-1])
        wiring = Wiring(np.arange(n_heads), entry, exit_, heads.second.shape[1], strands)
        tensors = vars(heads) | {
            "sends": heads.sends.transpose(0, 1).contiguous(),
            "noise": heads.noise.T[..., None].clamp(min=1e-12).log() / _PACE,
            "least_noise": (heads.least_noise - _LEAST_VARIANCE).clamp(min=1e-12).log() / _PACE / 2,
            "degrees": ((heads.degrees - _FEWEST) / _MORE).logit(1e-6) / _PACE,
            "link_shares": heads.link_shares[..., 0].clamp(min=1e-12).log() / _PACE,
            "link_size": heads.link_shares[..., 0].sum(dim=0).log(),
        }
        masks = {
            "reads": (heads.first != 0).any(dim=1),
            "writes": (heads.sends != 0).any(dim=2),
            "sees": heads.index != 0,
            "direct": heads.direct != 0,
        }
        return cls(wiring, tensors, {name: mask.float() for name, mask in masks.items()})

    def heads(self) -> Heads:
        own, masks = self.tensors, self.masks
        shared = {
            name: own[name] if len(own[name]) == len(self.template) else own[name][self.template]
            for name in ("first", "first_bias", "second", "second_bias", "third", "sends", "noise")
        }
        shared |= {
            "first": shared["first"] @ (self.entry * masks["reads"][:, None]),
            "sends": (self.exit @ shared["sends"]).transpose(0, 1) * masks["writes"][..., None],
            "noise": (self.exit @ (_PACE * shared["noise"]).exp())[..., 0].T * masks["writes"],
        }
        return Heads(
            **shared,
            least_noise=(2 * _PACE * own["least_noise"]).exp() + _LEAST_VARIANCE,
            degrees=_FEWEST + _MORE * torch.sigmoid(_PACE * own["degrees"]),
            index=own["index"] * masks["sees"],
            gain=own["gain"] * masks["sees"][:, : own["gain"].shape[1]],
            index_bias=own["index_bias"],
            link_shares=((_PACE * own["link_shares"]).softmax(0) * own["link_size"].exp())[
                ..., None
            ],
            direct=own["direct"] * masks["direct"],
            direct_bias=own["direct_bias"],
        )

    @torch.no_grad()
    def hint_gates(self) -> None:
        """Start each head's gate from its weight, which is already small where it has no work."""
        for name in ("first", "first_bias", "third"):
            outputs = self.tensors[name][:, -self.tensors["third"].shape[1] :]
            outputs[:, GATE] += WEIGHT_GAIN / GATE_GAIN * outputs[:, WEIGHT]

    @torch.no_grad()
    def balance(self) -> None:
        """Trade size between each index and its link, which changes nothing to first order.

        A tiny index would drown in the optimiser's steps, and could not use the link's curve.
        """
        own = self.tensors
        size = (own["index"] * self.masks["sees"]).norm(dim=1, keepdim=True)
        excess = torch.where(size > 0, size / size.clamp(*_INDEX_SIZES), 1).clamp(0.5, 2)
        own["index"] /= excess
        own["index_bias"] /= excess
        own["link_size"] += excess[:, 0].log()

    @torch.no_grad()
    def cut_faint(self) -> None:
        """Cut causes that are faint beside a strand's main one. The encoder makes up for it."""
        size, gain = self.tensors["index"].abs(), self.tensors["gain"].abs()
        size[:, : gain.shape[1]] += gain
        size *= self.masks["sees"]
        self.masks["sees"] *= size >= _FAINT * size.norm(dim=1, keepdim=True)

    @torch.no_grad()
    def change_axes(
        self, axes: Float[Tensor, "old new"], origin: Float[Tensor, " old"], n_parameters: int
    ) -> None:
        """Describe the model in hidden causes for which old = origin + axes @ new.

        That is exact for parameters alone, and holds to first order with context.
        """
        own, sees, split = self.tensors, self.masks["sees"], self.tensors["gain"].shape[1]
        index, gain = own["index"] * sees, own["gain"] * sees[:, :split]
        own["index_bias"] += index @ origin[:, None]
        index[:, split:] *= (gain @ origin[:split, None]).exp()
        # The tensors themselves stay, since an optimiser may hold them.
        own["index"].data, own["gain"].data = index @ axes, gain @ axes[:split, :n_parameters]
        sees.data = (sees @ axes.abs() > 0).float()
        own["index"].grad = own["gain"].grad = None


def _gates(strands: int) -> list[int]:
    """Return the gates' places, counted from the last output."""
    return [GATE - 3 - 3 * strands, *range(-strands, 0)]
