"""One mechanism per state, each of which sees only that state's parents.

A mechanism is a linear head over its inputs, some products of clipped or squashed inputs, a layer
of learned units and a few leaky memory cells. Inside, the batch is the last axis, so that
picking a mechanism's inputs copies whole rows.
"""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from elsewise.core.channels import Scaling
from elsewise.core.dynamics import needless

STRETCH_ENDS = (1, 2, 4, 9, 19)


class MechanismCarry(NamedTuple):
    # Slot k of the window holds the states at lag k + 1 and the controls at lag k.
    window: Float[Tensor, "slot_and_channel batch"]
    newest: Float[Tensor, "batch variable"]
    memory: Float[Tensor, "state cell batch"]
    head_shift: Float[Tensor, "state feature batch"] | None


class MechanismPrediction(NamedTuple):
    # What each mechanism adds to `base`, before noise and same-step links.
    response: Float[Tensor, "batch state"]
    base: Float[Tensor, "batch state"]
    features: Float[Tensor, "state feature batch"]


@dataclass(frozen=True, eq=False)
class Mechanisms:
    """Per-variable dynamics. Lists are padded to one length, and padding has no weight."""

    scaling: Scaling
    slots: int
    warmup: int
    # Places in the window; -1 is padding.
    inputs: Int[Tensor, "state input"]
    clipped: Int[Tensor, " clipped"]
    squashed: Int[Tensor, " squashed"]
    # Far outside the recorded range, units and products level off and only the linear part goes on.
    input_bounds: Float[Tensor, "2 state input 1"]
    # Lower and upper bounds of the clipped factors; shifts and gains of the squashed ones.
    clip: Float[Tensor, "2 clipped 1"]
    squash: Float[Tensor, "2 squashed 1"]
    # Places in the table of factors: one, then the clipped, then the squashed.
    terms: Int[Tensor, "degree state term"]
    # Features are inputs, memory, terms and units. Outputs are the response and the cells' drives.
    head: Float[Tensor, "state output feature"]
    head_bias: Float[Tensor, "state output 1"]
    units: Float[Tensor, "state unit input_and_cell"]
    unit_bias: Float[Tensor, "state unit 1"]
    leak: Float[Tensor, "state cell 1"]
    # Memory starts from averages of each parent channel over ever longer stretches of the window.
    parents: Int[Tensor, "state parent"]
    encoder: Float[Tensor, "state cell parent_and_stretch"]
    links: Float[Tensor, "cause effect"]
    limits: Float[Tensor, "2 state"]
    # Other plausible weights of the response, as shifts; the last is of the bias.
    head_shifts: Float[Tensor, "state feature_and_one variant"]

    @property
    def history(self) -> int:
        return self.slots

    @property
    def variants(self) -> int:
        return self.head_shifts.shape[2]

    @property
    def feedthrough(self) -> bool:
        places = torch.cat([self.inputs.flatten(), self.clipped, self.squashed]).numpy(force=True)
        return bool(np.isin(places, np.flatnonzero(self.scaling.owner >= len(self.links))).any())

    def tensors(self) -> dict[str, Tensor]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, Tensor)}

    def to(self, device: torch.device | str, dtype: torch.dtype) -> "Mechanisms":
        moved = {
            name: tensor.to(device, dtype if tensor.is_floating_point() else None)
            for name, tensor in self.tensors().items()
        }
        return replace(self, **moved)  # type: ignore[arg-type]

    def parts(self) -> list[str]:
        """Name what the mechanisms have besides linear equations."""
        parts = {"curved terms": self.terms, "learned units": self.units, "memory": self.leak}
        return [name for name, weights in parts.items() if weights.numel()]

    def reads(self) -> Bool[np.ndarray, "variable state"]:
        """Return which variables each mechanism sees, in the past or within the step."""
        owner = self.scaling.owner
        reads = np.zeros((len(self.scaling.variables), len(self.links)), dtype=bool)
        reads[: len(self.links)] = self.links.numpy() != 0
        for state, channels in enumerate(self.parents.numpy()):
            reads[owner[channels[channels >= 0]], state] = True
        reads[np.diag_indices(len(self.links))] |= self.scaling.carried
        return reads

    def start(
        self,
        rows: Float[Tensor, "batch history variable"],
        variant: Int[Tensor, " batch"] | None = None,
    ) -> MechanismCarry:
        n_states = self.scaling.n_states
        earlier = torch.cat([rows[:, :1], rows[:, :-1]], dim=1)
        shifted = torch.cat([earlier[..., :n_states], rows[..., n_states:]], dim=2)
        before = torch.cat([shifted[:, :1], shifted[:, :-1]], dim=1)
        window = self.scaling.channels(shifted, before, torch).flip(1).permute(1, 2, 0).contiguous()
        memory = window.new_zeros(n_states, 0, len(rows))
        if self.leak.numel():
            seen = self.stretches(window, rows)
            memory = torch.tanh(self.encoder @ seen)
        shift = None if variant is None else self.head_shifts[:, :, variant]
        return MechanismCarry(window.flatten(0, 1), shifted[:, -1], memory, shift)

    def stretches(
        self, window: Float[Tensor, "slot channel batch"], rows: Tensor
    ) -> Float[Tensor, "state parent_and_stretch batch"]:
        """Return what the memory's encoder reads."""
        latest = self.scaling.channels(rows[:, -1], rows[:, -2], torch).T
        # The last slot is left out: its states lie before the first row.
        ends = [min(end, self.slots - 1) for end in STRETCH_ENDS]
        means = [window[end // 2 : end].mean(dim=0) for end in ends]
        return torch.stack([latest, *means], dim=1)[self.parents].flatten(1, 2)

    def step(
        self,
        carry: MechanismCarry,
        state: Float[Tensor, "batch state"],
        control: Float[Tensor, "batch control"],
        hidden: Float[Tensor, "batch cause"] | None = None,
    ) -> tuple[MechanismCarry, MechanismPrediction]:
        newest = torch.cat([state, control], dim=1)
        channels = self.scaling.channels(newest, carry.newest, torch).T
        window = torch.cat([channels, carry.window[: -len(channels)]])
        features = self.features(_pick(window, self._places), carry.memory, self.products(window))
        outputs = torch.baddbmm(self.head_bias, self.head, features)
        response, memory = outputs[:, 0], carry.memory
        if carry.head_shift is not None:
            response = response + (carry.head_shift[:, :-1] * features).sum(1)
            response = response + carry.head_shift[:, -1]
        if self.leak.numel():
            memory = torch.lerp(memory, torch.tanh(outputs[:, 1:]), self.leak)
        prediction = MechanismPrediction(response.T, state * self._carried, features)
        return MechanismCarry(window, newest, memory, carry.head_shift), prediction

    def with_control(
        self, carry: MechanismCarry, control: Float[Tensor, "batch control"]
    ) -> MechanismCarry:
        old = carry.newest
        new = torch.cat([old[:, : len(self.links)], control], dim=1)
        # As a difference, so that an angle's channel keeps its change since the row before.
        shift = (self.scaling.channels(new, old, torch) - self.scaling.channels(old, old, torch)).T
        window = torch.cat([carry.window[: len(shift)] + shift, carry.window[len(shift) :]])
        return carry._replace(window=window, newest=new)

    def flatten(self, carry: MechanismCarry) -> Float[Tensor, "batch carry"]:
        return torch.cat([carry.window.T, carry.newest, carry.memory.flatten(0, 1).T], dim=1)

    def unflatten(
        self, vector: Float[Tensor, "batch carry"], like: MechanismCarry
    ) -> MechanismCarry:
        ends = np.cumsum([len(like.window), like.newest.shape[1]]).tolist()
        window, newest, memory = vector.tensor_split(ends, dim=1)
        return MechanismCarry(
            window.T, newest, memory.T.reshape(like.memory.shape), like.head_shift
        )

    def products(self, window: Tensor) -> Float[Tensor, "state term batch"]:
        if not self.terms.numel():
            return window.new_zeros(len(self.inputs), 0, window.shape[1])
        clipped = _pick(window, self.clipped).clamp(*self.clip)
        squashed = torch.addcmul(self.squash[0], self.squash[1], _pick(window, self.squashed))
        table = torch.cat([torch.ones_like(window[:1]), clipped, torch.tanh(squashed)])
        first, second, third = _pick(table, self.terms)
        return first * second * third

    def features(self, inputs: Tensor, memory: Tensor, products: Tensor) -> Tensor:
        if not self.units.numel():
            return torch.cat([inputs, memory, products], dim=1)
        seen = torch.cat([inputs.clamp(*self.input_bounds), memory], dim=1)
        units = torch.nn.functional.gelu(torch.baddbmm(self.unit_bias, self.units, seen))
        return torch.cat([inputs, memory, products, units], dim=1)

    def settle(
        self,
        prediction: MechanismPrediction,
        noise: Float[Tensor, "batch state"] | None = None,
        forced: Float[Tensor, "batch state"] | None = None,
    ) -> Float[Tensor, "batch state"]:
        own = prediction.response if noise is None else prediction.response + noise
        if forced is None:
            response = own @ self._paths if self._depth else own
            return (prediction.base + response).clamp(*self.limits)
        free, response = forced.isnan(), own
        for _ in range(self._depth):
            response = own + torch.where(free, response, forced - prediction.base) @ self.links
        return torch.where(free, (prediction.base + response).clamp(*self.limits), forced)

    def abduct(
        self, prediction: MechanismPrediction, observed: Float[Tensor, "batch state"]
    ) -> Float[Tensor, "batch state"]:
        response = observed - prediction.base
        noise = response - response @ self.links - prediction.response
        # A link passes on what its cause would be without a stop.
        return noise.masked_fill(needless(noise, observed, self.limits) & ~self.links.any(dim=1), 0)

    def influence(
        self,
        carry: MechanismCarry,
        state: Float[Tensor, "batch state"],
        control: Float[Tensor, "batch control"],
        hidden: Float[Tensor, "batch cause"] | None = None,
    ) -> Float[Tensor, "batch variable state"]:
        window = self.step(carry, state, control)[0].window.detach().requires_grad_()
        owner = torch.as_tensor(self.scaling.owner).repeat(self.slots)
        total = window.new_zeros(len(self.scaling.variables), len(self.inputs), len(state))
        with torch.enable_grad():
            features = self.features(
                _pick(window, self._places), carry.memory, self.products(window)
            )
            for effect, response in enumerate((self.head[:, :1] @ features).sum(dim=(1, 2))):
                (jacobian,) = torch.autograd.grad(response, window, retain_graph=True)
                total[:, effect].index_add_(0, owner, jacobian * window.detach())
        return total.permute(2, 0, 1)

    @cached_property
    def _places(self) -> Int[Tensor, "state input"]:
        return self.inputs.clamp(min=0)

    @cached_property
    def _carried(self) -> Float[Tensor, " state"]:
        return torch.as_tensor(self.scaling.carried).to(self.links)

    @cached_property
    def _depth(self) -> int:
        """The number of links on the longest same-step path."""
        linked = (self.links != 0).to(self.links)
        depth, ends = 0, linked.sum(dim=0)
        while ends.any() and depth < len(linked):
            depth, ends = depth + 1, ends.sign() @ linked
        return depth

    @cached_property
    def _paths(self) -> Float[Tensor, "cause effect"]:
        """The total same-step effects. Unlike an inverse, the sum keeps its zeros exact."""
        paths = identity = torch.eye(len(self.links)).to(self.links)
        for _ in range(self._depth):
            paths = identity + paths @ self.links
        return paths


def _pick(table: Float[Tensor, "row batch"], places: Tensor) -> Float[Tensor, "... batch"]:
    return table.index_select(0, places.flatten()).view(*places.shape, table.shape[1])
