"""Hidden causes in `truth/`: a row of parameters for each episode, and the rest for each step."""

from pathlib import Path

import numpy as np
import polars as pl

from elsewise.sim.worlds.manifest import (
    CONTACTS,
    CONTEXT,
    HIDDEN_GRAPH,
    PARAMETERS,
    SimulationManifest,
    graph_table,
    reading,
)
from elsewise.sim.worlds.tables import step_table, step_values
from elsewise.sim.worlds.truth import Counterfactual, HiddenCauses
from elsewise.sim.worlds.world import Edge


def cause_tables(hidden: HiddenCauses) -> dict[str, pl.DataFrame]:
    """Return the tables to write, by their place in the folder."""
    tables = {
        HIDDEN_GRAPH: graph_table(hidden.edges),
        PARAMETERS: step_table(hidden.parameter_values[:, None], hidden.parameters).drop("step"),
    }
    if hidden.context:
        tables[CONTEXT] = step_table(hidden.context_values, hidden.context)
    if hidden.contacts:
        names = [contact.name for contact in hidden.contacts]
        tables[CONTACTS] = step_table(hidden.touching.astype(np.int8), names)
    return tables


def read_causes(
    folder: Path,
    manifest: SimulationManifest,
    edges: tuple[Edge, ...],
    borrowings: tuple[Counterfactual, ...],
) -> HiddenCauses:
    def values(name: str, columns: tuple[str, ...], steps: int) -> np.ndarray:
        if not columns:
            return np.empty((manifest.episodes, steps, 0))
        with reading(folder / name) as path:
            table = pl.read_csv(path, infer_schema_length=None, glob=False)
            table = table.with_columns(step=0) if name == PARAMETERS else table
            return step_values(table, manifest.episodes, steps, columns)

    return HiddenCauses(
        manifest.parameters,
        values(PARAMETERS, manifest.parameters, 1)[:, 0],
        manifest.context,
        values(CONTEXT, manifest.context, manifest.steps),
        manifest.contacts,
        values(CONTACTS, tuple(contact.name for contact in manifest.contacts), manifest.steps) > 0,
        edges,
        manifest.objects,
        borrowings,
    )
