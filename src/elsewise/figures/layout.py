"""Where a graph's variables and arrows go: in layers, from causes on the left to their effects."""

from collections.abc import Sequence
from typing import NamedTuple

import networkx as nx
import numpy as np
import polars as pl
from jaxtyping import Float

Spot = tuple[float, float]
_TALLEST, _WIDEST_APART, _SWEEPS, _POINTS = 28, 4, 6, 13
# Links for each variable.
_DENSE = 2.5


class Layered(NamedTuple):
    """Layers are one unit apart, and the variables in one at least that."""

    spots: dict[str, Spot]
    # Each set of variables that all lead to each other.
    loops: list[set[str]]

    def in_loop(self, cause: str, effect: str) -> bool:
        return any({cause, effect} <= own for own in self.loops)

    def curve(self, cause: str, effect: str, points: int = _POINTS) -> Float[np.ndarray, "point 2"]:
        """An arrow bows if it could pass through a variable, and more if it leads back."""
        start, end = np.array(self.spots[cause]), np.array(self.spots[effect])
        across, along = end - start
        bow = (0.0, 0.0 if across == 1 else 0.7 if across > 0 else -1.1)
        bend = (start + end) / 2 + (bow if across else (0.25 * np.sign(along), 0.0))
        share = np.linspace(0, 1, points)[:, None]
        return (1 - share) ** 2 * start + 2 * share * (1 - share) * bend + share**2 * end


def lay_out(edges: pl.DataFrame, names: Sequence[str]) -> Layered:
    """The `edges` come with the best supported first. Of a loop, feedback is what leads back."""
    forward, directed, linked = nx.DiGraph(), nx.DiGraph(), nx.Graph()
    ranked = edges.sort(pl.col("kind") == "controller", maintain_order=True)
    for cause, effect, kind in ranked["cause", "effect", "kind"].rows():
        linked.add_edge(cause, effect)
        forward.add_nodes_from((cause, effect))
        if kind != "unoriented":
            directed.add_edge(cause, effect)
            if not nx.has_path(forward, effect, cause):
                forward.add_edge(cause, effect)
    depth = {name: k for k, own in enumerate(nx.topological_generations(forward)) for name in own}
    for name in (own for own in forward if forward.out_degree(own) and not forward.in_degree(own)):
        depth[name] = min(depth[own] for own in forward[name]) - 1
    # In a dense graph nearly each variable has its own layer, and arrows would lie on one line.
    deepest, most = max(depth.values(), default=0) + 1, round(len(depth) ** 0.5) + 1
    if linked.number_of_edges() > _DENSE * len(depth) and deepest > most:
        ranks = sorted(depth, key=depth.__getitem__)
        depth = {name: k * most // len(ranks) for k, name in enumerate(ranks)}
    order = [name for own in nx.connected_components(linked) for name in names if name in own]
    layers = [[own for own in order if depth[own] == k] for k in sorted({*depth.values()})]
    heights = {name: k - len(own) / 2 for own in layers for k, name in enumerate(own)}
    for layer in [*layers, *layers[::-1]] * (_SWEEPS // 2):
        layer.sort(key=lambda name: np.mean([heights[own] for own in linked[name]]))
        heights |= {name: k - len(layer) / 2 for k, name in enumerate(layer)}
    columns = [own[k : k + _TALLEST] for own in layers for k in range(0, len(own), _TALLEST)]
    tallest = max(map(len, columns), default=0)
    spots = {
        name: (float(x), ((len(own) - 1) / 2 - y) * min(tallest / len(own), _WIDEST_APART))
        for x, own in enumerate(columns)
        for y, name in enumerate(own)
    }
    alone = [name for name in names if name not in spots]
    floor = min((y for _, y in spots.values()), default=0) - 1.5
    width = max(len(columns), int(len(alone) ** 0.5 / 1.5), 1)
    spots |= {name: (float(k % width), floor - k // width) for k, name in enumerate(alone)}
    return Layered(
        spots, [own for own in nx.strongly_connected_components(directed) if len(own) > 1]
    )
