"""Check a simulator against the Gymnasium environment that it reproduces."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
import torch

from dicore.adapters.codec import ActionCodec
from dicore.adapters.native import NativeEnv, Simulator


def assert_steps_alike(
    simulator: Simulator,
    original: gymnasium.Env[Any, Any],
    state_of: Callable[[Any], Any] = lambda env: env.state,
    steps: int = 2000,
) -> None:
    """Play at random, giving the simulator the original's state before each step."""
    assert simulator.observation_space == original.observation_space
    assert simulator.action_space == original.action_space
    ours, actions = (
        NativeEnv(simulator, 1, torch.device("cpu")),
        ActionCodec(simulator.action_space),
    )
    original.reset(seed=0)
    original.action_space.seed(0)
    for _ in range(steps):
        ours.state.copy_(torch.tensor(state_of(original.unwrapped)))
        action = original.action_space.sample()
        observation, reward, terminated, truncated, _ = original.step(action)
        ours.step(torch.from_numpy(actions.encode(action))[None])
        outcome = ours.outcome
        np.testing.assert_allclose(
            outcome.reached.features["observation"][0], observation, atol=1e-5
        )
        np.testing.assert_allclose(outcome.reward.item(), float(reward), atol=1e-4)
        assert (outcome.terminated.item(), outcome.truncated.item()) == (terminated, truncated)
        if terminated or truncated:
            original.reset()
