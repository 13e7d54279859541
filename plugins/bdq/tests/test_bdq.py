import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

from dicore.testing import OneSample, assembled, make_sample, make_step


class Limbs(gymnasium.Env):
    observation_space = spaces.Box(0, 1, (1,))

    def __init__(self, limbs=2):
        self.action_space = spaces.Box(0, 3, (limbs,))

    def reset(self, *, seed=None, options=None):
        return [0.0], {}

    def step(self, action):
        assert np.allclose(action, action.round(), atol=1e-6), "four bins are 0, 1, 2 and 3"
        return [0.0], 0, True, False, {}


def set_outputs(network, *branches):
    for stream, outputs in zip(network.head.branches, branches, strict=True):
        nn.init.zeros_(stream[-1].weight)
        stream[-1].bias.data.copy_(torch.tensor(outputs))


@pytest.mark.parametrize(("limbs", "outputs"), [(1, 4), (3, 12), (17, 68)])
def test_outputs_grow_linearly_with_branches(limbs, outputs):
    with assembled("bdq", Limbs, bins=4, env_args={"limbs": limbs}, horizon=20) as parts:
        values, _ = parts.agent.learner.q(make_step().observation, None)
        parts.make_loop().cycle()
    assert values.numel() == outputs


@pytest.mark.parametrize(("targets", "errors"), [("branch", [1, 2]), ("mean", [3, 0])])
def test_targets_are_per_branch_or_averaged(targets, errors):
    settings = {"bins": 2, "dueling": False, "double": False, "n_step": 1, "discount": 0.5}
    with assembled("bdq", Limbs, targets=targets, **settings) as parts:
        learner = parts.agent.learner
        set_outputs(learner.q, [1.0, 50], [50.0, 4])
        set_outputs(learner.target.network, [2.0, 0], [0.0, 10])
        step = make_step(reward=1)._replace(action=torch.tensor([[-1.0, 1.0]]))
        loss = learner.update(OneSample(make_sample(step)))["loss"]
    assert loss.item() == sum(error**2 / 2 for error in errors) / 2


def test_the_preset_of_di_engines_settings():
    with assembled("bdq", Limbs, preset="hopper-di-engine", steps=512) as parts:
        loop = parts.make_loop()
        loop.cycle()
    assert (loop.steps, loop.updates) == (256, 20)
