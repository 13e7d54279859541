import math

import pytest
import torch

from di_env_moving import ACCELERATE, BRAKE, TURN, Moving


@pytest.mark.parametrize(
    ("x", "speed", "age", "action", "after", "reward", "over"),
    [
        (0, 1, 0, [ACCELERATE, 1, 1], [0.0075, 0, 1.5, 0], 0.0065, False),
        (0, 1, 0, [TURN, 1, 1], [0, 0.005, 1, math.pi / 2], -0.001025, False),
        (0.45, 0.5, 0, [BRAKE, 1, 1], [0.452, 0, 0.4, 0], 0.001, False),
        (0.45, 0.05, 0, [BRAKE, 1, 1], [0.45, 0, 0, 0], 0.999, True),
        (0.999, 1, 0, [TURN, 0, 0], [1.004, 0, 1, 0], -1, True),
        (0, 0, 199, [BRAKE, 0, 0], [0, 0, 0, 0], -1, True),
    ],
    ids=["accelerate", "turn", "pass through", "stop inside", "leave", "time out"],
)
def test_one_step_towards_a_target_at_a_half(x, speed, age, action, after, reward, over):
    state = torch.tensor([[x, 0, speed, 0, 0.5, 0, age]])
    state, found_reward, found_over = Moving().step(state, torch.tensor([action]).float())
    assert state[0, :4].tolist() == pytest.approx(after, abs=1e-6)
    assert (found_reward.item(), found_over.item()) == (pytest.approx(reward, abs=1e-6), over)
