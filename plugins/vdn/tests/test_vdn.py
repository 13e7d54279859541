import torch

import dicore
from dicore.testing import assembled


def test_the_teams_value_is_the_sum():
    with assembled("vdn", "spread", copies=1) as parts:
        mixer = parts.agent.learner.mixer
        assert mixer(torch.tensor([[1.0, -2, 4]]), parts.env.outcome.observation).tolist() == [3]


def test_a_sum_cannot_see_the_better_branch_of_the_two_step_game():
    assert dicore.train("vdn", "matrix:two-step", steps=16_000).return_mean == 7
