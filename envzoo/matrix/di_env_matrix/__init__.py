"""Two-agent games that tell value decompositions apart."""

import torch
from gymnasium import spaces
from torch import Tensor

from dicore.adapters.native import Simulator
from dicore.plugin import Environment
from dicore.protocols import Observation

Payoffs = list[list[float]]
ONE_STEP: Payoffs = [[8, -12, -12], [-12, 0, 0], [-12, 0, 0]]  # Son et al. (2019)


class OneStep(Simulator):
    """Each agent picks once, and both get the payoff in that row and column."""

    agents = 2
    time_limit = 1

    def __init__(self, payoffs: Payoffs = ONE_STEP) -> None:
        self.payoffs = torch.tensor(payoffs, dtype=torch.float32)
        if self.payoffs.shape != (len(payoffs), len(payoffs)):
            raise ValueError("payoffs must be a square matrix")
        self.observation_space = spaces.Discrete(1)
        self.action_space = spaces.Discrete(len(payoffs))

    def initial(self, copies: int, device: torch.device) -> Tensor:
        """With nothing else to keep, the state carries the payoffs to the device."""
        return self.payoffs.to(device).expand(copies, -1, -1)

    def observe(self, state: Tensor) -> Observation:
        return Observation({"observation": state.new_ones(len(state), 2, 1)})

    def step(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        copies = torch.arange(len(state), device=state.device)
        payoff = state[copies, action[:, 0, 0], action[:, 1, 0]]
        return state, payoff[:, None].expand(-1, 2), torch.ones_like(payoff, dtype=torch.bool)


class TwoStep(Simulator):
    """The first agent picks the game (Rashid et al., 2018): a sure 7, or [[0, 1], [1, 8]]."""

    agents = 2
    state_size = 3
    time_limit = 2

    def __init__(self) -> None:
        self.observation_space = spaces.Discrete(3)
        self.action_space = spaces.Discrete(2)

    def initial(self, copies: int, device: torch.device) -> Tensor:
        return torch.zeros(copies, dtype=torch.long, device=device)

    def observe(self, state: Tensor) -> Observation:
        stage = (state[:, None] == torch.arange(3, device=state.device)).float()
        return Observation({"observation": stage[:, None].expand(-1, 2, -1)}, state=stage)

    def step(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        first, second = action[..., 0].unbind(-1)
        payoff = 7.0 * (state == 1) + (state == 2) * (first + second + 6 * first * second)
        return torch.where(state == 0, 1 + first, state), payoff[:, None].expand(-1, 2), state > 0


ENVIRONMENT = Environment(
    tasks={"one-step": OneStep, "two-step": TwoStep}, solved={"one-step": 8, "two-step": 8}
)
