"""The goal rule of an environment that has one, as hindsight needs it."""

from functools import partial
from typing import Any

import gymnasium
import numpy as np
import torch
from torch import Tensor

from dicore.adapters.native import Simulator
from dicore.plugin import Goals


def goals_of(env: object) -> Goals | None:
    if isinstance(env, Simulator):
        has_goals = type(env).judge_goal is not Simulator.judge_goal
        return Goals(env.judge_goal, capturable=True) if has_goals else None
    if isinstance(env, gymnasium.Env) and env.has_wrapper_attr("compute_reward"):
        return Goals(partial(_judge_on_host, env), capturable=False)
    return None


def _judge_on_host(
    env: gymnasium.Env[Any, Any], achieved: Tensor, desired: Tensor
) -> tuple[Tensor, Tensor | None]:
    """Through the batched methods of Gymnasium-Robotics' `GoalEnv`."""
    leading = achieved.shape[:-1]
    spaces: Any = env.observation_space
    shape = (-1, *spaces["desired_goal"].shape)
    goals = [goal.numpy(force=True).reshape(shape) for goal in (achieved, desired)]

    def ask(method: str, dtype: torch.dtype) -> Tensor:
        answers = env.get_wrapper_attr(method)(*goals, np.array([{}] * leading.numel()))
        rows = torch.tensor(answers, dtype=dtype, device=achieved.device)
        return rows.reshape(-1).expand(leading.numel()).reshape(leading)

    says_when = env.has_wrapper_attr("compute_terminated")
    terminated = ask("compute_terminated", torch.bool) if says_when else None
    return ask("compute_reward", torch.float32), terminated
