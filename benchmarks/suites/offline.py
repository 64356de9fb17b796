"""Acting in others' environments, from people's demonstrations and from logs of mixed quality."""

import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import elsewise
from benchmarks import workshop
from benchmarks.suites.suite import HIDDEN_CAP, Bench, Job, Method, Scores, Suite, by_family
from benchmarks.teachers import LOGGED, RULES, erratic_logs, learner_logs, search_laws

DOOR, DOOR_LOGS = "door", "robots/minari_door_human"
# Each one's environment and steps. The demonstrations are longer than the door's own 200.
ENVIRONMENTS = {
    DOOR: ("AdroitHandDoor-v1", 300),
    "acrobot": ("Acrobot-v1", 500),
    "mountain_car": ("MountainCar-v0", 200),
    "hopper": ("Hopper-v5", 1000),
}
# Defaults were chosen on other episodes than these.
EPISODES, FIRST_EPISODE, _IQL_STEPS = 100, 100_000, 10_000

Policy = Callable[[np.ndarray], Any]
Learner = Callable[[Any, int], elsewise.Planner | Policy]


def _environment(family: str) -> Any:
    name, steps = ENVIRONMENTS[family]
    return elsewise.planner.environment(name, steps=steps)


def _mixed_logs(family: str, seed: int, bench: Bench) -> pl.DataFrame:
    env = _environment(family)
    if family in RULES:
        return erratic_logs(env, RULES[family], seed)
    laws = workshop.once(bench.workshop / f"{family}-laws.npy", partial(search_laws, env))
    return learner_logs(env, np.load(laws), seed)


def _planner(logs: Any, seed: int, **options: Any) -> elsewise.Planner:
    if isinstance(logs, pl.DataFrame):
        controls = [name for name in logs.columns if name.startswith("action")]
        options |= {"controls": controls, "ignore": () if "reward" in options else "reward"}
    return elsewise.planner.fit(logs, seed=seed, **options)


def _cloning(logs: Any, seed: int) -> elsewise.Planner | Policy:
    """Discrete actions are given as words, so that it takes the likeliest and not their mean."""
    options = {"context": 0, "horizon": 1, "passes": 1}
    if not isinstance(logs, pl.DataFrame) or logs["action_0"].n_unique() > 3:
        return _planner(logs, seed, **options)
    keys = "key " + pl.col("action_0").cast(int).cast(str)
    planner = _planner(logs.with_columns(action_0=keys), seed, **options)
    return lambda seen: int(planner.act(seen)[0].removeprefix("key "))


def _iql(logs: Path, seed: int) -> Policy:
    """With the settings that its authors give for these hands."""
    import d3rlpy
    import h5py

    with h5py.File(next(logs.rglob("*.hdf5"))) as file:
        episodes = [
            d3rlpy.dataset.Episode(
                own["observations"][:-1].astype(np.float32),
                own["actions"][:],
                own["rewards"][:][:, None].astype(np.float32),
                terminated=False,
            )
            for own in file.values()
        ]
    d3rlpy.seed(seed)
    learner = d3rlpy.algos.IQLConfig(
        expectile=0.7,
        weight_temp=0.5,
        observation_scaler=d3rlpy.preprocessing.StandardObservationScaler(),
        actor_encoder_factory=d3rlpy.models.VectorEncoderFactory([256, 256], dropout_rate=0.1),
    ).create()
    learner.fit(
        d3rlpy.dataset.create_infinite_replay_buffer(episodes),
        _IQL_STEPS,
        logger_adapter=d3rlpy.logging.NoopAdapterFactory(),
        show_progress=False,
    )
    return lambda seen: learner.predict(seen[None].astype(np.float32))[0]


def _played(act: Policy, env: Any, seed: int) -> tuple[float, bool]:
    seen, total, won, over = env.reset(seed=seed)[0], 0.0, False, False
    while not over:
        seen, reward, ended, cut, info = env.step(act(seen))
        total, won, over = total + reward, won or info.get("success", False), ended or cut
    return total, bool(won)


def _scores(agent: elsewise.Planner | Policy, family: str) -> Scores:
    make = partial(_environment, family)
    if isinstance(agent, elsewise.Planner):
        found = elsewise.planner.evaluate(agent, env=make, episodes=EPISODES, seed=FIRST_EPISODE)
        return dict(found.table["measure", "value"].rows())
    env = make()
    played = [_played(agent, env, FIRST_EPISODE + k) for k in range(EPISODES)]
    return dict(zip(("return", "success"), np.mean(played, axis=0), strict=True))


def _measure(learn: Learner, job: Job, bench: Bench) -> list[Scores]:
    scores, logs = {}, bench.data / DOOR_LOGS if job.family == DOOR else None
    if logs is None:
        logs = _mixed_logs(job.family, job.seed, bench)
        returns = logs.group_by("episode").agg(pl.col("reward").sum())["reward"]
        scores["best_tenth"] = returns.top_k(LOGGED // 10).mean()
    with warnings.catch_warnings(action="ignore", category=elsewise.ElsewiseWarning):
        clock = time.process_time()
        agent = learn(logs, job.seed)
        scores["fit_cpu_seconds"] = time.process_time() - clock
        return [scores | _scores(agent, job.family)]


_BEST = "The mean return of the best tenth of the logged episodes"

OFFLINE: Suite[Learner] = Suite(
    tuple(ENVIRONMENTS),
    lambda family, data: ["logs"] * (family != DOOR or (data / DOOR_LOGS).is_dir()),
    {
        "elsewise": Method(("elsewise",), partial(_planner, reward="reward"), "gymnasium", True),
        "imitating": Method(
            ("elsewise without rewards",), _planner, "gymnasium", True, None, (DOOR,)
        ),
        "no_context": Method(
            ("elsewise `--context 0`",),
            partial(_planner, reward="reward", context=0),
            "gymnasium",
            True,
            families=("hopper",),
        ),
        "cloning": Method(("behaviour cloning",), _cloning, "gymnasium", True),
        "iql": Method(("d3rlpy's IQL",), _iql, "d3rlpy", True, None, (DOOR,)),
    },
    _measure,
    tables={
        "Success": by_family([DOOR], "success", ".0%"),
        "Return": by_family([*ENVIRONMENTS], "return", ".0f"),
        _BEST: by_family([*ENVIRONMENTS][1:], "best_tenth", ".0f"),
        "CPU seconds to fit": by_family([*ENVIRONMENTS], "fit_cpu_seconds", ".0f", spread=False),
    },
    rows={_BEST: ("elsewise",)},
    seeds=3,
    cap=HIDDEN_CAP,
)
