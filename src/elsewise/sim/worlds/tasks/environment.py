"""A task as a Gymnasium environment. Importing this file imports Gymnasium."""

from contextlib import ExitStack
from typing import Any

import gymnasium
import numpy as np

from elsewise.sim.worlds.camera import Film
from elsewise.sim.worlds.tasks.task import Task


class TaskEnvironment(gymnasium.Env):
    """`info["context"]` is the hidden context that acts on the next step. It is for scoring."""

    def __init__(self, task: Task, steps: int, render_mode: str | None = None) -> None:
        self.task, self.most_steps, self.render_mode = task, steps, render_mode
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": task.rate}
        self.observation_space = gymnasium.spaces.Box(
            -np.inf, np.inf, (len(task.states),), np.float64
        )
        self.action_space = gymnasium.spaces.Box(-1, 1, (len(task.controls),), np.float32)
        self._closing = ExitStack()
        self._film: Film | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._body, self._step = self.task.start(self.np_random)[None], 0
        self._context = self.task.draw_context(self.np_random, self.most_steps + 1)
        return self._seen()

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        actions = np.clip(action, -1, 1, dtype=float)[None]
        body, reward = self.task.advance(self._body, actions, self._context[None, self._step])
        self._body = body + self.task.jolt(self.np_random)
        self._step = min(self._step + 1, self.most_steps)
        observation, info = self._seen()
        return observation, float(reward[0]), False, self._step == self.most_steps, info

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        self._film = self._film or self._closing.enter_context(self.task.camera())
        return next(self._film(self._body))

    def close(self) -> None:
        self._closing.close()
        self._film = None

    def _seen(self) -> tuple[np.ndarray, dict[str, Any]]:
        context = self._context[self._step].copy()
        return self.task.observe(self._body)[0].copy(), {"context": context}
