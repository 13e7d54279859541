"""Needs a GPU: pytest tests/test_cuda.py"""

import pytest
import torch

import dicore
from dicore.testing import disagreement

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


@pytest.mark.parametrize(
    ("algorithm", "env", "mark"),
    [("dqn", "cartpole", 475), ("ppo", "gym:CartPole-v1", 475), ("sac", "pendulum", -200)],
)
def test_cuda_graphs_match_eager_steps_repeat_and_learn(algorithm, env, mark):
    assert disagreement(algorithm, env, "compiled", preset="check", device="cuda") < 1e-3
    first, second = (dicore.train(algorithm, env, device="cuda", engine="compiled") for _ in "ab")
    assert first.weights_sha256 == second.weights_sha256
    assert first.return_mean >= mark
