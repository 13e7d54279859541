"""Tiny environments whose right answers are known, in each form that an algorithm may accept."""

from typing import Any, Literal

import gymnasium
import numpy as np
from gymnasium import spaces

from dicore.adapters.spaces import AnySpace

Task = Literal["endless", "single", "cue", "delayed"]
ENDLESS_TIME_LIMIT = 5


def action_space_for(traits: frozenset[str]) -> AnySpace:
    """Spaces that do not start at 0, or run from -1 to 1, catch a missing conversion."""
    choice = spaces.Discrete(3, start=-1)
    amount = spaces.Box(-np.inf, np.inf, (1,)) if "unbounded" in traits else spaces.Box(-4, 2, (1,))
    if "hybrid" in traits:
        return spaces.Tuple((choice, amount))
    if "branches" in traits:
        return spaces.MultiDiscrete([3, 4], start=[-1, -1])
    return amount if "continuous" in traits else choice


class Probe(gymnasium.Env[Any, Any]):
    """
    endless: a reward of 1 at every step, until a time limit. Its value is 1 / (1 - discount).
    single: one step, with a reward of 1. Its value is 1.
    cue: one step, which pays 1 for an action that has the sign of the observation.
    delayed: as cue, but the payment comes a step later.

    With masks, one of the first branch's choices is illegal at each step, and raises.
    """

    def __init__(self, task: Task, traits: frozenset[str]) -> None:
        self.task, self.traits = task, traits
        self.action_space = action_space_for(traits)
        self.observation_space = spaces.Box(-1, 1, (2,))
        if "images" in traits:
            self.observation_space = spaces.Box(0, 255, (6, 6, 2), np.uint8)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.age, self.earned = 0, 0.0
        self.cue = self.np_random.choice([-1, 1]) if self.task in ("cue", "delayed") else 0
        return self._observe()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        assert action in self.action_space, f"{action} is outside {self.action_space}"
        values = np.hstack(action if isinstance(action, tuple) else [action])
        assert "masks" not in self.traits or values[0] != self.illegal, "an illegal action"
        self.age += 1
        if self.task in ("endless", "single"):
            reward = 1.0
        elif self.age == 1:
            self.earned, self.cue = float((np.sign(values) == self.cue).mean()), 0
            reward = self.earned if self.task == "cue" else 0.0
        else:
            reward = self.earned
        terminated = self.task != "endless" and self.age == (2 if self.task == "delayed" else 1)
        observation, info = self._observe()
        return observation, reward, terminated, self.age == ENDLESS_TIME_LIMIT, info

    def _observe(self) -> tuple[Any, dict[str, Any]]:
        observation = np.array([self.cue, self.earned], np.float32)
        if "images" in self.traits:
            observation = np.tile(127 * (1 + observation), (6, 6, 1)).astype(np.uint8)
        if "masks" not in self.traits:
            return observation, {}
        self.illegal = self.np_random.choice([value for value in (-1, 0, 1) if value != self.cue])
        mask = np.ones(7 if "branches" in self.traits else 3, bool)
        mask[self.illegal + 1] = False
        return observation, {"action_mask": mask}
