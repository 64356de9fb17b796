"""A simulated recording on disk: `data.csv` for anyone, and `truth/` for scoring."""

from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from elsewise.core.errors import ElsewiseError, match_name
from elsewise.core.storage import PathLike
from elsewise.sim.worlds.manifest import (
    CONTACTS,
    CONTEXT,
    COUNTERFACTUALS,
    GRAPH,
    HIDDEN_GRAPH,
    MANIFEST,
    PARAMETERS,
    RESPONSES,
    STATES,
    SimulationManifest,
    graph_table,
    read_manifest,
    read_steps,
    reading,
    step_table,
    to_frame,
    write_manifest,
    write_tables,
)
from elsewise.sim.worlds.particles import hidden_causes
from elsewise.sim.worlds.truth import Counterfactual, HiddenCauses, Response, Truth, counterfactuals
from elsewise.sim.worlds.world import Edge, World

_ANSWER_KEYS = ("question", "episode", "step", "variable")


def write_world(
    world: World,
    folder: PathLike,
    episodes: int | None = None,
    seed: int = 0,
    steps: int | None = None,
) -> None:
    """Simulate, and write `data.csv` and `truth/` into `folder`. None takes the world's size."""
    folder = Path(folder)
    run = world.simulate(episodes, steps, seed)
    answers, causes = counterfactuals(run), hidden_causes(run)
    questions = tuple(answer.question for answer in answers)
    tables = {
        "data.csv": to_frame(run.values, world.variables),
        GRAPH: graph_table(world.edges),
    }
    about_causes: dict[str, Any] = {}
    if causes is not None:
        tables |= _cause_tables(causes)
        answers += causes.borrowings
        about_causes = {
            "parameters": causes.parameters,
            "context": causes.context,
            "contacts": causes.contacts,
            "objects": causes.objects,
            "borrowings": tuple(answer.question for answer in causes.borrowings),
            "answered": len(run.values[: world.answered]),
        }
    if answers:
        tables[COUNTERFACTUALS] = pl.concat(
            _answer_table(number, answer) for number, answer in enumerate(answers)
        )
    write_tables(folder, tables)
    manifest = SimulationManifest(
        name=world.name,
        system_seed=world.system_seed,
        options=world.options,
        seed=seed,
        episodes=run.values.shape[0],
        steps=run.values.shape[1],
        states=world.states,
        controls=world.controls,
        scale=run.values[..., : len(world.states)].std(axis=(0, 1)).tolist(),
        questions=questions,
        **about_causes,
    )
    write_manifest(folder, manifest)


def read_truth(folder: PathLike) -> Truth:
    """Read a simulated folder, or one with `truth.csv` (cause, effect) beside the data."""
    folder = Path(folder)
    data, simulated = folder / "data.csv", (folder / "truth").is_dir()
    if not data.is_file() or not (simulated or (folder / "truth.csv").is_file()):
        raise ElsewiseError(
            f"{folder} is not a folder with data.csv and either truth/ or truth.csv (cause, "
            "effect). Make one with `elsewise simulate WORLD --out DIR`."
        )
    if not simulated:
        with reading(data):
            header = pl.read_csv(data, n_rows=0, infer_schema=False, glob=False).columns
        states = tuple(name for name in header if name.casefold() not in ("episode", "time"))
        edges = _read_edges(folder / "truth.csv", states, states)
        return Truth(data, states, (), edges, independent=states)
    manifest = read_manifest(folder)
    if manifest.task:
        raise ElsewiseError(
            f"{folder} holds logs of {manifest.name}, which has no true graph. Score a planner "
            f"with `elsewise planner evaluate MODEL --env {manifest.name}`."
        )
    answers, causes = _read_answers(folder / COUNTERFACTUALS, manifest), None
    if manifest.parameters:
        causes = _read_causes(folder, manifest, answers[len(manifest.questions) :])
    size = manifest.episodes, manifest.steps
    return Truth(
        folder if manifest.hidden else data,
        manifest.states,
        manifest.controls,
        _read_edges(folder / GRAPH, manifest.states + manifest.controls, manifest.states),
        answers[: len(manifest.questions)],
        manifest.name,
        manifest.auxiliaries,
        read_steps(folder / STATES, *size, manifest.states) if manifest.hidden else None,
        manifest.independent or manifest.states,
        _read_responses(folder / RESPONSES, manifest),
        causes,
    )


