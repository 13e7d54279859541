import torch

from di_env_matrix import OneStep, TwoStep

CPU = torch.device("cpu")


def joint_actions(choices):
    return torch.cartesian_prod(torch.arange(choices), torch.arange(choices))[..., None]


def test_the_one_step_game():
    _, reward, over = OneStep().step(OneStep().initial(9, CPU), joint_actions(3))
    assert reward.T.tolist() == [[8, -12, -12, -12, 0, 0, -12, 0, 0]] * 2
    assert over.all()


def test_the_first_agent_picks_the_second_game():
    game = TwoStep()
    state, reward, over = game.step(game.initial(4, CPU), joint_actions(2))
    assert (state.tolist(), reward.any(), over.any()) == ([1, 1, 2, 2], False, False)
    for stage, payoffs in ((1, [7, 7, 7, 7]), (2, [0, 1, 1, 8])):
        _, reward, over = game.step(torch.full((4,), stage), joint_actions(2))
        assert (reward[:, 0].tolist(), over.all()) == (payoffs, True)
