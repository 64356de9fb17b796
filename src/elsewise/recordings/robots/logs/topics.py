"""Which of a log's topics are read, judged from its index before any long work."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from elsewise.core.errors import ElsewiseError, listing, match_name
from elsewise.core.limits import MAX_CELLS, MAX_VARIABLES

# Why a topic is left out. Each ends the sentence "Left out because they ...".
DIAGNOSTIC = "are logs, diagnostics or settings"
SCANS = "hold scans, maps or other long arrays"
NO_NUMBERS = "hold no numbers"
IMAGES = "are images"
UNDEFINED = "are of types that the bag does not define"
RARE = "are latched, rare or much slower than the rest"
PARTIAL = "cover under half of the recording"
NOT_SHARED = "are missing from some recordings"
_REMEDIES = dict.fromkeys((DIAGNOSTIC, SCANS, RARE, PARTIAL), " `topics` can use them.") | {
    IMAGES: " `camera` can use them.",
    UNDEFINED: " `ros2 bag convert` to MCAP, where the types are installed, stores them.",
}
FEWEST_MESSAGES = 3


@dataclass(frozen=True)
class Topic:
    """What the index says. `measure` gives the columns of a message, and any reason to skip it."""

    name: str
    count: int
    measure: Callable[[], tuple[int, str | None]]
    aside: str | None = None


def slowest_kept(fastest: float) -> float:
    """Return the rate in Hz below which a topic is left out: 10, or a fifth of the fastest.

    Rows come at the pace of the slowest state. The margin is for jitter and lost messages.
    """
    return 0.8 * min(10, fastest / 5)


def is_asked(name: str, asked: Iterable[str]) -> bool:
    """Say whether a topic or column is among the `asked` names, or holds one, or is part of one."""
    own = f"{_plain(name)}."
    others = (f"{_plain(other)}." for other in asked)
    return any(own.startswith(other) or other.startswith(own) for other in others)


def _plain(name: str) -> str:
    return name.strip().lstrip("/").casefold()


def matching(pattern: str, known: Iterable[str]) -> list[str]:
    """Return the topics that a name stands for, with or without its slash, or with wildcards."""
    return [own for own in known if fnmatchcase(_plain(own), _plain(pattern))]


def named_topics(patterns: Sequence[str], known: Collection[str], holder: str) -> list[str]:
    """Return the topics that `topics` names."""
    named = []
    for pattern in patterns:
        alike = matching(pattern, known)
        exact = pattern in known or not alike
        named += [match_name(pattern, known, "`topics`", holder)] if exact else alike
    return list(dict.fromkeys(named))


def default_topics(topics: Sequence[Topic], seconds: float) -> tuple[list[str], dict[str, str]]:
    """Return the topics that are read unasked, and why each of the others is not."""
    kept, left, floor = [], {}, 0.0
    for topic in sorted(topics, key=lambda own: -own.count):
        rare = topic.count < FEWEST_MESSAGES or topic.count / seconds < floor
        if reason := topic.aside or (RARE if rare else topic.measure()[1]):
            left[topic.name] = reason
        else:
            kept.append(topic.name)
            floor = floor or slowest_kept(topic.count / seconds)
    return kept, left


def check_topics(topics: Sequence[Topic], seconds: float, holder: str) -> None:
    """Refuse topics that together pass a limit."""
    widths = {topic.name: topic.measure()[0] for topic in topics}
    cells = sum(topic.count * (widths[topic.name] + 1) for topic in topics)
    if sum(widths.values()) > MAX_VARIABLES:
        excess = f"{sum(widths.values()):,} variables, and the limit is {MAX_VARIABLES:,}"
    elif cells > MAX_CELLS:
        excess = f"about {cells:,} cells, and the limit is {MAX_CELLS:,}"
    else:
        return
    largest = sorted(topics, key=lambda own: -own.count * widths[own.name])
    shown = ", ".join(
        f"{own.name} ({widths[own.name]:,} at {own.count / seconds:.4g} Hz)" for own in largest[:40]
    )
    more = f" and {len(largest) - 40} more" * (len(largest) > 40)
    raise ElsewiseError(
        f"{holder} has {excess}. Choose fewer with `topics`, or cut the log. "
        f"The topics, with their variables: {shown}{more}."
    )


def left_out(reasons: Mapping[str, str]) -> list[str]:
    """Word what was left out, in one sentence for each reason."""
    return [
        f"Left out because they {reason}: "
        f"{listing(sorted(name for name in reasons if reasons[name] == reason), 24)}."
        f"{_REMEDIES.get(reason, '')}"
        for reason in dict.fromkeys(reasons.values())
    ]
