"""The law by which a controller sets a column, in the user's units, with time in rows.

    output = offset + sum over inputs of (P + I sum + D filtered change)(input - rest)

It is then held within its limits. With an integral, changes add to the last output, so it does
not wind up. A relay is at one limit or the other, by the sign of that sum.
"""

from typing import Literal

from elsewise.core.errors import listing
from elsewise.core.record import Record

# The deviance by which the instruments must show in the measurements to settle a plant.
ENOUGH_EVIDENCE = 150.0
# A law is exact if it explains this share of its output's surprises.
EXACT = 0.98
# An experiment needs this many steps.
_STEPS, _FEW = 30, 3

# A signal that is "added" acts through the output alone. A "feedforward" may act on the plant too.
InputRole = Literal["measured", "setpoint", "added", "feedforward"]


class ControllerInput(Record):
    name: str
    role: InputRole
    # The rows since the reading that is used.
    delay: int
    rest: float
    proportional: float
    integral: float = 0.0
    derivative: float = 0.0
    # Of a setpoint: the measurement that follows it.
    of: str | None = None
    # As in a graph.
    score: float = 0.0
    strength: float = 0.0

    @property
    def gains(self) -> str:
        """Its gains on the error, as a controller's maker gives them."""
        sizes = {"P": self.proportional, "I": self.integral, "D": self.derivative}
        sign = -1 if self.role == "measured" else 1
        return ", ".join(f"{term} {sign * size:.3g}" for term, size in sizes.items() if size)


class Excitation(Record):
    """What moved an output besides its feedback, and how well that shows the plant."""

    instruments: tuple[str, ...]
    evidence: float
    # The size and the rows of steps that would show it.
    size: float
    hold: int

    @property
    def enough(self) -> bool:
        return self.evidence >= ENOUGH_EVIDENCE


class FastLoop(Record):
    """A measurement that is at its setpoint by the next row, and the output that takes it there."""

    output: str
    measured: str
    setpoint: str
    # How many times as often it would have to be logged.
    faster: int


class Unit(Record):
    """Adds size times tanh(bias + the weights times each input less its rest)."""

    weights: tuple[float, ...]
    bias: float
    size: float


class Controller(Record):
    output: str
    inputs: tuple[ControllerInput, ...]
    offset: float
    # The share of the filtered change that is kept from row to row.
    filter: float = 0.0
    low: float | None = None
    high: float | None = None
    # Of a relay: what its sum must pass before it switches.
    hysteresis: float | None = None
    # The size of what is new in each row of what the law leaves, and the share that is kept.
    noise: float = 0.0
    memory: float = 0.0
    # The share of the output's surprises that the law explains.
    explained: float = 1.0
    # Whether the user listed the output as a control. If not, it reacts unless it is set.
    listed: bool = True
    # It reads only earlier rows' states, so its output may act within its own row.
    prompt: bool = False
    # It also acts between the rows of the log.
    between_rows: bool = False
    excitation: Excitation = Excitation(instruments=(), evidence=0, size=0, hold=0)
    # It has no controller's usual form, so it only describes how the output follows its inputs.
    policy: bool = False
    units: tuple[Unit, ...] = ()

    @property
    def measured(self) -> list[str]:
        return [own.name for own in self.inputs if own.role == "measured"]

    @property
    def integrates(self) -> bool:
        return any(own.integral for own in self.inputs)

    @property
    def exact(self) -> bool:
        return self.explained > EXACT

    @property
    def known(self) -> bool:
        """Whether it has a law, and not only inputs."""
        return self.explained > 0

    @property
    def law(self) -> str:
        if self.hysteresis is not None:
            return "on/off"
        own = [own for own in self.inputs if own.role == "measured"]
        # Among many inputs, other gains would do as well once there are sums and changes.
        vague = len(own) > _FEW and any(one.integral or one.derivative for one in own)
        if self.policy or self.units or vague:
            return "policy"
        parts = (any(getattr(one, term) for one in own) for term in _TERMS)
        return "".join(letter for letter, there in zip("PID", parts, strict=True) if there)

    @property
    def description(self) -> str:
        setpoints = {own.of: f" to {own.name}" for own in self.inputs if own.of}
        parts = []
        for own in self.inputs:
            gains = own.gains if self.hysteresis is None else f"hysteresis ±{self.hysteresis:.3g}"
            if own.role == "measured":
                parts.append(f"{own.name}{setpoints.get(own.name, '')} ({gains})")
        others = [own.name for own in self.inputs if own.role != "measured" and not own.of]
        text = f"{self.law} control of {' and '.join(parts)}"
        text += f", with feedforward of {listing(others)}" * bool(others)
        text += ", which also acts between rows" * self.between_rows
        if self.law == "policy":
            read = listing(own.name for own in self.inputs)
            if not self.known:
                return f"a policy that reads {read}, by a law that these rows do not show"
            text = f"a {'curved' if self.units else 'linear'} policy that reads {read}"
        return text + f"; that explains {self.explained:.0%} of its moves" * (not self.exact)

    @property
    def experiment(self) -> str:
        own = self.excitation
        return (
            f"add random steps of ±{own.size:g} to {self.output} while its controller runs, each "
            f"held for about {own.hold:,} rows, and record {_STEPS * own.hold:,} rows"
        )


_TERMS = ("proportional", "integral", "derivative")
