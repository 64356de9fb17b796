"""The graph for other tools: Graphviz and GraphML."""

from collections.abc import Sequence

import networkx as nx
import polars as pl

from elsewise.figures.style import label


def to_dot(
    edges: pl.DataFrame, states: Sequence[str], controls: Sequence[str], hidden: Sequence[str] = ()
) -> str:
    def quoted(name: str) -> str:
        return '"' + name.replace("\\", "\\\\").replace('"', '\\"') + '"'

    lines = [f"{quoted(name)} [shape=box];" for name in controls]
    lines += [f'{quoted(name)} [shape=diamond, style=dashed, role="hidden"];' for name in hidden]
    lines += [f"{quoted(name)};" for name in states]
    for edge in edges.iter_rows(named=True):
        style = (
            "dotted"
            if not edge["selected"]
            else "dashed"
            if edge["kind"] == "unoriented"
            else "solid"
        )
        lines.append(
            f"{quoted(edge['cause'])} -> {quoted(edge['effect'])} "
            f'[label="lag {edge["lag"]}", style={style}, kind="{edge["kind"]}", '
            f'score="{edge["score"]:.6g}", strength="{edge["strength"]:.6g}"];'
        )
    return "digraph elsewise {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"


def to_graphml(
    edges: pl.DataFrame, states: Sequence[str], controls: Sequence[str], hidden: Sequence[str] = ()
) -> str:
    def whole(name: str) -> str:
        return label(name, len(name))

    graph = nx.DiGraph()
    graph.add_nodes_from(map(whole, states), role="state")
    graph.add_nodes_from(map(whole, controls), role="control")
    graph.add_nodes_from(hidden, role="hidden")
    for edge in edges.iter_rows(named=True):
        graph.add_edge(whole(edge.pop("cause")), whole(edge.pop("effect")), **edge)
    return "\n".join(nx.generate_graphml(graph)) + "\n"
