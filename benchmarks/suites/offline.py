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
from benchmarks.suites.suite import HIDDEN_CAP, Bench, Job, Method, Scores, Suite, by_family

DOOR, DOOR_LOGS = "door", "robots/minari_door_human"
# Each one's environment and steps. The demonstrations are longer than the door's own 200.
ENVIRONMENTS = {
    DOOR: ("AdroitHandDoor-v1", 300),
    "acrobot": ("Acrobot-v1", 500),
    "mountain_car": ("MountainCar-v0", 200),
}
# Both pump energy into a swing.
_TEACHERS: dict[str, Callable[[np.ndarray], int]] = {
    "acrobot": lambda seen: 2 * int(seen[5] > seen[4]),
    "mountain_car": lambda seen: 2 * int(seen[1] > 0),
}
# Defaults were chosen on other episodes than these.
EPISODES, FIRST_EPISODE, _LOGGED, _IQL_STEPS = 100, 100_000, 200, 10_000

# Takes an episode's observation and the last reward, which is None at its start.
Policy = Callable[[np.ndarray, float | None], Any]
Learner = Callable[[Any, int], Policy]


def _environment(family: str) -> Any:
    name, steps = ENVIRONMENTS[family]
    return elsewise.planner.environment(name, steps=steps)


def mixed_logs(family: str, seed: int) -> pl.DataFrame:
    """In each episode, its own share of the teacher's actions is replaced by random ones."""
    env, rng, rows = _environment(family), np.random.default_rng(seed), []
    for episode in range(_LOGGED):
        seen, share, over = env.reset(seed=1000 * seed + episode)[0], rng.random(), False
        while not over:
            action = rng.integers(3) if rng.random() < share else _TEACHERS[family](seen)
            row = {f"seen_{k}": float(own) for k, own in enumerate(seen)}
            seen, reward, ended, cut, _ = env.step(action)
            outcome = {"action": int(action), "reward": reward, "terminated": bool(ended)}
            rows.append({"episode": episode, **row, **outcome})
            over = ended or cut
    return pl.DataFrame(rows)


def _planner(logs: Any, seed: int, **options: Any) -> Policy:
    if isinstance(logs, pl.DataFrame):
        options |= {"controls": "action", "ignore": () if "reward" in options else "reward"}
    planner = elsewise.planner.fit(logs, seed=seed, **options)

    def act(seen: np.ndarray, reward: float | None) -> Any:
        if reward is None:
            planner.reset()
        return planner.act(seen, reward)

    return act


def _cloning(logs: Any, seed: int) -> Policy:
    """Discrete actions are given as words, so that it takes the likeliest and not their mean."""
    options = {"context": 0, "horizon": 1, "passes": 1}
    if not isinstance(logs, pl.DataFrame):
        return _planner(logs, seed, **options)
    act = _planner(logs.with_columns(action="key " + pl.col("action").cast(str)), seed, **options)
    return lambda seen, reward: int(act(seen, reward)[0].removeprefix("key "))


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
    return lambda seen, reward: learner.predict(seen[None].astype(np.float32))[0]


def _played(act: Policy, env: Any, seed: int) -> tuple[float, bool]:
    seen, reward, total, won, over = env.reset(seed=seed)[0], None, 0.0, False, False
    while not over:
        action = np.asarray(act(seen, reward), env.action_space.dtype)
        seen, reward, ended, cut, info = env.step(action.reshape(env.action_space.shape)[()])
        total, won, over = total + reward, won or info.get("success", ended), ended or cut
    return total, bool(won)


def _measure(learn: Learner, job: Job, bench: Bench) -> list[Scores]:
    scores, logs = {}, bench.data / DOOR_LOGS if job.family == DOOR else None
    if logs is None:
        logs = mixed_logs(job.family, job.seed)
        returns = logs.group_by("episode").agg(pl.col("reward").sum())["reward"]
        scores["best_tenth"] = returns.top_k(_LOGGED // 10).mean()
    with warnings.catch_warnings(action="ignore", category=elsewise.ElsewiseWarning):
        clock = time.process_time()
        act, env = learn(logs, job.seed), _environment(job.family)
        scores["fit_cpu_seconds"] = time.process_time() - clock
        played = [_played(act, env, FIRST_EPISODE + k) for k in range(EPISODES)]
    return [scores | dict(zip(("return", "success"), np.mean(played, axis=0), strict=True))]


_BEST = "The mean return of the best tenth of the logged episodes"

OFFLINE: Suite[Learner] = Suite(
    tuple(ENVIRONMENTS),
    lambda family, data: ["logs"] * (family != DOOR or (data / DOOR_LOGS).is_dir()),
    {
        "elsewise": Method(("elsewise",), partial(_planner, reward="reward"), "gymnasium", True),
        "imitating": Method(
            ("elsewise without rewards",), _planner, "gymnasium", True, None, (DOOR,)
        ),
        "cloning": Method(("behaviour cloning",), _cloning, "gymnasium", True),
        "iql": Method(("d3rlpy's IQL",), _iql, "d3rlpy", True, None, (DOOR,)),
    },
    _measure,
    tables={
        "Success": by_family([*ENVIRONMENTS], "success", ".0%"),
        "Return": by_family([*ENVIRONMENTS], "return", ".0f"),
        _BEST: by_family([*_TEACHERS], "best_tenth", ".0f"),
        "CPU seconds to fit": by_family([*ENVIRONMENTS], "fit_cpu_seconds", ".0f", spread=False),
    },
    rows={_BEST: ("elsewise",)},
    seeds=3,
    cap=HIDDEN_CAP,
)
