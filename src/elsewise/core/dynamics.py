"""The one interface that forecasts and what-ifs are written against."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int
    from torch import Tensor

    from elsewise.core.channels import Scaling

# No rollout leaves this many standard deviations, so none overflows.
FAR = 1e4
_AT_STOP = 1e-5


def needless(
    noise: Float[Tensor, "batch state"],
    observed: Float[Tensor, "batch state"],
    limits: Float[Tensor, "2 state"],
) -> Bool[Tensor, "batch state"]:
    """Mark the noise that only holds a state at a stop, as `settle` does by itself.

    In a what-if it would go on pushing once the state has left the stop.
    """
    low, high = observed < limits[0] + _AT_STOP, observed > limits[1] - _AT_STOP
    return (low & (noise > 0)) | (high & (noise < 0))


class Dynamics(Protocol):
    """A step-by-step model of standardised rows: the states, then the controls.

    A carry and a prediction mean something only to the dynamics that made them.
    """

    @property
    def scaling(self) -> Scaling:
        """What the rows are standardised by."""

    @property
    def feedthrough(self) -> bool:
        """Whether a control acts on its own row, and not only on later ones."""

    @property
    def warmup(self) -> int:
        """The rows needed before the first step."""

    @property
    def history(self) -> int:
        """The rows that `start` takes. Queries repeat the first when they have fewer."""

    @property
    def variants(self) -> int:
        """How many versions of the dynamics the data allow. Variant 0 is the best estimate."""

    def start(
        self,
        rows: Float[Tensor, "batch history variable"],
        variant: Int[Tensor, " batch"] | None = None,
    ) -> Any:
        """Return the carry from which `step` goes on with the last of `rows`."""

    def step(
        self,
        carry: Any,
        state: Float[Tensor, "batch state"],
        control: Float[Tensor, "batch control"],
        hidden: Float[Tensor, "batch cause"] | None = None,
    ) -> tuple[Any, Any]:
        """Predict the next row from the latest `state`.

        `control` belongs to that next row, and `hidden` (parameters, then context) to the latest.
        Without `hidden`, the hidden causes are at their mean.
        """

    def with_control(self, carry: Any, control: Float[Tensor, "batch control"]) -> Any:
        """Replace the control of the latest row, which a policy picks only after seeing it."""

    def flatten(self, carry: Any) -> Float[Tensor, "batch carry"]:
        """Return all that a carry holds of the past, for a filter or a linearisation."""

    def unflatten(self, vector: Float[Tensor, "batch carry"], like: Any) -> Any:
        """Undo `flatten`. `like` gives the shapes and the variant."""

    def settle(
        self,
        prediction: Any,
        noise: Float[Tensor, "batch state"] | None = None,
        forced: Float[Tensor, "batch state"] | None = None,
    ) -> Float[Tensor, "batch state"]:
        """Add noise and follow the same-step links in order. `forced` is NaN where free."""

    def abduct(
        self, prediction: Any, observed: Float[Tensor, "batch state"]
    ) -> Float[Tensor, "batch state"]:
        """Return the least noise with which `settle` gives `observed`."""

    def influence(
        self,
        carry: Any,
        state: Float[Tensor, "batch state"],
        control: Float[Tensor, "batch control"],
        hidden: Float[Tensor, "batch cause"] | None = None,
    ) -> Float[Tensor, "batch variable_and_cause state"]:
        """Return the local graph: what each cause adds to each effect here, to first order.

        It is zero on an edge that is closed here.
        """
