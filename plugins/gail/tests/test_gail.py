import math

import gymnasium
import pytest
from torch import nn

import dicore
from dicore.testing import assembled
from dicore.testing.probes import Probe, write_demonstrations

TRAITS = frozenset({"continuous"})


@pytest.fixture
def settings(tmp_path):
    write_demonstrations(tmp_path / "data", "cue", TRAITS)
    return {"data": tmp_path / "data", "preset": "check", "engine": "eager", "eval.every": 0}


def paying(factor):
    return lambda: gymnasium.wrappers.TransformReward(Probe("cue", TRAITS), lambda r: factor * r)


@pytest.mark.parametrize("algorithm", ["ppo+gail", "sac+gail"])
def test_the_environments_reward_is_never_read(algorithm, settings):
    plain, perverse = (dicore.train(algorithm, paying(f), steps=200, **settings) for f in (1, -5))
    assert plain.weights_sha256 == perverse.weights_sha256


def test_the_reward_is_minus_the_log_of_one_minus_d(settings):
    with assembled("sac+gail", paying(1), **settings) as parts:
        parts.make_loop().cycle()
        last_layer = parts.agent.buffer.discriminator.layers[-1]
        nn.init.zeros_(last_layer.weight)
        nn.init.constant_(last_layer.bias, math.log(3))  # D = 3/4
        assert parts.agent.buffer.sample().steps.reward.unique().item() == pytest.approx(
            math.log(4)
        )
