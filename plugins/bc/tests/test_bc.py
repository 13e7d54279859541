import numpy as np
import pytest
import torch

import dicore
from dicore.adapters.datasets import Episode, write_dataset
from dicore.adapters.source import EnvSource
from dicore.protocols import Observation


def test_it_matches_the_frequency_of_each_action_whatever_the_reward(tmp_path):
    codec = EnvSource("memory", {}).codec
    frame = codec.encode_observation([1, 0])
    steps = [(0, -100), (0, -100), (0, -100), (1, 100)]
    episodes = [Episode([frame] * 2, [np.array([a])], [reward], True) for a, reward in steps]
    write_dataset(tmp_path / "data", episodes, codec, "")
    result = dicore.train("bc", "memory", data=tmp_path / "data", preset="check", batch_size=512)
    assert (result.steps, result.updates) == (200, 200)

    many = Observation({"observation": torch.tensor([[1.0, 0]]).expand(10_000, 2)})
    actions = dicore.load(result.run_dir).policy.act(many, None, explore=True).action
    assert actions.float().mean().item() == pytest.approx(0.25, abs=0.03)
