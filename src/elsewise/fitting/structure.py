"""The first half of a fit: the graph, and what the controls' variation allows."""

from dataclasses import dataclass

from elsewise.core.channels import Series
from elsewise.core.episodes import Episodes, Layout
from elsewise.core.errors import counted, listing
from elsewise.core.graph import ControlUse, Graph
from elsewise.core.settings import Settings
from elsewise.fitted.manifest import Perception
from elsewise.graph.discovery import EdgeTests, run_edge_tests
from elsewise.graph.features import LaggedColumns
from elsewise.graph.feedback import control_use, most_rows
from elsewise.graph.hints import describe_hints, suggest_hidden_causes
from elsewise.graph.history import choose_max_lag
from elsewise.graph.knowledge import Knowledge
from elsewise.graph.selection import Selection, select_edges, with_rates
from elsewise.model.world import WorldModel
from elsewise.queries.caveats import control_caveats
from elsewise.storage.codecs import unpack_graph
from elsewise.training.progress import Progress

_FEW_ROWS_PER_VARIABLE = 30


@dataclass(frozen=True)
class Structure:
    series: Series
    max_lag: int
    graph: Graph
    controls: tuple[ControlUse, ...]
    warnings: tuple[str, ...]
    # The tests behind the graph, or the model that it is kept from.
    source: tuple[EdgeTests, Selection] | WorldModel


def find_structure(
    series: Series,
    episodes: Episodes,
    settings: Settings,
    perception: Perception | None = None,
    hint: bool = True,
    progress: Progress = lambda *_: None,
) -> Structure:
    # A mistyped edge is refused before the tests run.
    Knowledge.parse(episodes.layout, settings.forbid, settings.require)
    checks = perception.identification.states if perception else ()
    sums = [check.rate_of for check in checks if check.rate_of is not None]
    redundant = [position for position, check in enumerate(checks) if check.redundant]
    # A longer history of a pose would only repeat its rate. The paper's form has one lag, too.
    one_lag = sums or (perception and perception.plain)
    max_lag = choose_max_lag(series, settings.lags or (1 if one_lag else None))
    evidence = run_edge_tests(series, episodes.layout, max_lag, sums, redundant, progress)
    selection = select(evidence, episodes.layout, settings, perception)
    warnings = _warnings(series, episodes, max_lag, evidence.controls)
    if hint and not (settings.hidden or settings.graph_only):
        hints = suggest_hidden_causes(series, evidence, episodes.bounds, selection.graph)
        warnings += describe_hints(hints, episodes.layout.states)
    source = evidence, selection
    return Structure(series, max_lag, selection.graph, evidence.controls, warnings, source)


def select(
    evidence: EdgeTests, layout: Layout, settings: Settings, perception: Perception | None
) -> Selection:
    knowledge = Knowledge.parse(layout, settings.forbid, settings.require)
    selection = select_edges(evidence, knowledge, settings.false_discovery_rate)
    if perception and perception.identification.rates:
        return with_rates(selection, evidence, perception.identification.rates)
    return selection


def keep_structure(series: Series, episodes: Episodes, earlier: WorldModel) -> Structure:
    """Keep an earlier model's graph. A control stays suspect if it reacted in either's logs."""
    max_lag = choose_max_lag(series, earlier._dynamics.slots - 1)
    features = LaggedColumns(series, max_lag, most_rows(series.channels.shape[1]))
    now = control_use(features, series.scaling.n_states, episodes.layout.controls)
    controls = tuple(
        new if new.reacts else old for old, new in zip(earlier._manifest.controls, now, strict=True)
    )
    warnings = _warnings(series, episodes, max_lag, controls)
    graph = unpack_graph(earlier._arrays).with_causes(len(episodes.layout.variables))
    return Structure(series, max_lag, graph, controls, warnings, earlier)


def _warnings(
    series: Series, episodes: Episodes, max_lag: int, controls: tuple[ControlUse, ...]
) -> tuple[str, ...]:
    rows, variables = series.rows_after(max_lag), series.scaling.variables
    warnings = []
    used = set(episodes.episode_of(rows).tolist())
    if skipped := [label for index, label in enumerate(episodes.ids) if index not in used]:
        warnings.append(
            f"Skipped {counted(len(skipped), 'episode')} without {max_lag + 1} complete rows "
            f"in a row: {listing(skipped)}."
        )
    if len(rows) < _FEW_ROWS_PER_VARIABLE * len(variables):
        warnings.append(
            f"{len(rows)} usable rows are few for {len(variables)} variables: "
            "only strong edges can be found, and forecasts are rough."
        )
    scales = variables[series.scaling.n_states :]
    varied = [use for use, scale in zip(controls, scales, strict=True) if not scale.constant]
    return (*warnings, *control_caveats(varied))