def _answer_table(number: int, answer: Counterfactual) -> pl.DataFrame:
    episode, step, state = np.indices(answer.values.shape).reshape(3, -1)
    return pl.DataFrame(
        {
            "question": np.full_like(step, number),
            "episode": episode,
            "step": step + answer.question.start,
            "variable": np.array(answer.states)[state],
            "recorded": answer.recorded.ravel(),
            "counterfactual": answer.values.ravel(),
            "forced": answer.forced[step, state],
        }
    )


def _read_edges(
    path: Path, causes: tuple[str, ...], states: tuple[str, ...], holder: str = "data.csv"
) -> tuple[Edge, ...]:
    with reading(path):
        table = pl.read_csv(path, infer_schema=False, glob=False)
        if not {"cause", "effect"} <= set(table.columns):
            raise ValueError("it needs the columns cause and effect")
        lag = pl.col("lag").cast(pl.Int64) if "lag" in table.columns else pl.lit(None)
        rows = table.select(pl.col("cause", "effect").fill_null(""), lag=lag).rows()
    return tuple(
        Edge(
            match_name(cause, causes, str(path), holder),
            match_name(effect, states, str(path), "the list of states"),
            lag,
        )
        for cause, effect, lag in rows
    )


def _read_answers(path: Path, manifest: SimulationManifest) -> tuple[Counterfactual, ...]:
    if not manifest.questions:
        return ()
    answers = []
    with reading(path):
        types = {
            "variable": pl.Enum(manifest.states),
            "recorded": pl.Float64(),
            "counterfactual": pl.Float64(),
            "forced": pl.Boolean(),
        }
        table = pl.read_csv(path, schema_overrides=types, glob=False).drop_nulls()
        for number, question in enumerate(manifest.questions + manifest.borrowings):
            rows = table.filter(question=number).sort(_ANSWER_KEYS)
            shape = (manifest.answered or manifest.episodes, question.steps, len(manifest.states))
            if len(rows) != np.prod(shape):
                raise ValueError(f"question {number} has {len(rows)} rows, not {np.prod(shape)}")
            values, recorded, forced = (
                rows[name].to_numpy().reshape(shape)
                for name in ("counterfactual", "recorded", "forced")
            )
            scale = np.array(manifest.scale)
            answers.append(
                Counterfactual(question, manifest.states, values, recorded, scale, forced[0])
            )
    return tuple(answers)


def _cause_tables(hidden: HiddenCauses) -> dict[str, pl.DataFrame]:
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


def _read_causes(
    folder: Path, manifest: SimulationManifest, borrowings: tuple[Counterfactual, ...]
) -> HiddenCauses:
    size, hidden = (manifest.episodes, manifest.steps), manifest.parameters + manifest.context
    return HiddenCauses(
        manifest.parameters,
        read_steps(folder / PARAMETERS, manifest.episodes, 1, manifest.parameters)[:, 0],
        manifest.context,
        read_steps(folder / CONTEXT, *size, manifest.context),
        manifest.contacts,
        read_steps(folder / CONTACTS, *size, [contact.name for contact in manifest.contacts]) > 0,
        _read_edges(folder / HIDDEN_GRAPH, hidden, manifest.states, MANIFEST),
        manifest.objects,
        borrowings,
    )


def _read_responses(path: Path, manifest: SimulationManifest) -> tuple[Response, ...]:
    return tuple(
        Response(
            **own.model_dump(exclude={"episodes"}),
            effect=read_steps(path, own.episodes, own.steps, manifest.states, response=number),
        )
        for number, own in enumerate(manifest.responses)
    )
