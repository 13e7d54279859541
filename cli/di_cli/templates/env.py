"""A corridor, written in torch so that it compiles with the agent. Make it your own.

A task may just as well be a Gymnasium or PettingZoo class.
"""

import torch
from gymnasium import spaces
from torch import Tensor

from dicore.adapters.native import Simulator
from dicore.plugin import Environment
from dicore.protocols import Observation


class Corridor(Simulator):
    """Step left or right; reaching the right end pays 1. The state is each copy's position."""

    def __init__(self, length: int = 8) -> None:
        self.length = length
        self.time_limit = 4 * length
        self.observation_space = spaces.Box(0, 1, (1,))
        self.action_space = spaces.Discrete(2)

    def initial(self, copies: int, device: torch.device) -> Tensor:
        return torch.randint(self.length, (copies,), device=device)

    def observe(self, state: Tensor) -> Observation:
        return Observation({"observation": state[:, None] / self.length})

    def step(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        position = (state + 2 * action[:, 0] - 1).clamp(min=0)
        has_arrived = position == self.length
        return position, has_arrived.float(), has_arrived


ENVIRONMENT = Environment(tasks={"": Corridor}, solved={"": 1})
