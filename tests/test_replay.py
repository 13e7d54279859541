import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dicore import tree
from dicore.kit import returns
from dicore.kit.replay import Replay, ReplayConfig
from dicore.kit.sum_tree import SumTree
from dicore.plugin import Progress
from dicore.testing import make_step


def filled(buffer, steps):
    buffer.allocate(steps[0])
    for step in steps:
        buffer.add(step)
    return buffer


def three_step_target(buffer, time):
    sample = buffer.windows(torch.tensor([time]))
    rewards, bootstrap = returns.n_step(
        sample.steps.reward, sample.steps.terminated, sample.valid, 0.5, n=3
    )
    return float(rewards + bootstrap * 8)


def prioritised(capacity, batch_size):
    config = ReplayConfig(capacity=capacity, prioritised=True, alpha=0.5, beta=1)
    return config.build(batch_size, Progress(total=1))


@pytest.mark.parametrize("laps", [1, 3])
def test_the_final_observation_survives_the_reset_and_the_ring(laps):
    episodes = [make_step(0, 1), make_step(1, 2, truncated=True), make_step(100, 101)]
    steps = filled(Replay(4, batch_size=64), episodes * laps).sample().steps
    views = (steps.observation, steps.next_observation)
    pairs = zip(*(view.features["observation"].flatten().tolist() for view in views), strict=True)
    assert set(pairs) == {(0, 1), (1, 2), (100, 101)}


@pytest.mark.parametrize(("ending", "target"), [("truncated", 4), ("terminated", 2)])
def test_n_step_stops_at_the_end_of_an_episode(ending, target):
    steps = [make_step(reward=1), make_step(reward=2, **{ending: True}), make_step(reward=100)]
    assert three_step_target(filled(Replay(8, 1, window=3), steps), time=0) == target


def test_n_step_stops_at_the_write_head():
    buffer = filled(Replay(4, 1, window=3), [make_step(reward=reward) for reward in range(1, 7)])
    assert three_step_target(buffer, time=4) == 10


@given(
    ends=st.lists(st.tuples(st.booleans(), st.booleans()), min_size=1, max_size=30),
    rows=st.integers(1, 8),
    window=st.integers(1, 5),
    is_prioritised=st.booleans(),
)
def test_windows_are_the_stored_steps_of_one_episode(ends, rows, window, is_prioritised):
    def both_copies(time):
        copies = [make_step(reward=2 * time + c, truncated=ends[time][c]) for c in range(2)]
        return tree.map_tensors(lambda *parts: torch.cat(parts), *copies)

    config = ReplayConfig(capacity=2 * rows, prioritised=is_prioritised)
    steps = [both_copies(time) for time in range(len(ends))]
    sample = filled(config.build(400, Progress(1), window), steps).sample()

    expected = set()
    for start in range(max(len(ends) - rows, 0), len(ends)):
        for copy in range(2):
            stop = next((t for t in range(start, len(ends)) if ends[t][copy]), len(ends) - 1)
            times = range(start, start + window)
            rewards = tuple(2 * min(time, stop) + copy for time in times)
            expected.add((rewards, tuple(time <= stop for time in times)))
    columns = zip(sample.steps.reward.T.tolist(), sample.valid.T.tolist(), strict=True)
    assert {(tuple(rewards), tuple(valid)) for rewards, valid in columns} == expected


def test_the_priority_exponent_is_applied_once():
    buffer = filled(prioritised(capacity=4, batch_size=77), [make_step()] * 3)
    buffer.revise(torch.arange(3), torch.tensor([1.0, 4, 16]))
    sample = buffer.sample()
    # Sampling is stratified, so the counts are exact: 1, 2 and 4 sevenths.
    assert sample.key.bincount().tolist() == [11, 22, 44]
    assert dict(zip(sample.key.tolist(), sample.weight.tolist(), strict=True)) == {
        0: 1,
        1: 0.5,
        2: 0.25,
    }
    buffer.add(make_step())
    assert buffer.sample().key.bincount().tolist() == [7, 14, 28, 28]


def test_a_revision_of_an_overwritten_step_is_dropped():
    buffer = filled(prioritised(capacity=2, batch_size=10), [make_step()] * 3)
    buffer.revise(torch.tensor([0]), torch.tensor([1e6]))
    assert buffer.sample().key.bincount().tolist() == [0, 5, 5]


@given(st.dictionaries(st.integers(0, 4999), st.integers(1, 8), min_size=1, max_size=12))
def test_a_sum_tree_finds_each_index_in_proportion(weights):
    sum_tree = SumTree(5000)
    sum_tree.set(torch.tensor(list(weights)), torch.tensor(list(weights.values())).float())
    total = sum(weights.values())
    found = sum_tree.find((torch.arange(total) + 0.5) / total)
    assert found.tolist() == [index for index in sorted(weights) for _ in range(weights[index])]
    assert sum_tree.find(torch.tensor([0.0, 1.0])).tolist() == [min(weights), max(weights)]


@pytest.mark.parametrize(
    ("time", "rewards", "valid"),
    [
        (2, [2, 2, 2], [0, 0, 1]),
        (3, [2, 2, 3], [0, 1, 1]),
        (4, [4, 4, 4], [0, 0, 1]),
        (6, [4, 5, 6], [1, 1, 1]),
    ],
)
def test_a_lead_stops_at_the_oldest_step_and_at_the_episodes_start(time, rewards, valid):
    steps = [make_step(reward=reward, truncated=reward == 3) for reward in range(7)]
    sample = filled(Replay(5, 1, lead=2), steps).windows(torch.tensor([time]))
    assert sample.steps.reward.flatten().tolist() == rewards
    assert sample.valid.flatten().tolist() == valid


def test_a_window_stops_where_an_episode_was_abandoned():
    restart = make_step(reward=100)._replace(first=torch.tensor([True]))
    buffer = filled(Replay(8, 1, window=3), [make_step(reward=1), make_step(reward=2), restart])
    assert three_step_target(buffer, time=0) == 4
