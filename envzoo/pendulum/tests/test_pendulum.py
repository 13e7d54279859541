import math

import gymnasium
import pytest
import torch

from di_env_pendulum import Pendulum
from dicore.testing.twins import assert_steps_alike


@pytest.mark.parametrize("gravity", [10.0, 20.0])
def test_it_matches_gymnasium_step_for_step(gravity):
    assert_steps_alike(Pendulum(gravity), gymnasium.make("Pendulum-v1", g=gravity))


def test_it_starts_at_any_angle():
    states = Pendulum().initial(10_000, torch.device("cpu"))
    assert states.amin(0).tolist() == pytest.approx([-math.pi, -1], abs=0.01)
    assert states.amax(0).tolist() == pytest.approx([math.pi, 1], abs=0.01)
