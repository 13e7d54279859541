import pytest
import torch
from torch import nn

import dicore
from di_r2d2 import burned_in
from dicore.testing import OneSample, assembled

SETTINGS = {"preset": "check", "copies": 1, "horizon": 6, "network.memory": 1, "dueling": False}


def window_at(parts, time):
    parts.make_loop().cycle()
    return parts.agent.buffer.windows(torch.tensor([time]))


@pytest.mark.parametrize(("time", "memory"), [(0, 0), (1, 1), (3, 102), (4, 202)])
def test_burn_in_runs_on_from_the_stored_memory(time, memory):
    with assembled("r2d2", "memory", **SETTINGS, burn_in=2) as parts:
        cell = parts.agent.policy.q.body.cell
        cell.forward = lambda _, before: before + 100  # as the acting network was
        sample = window_at(parts, time)
        cell.forward = lambda _, before: before + 1  # as it is now
        window = burned_in(parts.agent.policy.q, sample, 2)
    assert window.steps.memory[0].item() == memory
    assert window.steps.observation.features["observation"][0, 0, 1] * 6 == pytest.approx(time)


def test_an_update_replays_the_steps_before_its_window():
    def loss(lead_observation):
        with assembled("r2d2", "memory", **SETTINGS, burn_in=2) as parts:
            sample = window_at(parts, 3)
            assert sample.valid[:, 0].tolist() == [True] * 5  # two of lead, three of window
            sample.steps.observation.features["observation"][:2] = lead_observation
            # Only the observations of the lead may matter, through the memory that they leave.
            sample.steps.reward[:2] = torch.nan
            return parts.agent.learner.update(OneSample(sample))["loss"]

    plain, changed = loss(0), loss(5)
    assert plain.isfinite()
    assert plain != changed


def test_targets_are_rescaled_and_priorities_mix_the_worst_error_with_the_mean():
    with assembled("r2d2", "memory", **SETTINGS, burn_in=0, n_step=1, discount=0.5) as parts:
        sample, learner = window_at(parts, 0), parts.agent.learner
        for network, value in ((learner.q, 0), (learner.target.network, 2.008)):  # 8, squashed
            nn.init.zeros_(network.head.weight)
            nn.init.constant_(network.head.bias, value)
        sample.steps.reward.copy_(torch.tensor([[-1.0], [11]]))
        buffer = OneSample(sample)
        learner.update(buffer)
    # The raw targets are 3 and 15, which squash to 1.003 and 3.015.
    assert buffer.priority.item() == pytest.approx(0.9 * 3.015 + 0.1 * 2.009, abs=1e-4)


def test_it_remembers_a_cue():
    assert dicore.train("r2d2", "memory", engine="eager").return_mean == 1
