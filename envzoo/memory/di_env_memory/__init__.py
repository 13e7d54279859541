"""A cue is shown at the first step alone, and must be repeated at the last."""

import torch
from gymnasium import spaces
from torch import Tensor

from dicore.adapters.native import Simulator
from dicore.plugin import Environment
from dicore.protocols import Observation


class Memory(Simulator):
    """The state is the cue, -1 or 1, and the steps taken. A policy with no memory averages 0."""

    def __init__(self, length: int = 6) -> None:
        if length < 2:
            raise ValueError("length must be at least 2")
        self.time_limit = length
        self.observation_space = spaces.Box(-1, 1, (2,))
        self.action_space = spaces.Discrete(2)

    def initial(self, copies: int, device: torch.device) -> Tensor:
        cue = torch.where(torch.rand(copies, device=device) < 0.5, -1.0, 1.0)
        return torch.stack([cue, torch.zeros_like(cue)], -1)

    def observe(self, state: Tensor) -> Observation:
        cue, age = state.unbind(-1)
        view = torch.stack([cue * (age == 0), age / self.time_limit], -1)
        return Observation({"observation": view})

    def step(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        cue, age = state.unbind(-1)
        is_last = age + 1 == self.time_limit
        reward = is_last * cue * (2 * action[:, 0] - 1)
        return torch.stack([cue, age + 1], -1), reward, is_last


ENVIRONMENT = Environment(tasks={"": Memory}, solved={"": 0.95})
