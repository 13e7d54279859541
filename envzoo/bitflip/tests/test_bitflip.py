import pytest
import torch

from di_env_bitflip import BitFlip, ContinuousBitFlip


@pytest.mark.parametrize(
    ("game", "action"),
    [(BitFlip(3), [[1], [2]]), (ContinuousBitFlip(3), [[0.2, 0.5, 0], [-1, -1, -0.5]])],
)
def test_one_bit_flips_and_only_a_full_match_pays(game, action):
    state = torch.tensor([[1.0, 1, 1], [1, -1, 1]]).expand(2, 2, 3)
    state, reward, over = game.step(state, torch.tensor(action))
    assert game.observe(state).features["achieved_goal"].tolist() == [[1, -1, 1], [1, 1, -1]]
    assert (reward.tolist(), over.tolist()) == ([1, 0], [True, False])


def test_no_episode_starts_at_its_goal():
    state = BitFlip(2).initial(1000, torch.device("cpu"))
    assert not (state[:, 0] == state[:, 1]).all(-1).any()
