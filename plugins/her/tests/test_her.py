from itertools import count

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

import dicore
from dicore.testing import assembled

PLACE = spaces.Box(-1, 1e6, (1,))


def walker(length, first_episode=0):
    """Episode e passes 100e, 100e + 1, and so on. It never reaches its real goal, -1."""

    class Walker(gymnasium.Env):
        observation_space = spaces.Dict(achieved_goal=PLACE, desired_goal=PLACE)
        action_space = spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            if seed is not None:
                self.episodes = count(first_episode)
            self.place = 100 * next(self.episodes)
            return {"achieved_goal": [self.place], "desired_goal": [-1]}, {}

        def step(self, action):
            self.place += 1
            observation = {"achieved_goal": [self.place], "desired_goal": [-1]}
            return observation, 0, False, self.place % 100 == length, {}

        def compute_reward(self, achieved, desired, info):
            return np.all(achieved == desired, -1)

        compute_terminated = compute_reward

    return Walker


def after(parts, steps):
    loop = parts.make_loop()
    for _ in range(steps):
        loop.collect()
    return parts.agent.buffer


def starts_and_goals(buffer):
    features = buffer.sample().steps.observation.features
    columns = (features[name][0, :, 0].tolist() for name in ("achieved_goal", "desired_goal"))
    return set(zip(*columns, strict=True))


@pytest.mark.parametrize(
    ("strategy", "pairs"),
    [
        ("future", {(101, 102), (101, 103), (102, 103), (200, 201), (200, 202), (201, 202)}),
        ("final", {(101, 103), (102, 103), (200, 202), (201, 202)}),
    ],
)
def test_goals_come_from_later_in_the_same_episode_after_the_ring_wraps(strategy, pairs):
    settings = {"copies": 1, "replay.capacity": 4, "her": {"share": 1, "strategy": strategy}}
    with assembled("dqn+her", walker(3), **settings) as parts:
        assert starts_and_goals(after(parts, 8)) == pairs


def test_no_goal_comes_from_another_episode_after_a_restart():
    settings = {"copies": 1, "batch_size": 512, "her.share": 1}
    with assembled("dqn+her", walker(9), **settings) as parts:
        saved = after(parts, 3).state_dict()
    with assembled("dqn+her", walker(9, first_episode=5), **settings) as parts:
        parts.agent.buffer.load_state_dict(saved)
        pairs = starts_and_goals(after(parts, 2))
    assert {(start // 100, goal // 100) for start, goal in pairs} == {(0, 0), (5, 5)}


def test_a_new_goal_brings_its_reward_and_ends_the_window():
    with assembled("dqn+her", walker(3), copies=1, n_step=3, batch_size=2000) as parts:
        sample = after(parts, 3).sample()
    steps = sample.steps
    goal = steps.next_observation.features["desired_goal"][..., 0]
    assert (goal[0] > 0).float().mean().item() == pytest.approx(0.8, abs=0.03)
    chosen = ((sample.key == 0) & (goal[0] == 2)).nonzero()[0, 0]
    assert steps.reward[:, chosen].tolist() == [0, 1, 1]
    assert steps.terminated[:, chosen].tolist() == [False, True, True]
    assert sample.valid[:, chosen].tolist() == [True, True, False]
    assert torch.equal(steps.reward[:, goal[0] < 0].unique(), torch.zeros(1))


def test_it_flips_bits_that_dqn_alone_cannot():
    settings = {"engine": "eager", "env_args.bits": 12, "steps": 40_000, "preset": "none"}
    settings |= {"copies": 32, "discount": 0.8, "learning_rate": 5e-3, "n_step": 1, "eval.every": 0}
    settings |= {"network.hidden": [128], "target.period": 20, "anneal": False}
    assert dicore.train("dqn+her", "bitflip", **settings).return_mean >= 0.8
    assert dicore.train("dqn", "bitflip", **settings).return_mean < 0.1
