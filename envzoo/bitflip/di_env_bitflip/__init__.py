"""Bit flipping (Andrychowicz et al., 2017). Matching the goal pays 1 and ends the episode."""

import torch
from gymnasium import spaces
from torch import Tensor

from dicore.adapters.native import Simulator
from dicore.plugin import Environment
from dicore.protocols import Observation


class BitFlip(Simulator):
    """The state is [2, bits]: the bits and the goal. There are as many steps as bits."""

    def __init__(self, bits: int = 15) -> None:
        if bits < 1:
            raise ValueError("bits must be at least 1")
        self.bits = self.time_limit = bits
        row = spaces.Box(-1, 1, (bits,))  # a bit is -1 or 1
        self.observation_space = spaces.Dict(achieved_goal=row, desired_goal=row)
        self.action_space = spaces.Discrete(bits)

    def initial(self, copies: int, device: torch.device) -> Tensor:
        bits, goal = torch.where(torch.rand(2, copies, self.bits, device=device) < 0.5, -1.0, 1.0)
        is_won_already = (bits == goal).all(-1, keepdim=True)
        return torch.stack([bits, torch.where(is_won_already, -goal, goal)], 1)

    def observe(self, state: Tensor) -> Observation:
        return Observation({"achieved_goal": state[:, 0], "desired_goal": state[:, 1]})

    def step(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        bits, goal = state.unbind(1)
        bits = torch.where(self._flipped(action), -bits, bits)
        return torch.stack([bits, goal], 1), *self.judge_goal(bits, goal)

    def judge_goal(self, achieved: Tensor, desired: Tensor) -> tuple[Tensor, Tensor]:
        matches = (achieved == desired).all(-1)
        return matches.float(), matches

    def _flipped(self, action: Tensor) -> Tensor:
        return action == torch.arange(self.bits, device=action.device)


class ContinuousBitFlip(BitFlip):
    """The action has a value for each bit, and the bit with the largest is flipped."""

    def __init__(self, bits: int = 15) -> None:
        super().__init__(bits)
        self.action_space = spaces.Box(-1, 1, (bits,))

    def _flipped(self, action: Tensor) -> Tensor:
        return super()._flipped(action.argmax(-1, keepdim=True))


ENVIRONMENT = Environment(
    tasks={"": BitFlip, "continuous": ContinuousBitFlip}, solved={"": 0.9, "continuous": 0.9}
)
