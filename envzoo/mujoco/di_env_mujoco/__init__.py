"""Gymnasium's MuJoCo tasks, in their version 5."""

from functools import partial

import gymnasium

from dicore.plugin import Environment

TASKS = (
    "Ant",
    "HalfCheetah",
    "Hopper",
    "Humanoid",
    "HumanoidStandup",
    "InvertedDoublePendulum",
    "InvertedPendulum",
    "Pusher",
    "Reacher",
    "Swimmer",
    "Walker2d",
)

ENVIRONMENT = Environment(
    tasks={task: partial(gymnasium.make, f"{task}-v5", disable_env_checker=True) for task in TASKS}
)
