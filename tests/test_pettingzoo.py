from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils import parallel_to_aec

import dicore
from dicore import tree
from dicore.kit.teams import present
from dicore.testing import OneSample, assembled
from support import TINY, opened


class Mortal(ParallelEnv):
    """Each live step pays 1. A dies after two steps, and B after four."""

    metadata = {"is_parallelizable": True}
    render_mode = None
    possible_agents = ["A", "B"]
    lifetimes = {"A": 2, "B": 4}

    def observation_space(self, agent):
        return spaces.Box(0, 9, (1,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def state(self):
        return np.array([10.0 * self.age])

    def reset(self, seed=None, options=None):
        self.agents, self.age = ["A", "B"], 0
        return self.views(), {name: {} for name in self.agents}

    def views(self):
        return {name: np.full(self.observation_space(name).shape, self.age) for name in self.agents}

    def step(self, actions):
        assert list(actions) == self.agents
        assert all(actions[name] in self.action_space(name) for name in actions)
        self.age += 1
        views, dies = self.views(), {name: self.age == self.lifetimes[name] for name in actions}
        self.agents = [name for name in actions if not dies[name]]
        no_news = {name: {} for name in actions}
        return views, dict.fromkeys(actions, 1), dies, dict.fromkeys(actions, False), no_news


class Unlike(Mortal):
    def observation_space(self, agent):
        return spaces.Box(0, 9, (1 if agent == "A" else 3,))

    def action_space(self, agent):
        return spaces.Discrete(2, start=7) if agent == "A" else spaces.MultiDiscrete([4, 3])


class Scripted(AECEnv):
    """The turns go A, B, A, A, and then A has won. The observation is the move's number."""

    metadata = {}
    possible_agents = ["A", "B"]

    def observation_space(self, agent):
        return spaces.Box(0, 9, (1,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def observe(self, agent):
        return [self.moves]

    def reset(self, seed=None, options=None):
        self.agents, self.moves, self.agent_selection = ["A", "B"], 0, "A"
        self.infos, self.truncations = {"A": {}, "B": {}}, {"A": False, "B": False}

    def step(self, action):
        self.moves += 1
        over = self.moves == 4
        self.agent_selection = "ABAAB"[self.moves]
        self.rewards, self.terminations = {"A": over * 1, "B": over * -1}, {"A": over, "B": over}


@pytest.mark.parametrize(
    "factory", [Mortal, lambda: parallel_to_aec(Mortal())], ids=["parallel", "aec"]
)
def test_agents_that_die_stop_counting(factory):
    with assembled("mappo", factory, copies=1, horizon=4) as parts:
        parts.make_loop().cycle()
        sample = parts.agent.buffer.sample()
        assert sample.steps.reward.sum(0).tolist() == [[2, 4]]
        assert present(sample).sum() == 6
        assert sample.steps.terminated[:, 0].T.tolist() == [[0, 1, 1, 1], [0, 0, 0, 1]]
        assert sample.steps.next_observation.state.flatten().tolist() == [10, 20, 30, 40]
        episodes = parts.collector.take_episodes()
        assert episodes == {"episodes": 1, "episode_return": 3, "episode_length": 4}


@pytest.mark.parametrize("algorithm", ["dqn", "qmix", "ppo"])
def test_what_the_dead_see_and_do_has_no_effect_on_learning(algorithm):
    def trained(dead_see):
        settings = {"preset": "check", "copies": 1, "horizon": 4}
        settings |= (
            {} if algorithm == "ppo" else {"network.recurrent": "none", "network.memory": 64}
        )
        with assembled(algorithm, Mortal, **settings) as parts:
            loop = parts.make_loop()
            for _ in range(4):
                loop.collect()
            steps = parts.agent.buffer.steps
            dead = ~steps.observation.alive
            steps.action[dead] = dead_see % 2
            for view in (steps.observation, steps.next_observation):
                view.features["observation"][dead] = dead_see
            for phase in parts.phases:
                loop.functions[phase.name]()
            return parts.agent.policy.state_dict()

    torch.testing.assert_close(trained(dead_see=0), trained(dead_see=9), atol=0, rtol=0)


def test_unlike_agents_are_padded_and_get_actions_of_their_own_kind():
    env = opened(Unlike)
    env.step(torch.zeros(1, 2, 2, dtype=torch.long))
    seen = tree.select(env.outcome.observation, 0)
    assert seen.features["observation"].tolist() == [[1, 0, 0], [1, 1, 1]]
    assert seen.features["agent identity"].tolist() == [[1, 0], [0, 1]]
    assert seen.mask.tolist() == [[1, 1, 0, 0, 1, 0, 0], [1, 1, 1, 1, 1, 1, 1]]

    result = dicore.train("mappo", Unlike, **TINY, workers=1, eval={"every": 0})
    assert result.return_mean == 3
    policy, original = dicore.load(result.run_dir), Unlike()
    actions = policy.act(original.reset()[0])
    assert all(actions[name] in original.action_space(name) for name in "AB")
    assert list(policy.act({"B": [1, 1, 1]})) == ["B"]


@pytest.mark.parametrize("cut", [1, 2, 3, 4])
def test_the_waiting_player_keeps_its_step_wherever_the_rollout_is_cut(cut):
    with assembled("dqn", Scripted, copies=1, horizon=cut, warm_up=0) as parts:
        loop = parts.make_loop()
        while loop.steps < 4:
            loop.cycle()
        steps = tree.select(parts.agent.buffer.replay.steps, (slice(4), 0))
    assert steps.observation.to_play.tolist() == [0, 1, 0, 0]
    assert steps.reward.tolist() == [0, -1, 0, 1]
    assert steps.terminated.tolist() == [False, True, False, True]
    assert steps.next_observation.features["observation"].flatten().tolist() == [2, 4, 3, 4]
    assert steps.extras["closed"].all()


def test_a_move_that_is_still_open_is_not_trained_on():
    with assembled("dqn", Scripted, copies=1, horizon=3) as parts:
        parts.make_loop().cycle()
        sample = parts.agent.buffer.sample()
        assert sample.key[sample.valid[0]].unique().tolist() == [0, 2]
        waiting = OneSample(sample._replace(valid=torch.zeros_like(sample.valid)))
        assert parts.agent.learner.update(waiting)["loss"] == 0


def test_a_move_that_is_still_open_keeps_its_priority():
    settings = {"copies": 1, "horizon": 3, "warm_up": 0, "replay.prioritised": True}
    with assembled("dqn", Scripted, **settings) as parts:
        parts.make_loop().cycle()
        priorities = parts.agent.buffer.replay.priorities.get(torch.arange(3))
    assert (priorities == 1).tolist() == [False, True, False]


def test_a_player_is_scored_in_each_seat():
    score = partial(
        dicore.evaluate, dicore.train("dqn", Scripted, **TINY, n_step=1).run_dir, Scripted
    )
    assert (score(episodes=1).return_mean, score(episodes=30).return_mean) == (1, 0)


@pytest.mark.parametrize(
    ("algorithm", "env"),
    [
        ("qmix", "mpe/simple_spread-v4"),
        ("mappo", "mpe2:mpe/simple_speaker_listener-v4"),
        ("muzero", "classic/tictactoe-v3"),
    ],
)
def test_pettingzoos_own_environments_train(algorithm, env):
    assert dicore.train(algorithm, f"pettingzoo:{env}", **TINY, eval={"every": 0}).updates > 0
