import math

import pytest
import torch
from torch import distributions, nn

import dicore
from dicore.testing import assembled, disagreement, make_sample, make_step
from dicore.testing.probes import Probe

STILL = [1.0, 0, 0]


def test_the_log_density_is_that_of_a_squashed_gaussian():
    with assembled("sac", "pendulum", preset="check") as parts:
        policy, observation = parts.agent.policy, parts.env.outcome.observation
        action, log_prob = policy.sample(observation)
        mean, log_std = policy(observation)
    squashed = distributions.TransformedDistribution(
        distributions.Normal(mean, log_std.exp()), distributions.TanhTransform()
    )
    torch.testing.assert_close(log_prob, squashed.log_prob(action).sum(-1), atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("terminated", "truncated", "expected"), [(False, True, 8), (True, False, 1), (True, True, 1)]
)
def test_the_target_is_the_lower_twin_plus_entropy(terminated, truncated, expected):
    with assembled("sac", "pendulum", preset="check", discount=0.5, temperature=2) as parts:
        learner = parts.agent.learner
        for head, value in zip(learner.target.network.heads, (20, 8), strict=True):
            nn.init.zeros_(head.weight)
            nn.init.constant_(head.bias, value)
        learner.policy.sample = lambda _: (torch.zeros(1, 1), torch.tensor([-3.0]))
        step = make_step(STILL, STILL, reward=1, terminated=terminated, truncated=truncated)
        assert learner.targets(make_sample(step)).item() == pytest.approx(expected)


@pytest.mark.parametrize("target", [-1.5, 0.0])
def test_the_entropy_approaches_its_target(target):
    class Aim(Probe):
        def step(self, action):
            observation, _, *rest = super().step(action)
            return observation, -abs(action[0]), *rest

    settings = {"learn_temperature": True, "temperature": 0.3, "target_entropy": target}
    settings |= {"preset": "check", "batch_size": 256, "steps": 3000}
    with assembled("sac", lambda: Aim("single", {"continuous"}), **settings) as parts:
        loop = parts.make_loop()
        while loop.steps < 3000:
            loop.cycle()
        assert math.isclose(loop.metrics()["entropy"], target, abs_tol=0.2)


def test_it_swings_up_gymnasiums_pendulum():
    run = dicore.train("sac", "pendulum", engine="eager").run_dir
    assert dicore.evaluate(run, "gym:Pendulum-v1").return_mean >= -200


def test_compiled_steps_agree_with_eager_ones():
    settings = {"preset": "check", "learn_temperature": True, "learning_rate": 1e-3}
    assert disagreement("sac", "pendulum", "compiled", **settings) < 1e-4
