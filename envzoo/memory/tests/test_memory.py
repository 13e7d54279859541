import torch

from di_env_memory import Memory


def test_the_cue_shows_once_and_pays_at_the_end():
    game, state = Memory(length=3), torch.tensor([[1.0, 0], [-1, 0]])
    history = []
    for _ in range(3):
        cue = game.observe(state).features["observation"][:, 0]
        state, reward, over = game.step(state, torch.ones(2, 1))
        history.append((cue.tolist(), reward.tolist(), bool(over.all())))
    assert history == [([1, -1], [0, 0], False), ([0, 0], [0, 0], False), ([0, 0], [1, -1], True)]
