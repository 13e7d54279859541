import gymnasium
import pytest
import torch
from gymnasium import spaces
from torch import nn

from dicore.testing import OneSample, assembled, disagreement, make_sample, make_step


class ThreeChoices(gymnasium.Env):
    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        return [0.0], {}


def set_outputs(network, outputs):
    nn.init.zeros_(network.head.weight)
    network.head.bias.data.copy_(torch.tensor(outputs))


def target(steps, online, lagging, **settings):
    settings = {"discount": 0.5, "dueling": False, "n_step": len(steps)} | settings
    with assembled("dqn", ThreeChoices, **settings) as parts:
        learner = parts.agent.learner
        set_outputs(learner.q, online)
        set_outputs(learner.target.network, lagging)
        return learner.update(OneSample(make_sample(*steps)))["target"].item()


@pytest.mark.parametrize(
    ("terminated", "truncated", "expected"), [(False, True, 5), (True, False, 1), (True, True, 1)]
)
def test_only_termination_stops_the_bootstrap(terminated, truncated, expected):
    step = make_step(reward=1, terminated=terminated, truncated=truncated)
    assert target([step], [8, 8, 8], [8, 8, 8]) == expected


@pytest.mark.parametrize("double", [False, True])
@pytest.mark.parametrize(("n", "expected"), [(1, 1.5), (3, 0.375)])
def test_the_target_ignores_illegal_actions(double, n, expected):
    steps = [make_step(next_mask=[1, 1, 1])] * (n - 1) + [make_step(next_mask=[1, 0, 1])]
    assert target(steps, [1, 100, 3], [1, 100, 3], double=double) == expected


@pytest.mark.parametrize(("double", "expected"), [(True, 1), (False, 3)])
def test_a_double_target_values_the_trained_networks_choice(double, expected):
    assert target([make_step()], [9, 0, 0], [2, 4, 6], double=double) == expected


def test_a_dueling_head_centres_the_advantages():
    with assembled("dqn", ThreeChoices, dueling=True) as parts:
        set_outputs(parts.agent.learner.q, [10, 1, 2, 6])
        values, _ = parts.agent.learner.q(make_step().observation, None)
    assert values.tolist() == [[[8, 9, 13]]]


@pytest.mark.parametrize(("huber", "loss"), [(None, 4), (1.0, 1.75)])
def test_an_update_weights_its_loss_and_revises_priorities(huber, loss):
    step = make_step(action=1, reward=6, terminated=True)
    buffer = OneSample(make_sample(step)._replace(weight=torch.tensor([0.5])))
    with assembled("dqn", ThreeChoices, dueling=False, n_step=1, huber=huber) as parts:
        set_outputs(parts.agent.learner.q, [0, 2, 0])
        assert parts.agent.learner.update(buffer)["loss"] == loss
    assert buffer.priority.tolist() == [4]


def test_compiled_steps_agree_with_eager_ones():
    settings = {"preset": "check", "replay.prioritised": True}
    assert disagreement("dqn", "cartpole", "compiled", **settings) < 1e-4
