import gymnasium
import pytest
import torch

from di_env_cartpole import CartPole
from dicore.testing.twins import assert_steps_alike


def test_it_matches_gymnasium_step_for_step():
    original = gymnasium.make("CartPole-v1")
    assert CartPole().time_limit == original.spec.max_episode_steps
    assert_steps_alike(CartPole(), original)


def test_the_track_ends_at_2_4():
    state = torch.tensor([[2.39, 0, 0, 0], [2.39, 1, 0, 0], [-2.39, -1, 0, 0]])
    assert CartPole().step(state, torch.zeros(3, 1))[2].tolist() == [False, True, True]


def test_it_starts_near_rest():
    states = CartPole().initial(10_000, torch.device("cpu"))
    assert states.amin(0).tolist() == pytest.approx([-0.05] * 4, abs=1e-3)
    assert states.amax(0).tolist() == pytest.approx([0.05] * 4, abs=1e-3)
