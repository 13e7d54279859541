import json
from pathlib import Path

import minari
import numpy as np
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer

import dicore
from dicore.testing import assembled
from support import TINY, Counter, fixed

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")
GOOD = {
    "observations": np.array([[0.0], [1], [2]]),
    "actions": np.array([0, 1]),
    "rewards": [10, 20],
    "terminations": [False, True],
    "truncations": [False, False],
}


@pytest.fixture(autouse=True)
def own_minari_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))


def made_by_minari(*episodes):
    minari.create_dataset_from_buffers(
        "theirs/counting-v0",
        [EpisodeBuffer(**GOOD | changes) for changes in episodes],
        observation_space=Counter.observation_space,
        action_space=Counter.action_space,
    )
    return "theirs/counting-v0"


def stored(data, env=Counter):
    with assembled("bc", env, data=data) as parts:
        return parts.agent.buffer.steps


@pytest.mark.parametrize("place", ["{}", "minari/{}", "minari/{}/data"])
def test_rewards_fall_between_their_observations(place):
    steps = stored(place.format(made_by_minari({}, {"terminations": [False, False]})))
    now, then = (
        v.features["observation"].flatten() for v in (steps.observation, steps.next_observation)
    )
    rows = zip(now.tolist(), steps.reward.tolist(), then.tolist(), strict=True)
    assert list(rows) == [(0, 10, 1), (1, 20, 2)] * 2
    assert steps.terminated.tolist() == [False, True, False, False]
    assert steps.truncated.tolist() == [False, False, False, True]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"observations": np.zeros((2, 1))}, "it has 2 observations, where its rewards call for 3"),
        ({"actions": np.array([0])}, "it has 1 actions"),
        ({"actions": np.array([0, 2])}, r"an action outside Discrete\(2\)"),
        ({"rewards": [0, np.nan]}, "its rewards hold a NaN"),
        ({"terminations": [True]}, "equal numbers"),
    ],
)
def test_a_malformed_episode_is_refused_by_id(changes, message):
    with pytest.raises(dicore.UsageError, match=f"Episode 1 of the dataset .*{message}"):
        stored(made_by_minari({}, changes))


def test_other_spaces_are_refused():
    with pytest.raises(dicore.UsageError, match="but the environment has"):
        stored(made_by_minari({}), "cartpole")


def test_a_dataset_cannot_name_code_to_run():
    path = Path("minari", made_by_minari({}), "data", "metadata.json")
    metadata = json.loads(path.read_text())
    del metadata["action_space"]
    path.write_text(json.dumps(metadata | {"env_spec": '{"entry_point": "builtins:print"}'}))
    with pytest.raises(dicore.UsageError, match="does not record the spaces"):
        stored("theirs/counting-v0")


def test_collect_writes_what_minari_reads_and_never_overwrites(in_process):
    dicore.train("sac", "pendulum", **TINY, out="run", env_args={"time_limit": 5})
    command = ["collect", "run", "--episodes", "4", "--random-share", "0.5", "--out", "my data"]
    assert in_process(*command)[0] == 0
    episodes = list(minari.MinariDataset("my data/data"))
    assert [len(episode.observations) for episode in episodes] == [6] * 4
    assert episodes[0].truncations.tolist() == [False] * 4 + [True]
    policy = dicore.load("run")
    is_own = [np.allclose(policy.act(e.observations[2]), e.actions[2], atol=1e-5) for e in episodes]
    assert is_own == [True, False, True, False]

    status, _, err = in_process(*command)
    assert (status, "never overwritten" in err) == (2, True)


def test_nested_spaces_pictures_and_masks_come_back_unchanged():
    picture = np.random.default_rng(0).integers(256, size=(40, 40, 3), dtype=np.uint8)
    factory = fixed(
        spaces.Dict(
            camera=spaces.Box(0, 255, picture.shape, np.uint8), room=spaces.Discrete(3, start=5)
        ),
        {"camera": picture, "room": 7},
        spaces.Tuple((spaces.Discrete(2, start=3), spaces.Box(5, 6, (2,)))),
        {"action_mask": [0, 1]},
    )
    dicore.collect(dicore.train("ppo", factory, **TINY).run_dir, "data", 2, env=factory)
    episode = minari.MinariDataset("data/data")[1]
    assert (episode.observations["camera"] == picture).all()
    assert (episode.observations["room"].tolist(), episode.actions[0].tolist()) == ([7, 7], [4])
    steps = stored("data", factory)
    assert steps.observation.mask.tolist() == [[False, True]] * 2
    assert steps.action[:, 0].tolist() == [1, 1]
