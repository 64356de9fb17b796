"""The step between the states and the dynamics: the graph, and what the controls allow."""

from elsewise.core.channels import Scaling, Series
from elsewise.core.episodes import Episodes
from elsewise.core.errors import ElsewiseError, counted, listing
from elsewise.core.graph import ControlUse
from elsewise.core.observation import Observation
from elsewise.core.settings import Settings
from elsewise.core.split import Mask
from elsewise.fitted.models import FittedWorld
from elsewise.fitting.problem import Problem, select
from elsewise.graph.discovery import EdgeTests, run_edge_tests
from elsewise.graph.features import LaggedColumns
from elsewise.graph.feedback import control_use, most_rows
from elsewise.graph.hints import describe_hints, suggest_hidden_causes
from elsewise.graph.knowledge import Knowledge
from elsewise.graph.past import choose_max_lag
from elsewise.queries.caveats import control_caveats
from elsewise.training.progress import Progress

_FEW_ROWS_PER_VARIABLE = 30
# The graph of keypoints is only shown. It reads about this many rows, and this many lags.
_KEYPOINT_ROWS, _KEYPOINT_LAGS = 20_000, 2


def find_structure(
    observation: Observation,
    episodes: Episodes,
    held: Mask,
    settings: Settings,
    init: FittedWorld | None = None,
    progress: Progress = lambda *_: None,
) -> Problem:
    """Test the edges, or keep those of `init`. Fine-tuned keypoints are tested anew."""
    progress("graph", 0, 1)
    keypoints = observation.spec.kind == "keypoints"
    kept = None if keypoints else init
    series = Series.of(episodes, kept.manifest.scaling if kept else _scaling(episodes))
    if settings.hidden and not keypoints:
        from elsewise.fitting.attention import check_recordings

        check_recordings(episodes, series, settings)
    tested, sample, tests = episodes, series, None
    if keypoints:
        tested = episodes.select(
            range(0, len(episodes), -(-len(episodes.values) // _KEYPOINT_ROWS))
        )
        sample = Series.of(tested, series.scaling)
    if kept:
        max_lag = choose_max_lag(series, kept.dynamics.slots - 1)
        graph = kept.graph.with_causes(len(episodes.layout.variables))
        controls = _kept_controls(series, max_lag, kept)
    else:
        tests = find_edges(sample, observation, settings, progress)
        max_lag, controls = tests.max_lag, tests.controls
        graph = select(tests, observation, settings).graph
    warnings = _warnings(sample, tested, max_lag, controls)
    if tests and not (keypoints or settings.hidden or settings.graph_only):
        hints = suggest_hidden_causes(series, tests, episodes.bounds, graph)
        warnings += describe_hints(hints, episodes.layout.states)
    return Problem(
        observation,
        episodes,
        series,
        held,
        settings,
        init,
        max_lag,
        graph,
        controls,
        warnings,
        tests,
    )


def find_edges(
    series: Series, observation: Observation, settings: Settings, progress: Progress
) -> EdgeTests:
    # A mistyped edge is refused before the tests run.
    Knowledge.parse(observation.layout, settings.forbid, settings.require)
    spec = observation.spec
    checks = spec.identification.states if spec.kind == "learned" else ()
    sums = [check.rate_of for check in checks if check.rate_of is not None]
    redundant = [position for position, check in enumerate(checks) if check.redundant]
    # A longer history of a pose would only repeat its rate. The paper's form has one lag, too.
    one_lag = sums or (checks and spec.plain)
    usual = 1 if one_lag else _KEYPOINT_LAGS if spec.kind == "keypoints" else None
    max_lag = choose_max_lag(series, settings.lags or usual)
    return run_edge_tests(series, observation.layout, max_lag, sums, redundant, progress)


def _kept_controls(series: Series, max_lag: int, kept: FittedWorld) -> tuple[ControlUse, ...]:
    """A control stays suspect if it reacted in the earlier logs or in these."""
    columns = LaggedColumns(series, max_lag, most_rows(series.channels.shape[1]))
    now = control_use(columns, series.scaling.n_states, kept.manifest.layout.controls)
    both = zip(kept.manifest.controls, now, strict=True)
    return tuple(new if new.reacts else old for old, new in both)


def _scaling(episodes: Episodes) -> Scaling:
    if not (episodes.run_lengths >= 2).any():
        raise ElsewiseError(
            "No episode has two complete rows in a row. Check the episode column, "
            "or leave out columns with many empty cells with `ignore`."
        )
    scaling = Scaling.of(episodes)
    if all(variable.constant for variable in scaling.variables[: scaling.n_states]):
        raise ElsewiseError(
            f"No state varies ({listing(episodes.layout.states)}), so there is nothing to explain."
        )
    return scaling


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
