"""Stop inside a target (Fan et al., 2019), with the constants of gym-hybrid's Moving-v0."""

import math

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from dicore.adapters.native import Simulator
from dicore.plugin import Environment
from dicore.protocols import Observation

ACCELERATE, TURN, BRAKE = range(3)
MOST_ACCELERATION = 0.5
MOST_TURN = math.pi / 2
BRAKING = 0.1
SECONDS_PER_STEP = 0.005
TARGET_RADIUS = 0.1
STEP_COST = 0.001


class Moving(Simulator):
    """The state is x, y, speed, heading, the target's x and y, and the steps taken.

    An action is a choice to accelerate, turn or brake, with how much to accelerate and to turn.
    """

    time_limit = 200

    def __init__(self) -> None:
        self.observation_space = spaces.Box(-np.inf, np.inf, (10,))
        amounts = spaces.Box(np.array([0, -1], np.float32), np.ones(2, np.float32))
        self.action_space = spaces.Tuple((spaces.Discrete(3), amounts))

    def initial(self, copies: int, device: torch.device) -> Tensor:
        x, y, heading, target_x, target_y = (2 * torch.rand(5, copies, device=device) - 1).unbind()
        zero, inset = torch.zeros_like(x), 1 - TARGET_RADIUS
        return torch.stack(
            [x, y, zero, math.pi * heading, inset * target_x, inset * target_y, zero], -1
        )

    def observe(self, state: Tensor) -> Observation:
        x, y, speed, heading, target_x, target_y, age = state.unbind(-1)
        distance = _distance(state)
        own = [x, y, speed, heading.cos(), heading.sin()]
        task = [target_x, target_y, distance, distance < TARGET_RADIUS, age / self.time_limit]
        return Observation({"observation": torch.stack(own + task, -1)})

    def step(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        x, y, speed, heading, target_x, target_y, age = state.unbind(-1)
        choice, acceleration, turn = action.unbind(-1)
        speed = speed + (choice == ACCELERATE) * MOST_ACCELERATION * acceleration
        speed = (speed - (choice == BRAKE) * BRAKING).relu()
        heading = heading + (choice == TURN) * MOST_TURN * turn
        x = x + SECONDS_PER_STEP * speed * heading.cos()
        y = y + SECONDS_PER_STEP * speed * heading.sin()
        moved = torch.stack([x, y, speed, heading, target_x, target_y, age + 1], -1)

        arrived = (_distance(moved) < TARGET_RADIUS) & (speed == 0)
        # The clock is in the observation, so running out of time is a true ending.
        failed = ~arrived & ((x.abs() > 1) | (y.abs() > 1) | (age + 1 >= self.time_limit))
        reward = _distance(state) - _distance(moved) - STEP_COST + arrived
        return moved, torch.where(failed, -1, reward), arrived | failed


def _distance(state: Tensor) -> Tensor:
    return (state[:, :2] - state[:, 4:6]).square().sum(-1).sqrt()


ENVIRONMENT = Environment(tasks={"": Moving})
