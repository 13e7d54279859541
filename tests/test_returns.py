import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import tensor

from dicore.kit import returns
from dicore.kit.normalise import Normaliser, RewardScaler

ROWS = st.lists(
    st.tuples(st.integers(-5, 5), st.booleans(), st.booleans()), min_size=1, max_size=20
)


@pytest.mark.parametrize(
    ("terminated", "truncated", "target"), [(False, True, 5), (True, False, 1), (True, True, 1)]
)
def test_a_time_limit_is_not_an_ending(terminated, truncated, target):
    ends = tensor([terminated]), tensor([truncated])
    advantage = returns.advantages(tensor([1.0]), tensor([0.0]), tensor([8.0]), *ends, 0.5, 1)
    assert advantage.tolist() == [target]


def test_a_trace_stops_at_a_truncation():
    ends = tensor([False, True]), tensor([True, False])
    advantage = returns.advantages(
        tensor([1.0, 100.0]), torch.zeros(2), tensor([8.0, 0.0]), *ends, 0.5, 1
    )
    assert advantage.tolist() == [5, 100]


@given(ROWS, st.sampled_from([0, 0.5, 1]))
def test_advantages_match_the_plain_recursion(rows, trace_decay):
    reward, terminated, truncated = (tensor(column) for column in zip(*rows, strict=True))
    value, next_value = torch.randn(2, len(rows))
    expected, carried = [], 0.0
    for t in reversed(range(len(rows))):
        error = reward[t] + (0 if terminated[t] else 0.9 * next_value[t]) - value[t]
        carried = error + (0 if terminated[t] or truncated[t] else 0.9 * trace_decay * carried)
        expected.insert(0, float(carried))
    found = returns.advantages(reward, value, next_value, terminated, truncated, 0.9, trace_decay)
    assert found.tolist() == pytest.approx(expected, abs=1e-4)


def test_n_step_slides_along_a_window():
    reward, valid = tensor([1.0, 2, 4, 4]), tensor([True, True, True, False])
    terminated = tensor([False, False, True, True])
    rewards, bootstrap = returns.n_step(reward, terminated, valid, 0.5, n=2)
    assert rewards.tolist() == [2, 4, 4]
    assert bootstrap.tolist() == [0.25, 0, 0]


def test_the_running_return_restarts_with_each_episode():
    scaler = RewardScaler((1,), discount=0.5)
    last = tensor([[False], [True], [False], [True]])
    first_rollout = scaler.running_returns(torch.ones(3, 1), last[:3])
    second_rollout = scaler.running_returns(torch.ones(1, 1), last[3:])
    assert torch.cat([first_rollout, second_rollout]).flatten().tolist() == [1, 1.5, 1, 1.5]


def test_rewards_are_divided_by_the_spread_of_returns():
    scaled = RewardScaler((1,), 0.5)(torch.ones(2, 1), tensor([[False], [True]]))
    assert scaled.flatten().tolist() == [4, 4]


@given(st.lists(st.lists(st.integers(-50, 50), min_size=1, max_size=9), min_size=1, max_size=5))
def test_a_normaliser_matches_the_statistics_of_all_its_batches(batches):
    normaliser = Normaliser()
    for batch in batches:
        normaliser.update(tensor(batch).float())
    everything = tensor([value for batch in batches for value in batch]).float()
    assert float(normaliser.mean) == pytest.approx(float(everything.mean()), abs=1e-4)
    assert float(normaliser.std) == pytest.approx(float(everything.std(correction=0)), abs=1e-3)


def test_squashing_and_its_inverse():
    assert returns.squash(tensor(-3.0)).item() == pytest.approx(-1.003)
    values = tensor([-5000, -3, -0.01, 0, 0.5, 400])
    torch.testing.assert_close(
        returns.unsquash(returns.squash(values)), values, atol=1e-5, rtol=1e-5
    )
